//! All of a tenant's data, a page at a time.

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Store, StoreError,
    params::Document,
    threads::{COLUMNS, thread},
    turns::whole_receipt,
};
use crate::model::{Message, TenantId, json::to_value};

/// A page ends after this many rows, or once it has 4 MiB of messages or receipts.
const ROWS: i64 = 500;

/// The kind of row that comes next, and the key after which it goes on.
pub enum Bookmark {
    Threads(String),
    Messages(String, i32),
    Receipts(Uuid),
    Ledger(Timestamp, Uuid, i32),
}

impl Bookmark {
    pub const START: Self = Self::Threads(String::new());
}

impl Store {
    /// The lines of one page, which may be none, and where the next one begins.
    pub(crate) async fn export(
        &self,
        tenant: &TenantId,
        at: Bookmark,
    ) -> Result<(Vec<Value>, Option<Bookmark>), StoreError> {
        let mut lines = Vec::new();
        let mut add = |kind: &str, data: Value| lines.push(json!({ "type": kind, "data": data }));
        let next = match at {
            Bookmark::Threads(id) => {
                let sql = format!(
                    "SELECT {COLUMNS} FROM threads WHERE tenant = $1 AND id > $2 AND NOT deleted ORDER BY id LIMIT $3"
                );
                let rows = self.query(&sql, &[tenant, &id, &ROWS]).await?;
                for row in &rows {
                    add("thread", to_value(&thread(row)?));
                }
                Some(rows.last().map_or(Bookmark::Messages(String::new(), 0), |row| Bookmark::Threads(row.get(0))))
            }
            Bookmark::Messages(thread, position) => {
                let sql = "SELECT thread_id, position, body,
                               (SELECT id FROM messages WHERE tenant = $1 AND thread_id = m.thread_id AND position = m.parent)
                           FROM (
                               SELECT *, sum(octet_length(body)) OVER (ORDER BY thread_id, position) - octet_length(body) AS bytes
                               FROM messages WHERE tenant = $1 AND (thread_id, position) > ($2, $3)
                               ORDER BY thread_id, position LIMIT $4
                           ) m WHERE bytes < 4 << 20 ORDER BY thread_id, position";
                let rows = self.query(sql, &[tenant, &thread, &position, &ROWS]).await?;
                for row in &rows {
                    let mut message = Message { parent_id: row.get(3), ..row.try_get::<_, Document<_>>(2)?.0 };
                    message.complete();
                    add("message", to_value(&message));
                }
                Some(
                    rows.last()
                        .map_or(Bookmark::Receipts(Uuid::nil()), |row| Bookmark::Messages(row.get(0), row.get(1))),
                )
            }
            Bookmark::Receipts(turn) => {
                let sql = "SELECT receipt, answer, id FROM (
                               SELECT *, sum(size) OVER (ORDER BY id) - size AS bytes
                               FROM receipts, LATERAL (SELECT octet_length(receipt) + coalesce(octet_length(answer), 0)) s (size)
                               WHERE tenant = $1 AND id > $2 ORDER BY id LIMIT $3
                           ) t WHERE bytes < 4 << 20 ORDER BY id";
                let rows = self.query(sql, &[tenant, &turn, &ROWS]).await?;
                for row in &rows {
                    add("receipt", to_value(&whole_receipt(row)?));
                }
                let ledger = Bookmark::Ledger(Timestamp::UNIX_EPOCH, Uuid::nil(), 0);
                Some(rows.last().map_or(ledger, |row| Bookmark::Receipts(row.get(2))))
            }
            Bookmark::Ledger(time, turn, attempt) => {
                let sql = "SELECT settled_at, turn_id, attempt, json_build_object(
                               'settledAt', settled_at, 'turnId', turn_id, 'attempt', attempt, 'userId', user_id,
                               'model', model, 'served', served, 'inputTokens', input_tokens, 'outputTokens', output_tokens,
                               'reasoningTokens', reasoning_tokens, 'cacheReadTokens', cache_read_tokens,
                               'cacheWriteTokens', cache_write_tokens, 'costUsd', cost_usd::text, 'estimated', estimated
                           )::text FROM ledger WHERE tenant = $1 AND (settled_at, turn_id, attempt) > ($2, $3, $4)
                           ORDER BY settled_at, turn_id, attempt LIMIT $5";
                let rows = self.query(sql, &[tenant, &time, &turn, &attempt, &ROWS]).await?;
                for row in &rows {
                    add("ledger", row.try_get::<_, Document<_>>(3)?.0);
                }
                rows.last().map(|row| Bookmark::Ledger(row.get(0), row.get(1), row.get(2)))
            }
        };
        Ok((lines, next))
    }
}
