//! Tenants' limits. The flush enforces them, with the functions in `migrations/V2__flush.sql`.

use std::time::Duration;

use super::{Store, StoreError};
use crate::model::{Code, Refusal, Scope, TenantId, ThreadId};

impl Store {
    /// Why the scope may start no turn on this thread now. Of several limits, it names the one that lasts longest.
    /// For a turn that `waits` in a queue, running turns do not count, since the one before it makes room.
    pub(crate) async fn over_quota(
        &self,
        scope: &Scope,
        thread: &ThreadId,
        waits: bool,
    ) -> Result<Option<Refusal>, StoreError> {
        let sql = "SELECT setting, allowed::text, date_part('epoch', frees_at - now()) FROM (
                       SELECT * FROM turnd_room($1, NULL) UNION ALL
                       SELECT room.* FROM turnd_payer($1, $3, $2) payer, turnd_room($1, payer) room WHERE payer IS NOT NULL
                   ) limits WHERE room <= 0 AND NOT ($4 AND setting LIKE '%.concurrentTurns')
                   ORDER BY frees_at DESC LIMIT 1";
        Ok(self.query_opt(sql, &[scope.tenant(), &scope.user(), thread, &waits]).await?.map(|row| {
            match row.get::<_, &str>(0) {
                "status" => Refusal::suspended(),
                setting => Refusal {
                    retry_after: Some(Duration::try_from_secs_f64(row.get(2)).unwrap_or_default()),
                    ..Code::QuotaExceeded
                        .because(format!("The limit of {} is reached ({setting}).", row.get::<_, &str>(1)))
                },
            }
        }))
    }

    /// Brings a tenant's meters up to its ledger. They do not run while it has no limits.
    pub(crate) async fn recount(&self, tenant: &TenantId) -> Result<(), StoreError> {
        self.with_deadline(Duration::from_mins(5)).execute("SELECT turnd_recount($1)", &[tenant]).await
    }
}
