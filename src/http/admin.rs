//! The operator's view of the cluster: nodes, running turns, the audit log and the outbox.

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::{
    access::Admin,
    extract::{Body, Page, Query},
    reply::{Json, Typed},
};
use crate::{
    model::{TenantId, TurnId},
    store::{
        audit::{Act, AuditRecord},
        fleet::{NodeSummary, RunningTurn},
        outbox::Undelivered,
    },
};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct OfTenant {
    pub tenant_id: Option<TenantId>,
}

#[derive(Serialize, ToSchema)]
pub struct Nodes {
    nodes: Vec<NodeSummary>,
}

pub async fn nodes(admin: Admin) -> Typed<Nodes> {
    Ok(Json(Nodes { nodes: admin.store().node_summaries().await? }))
}

#[derive(Serialize, ToSchema)]
pub struct RunningTurns {
    turns: Vec<RunningTurn>,
    total: i64,
}

pub async fn turns(admin: Admin, Query(page): Query<Page>, Query(of): Query<OfTenant>) -> Typed<RunningTurns> {
    let (turns, total) = admin.store().running_turns(of.tenant_id.as_ref(), page.limit(), page.offset()).await?;
    Ok(Json(RunningTurns { turns, total }))
}

#[derive(Deserialize, IntoParams)]
pub struct Before {
    /// The `id` of the last record that was read.
    before: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct AuditLog {
    records: Vec<AuditRecord>,
}

pub async fn audit(
    admin: Admin,
    Query(page): Query<Page>,
    Query(of): Query<OfTenant>,
    Query(Before { before }): Query<Before>,
) -> Typed<AuditLog> {
    let (tenant, before) = (of.tenant_id.as_ref(), before.unwrap_or(i64::MAX));
    Ok(Json(AuditLog { records: admin.store().audit_log(tenant, before, page.limit(), page.offset()).await? }))
}

#[derive(Serialize, ToSchema)]
pub struct Outbox {
    undelivered: Vec<Undelivered>,
    total: i64,
}

pub async fn undelivered(admin: Admin, Query(page): Query<Page>, Query(of): Query<OfTenant>) -> Typed<Outbox> {
    let (undelivered, total) = admin.store().undelivered(of.tenant_id.as_ref(), page.limit(), page.offset()).await?;
    Ok(Json(Outbox { undelivered, total }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retry {
    tenant_id: Option<TenantId>,
    turn_id: Option<TurnId>,
}

#[derive(Serialize, ToSchema)]
pub struct Retried {
    /// How many receipts are due now.
    due: i64,
}

pub async fn redeliver(admin: Admin, body: Body<Retry>) -> Typed<Retried> {
    let Retry { tenant_id, turn_id } = body.read().await?;
    let (tenant, detail) = (tenant_id.as_ref(), json!({ "turnId": turn_id }));
    admin.store().audit(Act { by: &admin.by, action: "outbox.retry", tenant, detail }).await?;
    let due = admin.store().redeliver(tenant, turn_id).await?;
    admin.app.engine().settled.notify_one();
    Ok(Json(Retried { due }))
}
