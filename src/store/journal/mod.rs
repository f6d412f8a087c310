//! The group commit: one writer per node, and one statement for all that its turns have pending.
//!
//! A write is answered once it is committed. While the database is away, writes wait. Only admissions are
//! refused then, and only if they are certain not to have been committed.

pub mod frame;
mod shares;
mod statement;
mod writer;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicI64, Ordering},
};

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Store,
    messages::{Position, stored_form},
    nodes::NodeId,
    outbox::Announcement,
    params::document,
    turns::Ticket,
};
use crate::model::{Chunk, ClientKey, Failure, Message, Receipt, Status, TenantId, ThreadId, TurnId, UserId};
use crate::telemetry::trace::Carrier;

/// A turn and its thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub tenant: TenantId,
    pub thread: ThreadId,
    pub turn: TurnId,
}

/// What a turn commits. It has one write in flight at a time.
pub enum Write {
    /// New lines, for the journal's row.
    Append {
        turn: TurnId,
        lines: Chunk,
        progress: Option<String>,
    },
    Change(Slot, Box<Change>),
}

/// A write to the rows of one thread.
pub enum Change {
    /// Takes the thread's lock and stores the question, if nothing is in the way.
    Admit(Admission),
    /// Takes an orphan. For a turn that the node holds, it only waits for the writes before it.
    Adopt,
    /// Moves all lines that have no segment yet into one. With `release`, the turn becomes an orphan.
    Checkpoint { lines: Chunk, progress: Option<String>, release: bool },
    /// Stores the last segment and the outcome, and frees the thread.
    Settle { lines: Chunk, settlement: Settlement },
}

#[derive(Clone)]
pub struct Admission {
    /// The caller, who must own the thread.
    pub user: Option<UserId>,
    /// For a thread that has none.
    pub title: Option<String>,
    pub ticket: String,
    /// The idempotency key and the fingerprint of the content.
    pub key: Option<(ClientKey, Vec<u8>)>,
    /// The run to repeat, and its turn index.
    pub again: Option<(TurnId, u32)>,
    /// Where the turn goes on, if not at the thread's newest message.
    pub branch: Option<Option<Position>>,
    /// The question's id and stored form.
    pub message: Option<(String, String)>,
    /// It must be the first of its thread's queue. Any other turn needs that queue empty.
    pub queued: bool,
}

impl Admission {
    pub fn new(user: Option<UserId>, ticket: &Ticket, message: Option<Message>) -> Self {
        let message = message.map(|message| (message.id.clone(), stored_form(message)));
        Self {
            user,
            title: None,
            ticket: document(ticket),
            key: None,
            again: None,
            branch: None,
            message,
            queued: false,
        }
    }
}

/// A turn's outcome, serialised by the turn itself to spare the writer.
pub struct Settlement {
    status: &'static str,
    pub(super) receipt: String,
    message: Option<(String, String)>,
    pub(super) outbox: Option<String>,
    /// JSON objects, each followed by a comma.
    ledger: Vec<u8>,
}

impl Settlement {
    /// Their ledger rows, as one JSON array.
    pub(super) fn ledger_of<'a>(settlements: impl IntoIterator<Item = &'a Self>) -> String {
        let rows = settlements.into_iter().map(|settlement| &*settlement.ledger).collect::<Vec<_>>().concat();
        format!("[{}]", String::from_utf8_lossy(&rows).trim_end_matches(','))
    }

    /// With `announce`, the receipt also goes to the outbox, with the current trace.
    pub fn new(receipt: &mut Receipt, message: Option<Message>, announce: bool) -> Self {
        let text = (receipt.status == Status::Complete).then(|| std::mem::take(&mut receipt.final_text));
        let without_content = || {
            // A producer's own words may quote the thread.
            let error = receipt.error.as_ref().map(|error| Failure::new(&error.code, "The turn failed."));
            let mut bare = Receipt { final_text: String::new(), metadata: None, error, ..receipt.clone() };
            let attempts = bare.attribution.model_failover.iter_mut().flat_map(|failover| &mut failover.attempts);
            attempts.filter_map(|attempt| attempt.reason.as_mut()).for_each(|reason| *reason = "It failed.".into());
            bare
        };
        let settlement = Self {
            status: if receipt.gated { "gated" } else { receipt.status.as_str() },
            receipt: document(receipt),
            message: message.map(|message| (message.id.clone(), stored_form(message))),
            outbox: announce.then(|| document(&Announcement { receipt: without_content(), trace: Carrier::current() })),
            ledger: statement::ledger_rows(receipt),
        };
        receipt.final_text = text.unwrap_or_else(|| std::mem::take(&mut receipt.final_text));
        settlement
    }
}

