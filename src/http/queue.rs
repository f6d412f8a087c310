//! A thread's queue, and its stream for a second tab.

use actix_web::HttpRequest;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Answer,
    access::{Access, Subject, app_of},
    extract::Id,
    reply::{Json, Typed},
    stream_tokens::Reading,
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

pub async fn stream(http: HttpRequest, Reading(admitted): Reading<ThreadId>) -> Answer {
    let open = async {
        let (scope, thread) = admitted?;
        Subscription::of_thread(app_of(&http).cluster.clone(), scope, thread).await
    };
    wire::reconnectable(&http, open.await)
}
