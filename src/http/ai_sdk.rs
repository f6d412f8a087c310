//! The routes that the Vercel AI SDK's `DefaultChatTransport` calls.

use std::fmt;

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::{HeaderName, HeaderValue},
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use utoipa::ToSchema;

use super::{
    Answer,
    access::{Access, Subject},
    chat,
    extract::{Body, Id, header},
    foreign::{self, Opened, Question, Response, invalid},
    reply::{Json, Typed},
    wire::{self, ai_sdk::AiSdk},
};
use crate::{
    model::{Code, FilePart, Object, Refusal, Role, Seq, ThreadId, json},
    seam::Intent,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Post {
    id: ThreadId,
    #[serde(default)]
    messages: Last,
    /// What an application sends in place of `messages`, to spare the bytes.
    message: Option<Box<RawValue>>,
    trigger: Option<String>,
    message_id: Option<String>,
    #[serde(flatten)]
    options: Object,
}

/// The last of a list. A client posts its whole history with every turn, and none of the rest is kept or parsed.
#[derive(Default)]
struct Last(Option<Box<RawValue>>);

impl<'de> Deserialize<'de> for Last {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Last {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of messages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let mut last = None;
        while let Some(message) = list.next_element::<&RawValue>()? {
            last = Some(message);
        }
        Ok(Self(last.map(RawValue::to_owned)))
    }
}

#[derive(Deserialize)]
struct UiMessage {
    id: String,
    role: Role,
    parts: Vec<UiPart>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UiPart {
    r#type: String,
    text: Option<String>,
    url: Option<String>,
    media_type: Option<String>,
    filename: Option<String>,
    tool_call_id: Option<String>,
    state: Option<String>,
    provider_executed: Option<bool>,
    output: Option<Value>,
    approval: Option<Approval>,
}

#[derive(Deserialize)]
struct Approval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

pub async fn post(http: HttpRequest, access: Access, body: Body) -> Answer {
    let Post { id: thread, messages: Last(last), message, trigger, message_id, mut options } = body.json().await?;
    let last = last.or(message).ok_or_else(|| invalid("messages must not be empty."))?;
    let last: UiMessage = json::parse(last.get().as_bytes())
        .map_err(|why| invalid(format!("The last of messages is not valid: {why}.")))?;
    if last.role != Role::User {
        let responses: Vec<_> = last.parts.into_iter().filter_map(response).collect::<Result<_, _>>()?;
        if last.role != Role::Assistant || responses.is_empty() {
            return Err(invalid("The last of messages must be the user's, or hold the answer to an ask."));
        }
        let (opened, known) = Box::pin(foreign::answer(&access, &thread, responses)).await?;
        return Ok(respond(&http, opened, known));
    }
    if resets(&http) {
        options.entry("canRetract").or_insert(true.into());
    }
    let replaces = trigger.as_deref() == Some("regenerate-message") || message_id.as_ref() == Some(&last.id);
    let request = question(last)?.into_request(&access, &thread, options, replaces)?;
    let (scope, started) = chat::propose(&access, request).await?;
    Ok(respond(&http, foreign::open_started(&access, scope, started).await?, 0))
}

fn question(message: UiMessage) -> Result<Question, Refusal> {
    let mut question = Question::new(message.id);
    for UiPart { r#type: kind, text, url, media_type, filename, .. } in message.parts {
        match (&*kind, text) {
            ("text", Some(text)) => question.add_text(text),
            ("file", _) => {
                let is_image = media_type.as_ref().is_some_and(|kind| kind.starts_with("image/"));
                // What the upload route returns is a path, and a part has no other place for it than its `url`.
                let has_scheme = url.as_ref().is_some_and(|url| url::Url::parse(url).is_ok());
                let (url, path) = if has_scheme { (url, None) } else { (None, url) };
                question.add_file(is_image, FilePart { filename, media_type, url, path });
            }
            // The SDK's own server keeps these from the model too.
            (kind, _) if kind.starts_with("data-") => {}
            _ => return Err(invalid("A user's message takes only text, file and data parts.")),
        }
    }
    Ok(question)
}

/// The answer in a part, if it is the client's own and turnd has not yet said what came of it.
fn response(part: UiPart) -> Option<Result<Response, Refusal>> {
    let is_ask =
        part.r#type.strip_prefix("tool-") == Some(wire::ai_sdk::ASK_TOOL) && part.provider_executed != Some(true);
    let (handle, accepted, data) = match (part.state.as_deref()?, part.output) {
        ("approval-responded", _) => {
            let Approval { id, approved, reason } = part.approval?;
            let accepted = approved == Some(true);
            let feedback = reason.filter(|_| !accepted).map(|reason| ("feedback".into(), reason.into()));
            (id, accepted, feedback.into_iter().collect())
        }
        ("output-available", Some(Value::Object(data))) if is_ask => (part.tool_call_id?, true, data),
        ("output-available", _) if is_ask => {
            let why = "An ask's output must be an object with a value for each field.";
            return Some(Err(Code::InvalidInteractionAnswer.because(why)));
        }
        ("output-error", _) if is_ask => (part.tool_call_id?, false, Object::new()),
        _ => return None,
    };
    Some(Ok(Response { handle, accepted, data }))
}

/// Replays the thread's last turn, even if it has ended: the request does not say whether the client saw its end.
pub async fn resume(http: HttpRequest, access: Access, Id(thread): Id<ThreadId>) -> Answer {
    let scope = access.scope(Intent::Replay, Subject::Thread(&thread)).await?;
    // A page asks this of a chat that has no message yet, and would show a 404 as an error.
    let Some(latest) = access.app.cluster.store().latest_turn(&scope, &thread).await?.filter(|it| !it.gated) else {
        return Ok(HttpResponse::NoContent().finish());
    };
    match foreign::open(&access, &scope, latest.turn).await {
        Ok(opened) => Ok(respond(&http, opened, 0)),
        Err(Refusal { code: Code::ReplayExpired, .. }) => Ok(HttpResponse::NoContent().finish()),
        Err(refusal) => Err(refusal),
    }
}

#[derive(Serialize, ToSchema)]
pub struct UiMessages {
    #[schema(value_type = Vec<Object>)]
    messages: Vec<Value>,
}

/// The stored messages, for `useChat` to begin with. A running turn's answer comes by resuming.
pub async fn messages(access: Access, Id(thread): Id<ThreadId>) -> Typed<UiMessages> {
    let scope = access.scope(Intent::Threads, Subject::Thread(&thread)).await?;
    let stored = access.app.cluster.transcript(&scope, &thread, None).await?.messages;
    let messages: Vec<_> = stored.iter().filter(|it| it.role != Role::Tool).map(wire::ai_sdk::message).collect();
    Ok(Json(UiMessages { messages }))
}

/// Nothing in a request tells version 7 from version 6, so the application has to.
fn resets(http: &HttpRequest) -> bool {
    header(http, "x-reset-step") == Some(true)
}

fn respond(http: &HttpRequest, Opened { subscription, reader }: Opened, known: Seq) -> HttpResponse {
    let mut response = wire::respond(http, subscription, AiSdk::new(reader, known, resets(http)));
    let version = HeaderName::from_static("x-vercel-ai-ui-message-stream");
    response.headers_mut().insert(version, HeaderValue::from_static("v1"));
    response
}
