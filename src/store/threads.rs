//! Threads: making, importing, listing, renaming and deleting them.

use jiff::Timestamp;
use tokio_postgres::Row;

use super::{
    Store, StoreError,
    messages::stored_form,
    params::{Document, document},
};
use crate::model::{Message, Object, Role, Scope, TenantId, Thread, ThreadId, TurnId};

pub(super) const COLUMNS: &str = "id, tenant, user_id, title, metadata, created_at, updated_at";
/// Selects the threads in the scope `$1`, `$2`.
const IN_SCOPE: &str = "tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND NOT deleted";

/// What a product says about a thread. `None` leaves a value as it is.
#[derive(Default)]
pub struct Labels {
    pub title: Option<String>,
    pub metadata: Option<Object>,
}

/// One life of a thread id, and the moment from which a reader follows it.
#[derive(Clone, Copy)]
pub struct Incarnation {
    created_at: Timestamp,
    since: Timestamp,
}

pub(super) fn thread(row: &Row) -> Result<Thread, StoreError> {
    Ok(Thread {
        id: row.get(0),
        workspace_id: row.get(1),
        user_id: row.get(2),
        title: row.get::<_, Option<_>>(3).unwrap_or(Thread::UNTITLED).into(),
        metadata: row.try_get::<_, Option<Document<_>>>(4)?.map(|metadata| metadata.0),
        created_at: row.get(5),
        updated_at: row.get(6),
    })
}

