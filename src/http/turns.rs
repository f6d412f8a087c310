//! A turn's receipt, and cancelling it.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse};

use super::{
    Answer, App,
    access::{Access, Subject},
    extract::{Id, preference},
    reply::{Json, Typed},
};
use crate::{
    model::{Receipt, Refusal, Scope, Status, TurnId},
    seam::Intent,
};

const LONGEST_WAIT: Duration = Duration::from_mins(10);

pub async fn receipt(http: HttpRequest, access: Access, Id(turn): Id<TurnId>) -> Typed<Receipt> {
    let scope = access.scope(Intent::Receipt, Subject::Turn(turn)).await?;
    if let Some(seconds) = preference(&http, "wait").and_then(|seconds| seconds.parse().ok()) {
        let patience = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        access.app.cluster.wait(&scope, turn, patience.min(LONGEST_WAIT)).await?;
    }
    Ok(Json(receipt_so_far(&access.app, &scope, turn).await?))
}

/// Answers with the receipt: 200 once the turn has settled, or 202 if it has yet to.
pub async fn cancel(access: Access, Id(turn): Id<TurnId>) -> Answer {
    let scope = access.scope(Intent::Cancel, Subject::Turn(turn)).await?;
    access.app.cluster.cancel(&scope, turn).await?;
    let receipt = receipt_so_far(&access.app, &scope, turn).await?;
    Ok(if receipt.status == Status::Running { HttpResponse::Accepted() } else { HttpResponse::Ok() }.json(receipt))
}

async fn receipt_so_far(app: &App, scope: &Scope, turn: TurnId) -> Result<Receipt, Refusal> {
    // In the order of a turn's life, so that one which moves on meanwhile is still found.
    if let Some(waiting) = app.cluster.store().queued(scope, turn).await? {
        return Ok(app.cluster.receipt_of(&waiting, Status::Queued));
    }
    match app.cluster.turns.draft(scope, turn).await? {
        Some(draft) => Ok(draft.receipt),
        None => app.cluster.store().receipt(scope, turn).await?.ok_or_else(|| Refusal::not_found("turn")),
    }
}
