//! Deleting the logs whose replay window has passed.

use std::time::Duration;

use super::{Store, StoreError};

/// Few enough rows that no vacuum, replica or other statement notices.
const BATCH: i64 = 1000;

impl Store {
    /// Deletes one batch of expired segments. True if there may be more.
    pub(crate) async fn expire_logs(&self, window: Duration) -> Result<bool, StoreError> {
        // A turn's id begins with the time of its start, so the primary key finds the candidates of each tenant.
        let sql = "WITH expired AS (
                       SELECT s.ctid FROM tenants, LATERAL (
                           SELECT s.ctid FROM segments s
                           WHERE s.tenant = tenants.id AND s.turn_id < $2 AND (
                               SELECT t.settled_at FROM turns t WHERE t.tenant = s.tenant AND t.id = s.turn_id
                           ) < now() - $1 * interval '1s'
                           ORDER BY s.turn_id LIMIT $3 FOR UPDATE SKIP LOCKED
                       ) s LIMIT $3
                   ), gone AS (
                       DELETE FROM segments WHERE ctid = ANY (ARRAY(SELECT ctid FROM expired)) RETURNING 1
                   )
                   SELECT count(*) FROM gone";
        let cutoff = (jiff::Timestamp::now().as_millisecond() as u64).saturating_sub(window.as_millis() as u64);
        let started_before = uuid::Builder::from_unix_timestamp_millis(cutoff, &[0; 10]).into_uuid();
        let gone: i64 = self.query_one(sql, &[&window.as_secs_f64(), &started_before, &BATCH]).await?.get(0);
        Ok(gone == BATCH)
    }
}
