//! Asks that wait for a person.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    access::{Access, Subject},
    chat::OfThread,
    extract::{Body, Query},
    reply::{DONE, Done, Json, Typed},
};
use crate::{
    model::{self, Code, Object, Refusal, Scope, ThreadId, json},
    seam::Intent,
};

#[derive(Serialize, ToSchema)]
pub struct OpenAsks {
    interactions: Vec<Object>,
}

pub async fn list(access: Access, Query(OfThread { thread_id }): Query<OfThread>) -> Typed<OpenAsks> {
    let scope = access.scope(Intent::Interactions, Subject::Thread(&thread_id)).await?;
    let cluster = &access.app.cluster;
    let asks = match cluster.running(&scope, &thread_id).await? {
        Some(turn) => cluster.turns.open_asks(&scope, turn).await?,
        None => Vec::new(),
    };
    Ok(Json(OpenAsks { interactions: asks }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AskResponse {
    thread_id: ThreadId,
    #[serde(flatten)]
    answer: model::Answer,
}

pub async fn answer(access: Access, body: Body<AskResponse>) -> Typed<Done> {
    let AskResponse { thread_id, answer } = body.read().await?;
    let scope = access.scope(Intent::Interactions, Subject::Thread(&thread_id)).await?;
    deliver(&access, &scope, &thread_id, answer).await?;
    Ok(DONE)
}

pub async fn deliver(access: &Access, scope: &Scope, thread: &ThreadId, answer: model::Answer) -> Result<(), Refusal> {
    let limit = access.app.engine().config.limits.text_bytes;
    if json::to_vec(&answer).len() > limit {
        return Err(Refusal::over_limit(Code::RequestTooLarge, "The size of the answer", "text_bytes", limit));
    }
    access.app.cluster.answer(scope, thread, answer).await
}
