//! The jobs that delete a user or a tenant. Each step is bounded, and may be repeated.

use jiff::Timestamp;
use serde_json::json;

use super::{Store, StoreError, audit::Author};
use crate::model::{Scope, TenantId, ThreadId};

const BATCH: i64 = 1000;
/// Selects the job for the scope `$1`, `$2`.
const JOB: &str = "tenant = $1 AND user_id = coalesce($2, '')";
const IN_SCOPE: &str = "tenant = $1 AND ($2::text IS NULL OR user_id = $2)";
/// How long other nodes leave a job alone after each of its steps.
const CLAIM: &str = "due_at = now() + interval '30s'";

impl Store {
    /// Shuts a tenant out, and leaves the rest to its job.
    pub(crate) async fn erase_tenant(&self, by: &Author, tenant: &TenantId) -> Result<(), StoreError> {
        let change = "done AS (
                          UPDATE tenants SET status = 'deleting', settings = '{}'
                          WHERE id = $1 AND status IN ('active', 'suspended') RETURNING id
                      ), revoked AS (DELETE FROM keys WHERE tenant = (SELECT id FROM done)),
                      job AS (INSERT INTO erasures (tenant, user_id, made_before) SELECT id, '', 'infinity' FROM done)";
        self.audited(by.act("tenant.delete", tenant, json!({})), change, &[]).await.map(drop)
    }

    /// Only the threads that the user has now are deleted, so that the job ends even if they go on writing.
    pub(crate) async fn erase_user(&self, by: &Author, user: &Scope) -> Result<(), StoreError> {
        let change = "done AS (
                          INSERT INTO erasures (tenant, user_id, made_before) VALUES ($1, $2, now())
                          ON CONFLICT (tenant, user_id) DO UPDATE SET made_before = now() RETURNING 1
                      )";
        self.audited(by.act("user.delete", user.tenant(), json!({})), change, &[&user.user()]).await.map(drop)
    }

    pub(crate) async fn is_erased(&self, scope: &Scope) -> Result<bool, StoreError> {
        let sql = format!("SELECT FROM erasures WHERE {JOB} AND NOT repeat");
        Ok(self.query_opt(&sql, &[scope.tenant(), &scope.user()]).await?.is_none())
    }

    pub(crate) async fn claim_erasure(&self) -> Result<Option<Scope>, StoreError> {
        let sql = format!(
            "UPDATE erasures SET {CLAIM} WHERE (tenant, user_id) = (
                SELECT tenant, user_id FROM erasures WHERE due_at <= now() ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
            ) RETURNING tenant, nullif(user_id, '')"
        );
        Ok(self.query_opt(&sql, &[]).await?.map(|row| Scope::authenticated(row.get(0), row.get(1))))
    }

    /// Asks all of the scope's turns to stop, and returns some of the threads that are left.
    pub(crate) async fn threads_to_erase(&self, scope: &Scope) -> Result<Vec<ThreadId>, StoreError> {
        let sql = format!(
            "WITH job AS (UPDATE erasures SET {CLAIM} WHERE {JOB} RETURNING made_before), stopped AS (
                UPDATE locks SET cancel = true WHERE tenant = $1 AND thread_id IN (
                    SELECT thread_id FROM locks l WHERE {IN_SCOPE} AND NOT cancel
                        AND (SELECT created_at FROM threads WHERE tenant = $1 AND id = l.thread_id) <= (TABLE job)
                    FOR UPDATE SKIP LOCKED
                )
            )
            SELECT id FROM threads WHERE {IN_SCOPE} AND NOT deleted AND created_at <= (TABLE job) ORDER BY updated_at LIMIT 100"
        );
        Ok(self.query(&sql, &[scope.tenant(), &scope.user()]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Deletes the files that no thread took along, and takes the users' ids out of the accounts.
    pub(crate) async fn erase_traces(&self, scope: &Scope) -> Result<(), StoreError> {
        let (tenant, user) = (scope.tenant(), scope.user());
        let files = format!("WITH job AS (UPDATE erasures SET {CLAIM} WHERE {JOB}) SELECT turnd_delete_files($1, $2)");
        while self.query_one(&files, &[tenant, &user]).await?.get(0) {}

        let ledger = format!(
            "WITH job AS (UPDATE erasures SET {CLAIM} WHERE {JOB}), cleared AS (
                UPDATE ledger SET user_id = NULL WHERE ctid = ANY (ARRAY(
                    SELECT ctid FROM ledger WHERE {IN_SCOPE} AND user_id IS NOT NULL AND settled_at >= $3
                    ORDER BY settled_at LIMIT $4
                )) RETURNING settled_at
            ) SELECT max(settled_at) FROM cleared"
        );
        let mut from = Some(Timestamp::UNIX_EPOCH);
        while let Some(time) = from {
            from = self.query_one(&ledger, &[tenant, &user, &time, &BATCH]).await?.get(0);
        }

        // The receipt is searched as text, since PostgreSQL reads no JSON that has a NUL anywhere in it.
        let rest = format!(
            r#"WITH metered AS (DELETE FROM meters WHERE {IN_SCOPE}), started AS (DELETE FROM starts WHERE {IN_SCOPE})
               DELETE FROM outbox WHERE tenant = $1 AND due_at IS NULL
                   AND ($2::text IS NULL OR strpos(receipt, '"userId":' || to_json($2)) > 0)"#
        );
        self.execute(&rest, &[tenant, &user]).await
    }

    /// Ends a job. A tenant's runs once more a little later, for a request that was under way when it was shut out.
    pub(crate) async fn finish_erasure(&self, scope: &Scope) -> Result<(), StoreError> {
        let end = format!(
            "DELETE FROM erasures WHERE {JOB} AND (repeat OR user_id <> '')
                AND NOT EXISTS (SELECT FROM threads WHERE {IN_SCOPE} AND NOT deleted AND created_at <= made_before)"
        );
        self.execute(&end, &[scope.tenant(), &scope.user()]).await?;
        if scope.user().is_none() {
            let change = "done AS (UPDATE tenants SET status = 'deleted' WHERE id = $1 AND status = 'deleting' RETURNING 1),
                          again AS (
                              UPDATE erasures SET repeat = true, due_at = now() + interval '5min' WHERE tenant = $1 AND user_id = ''
                          )";
            self.audited(Author::named("turnd").act("tenant.deleted", scope.tenant(), json!({})), change, &[]).await?;
        }
        Ok(())
    }
}
