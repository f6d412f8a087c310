//! The audit log. Its numbers are given in the order of the commits, so it is also how nodes learn of changes.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::{
    Store, StoreError,
    params::{Document, Param, document},
};
use crate::model::TenantId;

/// Who makes a change.
#[derive(Clone, Default)]
pub struct Author {
    pub actor: Option<String>,
    pub address: Option<String>,
}

/// A change, as it will be recorded.
pub struct Act<'a> {
    pub by: &'a Author,
    pub action: &'static str,
    pub tenant: Option<&'a TenantId>,
    pub detail: Value,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditRecord {
    id: i64,
    at: Timestamp,
    action: String,
    tenant_id: Option<TenantId>,
    detail: Value,
    actor: Option<String>,
    address: Option<String>,
}

impl Author {
    /// turnd itself, or a part of it.
    pub fn named(actor: &str) -> Self {
        Self { actor: Some(actor.into()), address: None }
    }

    pub fn act<'a>(&'a self, action: &'static str, tenant: &'a TenantId, detail: Value) -> Act<'a> {
        Act { by: self, action, tenant: Some(tenant), detail }
    }
}

impl Store {
    /// Makes a change and records it, in one commit. `change` is a list of CTEs, of which `done` has a row if the
    /// change was made. In it, `$1` is the tenant and `params` follow.
    pub(super) async fn audited(&self, act: Act<'_>, change: &str, params: &[&dyn Param]) -> Result<bool, StoreError> {
        let [action, detail, actor, address] = [2, 3, 4, 5].map(|n| params.len() + n);
        let sql = format!(
            "WITH {change}, numbered AS (
                UPDATE cluster SET last_audit = last_audit + 1 WHERE EXISTS (SELECT FROM done) RETURNING last_audit
            )
            INSERT INTO audit (id, tenant, action, detail, actor, address)
            SELECT last_audit, $1, ${action}, ${detail}, ${actor}, ${address} FROM numbered RETURNING id"
        );
        let record: [&dyn Param; 4] = [&act.action, &document(&act.detail), &act.by.actor, &act.by.address];
        let params = [&[&act.tenant as &dyn Param], params, &record].concat();
        Ok(self.query_opt(&sql, &params).await?.is_some())
    }

    /// Records an act that changes no tenant.
    pub(crate) async fn audit(&self, act: Act<'_>) -> Result<(), StoreError> {
        self.audited(act, "done AS (SELECT)", &[]).await.map(drop)
    }

    /// Newest first.
    pub(crate) async fn audit_log(
        &self,
        tenant: Option<&TenantId>,
        before: i64,
        limit: i64,
        offset: i64,
    ) -> Result<Vec<AuditRecord>, StoreError> {
        let sql = "SELECT id, at, action, tenant, detail, actor, address FROM audit
                   WHERE ($1::text IS NULL OR tenant = $1) AND id < $2 ORDER BY id DESC LIMIT $3 OFFSET $4";
        let record = |row: &Row| {
            Ok(AuditRecord {
                id: row.get(0),
                at: row.get(1),
                action: row.get(2),
                tenant_id: row.get(3),
                detail: row.try_get::<_, Document<_>>(4)?.0,
                actor: row.get(5),
                address: row.get(6),
            })
        };
        self.query(sql, &[&tenant, &before, &limit, &offset]).await?.iter().map(record).collect()
    }
}
