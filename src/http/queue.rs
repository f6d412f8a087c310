//! A thread's queue, and its stream for a second tab.

use actix_web::HttpRequest;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Answer,
    access::{Access, Subject},
    extract::Id,
    reply::{Json, Typed},
    wire,
};
use crate::{
    cluster::Subscription,
    model::{ThreadId, TurnId},
    seam::Intent,
    turn::QueueEntry,
};

#[derive(Serialize, ToSchema)]
pub struct Queue {
    running: Option<TurnId>,
    queued: Vec<QueueEntry>,
}

pub async fn list(access: Access, Id(thread): Id<ThreadId>) -> Typed<Queue> {
    let scope = access.scope(Intent::Threads, Subject::Thread(&thread)).await?;
    let cluster = &access.app.cluster;
    let running = cluster.running(&scope, &thread).await?;
    let queued = cluster.turns.engine().queue(&scope, &thread).await?;
    Ok(Json(Queue { running, queued }))
}

pub async fn stream(http: HttpRequest, access: Access, Id(thread): Id<ThreadId>) -> Answer {
    let scope = access.scope(Intent::Replay, Subject::Thread(&thread)).await?;
    Ok(wire::native(&http, Subscription::of_thread(access.app.cluster.clone(), scope, thread).await?))
}