impl Store {
    /// Makes a thread with these messages, or nothing if the id is taken.
    pub(crate) async fn create_thread(
        &self,
        scope: &Scope,
        id: &ThreadId,
        labels: &Labels,
        messages: &[Message],
    ) -> Result<Option<Thread>, StoreError> {
        let sql = format!(
            "WITH made AS (
                INSERT INTO threads AS t (tenant, user_id, id, title, metadata, next_index) VALUES ($1, $2, $3, $4, $5, $6)
                ON CONFLICT (tenant, id) DO UPDATE
                SET deleted = false, user_id = $2, title = $4, metadata = $5, next_index = greatest(t.next_index, $6),
                    created_at = now(), updated_at = now()
                WHERE t.deleted RETURNING *
            ), imported AS (
                INSERT INTO messages
                SELECT made.tenant, made.id, n - cardinality($7) - 1, CASE WHEN n > 1 THEN n - cardinality($7) - 2 END, m.id, body
                FROM made, unnest($7, $8) WITH ORDINALITY m (id, body, n)
            )
            SELECT {COLUMNS} FROM made"
        );
        let turns = messages.iter().filter(|message| message.role == Role::User).count() as i32;
        let ids: Vec<_> = messages.iter().map(|message| &message.id).collect();
        let bodies: Vec<_> = messages.iter().cloned().map(stored_form).collect();
        let metadata = labels.metadata.as_ref().map(document);
        let (tenant, user) = (scope.tenant(), scope.user());
        let row = self.query_opt(&sql, &[tenant, &user, id, &labels.title, &metadata, &turns, &ids, &bodies]).await?;
        row.as_ref().map(thread).transpose()
    }

    pub(crate) async fn thread(&self, scope: &Scope, id: &ThreadId) -> Result<Option<Thread>, StoreError> {
        let sql = format!("SELECT {COLUMNS} FROM threads WHERE {IN_SCOPE} AND id = $3");
        self.query_opt(&sql, &[scope.tenant(), &scope.user(), id]).await?.as_ref().map(thread).transpose()
    }

    /// A page of threads, the last updated first, and how many there are.
    pub(crate) async fn threads(
        &self,
        scope: &Scope,
        limit: i64,
        offset: i64,
    ) -> Result<(Vec<Thread>, i64), StoreError> {
        let page =
            format!("SELECT {COLUMNS} FROM threads WHERE {IN_SCOPE} ORDER BY updated_at DESC, id LIMIT $3 OFFSET $4");
        let page = self.query(&page, &[scope.tenant(), &scope.user(), &limit, &offset]).await?;
        let total = format!("SELECT count(*) FROM threads WHERE {IN_SCOPE}");
        let total = self.query_one(&total, &[scope.tenant(), &scope.user()]).await?;
        Ok((page.iter().map(thread).collect::<Result<_, _>>()?, total.get(0)))
    }

    pub(crate) async fn label_thread(
        &self,
        scope: &Scope,
        id: &ThreadId,
        labels: &Labels,
    ) -> Result<Option<Thread>, StoreError> {
        let sql = format!(
            "UPDATE threads SET title = coalesce($4, title), metadata = coalesce($5, metadata), updated_at = now()
             WHERE {IN_SCOPE} AND id = $3 RETURNING {COLUMNS}"
        );
        let metadata = labels.metadata.as_ref().map(document);
        let row = self.query_opt(&sql, &[scope.tenant(), &scope.user(), id, &labels.title, &metadata]).await?;
        row.as_ref().map(thread).transpose()
    }

    pub(crate) async fn incarnation(&self, scope: &Scope, id: &ThreadId) -> Result<Option<Incarnation>, StoreError> {
        let sql = format!(
            "SELECT created_at, coalesce((SELECT max(settled_at) FROM turns WHERE tenant = $1 AND thread_id = $3), 'epoch')
             FROM threads WHERE {IN_SCOPE} AND id = $3"
        );
        let row = self.query_opt(&sql, &[scope.tenant(), &scope.user(), id]).await?;
        Ok(row.map(|row| Incarnation { created_at: row.get(0), since: row.get(1) }))
    }

    /// The turn that ran or runs after `last`, if there is one. `None` if the thread is gone.
    pub(crate) async fn turn_after(
        &self,
        scope: &Scope,
        id: &ThreadId,
        Incarnation { created_at, since }: Incarnation,
        last: Option<TurnId>,
    ) -> Result<Option<Option<TurnId>>, StoreError> {
        let sql = format!(
            "SELECT coalesce(
                (SELECT id FROM turns WHERE tenant = $1 AND thread_id = $3 AND status NOT IN ('gated', 'withdrawn')
                    AND settled_at > coalesce((SELECT settled_at FROM turns WHERE tenant = $1 AND id = $6), $5)
                 ORDER BY settled_at LIMIT 1),
                (SELECT turn_id FROM locks WHERE tenant = $1 AND thread_id = $3)
             ) FROM threads WHERE {IN_SCOPE} AND id = $3 AND created_at = $4"
        );
        let row = self.query_opt(&sql, &[scope.tenant(), &scope.user(), id, &created_at, &since, &last]).await?;
        Ok(row.map(|row| row.get(0)))
    }

    /// When each thread last took a turn or was changed. `None` for one that is gone.
    pub(crate) async fn update_times(
        &self,
        threads: impl Iterator<Item = &(TenantId, ThreadId)>,
    ) -> Result<Vec<Option<Timestamp>>, StoreError> {
        let sql = "SELECT (SELECT updated_at FROM threads t WHERE t.tenant = w.tenant AND t.id = w.id AND NOT deleted)
                   FROM unnest($1, $2) WITH ORDINALITY w (tenant, id, n) ORDER BY n";
        let (tenants, ids): (Vec<_>, Vec<_>) = threads.map(|(tenant, id)| (tenant, id)).unzip();
        Ok(self.query(sql, &[&tenants, &ids]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Deletes a thread and all that it holds. False if it has a running or queued turn.
    pub(crate) async fn delete_thread(&self, scope: &Scope, id: &ThreadId) -> Result<bool, StoreError> {
        let sql = "SELECT turnd_delete_thread($1, $2, $3)";
        Ok(self.query_one(sql, &[scope.tenant(), &scope.user(), id]).await?.get(0))
    }
}
