//! A thread's queue, and its stream for a second tab.

use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::{
    Answer,
    access::{Access, Subject},
    extract::Id,
    wire,
};
use crate::{cluster::Subscription, model::ThreadId, seam::Intent};

pub async fn list(access: Access, Id(thread): Id<ThreadId>) -> Answer {
    let scope = access.scope(Intent::Threads, Subject::Thread(&thread)).await?;
    let cluster = &access.app.cluster;
    let running = cluster.running(&scope, &thread).await?;
    let queued = cluster.turns.engine().queue(&scope, &thread).await?;
    Ok(HttpResponse::Ok().json(json!({ "running": running, "queued": queued })))
}

pub async fn stream(http: HttpRequest, access: Access, Id(thread): Id<ThreadId>) -> Answer {
    let scope = access.scope(Intent::Replay, Subject::Thread(&thread)).await?;
    Ok(wire::native(&http, Subscription::of_thread(access.app.cluster.clone(), scope, thread).await?))
}
