//! Deleting the logs and threads whose time has passed.

use std::time::Duration;

use super::{Store, StoreError};
use crate::model::{TenantId, TurnId};

/// Few enough rows that no vacuum, replica or other statement notices.
const BATCH: i64 = 1000;
const THREADS: i64 = 16;

impl Store {
    /// Those of these turns that are neither running nor settled, and so were deleted.
    pub(crate) async fn missing_turns(&self, turns: &[(&TenantId, TurnId)]) -> Result<Vec<TurnId>, StoreError> {
        let sql = "SELECT k.id FROM unnest($1, $2) k(tenant, id)
                   WHERE NOT EXISTS (SELECT FROM turns t WHERE t.tenant = k.tenant AND t.id = k.id)
                       AND NOT EXISTS (SELECT FROM locks l WHERE l.tenant = k.tenant AND l.turn_id = k.id)";
        let (tenants, ids): (Vec<_>, Vec<_>) = turns.iter().copied().unzip();
        Ok(self.query(sql, &[&tenants, &ids]).await?.iter().map(|row| TurnId(row.get(0))).collect())
    }

    /// Deletes one batch of expired segments, from the tenant `from` on. A tenant may have a shorter `window`. If there
    /// may be more, it returns the tenant to go on from.
    pub(crate) async fn expire_logs(&self, window: Duration, from: &str) -> Result<Option<String>, StoreError> {
        // A turn's id begins with the time of its start, so the primary key finds the candidates of each tenant.
        let sql = "WITH expired AS (
                       SELECT s.ctid FROM (SELECT id, settings FROM tenants WHERE id >= $3 ORDER BY id) tenants, LATERAL (
                           SELECT now() - least($1, (settings #>> '{retention,logSeconds}')::float8) * interval '1s'
                       ) c (cutoff), LATERAL (
                           SELECT s.ctid FROM segments s
                           WHERE s.tenant = tenants.id AND s.turn_id < rpad(
                               lpad(to_hex(greatest(date_part('epoch', cutoff) * 1000, 0)::bigint), 12, '0'), 32, '0'
                           )::uuid AND (
                               SELECT t.settled_at FROM turns t WHERE t.tenant = s.tenant AND t.id = s.turn_id
                           ) < cutoff
                           ORDER BY s.turn_id LIMIT $2 FOR UPDATE SKIP LOCKED
                       ) s LIMIT $2
                   ), gone AS (
                       DELETE FROM segments WHERE ctid = ANY (ARRAY(SELECT ctid FROM expired)) RETURNING tenant
                   )
                   SELECT max(tenant) FROM gone HAVING count(*) = $2";
        Ok(self.query_opt(sql, &[&window.as_secs_f64(), &BATCH, &from]).await?.map(|row| row.get(0)))
    }

    /// Deletes a few of the threads that have outlived their tenant's retention, from the tenant `from` on. If there
    /// may be more, it returns the tenant to go on from.
    pub(crate) async fn expire_threads(&self, from: &str) -> Result<Option<String>, StoreError> {
        let sql = r#"SELECT max(tenant COLLATE "C") FROM turnd_idle_threads($1, $2)
                     HAVING count(*) FILTER (WHERE turnd_delete_thread(tenant, NULL, id)) = $2"#;
        Ok(self.query_opt(sql, &[&from, &THREADS]).await?.map(|row| row.get(0)))
    }

    /// Deletes one batch of the counts that no limit needs any more. True if there may be more.
    pub(crate) async fn expire_counts(&self) -> Result<bool, StoreError> {
        let sql = "WITH unstarted AS (
                       DELETE FROM starts WHERE ctid = ANY (ARRAY(
                           SELECT ctid FROM starts WHERE at < now() - interval '2min' LIMIT $1 FOR UPDATE SKIP LOCKED
                       )) RETURNING 1
                   ), unmetered AS (
                       DELETE FROM meters WHERE ctid = ANY (ARRAY(
                           SELECT ctid FROM meters WHERE day < turnd_month() LIMIT $1 FOR UPDATE SKIP LOCKED
                       )) RETURNING 1
                   )
                   SELECT $1 IN ((SELECT count(*) FROM unstarted), (SELECT count(*) FROM unmetered))";
        Ok(self.query_one(sql, &[&BATCH]).await?.get(0))
    }
}
