//! Finding turns: where one is, what a thread is doing, and what a running one needs to go on.

use std::{net::SocketAddr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Store, StoreError,
    journal::{Placement, Slot},
    messages::Position,
    nodes::NodeId,
    params::Document,
};
use crate::model::{ClientKey, Message, Receipt, Scope, Seq, ThreadId, TurnId, TurnRequest};
use crate::telemetry::trace::Carrier;

/// Where a turn is.
#[derive(Clone, Debug)]
pub enum Whereabouts {
    Queued,
    /// It holds its thread. Without an owner whose lease is good, it waits to be adopted.
    Running {
        owner: Option<Owner>,
        segmented: Seq,
    },
    Settled {
        last_seq: Seq,
        age: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub node: NodeId,
    pub address: Option<SocketAddr>,
}

/// What is kept of a request while its turn runs, so that another node can take it over.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    pub request: TurnRequest,
    pub context: Value,
    pub user_message_id: Option<String>,
    pub started_at: Timestamp,
    /// The request's span and, from the admission on, the turn's first.
    #[serde(default)]
    pub trace: Carrier,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
}

/// Where a turn adds a branch to its thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    /// The message that the branch follows.
    pub parent: Option<Position>,
    /// That message's id, if it is the question, which is then not stored again.
    pub question: Option<String>,
}

/// A thread's running turn, or else the one that settled last.
pub struct Latest {
    pub turn: TurnId,
    pub gated: bool,
    /// The id of its question, if it failed, was cancelled or was gated.
    pub unanswered: Option<String>,
}

/// A running turn's row.
pub struct Lock {
    pub slot: Slot,
    pub placement: Placement,
    pub ticket: Ticket,
    pub progress: Option<String>,
    pub adoptions: usize,
    pub cancel: bool,
}

/// What stands in the way of an admission.
#[derive(Debug, Default)]
pub struct ThreadState {
    /// The thread is another user's.
    pub foreign: bool,
    /// A turn is running or queued.
    pub busy: bool,
    /// The run that the request's key last started.
    pub keyed: Option<KeyedRun>,
}

#[derive(Debug)]
pub struct KeyedRun {
    pub turn: TurnId,
    pub fingerprint: Vec<u8>,
    pub index: u32,
    pub parent: Option<Position>,
    pub user_message_id: Option<String>,
    /// It failed, was cancelled or was gated, and it is the thread's last turn.
    pub may_run_again: bool,
}

impl Store {
    pub(crate) async fn locate(&self, scope: &Scope, turn: TurnId) -> Result<Option<Whereabouts>, StoreError> {
        let sql = "SELECT NULL::int, NULL::float8, n.id, n.address,
                       coalesce((SELECT max(last_seq) FROM segments WHERE tenant = $1 AND turn_id = $3), 0)
                   FROM locks l LEFT JOIN nodes n ON n.id = l.node AND NOT n.fenced AND n.expires_at > now()
                   WHERE l.tenant = $1 AND ($2::text IS NULL OR l.user_id = $2) AND l.turn_id = $3
                   UNION ALL
                   SELECT last_seq, extract(epoch FROM now() - settled_at)::float8, NULL, NULL, NULL
                   FROM turns WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND id = $3
                   UNION ALL
                   SELECT NULL, NULL, NULL, NULL, NULL
                   FROM queue WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND turn_id = $3";
        let row = self.query_opt(sql, &[scope.tenant(), &scope.user(), &turn]).await?;
        Ok(row.map(|row| match row.get::<_, Option<i32>>(0) {
            Some(last_seq) => Whereabouts::Settled {
                last_seq: last_seq as Seq,
                age: Duration::try_from_secs_f64(row.get(1)).unwrap_or_default(),
            },
            None if row.get::<_, Option<i32>>(4).is_none() => Whereabouts::Queued,
            None => Whereabouts::Running {
                segmented: row.get::<_, i32>(4) as Seq,
                owner: row.get::<_, Option<_>>(2).map(|node| Owner {
                    node: NodeId(node),
                    address: row.get::<_, Option<&str>>(3).and_then(|address| address.parse().ok()),
                }),
            },
        }))
    }

    pub(crate) async fn receipt(&self, scope: &Scope, turn: TurnId) -> Result<Option<Receipt>, StoreError> {
        let sql =
            "SELECT receipt, answer FROM receipts WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND id = $3";
        let Some(row) = self.query_opt(sql, &[scope.tenant(), &scope.user(), &turn]).await? else { return Ok(None) };
        whole_receipt(&row)
    }

    pub(crate) async fn lock(&self, scope: &Scope, turn: TurnId) -> Result<Option<Lock>, StoreError> {
        let sql = "SELECT turn_id, turn_index, CASE WHEN has_history THEN parent END, user_id,
                       request, progress, adoptions, cancel, thread_id
                   FROM locks WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND turn_id = $3";
        let Some(row) = self.query_opt(sql, &[scope.tenant(), &scope.user(), &turn]).await? else { return Ok(None) };
        Ok(Some(Lock {
            slot: Slot { tenant: scope.tenant().clone(), thread: row.get(8), turn },
            placement: Placement::from_row(&row),
            ticket: row.try_get::<_, Document<_>>(4)?.0,
            progress: row.get(5),
            adoptions: row.get::<_, i32>(6) as usize,
            cancel: row.get(7),
        }))
    }

