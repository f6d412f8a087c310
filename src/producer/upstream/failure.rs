//! The one place where a status, headers and an error body become an [`ErrorKind`].

use std::{fmt::Display, time::Duration};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Response, header::HeaderMap};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    model::json,
    producer::{ErrorKind, ProducerError},
};

const BODY_BYTES: usize = 16 * 1024;
const BODY_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_hours(24);

// Each list is looked for in an error's codes and message, in lower case.
const NO_MONEY: &[&str] =
    &["insufficient_quota", "enforced_spend_limit_reached", "billing_error", "credit balance is too low"];
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "context_too_long",
    "exceed_context_size_error",
    "request_too_large",
    "string_above_max_length",
    "context length",
    "context limit",
    "context size",
    "context window",
    "prompt is too long",
    "input is too long",
    "maximum model length",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
    "exceeded model token limit",
    "reduce the length of the messages",
];
const FILTERED: &[&str] = &["content_filter", "content_policy_violation", "moderation", "content filtering policy"];
const BAD_KEY: &[&str] = &["invalid_api_key", "api key not valid"];
/// The status that an error inside a 200 stands for. The specific codes come before the types that they refine.
const STATUSES: &[(&str, u16)] = &[
    ("rate_limit", 429),
    ("model_not_found", 404),
    ("not_found_error", 404),
    ("authentication_error", 401),
    ("permission_error", 403),
    ("invalid_request_error", 400),
];

/// An error that came inside a stream, in any provider's form.
pub fn reported(body: &[u8]) -> ProducerError {
    classify(None, body).with_detail(format!("error in the stream: {}", excerpt(body)))
}

/// A frame that cannot be read.
pub fn malformed(why: impl Display, frame: &[u8]) -> ProducerError {
    ProducerError::new(ErrorKind::Malformed, "The producer sent something that is not a valid event.")
        .with_detail(format!("{why}: {}", excerpt(frame)))
}

pub fn too_large(limit: usize) -> ProducerError {
    let message = format!("The producer sent an event of more than {limit} bytes (limits.event_bytes).");
    ProducerError::new(ErrorKind::TooLarge, message)
}

pub fn unreachable(error: anyhow::Error) -> ProducerError {
    ProducerError::new(ErrorKind::Unavailable, "The producer could not be reached.").with_detail(format!("{error:#}"))
}

/// A response that is not a 2xx.
pub async fn refused(mut response: Response) -> ProducerError {
    let mut body = Vec::new();
    let read = async {
        while body.len() < BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk[..chunk.len().min(BODY_BYTES - body.len())]);
        }
    };
    // The status says enough if the body does not come.
    let _ = timeout(BODY_WAIT, read).await;

    let (status, headers) = (response.status().as_u16(), response.headers());
    let mut error = classify(Some(status), &body);
    match (header(headers, "x-should-retry"), error.kind) {
        (Some("true"), ErrorKind::BadRequest | ErrorKind::Denied) => error.kind = ErrorKind::Unavailable,
        (Some("false"), ErrorKind::Unavailable | ErrorKind::RateLimited) => {
            // That class is not tried again, and still leads on to the next model.
            error.code = Some(error.kind.code().into());
            error.kind = ErrorKind::Denied;
        }
        _ => {}
    }
    error.retry_after = retry_after(headers);
    let id = header(headers, "x-request-id").or(header(headers, "request-id"));
    let id = id.map(|id| format!(" (request {id})")).unwrap_or_default();
    error.with_detail(format!("HTTP {status}{id}: {}", excerpt(&body)))
}

fn classify(http_status: Option<u16>, body: &[u8]) -> ProducerError {
    let (words, own_status) = read_error(body);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let named = || STATUSES.iter().find(|(name, _)| words.contains(name)).map(|(_, status)| *status);
    let stated = http_status.or(own_status).or_else(named);
    let is_filtered = says(FILTERED) && stated.is_none_or(|status| status < 500);
    let status = stated.unwrap_or(500);
    let (kind, what) = match status {
        _ if status == 402 || says(NO_MONEY) => (ErrorKind::Denied, "The producer's account is out of credit"),
        429 => (ErrorKind::RateLimited, "The producer is getting too many requests"),
        _ if status == 413 || says(TOO_LONG) => (ErrorKind::ContextTooLong, "The prompt is too long for the model"),
        _ if is_filtered => (ErrorKind::Filtered, "A content filter refused the prompt"),
        _ if status == 401 || says(BAD_KEY) => (ErrorKind::Denied, "The producer did not accept turnd's credentials"),
        403 => (ErrorKind::Denied, "The producer denied access"),
        404 => (ErrorKind::Denied, "The producer has no such model or route"),
        300..400 => (ErrorKind::Denied, "The producer answered with a redirect, which turnd does not follow"),
        408 | 409 | 500.. => (ErrorKind::Unavailable, "The producer failed or is overloaded"),
        _ => (ErrorKind::BadRequest, "The producer refused the request"),
    };
    let status = http_status.map(|status| format!(" (HTTP {status})")).unwrap_or_default();
    ProducerError::new(kind, format!("{what}{status}."))
}

/// An error's codes and message in lower case, and the status that it names. Other keys may quote the prompt.
fn read_error(body: &[u8]) -> (String, Option<u16>) {
    let Ok(value) = json::parse::<Value>(body) else { return (excerpt(body).to_lowercase(), None) };
    let outer = value.get(0).unwrap_or(&value);
    let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
    let words = [
        error,
        &error["code"],
        &error["type"],
        &error["message"],
        &error["details"]["error_code"],
        // A gateway keeps the words of the provider behind it here.
        &error["metadata"]["raw"],
        &outer["message"],
        &outer["detail"],
    ];
    let status = [&error["code"], &error["status"]].into_iter().find_map(|code| {
        let number = code.as_u64().or_else(|| code.as_str()?.parse().ok())?;
        u16::try_from(number).ok().filter(|status| (400..600).contains(status))
    });
    (words.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n").to_lowercase(), status)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name, per_second: f64| {
        Duration::try_from_secs_f64(header(headers, name)?.parse::<f64>().ok()? / per_second).ok()
    };
    let date = || {
        let date = DateTimeParser::new().parse_timestamp(header(headers, "retry-after")?).ok()?;
        Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    };
    let wait = number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(date);
    wait.map(|wait| wait.min(LONGEST_WAIT))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(BODY_BYTES)]).into_owned()
}
