//! The route that AG-UI's `HttpAgent` calls. The protocol has one request, so its messages decide what is meant.

use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Answer,
    access::{Access, Subject},
    chat,
    extract::Body,
    foreign::{self, Opened, Question, Response, invalid},
    wire::{
        self, Encoder,
        ag_ui::{AgUi, OPENING, Run},
    },
};
use crate::{
    model::{Code, FilePart, Object, Refusal, Scope, Seq, ThreadId},
    seam::Intent,
    turn::Started,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    thread_id: ThreadId,
    run_id: String,
    messages: Vec<Message>,
    resume: Option<Vec<Resume>>,
    forwarded_props: Option<Value>,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    role: String,
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: ResumeStatus,
    payload: Option<Value>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ResumeStatus {
    Resolved,
    Cancelled,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content {
    Text {
        text: String,
    },
    Image(Media),
    #[serde(alias = "audio", alias = "video")]
    Document(Media),
}

#[derive(Deserialize)]
struct Media {
    source: Source,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Source {
    Data { value: String, mime_type: String },
    Url { value: String, mime_type: Option<String> },
    File { value: String, mime_type: Option<String> },
}

pub async fn run(http: HttpRequest, access: Access, body: Body) -> Answer {
    let Input { thread_id: thread, run_id, messages, resume, forwarded_props } = body.json().await?;
    let has_reasoning = messages.iter().any(|message| message.role == "reasoning");
    let ids = messages.iter().map(|message| message.id.clone()).collect();
    let run = Run { thread: thread.clone(), id: run_id, messages: ids, has_reasoning };
    if let Some(resume) = resume.filter(|resume| !resume.is_empty()) {
        let responses = resume.into_iter().map(response).collect::<Result<_, _>>()?;
        let (opened, known) = Box::pin(foreign::answer(&access, &thread, responses)).await?;
        return Ok(respond(&http, run, opened, known));
    }

    let scope = access.scope(Intent::Replay, Subject::Thread(&thread)).await?;
    let is_last = messages.last().is_some_and(|message| message.role == "user");
    let Some(message) = messages.into_iter().rfind(|message| message.role == "user") else {
        return Box::pin(attach(&http, &access, &scope, run)).await;
    };
    let mut options = if let Some(Value::Object(options)) = forwarded_props { options } else { Object::new() };
    options.entry("canRetract").or_insert(true.into());
    let regenerates = options.get("regenerate").is_some_and(|wanted| wanted == true);
    let cluster = &access.app.cluster;
    let stored = cluster.store().message(&scope, &thread, &message.id).await?;
    let request = question(message)?.into_request(&access, &thread, options, stored.is_some())?;
    if let Some(stored) = stored.as_ref().filter(|stored| !regenerates && cluster.repeats(&request, &stored.message)) {
        // As on the native route, only a last turn that failed or was cancelled runs again.
        let latest = cluster.store().latest_turn(&scope, &thread).await?;
        if latest.is_none_or(|latest| latest.unanswered.as_ref() != Some(&stored.message.id)) {
            return Box::pin(attach(&http, &access, &scope, run)).await;
        }
    }
    let (scope, started) = chat::propose(&access, request).await?;
    let is_in_step = is_last && stored.is_none() && matches!(started, Started::New(..));
    let opened = foreign::open_started(&access, scope, started).await?;
    Ok(respond(&http, run, opened, if is_in_step { 0 } else { OPENING }))
}

/// Starts nothing: gives the client the thread, and its last turn from the start.
async fn attach(http: &HttpRequest, access: &Access, scope: &Scope, run: Run) -> Answer {
    let store = access.app.cluster.store();
    if let Some(latest) = store.latest_turn(scope, &run.thread).await?.filter(|latest| !latest.gated) {
        match foreign::open(access, scope, latest.turn).await {
            Ok(opened) => return Ok(respond(http, run, opened, OPENING)),
            Err(Refusal { code: Code::ReplayExpired, .. }) => {}
            Err(refusal) => return Err(refusal),
        }
    }
    let history = store.branch(scope, &run.thread, None, wire::ag_ui::HISTORY_BYTES).await?.messages;
    Ok(wire::streaming(AgUi::CONTENT_TYPE).body(run.idle(&history)))
}

fn respond(http: &HttpRequest, run: Run, Opened { subscription, reader }: Opened, known: Seq) -> HttpResponse {
    wire::respond(http, subscription, AgUi::new(run, reader, known))
}

fn question(Message { id, content, .. }: Message) -> Result<Question, Refusal> {
    let contents = match content {
        Value::String(text) => vec![Content::Text { text }],
        parts => serde_path_to_error::deserialize(parts)
            .map_err(|why| invalid(format!("The content of the user's message is not valid: {why}.")))?,
    };
    let mut question = Question::new(id);
    for content in contents {
        match content {
            Content::Text { text } => question.add_text(text),
            Content::Image(media) => question.add_file(true, file(media)),
            Content::Document(media) => question.add_file(false, file(media)),
        }
    }
    Ok(question)
}

fn file(Media { source, metadata }: Media) -> FilePart {
    let (url, path, media_type) = match source {
        Source::Data { value, mime_type } => (Some(format!("data:{mime_type};base64,{value}")), None, Some(mime_type)),
        Source::Url { value, mime_type } => (Some(value), None, mime_type),
        Source::File { value, mime_type } => (None, Some(value), mime_type),
    };
    FilePart { filename: metadata["filename"].as_str().map(Into::into), media_type, url, path }
}

fn response(Resume { interrupt_id: handle, status, payload }: Resume) -> Result<Response, Refusal> {
    let (agreed, data) = match payload {
        None => (true, Object::new()),
        Some(Value::Bool(agreed)) => (agreed, Object::new()),
        Some(Value::Object(data)) => (true, data),
        Some(_) => return Err(Code::InvalidInteractionAnswer.because("A payload must be an object, true or false.")),
    };
    Ok(Response { handle, accepted: agreed && status == ResumeStatus::Resolved, data })
}