/// Where an admission or an adoption found its turn.
#[derive(Clone, Debug)]
pub struct Placement {
    pub index: u32,
    /// The message that the answer follows, unless the thread has none but this turn's.
    pub history: Option<Position>,
    /// The thread's owner.
    pub user: Option<UserId>,
}

impl Placement {
    /// From the columns 1 to 3.
    pub(super) fn from_row(row: &tokio_postgres::Row) -> Self {
        Self { index: row.get::<_, i32>(1) as u32, history: row.get(2), user: row.get(3) }
    }
}

/// Why a write was not committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// The node was declared dead, so the write's fate is for the adopter to find out.
    Fenced,
    /// An admission could not be tried.
    Unavailable,
    /// The database refuses something in it.
    Content,
}

/// A commit. It has a placement if it was an admission or an adoption that got the lock.
pub type Outcome = Result<Option<Placement>, Rejected>;

/// The answer to a write. Dropping it does not withdraw the write.
pub struct Commit(oneshot::Receiver<Outcome>);

impl Future for Commit {
    type Output = Outcome;

    fn poll(mut self: std::pin::Pin<&mut Self>, cx: &mut std::task::Context<'_>) -> std::task::Poll<Outcome> {
        std::pin::Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or(Err(Rejected::Fenced)))
    }
}

struct Entry {
    write: Write,
    answer: oneshot::Sender<Outcome>,
}

/// A handle on the writer of one node. It takes nothing more once that node is fenced.
#[derive(Clone)]
pub struct Journal {
    entries: mpsc::UnboundedSender<Entry>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    node: NodeId,
    /// The last row that was committed.
    written: AtomicI64,
    stalled: AtomicBool,
    rewound: AtomicBool,
    fenced: CancellationToken,
}

impl Journal {
    /// Starts the writer on the current runtime, with a connection of its own.
    pub fn start(store: &Store, node: NodeId) -> Self {
        // Each turn has at most one entry here, so the node's capacity bounds the channel.
        let (entries, inbox) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared { node, ..Shared::default() });
        tokio::spawn(writer::run(store.clone(), shared.clone(), inbox));
        Self { entries, shared }
    }

    pub fn write(&self, write: Write) -> Commit {
        let (answer, commit) = oneshot::channel();
        // If the writer is gone, so is `answer`, which reads as fenced.
        drop(self.entries.send(Entry { write, answer }));
        Commit(commit)
    }

    pub fn change(&self, slot: &Slot, change: Change) -> Commit {
        self.write(Write::Change(slot.clone(), change.into()))
    }

    pub fn node(&self) -> NodeId {
        self.shared.node
    }

    /// Whether a flush has failed and none has succeeded since.
    pub fn is_stalled(&self) -> bool {
        self.shared.stalled.load(Ordering::Relaxed)
    }

    /// The number of the last flush that the database has confirmed.
    pub fn written(&self) -> i64 {
        self.shared.written.load(Ordering::Relaxed)
    }

    /// Stops the writer, since the database has lost flushes that it had confirmed.
    pub fn rewind(&self) {
        self.shared.rewound.store(true, Ordering::Relaxed);
        self.shared.fenced.cancel();
    }

    /// Whether the writer stopped because the database had lost some of its commits.
    pub fn was_rewound(&self) -> bool {
        self.shared.rewound.load(Ordering::Relaxed)
    }

    /// Cancelled when the writer has found the node fenced. Cancelling it stops the writer.
    pub fn fenced(&self) -> &CancellationToken {
        &self.shared.fenced
    }
}
