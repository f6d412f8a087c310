//! Asks that wait for a person.

use actix_web::HttpResponse;
use serde::Deserialize;
use serde_json::json;

use super::{
    Answer,
    access::{Access, Subject},
    chat::OfThread,
    extract::{Body, Query},
};
use crate::{
    model::{self, Code, Refusal, ThreadId, json},
    seam::Intent,
};

pub async fn list(access: Access, Query(OfThread { thread_id }): Query<OfThread>) -> Answer {
    let scope = access.scope(Intent::Interactions, Subject::Thread(&thread_id)).await?;
    let cluster = &access.app.cluster;
    let asks = match cluster.running(&scope, &thread_id).await? {
        Some(turn) => cluster.turns.open_asks(&scope, turn).await?,
        None => Vec::new(),
    };
    Ok(HttpResponse::Ok().json(json!({ "interactions": asks })))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    thread_id: ThreadId,
    #[serde(flatten)]
    answer: model::Answer,
}

pub async fn answer(access: Access, body: Body) -> Answer {
    let Response { thread_id, answer } = body.json().await?;
    let limit = access.app.engine().config.limits.text_bytes;
    if json::to_vec(&answer).len() > limit {
        return Err(Refusal::over_limit(Code::RequestTooLarge, "The size of the answer", "text_bytes", limit));
    }
    let scope = access.scope(Intent::Interactions, Subject::Thread(&thread_id)).await?;
    access.app.cluster.answer(&scope, &thread_id, answer).await?;
    Ok(HttpResponse::Ok().json(json!({ "ok": true })))
}
