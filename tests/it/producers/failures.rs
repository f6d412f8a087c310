//! How refusals, errors inside a stream and oversized events are classified.

use std::time::Duration;

use serde_json::json;
use turnd::producer::ErrorKind::{self, *};

use super::{DONE, KEY, KEY_ENV, Run, call, producer, run, run_with};
use crate::support::upstream::{End, Script, Upstream};

const ERRORS: &[(u16, &str, ErrorKind)] = &[
    (400, r#"{"error":{"type":"invalid_request_error","message":"bad","param":"context length"}}"#, BadRequest),
    (400, r#"{"error":{"code":"context_length_exceeded","type":"invalid_request_error"}}"#, ContextTooLong),
    (400, r#"{"error":{"code":400,"type":"exceed_context_size_error"}}"#, ContextTooLong),
    (400, r#"{"object":"error","message":"This model's maximum context length is 8","code":400}"#, ContextTooLong),
    (
        400,
        r#"{"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long"}}"#,
        ContextTooLong,
    ),
    (400, r#"[{"error":{"code":400,"message":"Input exceeds the maximum number of tokens allowed"}}]"#, ContextTooLong),
    (413, r#"{"error":{"type":"request_too_large"}}"#, ContextTooLong),
    (500, r#"{"error":"Context size has been exceeded."}"#, ContextTooLong),
    (400, r#"{"error":{"code":"content_filter"}}"#, Filtered),
    (403, r#"{"error":{"code":403,"message":"This model requires moderation"}}"#, Filtered),
    (401, r#"{"error":{"type":"authentication_error"}}"#, Denied),
    (402, r#"{"error":{"code":"402"}}"#, Denied),
    (403, r#"{"error":{"type":"permission_error"}}"#, Denied),
    (404, r#"{"error":{"type":"invalid_request_error","code":"model_not_found"}}"#, Denied),
    (429, r#"{"error":{"code":"insufficient_quota"}}"#, Denied),
    (429, r#"{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}"#, Denied),
    (429, r#"{"error":{"type":"rate_limit_error","message":"Use a smaller context window"}}"#, RateLimited),
    (408, r#"{"error":{"code":408}}"#, Unavailable),
    (409, r#"{"error":{"code":409}}"#, Unavailable),
    (502, r#"{"choices":"none","error":{"code":502}}"#, Unavailable),
    (529, r#"{"type":"error","error":{"type":"overloaded_error","message":"half \ud83d"}}"#, Unavailable),
];

#[tokio::test]
async fn an_error_has_one_class_as_a_status_and_inside_a_200() {
    for &(status, body, kind) in ERRORS {
        let scripts = [
            Script::status(status, body),
            Script::events([body, "[DONE]"]),
            Script::pieces([body]),
            Script::pieces([format!("error: {body}\n\ndata: [DONE]\n\n")]),
            Script::pieces([format!("event: error\ndata: {body}\n\n")]),
        ];
        for script in scripts {
            assert_eq!(run("openai", script).await.kind(), kind, "{body}");
        }
        assert_eq!(run("http", Script::status(status, body)).await.kind(), kind, "{body}");
    }
}

#[tokio::test]
async fn a_bare_error_may_be_spread_over_lines() {
    let error = json!({ "error": { "code": 429, "details": [{}] } });
    for kind in ["openai", "anthropic"] {
        for body in [format!("{error:#}\n"), format!("[{error:#}\n]\n")] {
            assert_eq!(run(kind, Script::pieces([body]).end(End::Hang)).await.kind(), RateLimited);
        }
    }
}

#[tokio::test]
async fn data_that_is_not_json_fails_the_attempt() {
    for kind in ["http", "openai", "anthropic"] {
        assert_eq!(run(kind, Script::events(["oops", "[DONE]"])).await.kind(), Malformed);
    }
}

#[tokio::test]
async fn headers_say_whether_and_when_to_try_again() {
    let wait = async |script| run("openai", script).await.error().retry_after;
    let limited = |value| Script::status(429, "").header("retry-after", value);
    assert_eq!(wait(limited("3")).await, Some(Duration::from_secs(3)));
    assert_eq!(wait(limited("3").header("retry-after-ms", "250")).await, Some(Duration::from_millis(250)));
    assert_eq!(wait(limited("Sun, 06 Nov 1994 08:49:37 GMT")).await, Some(Duration::ZERO));
    assert_eq!(wait(limited("Fri, 01 Jan 2100 00:00:00 GMT")).await, Some(Duration::from_hours(24)));
    assert_eq!(wait(limited("-1")).await, None);

    assert_eq!(run("openai", Script::status(400, "").header("x-should-retry", "true")).await.kind(), Unavailable);
    let run = run("openai", Script::status(500, "").header("x-should-retry", "false")).await;
    assert_eq!((run.kind(), run.error().code.as_deref()), (Denied, Some("PRODUCER_UNAVAILABLE")));
}

#[tokio::test]
async fn a_body_goes_only_to_the_operator_bounded_and_without_keys() {
    let page = format!("<p>{KEY}\nsk-example-1234567890abcdef</p>{}", "more ".repeat(99_999));
    let script = Script::status(401, &page).header("x-request-id", "r-1").end(End::Hang);
    let run = run_with("openai", KEY_ENV, script).await;
    assert_eq!(run.error().message, "The producer did not accept turnd's credentials (HTTP 401).");
    let detail = run.error().detail.as_ref().unwrap();
    assert!(detail.starts_with("HTTP 401 (request r-1): <p>[hidden] [hidden]</p>") && detail.len() < 1100, "{detail}");
}

#[tokio::test]
async fn a_key_in_the_query_is_masked_where_a_body_quotes_it() {
    for (kind, key) in [("http", "url"), ("openai", "base_url")] {
        let upstream = Upstream::start([Script::status(404, "No /?code=open%2Fsesame, nor open/sesame")]).await;
        let table = format!("kind = '{kind}'\n{key} = '{}/?code=open%2Fsesame'", upstream.url());
        let run = Run::of(producer(&table).produce(call("hi"))).await;
        assert_eq!(run.error().detail.as_deref(), Some("HTTP 404: No /?code=[hidden], nor [hidden]"));
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let upstream = Upstream::start([Script::status(307, "").header("location", "/elsewhere")]).await;
    let run = Run::of(producer(&upstream.table("openai")).produce(call("hi"))).await;
    assert_eq!((run.kind(), upstream.requests().len()), (Denied, 1));
}

#[tokio::test]
async fn a_refused_connection_names_no_address() {
    // A socket that is bound and does not listen refuses, and keeps its port from other tests.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    for table in
        [format!("kind = 'http'\nurl = 'http://{address}'"), format!("kind = 'openai'\nbase_url = 'http://{address}'")]
    {
        let producer = producer(&table);
        let run = Run::of(producer.produce(call("hi"))).await;
        assert_eq!((run.kind(), &*run.error().message), (Unavailable, "The producer could not be reached."));
        let error = producer.check(Duration::from_secs(30)).await.unwrap_err();
        assert!(error.to_string().contains(&address.to_string()), "{error}");
    }
}

#[tokio::test]
async fn an_event_may_be_as_large_as_the_limit_and_no_larger() {
    const LIMIT: &str = "[limits]\nevent_bytes = 100";
    let event = |bytes: usize| format!(r#"{{"type":"text","text":"{}"}}"#, "a".repeat(bytes - 25));
    for bytewise in [false, true] {
        for frame in [Script::lines as fn([String; 2]) -> Script, Script::events] {
            let script = |bytes| Script { bytewise, ..frame([event(bytes), DONE.into()]) };
            assert_eq!(run_with("http", LIMIT, script(100)).await.text().len(), 75);
            assert!(run_with("http", LIMIT, script(101)).await.error().message.contains("limits.event_bytes"));
        }
    }
    for endless in ["a", "data: a\n", "{\n"] {
        let script = Script::pieces([endless; 200]).end(End::Hang);
        assert_eq!(run_with("openai", LIMIT, script).await.kind(), TooLarge);
    }
}
