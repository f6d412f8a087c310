//! Brings the schema up to date, and checks that this release can use it.

use anyhow::{Context, Result, ensure};

use super::{Store, StoreError};

mod embedded {
    refinery::embed_migrations!("migrations");
}

const HISTORY: &str = "turnd_migrations";

impl Store {
    /// Applies the migrations that are missing, and returns how many there were. Nodes may call it at once.
    pub async fn migrate(&self) -> Result<usize> {
        if self.pending_migrations().await? == 0 {
            return Ok(0);
        }
        let pair = self.second_pool(2);
        let (mut guard, mut worker) = (pair.connection().await?, pair.connection().await?);
        // refinery takes no lock, and commits each step on its own.
        let guard = guard.transaction().await.map_err(StoreError::from)?;
        let lock = "SET LOCAL idle_in_transaction_session_timeout = 0; SELECT pg_advisory_xact_lock(1953854062, 1)";
        guard.batch_execute(lock).await.map_err(StoreError::from)?;
        let mut runner = embedded::migrations::runner().set_abort_missing(false);
        runner.set_migration_table_name(HISTORY);
        let report = runner.run_async(&mut **worker).await.context("a migration failed")?;
        guard.commit().await.map_err(StoreError::from)?;
        // A migration may have changed the role's settings.
        self.reconnect();
        Ok(report.applied_migrations().len())
    }

    /// How many migrations are missing. Fails if this release cannot work with the database.
    pub async fn pending_migrations(&self) -> Result<usize> {
        let sql = "SELECT current_setting('server_version_num')::int, current_setting('server_encoding'),
                          current_setting('default_transaction_isolation'), to_regclass($1) IS NOT NULL";
        let server = self.query_one(sql, &[&HISTORY]).await?;
        let (version, encoding, isolation): (i32, &str, &str) = (server.get(0), server.get(1), server.get(2));
        ensure!(version >= 14_00_00, "turnd needs PostgreSQL 14 or later, and this is {}", version / 1_00_00);
        ensure!(encoding == "UTF8", "turnd needs a database whose encoding is UTF8, and this one's is {encoding}");
        ensure!(
            isolation == "read committed",
            "turnd needs: ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'read committed'"
        );

        let known = embedded::migrations::runner().get_migrations().len();
        let applied = match server.get(3) {
            true => self.query_one(&format!("SELECT count(*) FROM {HISTORY}"), &[]).await?.get::<_, i64>(0) as usize,
            false => 0,
        };
        if applied > known {
            let oldest: i32 = self.query_one("SELECT oldest_schema FROM cluster", &[]).await?.get(0);
            ensure!(
                oldest as usize <= known,
                "a later release has changed the database in ways that this one cannot use"
            );
        }
        Ok(known.saturating_sub(applied))
    }
}
