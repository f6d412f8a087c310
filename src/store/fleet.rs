//! The nodes and their running turns, as an operator sees them.

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::{Store, StoreError};
use crate::model::{TenantId, ThreadId, TurnId, UserId};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSummary {
    id: i64,
    address: Option<String>,
    version: String,
    started_at: Timestamp,
    /// The end of its lease.
    expires_at: Timestamp,
    alive: bool,
    running_turns: i64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunningTurn {
    turn_id: TurnId,
    tenant_id: TenantId,
    user_id: Option<UserId>,
    thread_id: ThreadId,
    /// Null while it waits for adoption.
    node_id: Option<i64>,
    /// When its request arrived.
    started_at: Timestamp,
    adoptions: i32,
    cancelling: bool,
}

impl Store {
    pub(crate) async fn node_summaries(&self) -> Result<Vec<NodeSummary>, StoreError> {
        let sql =
            "SELECT id, address, version, started_at, expires_at, NOT fenced AND expires_at > now(), coalesce(turns, 0)
                   FROM nodes LEFT JOIN (SELECT node, count(*) AS turns FROM locks GROUP BY node) l ON node = id
                   ORDER BY started_at";
        let node = |row: &Row| NodeSummary {
            id: row.get(0),
            address: row.get(1),
            version: row.get(2),
            started_at: row.get(3),
            expires_at: row.get(4),
            alive: row.get(5),
            running_turns: row.get(6),
        };
        Ok(self.query(sql, &[]).await?.iter().map(node).collect())
    }

    /// A page of running turns, the oldest first, and how many there are.
    pub(crate) async fn running_turns(
        &self,
        tenant: Option<&TenantId>,
        limit: i64,
        offset: i64,
    ) -> Result<(Vec<RunningTurn>, i64), StoreError> {
        let from = "FROM locks WHERE $1::text IS NULL OR tenant = $1";
        // A turn's id begins with its time, in milliseconds.
        let sql = format!(
            "SELECT turn_id, tenant, user_id, thread_id, node, adoptions, cancel,
                to_timestamp(('x' || left(replace(turn_id::text, '-', ''), 12))::bit(48)::bigint / 1000.0)
            {from} ORDER BY turn_id LIMIT $2 OFFSET $3"
        );
        let turn = |row: &Row| RunningTurn {
            turn_id: row.get(0),
            tenant_id: row.get(1),
            user_id: row.get(2),
            thread_id: row.get(3),
            node_id: row.get(4),
            adoptions: row.get(5),
            cancelling: row.get(6),
            started_at: row.get(7),
        };
        let turns = self.query(&sql, &[&tenant, &limit, &offset]).await?.iter().map(turn).collect();
        Ok((turns, self.query_one(&format!("SELECT count(*) {from}"), &[&tenant]).await?.get(0)))
    }
}
