//! Stored uploads. A file's row is written before its object and deleted after it, so no crash strands an object.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{Store, StoreError, bucket::Bucket};
use crate::model::{Code, Refusal, Scope, TenantId, ThreadId, Upload};

const COLUMNS: &str = "id, name, media_type, size";
/// Selects the files in the scope `$1`, `$2`.
const IN_SCOPE: &str = "tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND NOT deleted";
/// How many files one round of the sweeper takes.
const BATCH: i64 = 32;

#[derive(Clone)]
pub struct Files {
    pub store: Store,
    pub bucket: Option<Bucket>,
    pub unused_for: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Database(#[from] StoreError),
    #[error("{0:#}")]
    Bucket(#[from] anyhow::Error),
}

impl From<FileError> for Refusal {
    fn from(error: FileError) -> Self {
        if let FileError::Database(error) = error {
            return error.into();
        }
        tracing::warn!(%error, "a call to the bucket failed");
        Code::StorageUnavailable.because("The file storage is not available. Try again shortly.")
    }
}

fn upload(row: &Row) -> Upload {
    Upload { id: row.get(0), name: row.get(1), media_type: row.get(2), size: row.get::<_, i64>(3) as usize }
}

impl Files {
    /// Keeps a file, which expires unless a message comes to name it.
    pub async fn put(&self, scope: &Scope, file: &Upload, bytes: Bytes) -> Result<(), FileError> {
        let sql = "INSERT INTO files (tenant, user_id, id, name, media_type, size, bytes, due_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, now() + $8 * interval '1s')";
        let (tenant, user, Upload { id, name, media_type, size }) = (scope.tenant(), scope.user(), file);
        let (size, here) = (*size as i64, self.bucket.is_none().then_some(&bytes[..]));
        let unused_for = self.unused_for.as_secs_f64();
        self.store.execute(sql, &[tenant, &user, id, name, media_type, &size, &here, &unused_for]).await?;
        if let Some(bucket) = &self.bucket {
            bucket.put(tenant, *id, bytes).await?;
        }
        Ok(())
    }

    pub async fn find(&self, scope: &Scope, id: Uuid) -> Result<Option<Upload>, StoreError> {
        let sql = format!("SELECT {COLUMNS} FROM files WHERE {IN_SCOPE} AND id = $3");
        Ok(self.store.query_opt(&sql, &[scope.tenant(), &scope.user(), &id]).await?.as_ref().map(upload))
    }

    /// Lets a thread use those of these files that are in scope, and returns them. It comes before the message is
    /// stored, so whether that ever happened is left to the sweeper.
    pub async fn attach(&self, scope: &Scope, thread: &ThreadId, ids: Vec<Uuid>) -> Result<Vec<Upload>, StoreError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "UPDATE files SET threads = array_remove(threads, $3) || $3, due_at = now() + $5 * interval '1s'
             WHERE {IN_SCOPE} AND id = ANY ($4) RETURNING {COLUMNS}"
        );
        let unused_for = self.unused_for.as_secs_f64();
        let rows = self.store.query(&sql, &[scope.tenant(), &scope.user(), thread, &ids, &unused_for]).await?;
        Ok(rows.iter().map(upload).collect())
    }

    /// The files that a thread may use. Some may be the tenant's own, in a thread that is a user's.
    pub async fn attached(&self, scope: &Scope, thread: &ThreadId) -> Result<Vec<Upload>, StoreError> {
        let sql = format!("SELECT {COLUMNS} FROM files WHERE tenant = $1 AND threads @> ARRAY[$2]");
        Ok(self.store.query(&sql, &[scope.tenant(), thread]).await?.iter().map(upload).collect())
    }

    /// The bytes of a file that was found, unless it has been deleted since.
    pub async fn read(&self, scope: &Scope, file: &Upload) -> Result<Option<Bytes>, FileError> {
        let sql = "SELECT bytes FROM files WHERE tenant = $1 AND id = $2 AND NOT deleted";
        let Some(row) = self.store.query_opt(sql, &[scope.tenant(), &file.id]).await? else { return Ok(None) };
        if let Some(bytes) = row.get::<_, Option<Vec<u8>>>(0) {
            return Ok(Some(bytes.into()));
        }
        let bucket = self.bucket.as_ref().context("a file is in a bucket, but files.s3_url is not set")?;
        Ok(bucket.get(scope.tenant(), file.id).await?)
    }

    /// Deletes those of these files that are in scope.
    pub async fn delete(&self, scope: &Scope, ids: Vec<Uuid>) -> Result<(), StoreError> {
        let sql =
            format!("SELECT turnd_discard_files($1, ARRAY(SELECT id FROM files WHERE {IN_SCOPE} AND id = ANY ($3)))");
        self.store.execute(&sql, &[scope.tenant(), &scope.user(), &ids]).await
    }

    /// Expires unused files and removes the objects of deleted ones, for all tenants. Every node runs it.
    pub async fn sweep(self) {
        let rest = (self.unused_for / 10).clamp(Duration::from_secs(1), Duration::from_secs(5));
        loop {
            let round = self.sweep_once().await.inspect_err(|error| tracing::debug!(%error, "no files were swept"));
            tokio::time::sleep(if matches!(round, Ok(true)) { Duration::from_millis(20) } else { rest }).await;
        }
    }

    /// True if there may be more.
    async fn sweep_once(&self) -> Result<bool, StoreError> {
        let judged: i64 = self.store.query_one("SELECT turnd_expire_files($1)", &[&BATCH]).await?.get(0);
        let Some(bucket) = &self.bucket else { return Ok(judged == BATCH) };

        let claim = "UPDATE files SET due_at = now() + interval '5min' WHERE (tenant, id) IN (
                         SELECT tenant, id FROM files WHERE deleted AND due_at <= now() LIMIT $1 FOR UPDATE SKIP LOCKED
                     ) RETURNING tenant, id";
        let claimed = self.store.query(claim, &[&BATCH]).await?;
        let removals = claimed.iter().map(async |row| {
            let (tenant, id): (TenantId, Uuid) = (row.get(0), row.get(1));
            if let Err(error) = bucket.delete(&tenant, id).await {
                tracing::warn!(error = format!("{error:#}"), "a deleted file is still in the bucket");
                return Ok(());
            }
            // A young file's upload may still be on its way, so its row stays for another round.
            let forget = "DELETE FROM files WHERE tenant = $1 AND id = $2 AND created_at < now() - interval '4min'";
            self.store.execute(forget, &[&tenant, &id]).await
        });
        join_all(removals).await.into_iter().collect::<Result<(), _>>()?;
        Ok(judged == BATCH || claimed.len() as i64 == BATCH)
    }
}