    /// Leaves word for whichever node runs the turn, now or after a takeover.
    pub(crate) async fn request_cancel(&self, scope: &Scope, turn: TurnId) -> Result<(), StoreError> {
        let sql = "UPDATE locks SET cancel = true
                   WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND turn_id = $3 AND NOT cancel";
        self.execute(sql, &[scope.tenant(), &scope.user(), &turn]).await
    }

    /// The thread's running turn.
    pub(crate) async fn running(&self, scope: &Scope, thread: &ThreadId) -> Result<Option<TurnId>, StoreError> {
        let sql =
            "SELECT turn_id FROM locks WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND thread_id = $3";
        Ok(self.query_opt(sql, &[scope.tenant(), &scope.user(), thread]).await?.map(|row| row.get(0)))
    }

    pub(crate) async fn latest_turn(&self, scope: &Scope, thread: &ThreadId) -> Result<Option<Latest>, StoreError> {
        let sql = "SELECT turn_id, NULL, 'infinity'::timestamptz AS at FROM locks
                   WHERE tenant = $1 AND ($2::text IS NULL OR user_id = $2) AND thread_id = $3
                   UNION ALL
                   SELECT id, CASE WHEN status <> 'complete' THEN receipt END, settled_at FROM (
                       SELECT * FROM turns WHERE tenant = $1 AND thread_id = $3 AND status <> 'withdrawn'
                       ORDER BY settled_at DESC LIMIT 1
                   ) last WHERE $2::text IS NULL OR user_id = $2
                   ORDER BY at DESC LIMIT 1";
        let Some(row) = self.query_opt(sql, &[scope.tenant(), &scope.user(), thread]).await? else { return Ok(None) };
        let receipt = row.try_get::<_, Option<Document<Receipt>>>(1)?.map(|receipt| receipt.0);
        Ok(Some(Latest {
            turn: row.get(0),
            gated: receipt.as_ref().is_some_and(|receipt| receipt.gated),
            unanswered: receipt.and_then(|receipt| receipt.user_message_id),
        }))
    }

    pub(crate) async fn thread_state(
        &self,
        scope: &Scope,
        thread: &ThreadId,
        key: Option<&ClientKey>,
    ) -> Result<ThreadState, StoreError> {
        let sql = "SELECT t.user_id, l.turn_id IS NOT NULL OR EXISTS (SELECT FROM queue WHERE tenant = $1 AND thread_id = $2),
                       coalesce(k.turn_id, q.turn_id), coalesce(k.fingerprint, q.fingerprint), coalesce(k.turn_index, 0),
                       k.parent, r.receipt,
                       coalesce(r.status <> 'complete' AND k.turn_index = t.next_index - 1, false)
                   FROM threads t
                   LEFT JOIN locks l ON l.tenant = $1 AND l.thread_id = $2
                   LEFT JOIN turn_keys k ON k.tenant = $1 AND k.thread_id = $2 AND k.key = $3
                   LEFT JOIN queue q ON q.tenant = $1 AND q.thread_id = $2 AND q.key = $3
                   LEFT JOIN turns r ON r.tenant = $1 AND r.id = k.turn_id AND r.status <> 'complete'
                   WHERE t.tenant = $1 AND t.id = $2 AND NOT t.deleted";
        let Some(row) = self.query_opt(sql, &[scope.tenant(), thread, &key]).await? else {
            return Ok(ThreadState::default());
        };
        if !scope.covers(scope.tenant(), row.get::<_, Option<_>>(0).as_ref()) {
            return Ok(ThreadState { foreign: true, ..ThreadState::default() });
        }
        let receipt = row.try_get::<_, Option<Document<Receipt>>>(6)?;
        let keyed = row.get::<_, Option<_>>(2).map(|turn| KeyedRun {
            turn,
            fingerprint: row.get(3),
            index: row.get::<_, i32>(4) as u32,
            parent: row.get(5),
            user_message_id: receipt.and_then(|receipt| receipt.0.user_message_id),
            may_run_again: row.get(7),
        });
        Ok(ThreadState { foreign: false, busy: row.get(1), keyed })
    }
}

/// From the columns `receipt` and `answer` of the view `receipts`, which come first in the row.
pub(super) fn whole_receipt(row: &tokio_postgres::Row) -> Result<Option<Receipt>, StoreError> {
    let Some(Document::<Receipt>(mut receipt)) = row.try_get(0)? else { return Ok(None) };
    if let Some(Document::<Message>(mut answer)) = row.try_get(1)? {
        answer.complete();
        receipt.final_text = answer.content;
    }
    Ok(Some(receipt))
}
