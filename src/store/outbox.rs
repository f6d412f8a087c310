//! The receipts that the product has yet to hear of.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Store, StoreError, params::Document, turns::whole_receipt};
use crate::{
    model::{Receipt, TenantId, TurnId},
    telemetry::trace::Carrier,
};

/// A receipt that this node is to deliver.
pub struct Delivery {
    pub receipt: Receipt,
    /// Counts from 1.
    pub attempt: u32,
    /// The turn's span.
    pub trace: Carrier,
}

/// What an outbox row holds: a receipt without its content, for the case that the turn is gone by then.
#[derive(Serialize, Deserialize)]
pub(super) struct Announcement {
    #[serde(flatten)]
    pub receipt: Receipt,
    #[serde(default)]
    pub trace: Carrier,
}

/// How far behind the deliveries of all nodes are.
pub(crate) struct Backlog {
    pub pending: u64,
    pub abandoned: u64,
    pub oldest_seconds: f64,
}

/// An undelivered receipt, as an operator sees it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undelivered {
    pub tenant_id: TenantId,
    pub turn_id: TurnId,
    pub attempts: i32,
    pub last_error: Option<String>,
    pub created_at: Timestamp,
    /// `None` once turnd has given up.
    pub next_attempt_at: Option<Timestamp>,
}

impl Store {
    /// Takes up to `limit` due receipts, which other nodes leave alone for `lease`. `sending` has the tenant of each one
    /// that is under way. The tenants with the fewest of those come first, and none gets to have more than `share`.
    pub(crate) async fn claim_deliveries(
        &self,
        limit: usize,
        lease: Duration,
        sending: Vec<&TenantId>,
        share: usize,
    ) -> Result<Vec<Delivery>, StoreError> {
        let sql = "WITH RECURSIVE heads (tenant, due_at) AS (
                       (SELECT tenant, due_at FROM outbox WHERE due_at IS NOT NULL ORDER BY tenant, due_at LIMIT 1)
                       UNION ALL
                       SELECT next.* FROM heads, LATERAL (
                           SELECT tenant, due_at FROM outbox WHERE due_at IS NOT NULL AND tenant > heads.tenant
                           ORDER BY tenant, due_at LIMIT 1
                       ) next
                   ), waiting AS (
                       SELECT tenant, cardinality(array_positions($3, tenant)) AS busy FROM heads
                       WHERE due_at <= now() ORDER BY busy, due_at LIMIT $1
                   ), fair AS (
                       SELECT due.* FROM waiting, LATERAL (
                           SELECT tenant, turn_id, due_at, busy + row_number() OVER (ORDER BY due_at) AS rank FROM outbox
                           WHERE tenant = waiting.tenant AND due_at <= now() ORDER BY due_at LIMIT least($1, $4 - busy)
                       ) due ORDER BY rank, due_at LIMIT $1
                   ), taken AS (
                       SELECT o.tenant, o.turn_id FROM outbox o JOIN fair USING (tenant, turn_id)
                       WHERE o.due_at <= now() FOR UPDATE OF o SKIP LOCKED
                   ), claimed AS (
                       UPDATE outbox o SET due_at = now() + $2 * interval '1s', attempts = attempts + 1
                       FROM taken WHERE o.tenant = taken.tenant AND o.turn_id = taken.turn_id RETURNING o.*
                   )
                   SELECT r.receipt, r.answer, c.receipt, attempts FROM claimed c
                   LEFT JOIN LATERAL (SELECT * FROM receipts WHERE tenant = c.tenant AND id = c.turn_id OFFSET 0) r ON true";
        let rows = self.query(sql, &[&(limit as i64), &lease.as_secs_f64(), &sending, &(share as i64)]).await?;
        let delivery = |row: &tokio_postgres::Row| {
            let Document(Announcement { receipt, trace }) = row.try_get(2)?;
            let receipt = whole_receipt(row)?.unwrap_or(receipt);
            Ok(Delivery { receipt, attempt: row.get::<_, i32>(3) as u32, trace })
        };
        rows.iter().map(delivery).collect()
    }

    pub(crate) async fn delivered(&self, receipts: &[Receipt]) -> Result<(), StoreError> {
        let sql = "DELETE FROM outbox o USING unnest($1, $2) d (tenant, turn) WHERE o.tenant = d.tenant AND o.turn_id = d.turn";
        let (tenants, turns): (Vec<_>, Vec<_>) = receipts.iter().map(|sent| (&sent.tenant_id, sent.turn_id)).unzip();
        self.execute(sql, &[&tenants, &turns]).await
    }

    /// Records a failed delivery. Without a `pause`, it is not tried again until an operator asks.
    pub(crate) async fn postpone(
        &self,
        receipt: &Receipt,
        error: &str,
        pause: Option<Duration>,
    ) -> Result<(), StoreError> {
        let sql =
            "UPDATE outbox SET last_error = $3, due_at = now() + $4 * interval '1s' WHERE tenant = $1 AND turn_id = $2";
        let (error, pause) = (error.replace('\0', ""), pause.map(|pause| pause.as_secs_f64()));
        self.execute(sql, &[&receipt.tenant_id, &receipt.turn_id, &error, &pause]).await
    }

    pub(crate) async fn backlog(&self) -> Result<Backlog, StoreError> {
        let sql = "SELECT count(due_at), count(*) - count(due_at),
                       coalesce(date_part('epoch', now() - min(created_at) FILTER (WHERE due_at IS NOT NULL)), 0)
                   FROM outbox";
        let row = self.query_one(sql, &[]).await?;
        let count = |column: usize| row.get::<_, i64>(column) as u64;
        Ok(Backlog { pending: count(0), abandoned: count(1), oldest_seconds: row.get(2) })
    }

    /// The oldest undelivered receipts, and how many there are.
    pub(crate) async fn undelivered(
        &self,
        tenant: Option<&TenantId>,
        limit: i64,
        offset: i64,
    ) -> Result<(Vec<Undelivered>, i64), StoreError> {
        let sql = "SELECT tenant, turn_id, attempts, last_error, created_at, due_at, count(*) OVER () FROM outbox
                   WHERE $1::text IS NULL OR tenant = $1 ORDER BY turn_id LIMIT $2 OFFSET $3";
        let rows = self.query(sql, &[&tenant, &limit, &offset]).await?;
        let entry = |row: &tokio_postgres::Row| Undelivered {
            tenant_id: row.get(0),
            turn_id: row.get(1),
            attempts: row.get(2),
            last_error: row.get(3),
            created_at: row.get(4),
            next_attempt_at: row.get(5),
        };
        Ok((rows.iter().map(entry).collect(), rows.first().map_or(0, |row| row.get(6))))
    }

    /// Makes undelivered receipts due now, and returns how many.
    pub(crate) async fn redeliver(&self, tenant: Option<&TenantId>, turn: Option<TurnId>) -> Result<i64, StoreError> {
        let sql = "WITH due AS (
                       UPDATE outbox SET due_at = now(), attempts = 0
                       WHERE ($1::text IS NULL OR tenant = $1) AND ($2::uuid IS NULL OR turn_id = $2) RETURNING 1
                   )
                   SELECT count(*) FROM due";
        Ok(self.query_one(sql, &[&tenant, &turn]).await?.get(0))
    }
}
