//! Turns that wait for their thread. The flush takes the first one out as it admits it.

use std::time::Duration;

use super::{
    Store, StoreError,
    journal::{Settlement, Slot},
    params::{Document, document},
    turns::Ticket,
};
use crate::model::{Chunk, ClientKey, Scope, ThreadId, TurnId, UserId};

/// A turn in a queue.
pub struct Waiting {
    pub slot: Slot,
    /// The thread's owner.
    pub user: Option<UserId>,
    pub ticket: Ticket,
}

/// What became of a turn that was to be queued.
pub enum Enqueued {
    Yes,
    Full,
    /// The thread is free, is gone, or already knows the key.
    Changed,
}

const COLUMNS: &str = "tenant, thread_id, turn_id, user_id, request";

fn waiting(rows: &[tokio_postgres::Row]) -> Result<Vec<Waiting>, StoreError> {
    let read = |row: &tokio_postgres::Row| {
        let slot = Slot { tenant: row.get(0), thread: row.get(1), turn: row.get(2) };
        Ok(Waiting { slot, user: row.get(3), ticket: row.try_get::<_, Document<_>>(4)?.0 })
    };
    rows.iter().map(read).collect()
}

impl Store {
    /// An `urgent` turn goes before the others, and has the running one cancelled.
    pub(crate) async fn enqueue(
        &self,
        scope: &Scope,
        turn: TurnId,
        ticket: &Ticket,
        urgent: bool,
        most: usize,
    ) -> Result<Enqueued, StoreError> {
        let sql = "SELECT turnd_enqueue($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let (request, most) = (&ticket.request, most as i64);
        let (key, fingerprint) = (&request.turn_id, request.fingerprint());
        let (tenant, user, thread) = (scope.tenant(), scope.user(), &request.thread_id);
        let row = self
            .query_one(sql, &[tenant, &user, thread, &turn, key, &&*fingerprint, &document(ticket), &urgent, &most])
            .await?;
        Ok(match row.get(0) {
            "queued" => Enqueued::Yes,
            "full" => Enqueued::Full,
            _ => Enqueued::Changed,
        })
    }

    /// A thread's queue, in the order in which it will run.
    pub(crate) async fn queue(&self, scope: &Scope, thread: &ThreadId) -> Result<Vec<Waiting>, StoreError> {
        let sql = format!(
            "SELECT {COLUMNS} FROM queue WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND thread_id = $3
             ORDER BY patient, number"
        );
        waiting(&self.query(&sql, &[scope.tenant(), &scope.user(), thread]).await?)
    }

    pub(crate) async fn queued(&self, scope: &Scope, turn: TurnId) -> Result<Option<Waiting>, StoreError> {
        let sql = format!(
            "SELECT {COLUMNS} FROM queue WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND turn_id = $3"
        );
        Ok(waiting(&self.query(&sql, &[scope.tenant(), &scope.user(), &turn]).await?)?.pop())
    }

    /// Takes the first turns of free threads, of any tenant. Other nodes leave them alone for `lease`.
    pub(crate) async fn claim_startable(&self, limit: usize, lease: Duration) -> Result<Vec<Waiting>, StoreError> {
        let sql = format!(
            "WITH firsts AS (
                SELECT DISTINCT ON (tenant, thread_id) tenant, thread_id, turn_id, claimed_until FROM queue
                ORDER BY tenant, thread_id, patient, number
            ), taken AS (
                SELECT q.ctid FROM firsts f JOIN queue q USING (tenant, turn_id)
                WHERE q.claimed_until <= now()
                    AND (SELECT turn_id FROM locks l WHERE l.tenant = f.tenant AND l.thread_id = f.thread_id) IS NULL
                ORDER BY q.claimed_until LIMIT $1 FOR UPDATE OF q SKIP LOCKED
            )
            UPDATE queue SET claimed_until = now() + $2 * interval '1s' WHERE ctid = ANY (ARRAY(SELECT ctid FROM taken))
            RETURNING {COLUMNS}"
        );
        waiting(&self.query(&sql, &[&(limit as i64), &lease.as_secs_f64()]).await?)
    }

    /// Settles a turn that is still in its queue. False if it has left it.
    pub(crate) async fn withdraw(
        &self,
        slot: &Slot,
        lines: &Chunk,
        settlement: &Settlement,
    ) -> Result<bool, StoreError> {
        // The thread's row keeps an admission of the same turn out.
        let sql = "WITH gone AS (
                       DELETE FROM queue WHERE tenant = $1 AND turn_id = $3
                           AND (SELECT true FROM threads WHERE tenant = $1 AND id = $2 FOR UPDATE)
                       RETURNING user_id
                   ), logged AS (
                       INSERT INTO segments SELECT $1, $3, $4, 0, $5 FROM gone
                   ), counted AS (
                       INSERT INTO ledger SELECT entry.* FROM gone, turnd_ledger_rows($8::json) entry
                   ), announced AS (
                       INSERT INTO outbox (tenant, turn_id, receipt) SELECT $1, $3, $7 FROM gone WHERE $7 IS NOT NULL
                   )
                   INSERT INTO turns (tenant, id, thread_id, user_id, status, last_seq, receipt)
                   SELECT $1, $3, $2, user_id, 'withdrawn', $4, $6 FROM gone RETURNING id";
        let Slot { tenant, thread, turn } = slot;
        let (last, ledger) = (lines.last as i32, Settlement::ledger_of([settlement]));
        let Settlement { receipt, outbox, .. } = settlement;
        Ok(self
            .query_opt(sql, &[tenant, thread, turn, &last, &&*lines.bytes, receipt, outbox, &ledger])
            .await?
            .is_some())
    }

    /// Makes a repeat of a message that steered `turn` find that turn.
    pub(crate) async fn remember_steering(
        &self,
        slot: &Slot,
        key: &ClientKey,
        fingerprint: &[u8],
    ) -> Result<(), StoreError> {
        // No turn has this index, so the message never runs as a turn of its own.
        let sql = "INSERT INTO turn_keys SELECT tenant, id, $3, $4, $5, -2 FROM threads
                   WHERE tenant = $1 AND id = $2 AND NOT deleted FOR SHARE ON CONFLICT DO NOTHING";
        self.execute(sql, &[&slot.tenant, &slot.thread, key, &slot.turn, &fingerprint]).await
    }
}
