//! Reading a thread's messages, one branch at a time.

use tokio::task::spawn_blocking;
use tokio_postgres::Row;

use super::{
    Store, StoreError,
    params::{Document, document},
};
use crate::model::{Message, Part, Scope, ThreadId};

/// More than this takes a millisecond to parse, and so is kept off the thread on which other turns stream.
const QUICK_BYTES: usize = 256 * 1024;

/// A message's place in its thread.
pub type Position = i32;

/// The newest messages of a branch.
#[derive(Default)]
pub struct Branch {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// How many older ones were not read.
    pub unread: usize,
}

/// A message and its place.
pub struct Stored {
    pub position: Position,
    pub parent: Option<Position>,
    pub message: Message,
}

/// The text is stored once: a `content` that only repeats the parts is left out, and is put back on reading.
pub fn stored_form(mut message: Message) -> String {
    if message.content == Part::text_of(&message.parts) {
        message.content = String::new();
    }
    document(&message)
}

impl Store {
    /// The newest message of that id, on any branch. A client may keep a message's id when it edits it.
    pub(crate) async fn message(
        &self,
        scope: &Scope,
        thread: &ThreadId,
        id: &str,
    ) -> Result<Option<Stored>, StoreError> {
        // PostgreSQL refuses a NUL, which no stored id has.
        if id.contains('\0') { Ok(None) } else { self.find_message(scope, thread, Some(id), None).await }
    }

    pub(crate) async fn message_at(
        &self,
        scope: &Scope,
        thread: &ThreadId,
        position: Position,
    ) -> Result<Option<Stored>, StoreError> {
        self.find_message(scope, thread, None, Some(position)).await
    }

    async fn find_message(
        &self,
        scope: &Scope,
        thread: &ThreadId,
        id: Option<&str>,
        position: Option<Position>,
    ) -> Result<Option<Stored>, StoreError> {
        let sql = "SELECT position, parent, body FROM messages
                   WHERE tenant = $1 AND thread_id = $3
                       AND position = coalesce($5, (SELECT max(position) FROM messages WHERE tenant = $1 AND thread_id = $3 AND id = $4))
                       AND ($2::text IS NULL OR $2 = (SELECT user_id FROM threads WHERE tenant = $1 AND id = $3))";
        let row = self.query_opt(sql, &[scope.tenant(), &scope.user(), thread, &id, &position]).await?;
        let Some(row) = row else { return Ok(None) };
        let Document::<Message>(mut message) = row.try_get(2)?;
        message.complete();
        Ok(Some(Stored { position: row.get(0), parent: row.get(1), message }))
    }

    /// The branch that ends at `tip`. Without one, it is the active branch: up to what the running turn answers, or
    /// else to the newest message. Reading stops once `bytes` are read.
    pub(crate) async fn branch(
        &self,
        scope: &Scope,
        thread: &ThreadId,
        tip: Option<Position>,
        bytes: usize,
    ) -> Result<Branch, StoreError> {
        let sql = "SELECT position, parent, m.id,
                       CASE WHEN sum(octet_length(body)) OVER newer - octet_length(body) < $5 THEN body END
                   FROM messages m
                   WHERE tenant = $1 AND thread_id = $3
                       AND position <= coalesce($4, (SELECT parent FROM locks WHERE tenant = $1 AND thread_id = $3), 2147483647)
                       AND ($2::text IS NULL OR $2 = (SELECT user_id FROM threads WHERE tenant = $1 AND id = $3))
                   WINDOW newer AS (ORDER BY position DESC ROWS UNBOUNDED PRECEDING) ORDER BY position DESC";
        let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
        let rows = self.query(sql, &[scope.tenant(), &scope.user(), thread, &tip, &bytes]).await?;
        if rows.iter().map(Row::raw_size_bytes).sum::<usize>() < QUICK_BYTES {
            return Branch::of(&rows);
        }
        spawn_blocking(move || Branch::of(&rows)).await.expect("parsing does not panic")
    }
}

impl Branch {
    /// Follows the parents from the first of `rows`, which come newest first.
    fn of(rows: &[Row]) -> Result<Self, StoreError> {
        let mut branch = Self::default();
        let mut wanted = rows.first().map(|row| row.get::<_, Position>(0));
        for row in rows {
            if wanted != Some(row.get(0)) {
                continue;
            }
            wanted = row.get(1);
            if let Some(child) = branch.messages.last_mut().filter(|_| branch.unread == 0) {
                child.parent_id = Some(row.get(2));
            }
            match row.try_get::<_, Option<Document<Message>>>(3)? {
                Some(Document(mut message)) => {
                    message.complete();
                    branch.messages.push(message);
                }
                None => branch.unread += 1,
            }
        }
        branch.messages.reverse();
        Ok(branch)
    }
}
