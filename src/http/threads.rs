//! Threads and their messages.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    access::{Access, Subject},
    extract::{Body, Id, Page, Query},
    reply::{DONE, Done, Json, Typed},
};
use crate::{
    model::{Code, Message, Object, Part, Refusal, Role, Scope, Thread, ThreadId, json},
    seam::Intent,
    store::threads::Labels,
    turn::Engine,
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewThread {
    id: Option<ThreadId>,
    title: Option<String>,
    first_message: Option<String>,
    metadata: Option<Object>,
    /// Messages to import, which needs an API key.
    messages: Option<Vec<Object>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ThreadChanges {
    title: Option<String>,
    metadata: Option<Object>,
}

fn labels(engine: &Engine, title: Option<String>, mut metadata: Option<Object>) -> Result<Labels, Refusal> {
    let limit = engine.config.limits.metadata_bytes;
    if json::to_vec(&metadata).len() > limit {
        return Err(Refusal::over_limit(Code::RequestTooLarge, "The size of metadata", "metadata_bytes", limit));
    }
    metadata.iter_mut().for_each(|metadata| engine.redactor.object(metadata));
    let title = title.map(|mut title| {
        engine.redactor.text(&mut title);
        Thread::title_from(&title)
    });
    Ok(Labels { title, metadata })
}

fn found(thread: Option<Thread>) -> Result<Thread, Refusal> {
    thread.ok_or_else(|| Refusal::not_found("thread"))
}

#[derive(Serialize, ToSchema)]
pub struct OneThread {
    thread: Thread,
}

fn respond(thread: Option<Thread>) -> Typed<OneThread> {
    Ok(Json(OneThread { thread: found(thread)? }))
}

#[derive(Serialize, ToSchema)]
pub struct ThreadPage {
    threads: Vec<Thread>,
    total: i64,
    limit: i64,
    offset: i64,
}

pub async fn list(access: Access, Query(page): Query<Page>) -> Typed<ThreadPage> {
    let scope = access.scope(Intent::Threads, Subject::Any).await?;
    let (limit, offset) = (page.limit(), page.offset());
    let (threads, total) = access.app.cluster.store().threads(&scope, limit, offset).await?;
    Ok(Json(ThreadPage { threads, total, limit, offset }))
}

pub async fn create(access: Access, body: Body<NewThread>) -> Typed<OneThread> {
    let NewThread { id, title, first_message, metadata, messages } = body.read().await?;
    let scope = access.scope(Intent::Threads, id.as_ref().map_or(Subject::Any, Subject::Thread)).await?;
    if messages.is_some() {
        access.api_key("Importing messages")?;
    }
    let engine = access.app.engine();
    let id =
        id.unwrap_or_else(|| uuid::Uuid::now_v7().simple().to_string().parse().expect("hex digits are a valid id"));
    let import = |(at, row)| {
        imported(engine, &id, row)
            .map_err(|why| Code::InvalidRequest.because(format!("messages[{at}] is not valid: {why}.")))
    };
    let messages = messages.into_iter().flatten().enumerate().map(import).collect::<Result<Vec<_>, _>>()?;
    let mut ids = HashSet::new();
    if let Some(at) = messages.iter().position(|message| !ids.insert(&message.id)) {
        return Err(Code::InvalidRequest.because(format!("messages[{at}] has the id of an earlier message.")));
    }
    let uploads = messages.iter().flat_map(|message| &message.parts).filter_map(Part::upload);
    engine.files.attach(&scope, &id, uploads.collect()).await?;
    let first_question = || messages.iter().find(|message| message.role == Role::User).map(|it| it.content.clone());
    let title = [title, first_message, first_question()].into_iter().flatten().find(|text| !text.trim().is_empty());

    match engine.store.create_thread(&scope, &id, &labels(engine, title, metadata)?, &messages).await? {
        Some(thread) => respond(Some(thread)),
        None => repeated(engine, &scope, &id, &messages).await,
    }
}

/// One message of an import, which may be a row of another system with `null` for all that it lacks.
fn imported(engine: &Engine, thread: &ThreadId, mut row: Object) -> Result<Message, String> {
    row.retain(|_, value| !value.is_null());
    row.get("role").ok_or("it needs a role")?;
    let dated = row.contains_key("createdAt");
    let mut message: Message = serde_path_to_error::deserialize(&row).map_err(|error| error.to_string())?;
    if message.id.is_empty() {
        message.id = uuid::Uuid::now_v7().simple().to_string();
    } else if message.id.len() > 1024 || message.id.contains(char::is_control) {
        return Err("its id must have at most 1024 bytes and no control character".into());
    }
    if !dated {
        message.created_at = Timestamp::now();
    }
    (message.thread_id, message.parent_id, message.turn_id) = (Some(thread.clone()), None, None);
    message.complete();
    engine.redactor.message(&mut message);
    Ok(message)
}

/// The id is taken. That is as it should be if the request is a repeat.
async fn repeated(engine: &Engine, scope: &Scope, id: &ThreadId, messages: &[Message]) -> Typed<OneThread> {
    let thread = found(engine.store.thread(scope, id).await?)?;
    if !messages.is_empty() {
        let stored = engine.store.branch(scope, id, Some(-1), usize::MAX).await?.messages;
        let said = |message: &Message| (message.role, message.content.clone());
        if !stored.iter().map(said).eq(messages.iter().map(said)) {
            return Err(
                Code::AlreadyExists.because("A thread with that id exists, and did not begin with these messages.")
            );
        }
    }
    respond(Some(thread))
}

pub async fn show(access: Access, Id(id): Id<ThreadId>) -> Typed<OneThread> {
    let scope = access.scope(Intent::Threads, Subject::Thread(&id)).await?;
    respond(access.app.cluster.store().thread(&scope, &id).await?)
}

pub async fn label(access: Access, Id(id): Id<ThreadId>, body: Body<ThreadChanges>) -> Typed<OneThread> {
    let scope = access.scope(Intent::Threads, Subject::Thread(&id)).await?;
    let ThreadChanges { title, metadata } = body.read().await?;
    let engine = access.app.engine();
    respond(engine.store.label_thread(&scope, &id, &labels(engine, title, metadata)?).await?)
}

pub async fn remove(access: Access, Id(id): Id<ThreadId>) -> Typed<Done> {
    let scope = access.scope(Intent::Threads, Subject::Thread(&id)).await?;
    access.app.cluster.delete_thread(&scope, &id).await?;
    Ok(DONE)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transcript {
    thread: Thread,
    messages: Vec<Message>,
    /// How many older ones did not fit `limits.transcript_bytes`.
    omitted_messages: usize,
}

#[derive(Deserialize, IntoParams)]
pub struct Earlier {
    /// The id of a message. Those that lead up to it are listed.
    before: Option<String>,
}

pub async fn messages(
    access: Access,
    Id(id): Id<ThreadId>,
    Query(Earlier { before }): Query<Earlier>,
) -> Typed<Transcript> {
    let scope = access.scope(Intent::Threads, Subject::Thread(&id)).await?;
    let cluster = &access.app.cluster;
    let thread = found(cluster.store().thread(&scope, &id).await?)?;
    let branch = match before {
        Some(message) => cluster.messages_before(&scope, &id, &message).await?,
        None => cluster.messages(&scope, &id).await?,
    };
    Ok(Json(Transcript { thread, messages: branch.messages, omitted_messages: branch.unread }))
}
