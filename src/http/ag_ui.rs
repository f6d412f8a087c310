//! The route that AG-UI's `HttpAgent` calls. The protocol has one request, so its messages decide what is meant.

use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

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
    model::{Code, FilePart, IfBusy, Object, Refusal, Scope, Seq, ThreadId, json},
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
    /// Only that of the last question is parsed.
    content: Option<Box<RawValue>>,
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

    let is_last = messages.last().is_some_and(|message| message.role == "user");
    let Some(message) = messages.into_iter().rfind(|message| message.role == "user") else {
        let scope = access.scope(Intent::Replay, Subject::Thread(&thread)).await?;
        return Box::pin(attach(&http, &access, &scope, run)).await;
    };
    let mut options = if let Some(Value::Object(options)) = forwarded_props { options } else { Object::new() };
    options.entry("canRetract").or_insert(true.into());
    let regenerates = options.get("regenerate").is_some_and(|wanted| wanted == true);
    let question = question(message)?;

    // Most runs bring a new message. The admission refuses one that is not, which spares them a query.
    let request = question.clone().into_request(&access, &thread, options.clone(), false)?;
    if is_last && !regenerates && request.if_busy == IfBusy::Reject && request.keyed_message().is_some() {
        match chat::propose(&access, request).await {
            Ok((scope, started @ Started::New(..))) => {
                return Ok(respond(&http, run, foreign::open_started(&access, scope, started).await?, 0));
            }
            Ok(_) | Err(Refusal { code: Code::TurnIdReused, .. }) => {}
            Err(refusal) => return Err(refusal),
        }
    }
    Box::pin(revisit(&http, &access, run, question, options, regenerates)).await
}

/// For a question that the thread may have: replays its turn, answers it again, or edits it.
async fn revisit(
    http: &HttpRequest,
    access: &Access,
    run: Run,
    question: Question,
    options: Object,
    regenerates: bool,
) -> Answer {
    let (cluster, thread) = (&access.app.cluster, &run.thread);
    let scope = access.scope(Intent::Replay, Subject::Thread(thread)).await?;
    let stored = cluster.store().message(&scope, thread, &question.id).await?;
    let request = question.into_request(access, thread, options, stored.is_some())?;
    if let Some(stored) = stored.filter(|stored| !regenerates && cluster.repeats(&request, &stored.message)) {
        // As on the native route, only a last turn that failed or was cancelled runs again.
        let latest = cluster.store().latest_turn(&scope, thread).await?;
        if latest.is_none_or(|latest| latest.unanswered != Some(stored.message.id)) {
            return attach(http, access, &scope, run).await;
        }
    }
    let (scope, started) = chat::propose(access, request).await?;
    Ok(respond(http, run, foreign::open_started(access, scope, started).await?, OPENING))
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
    let content = content.as_deref().unwrap_or(RawValue::NULL).get().as_bytes();
    let contents = match content.first() {
        Some(b'"') => json::parse(content).map(|text| vec![Content::Text { text }]),
        _ => json::parse(content),
    };
    let contents =
        contents.map_err(|why| invalid(format!("The content of the user's message is not valid: {why}.")))?;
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
