//! The writer: when to flush, what goes into a batch, and what to do when a flush fails.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ops::Range,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::yield_now,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{Change, Entry, Placement, Rejected, Shared, Write, shares::Shares, statement};
use crate::{
    model::TurnId,
    store::{Store, StoreError, pool::Verdict},
    telemetry::metrics::METRICS,
};

/// Under load, flushes start this far apart, so that each one carries more. A flush costs as much as 40 tokens, and
/// this is less than a frame of a screen. The wait shrinks with the share of writes that someone is blocked on.
const GATHER: Duration = Duration::from_millis(10);
/// A write of this size comes from a producer that is faster than the commits.
const BULK_BYTES: usize = 16 * 1024;
/// A batch of this many writes means that the node is under load.
const BUSY: usize = 3;
/// A bound on the lines in a batch. `Shares` bounds its changes.
const MAX_BYTES: usize = 8 << 20;
/// How often rows that no turn needs are deleted.
const TRIM_EVERY: Duration = Duration::from_secs(1);
/// After this, the connection counts as silent. It is well under a lease's takeover time.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);
/// How long a change waits after another transaction has blocked it.
const BLOCKED_PAUSE: Duration = Duration::from_secs(2);

struct Fenced;

struct Writer {
    store: Store,
    shared: Arc<Shared>,
    inbox: UnboundedReceiver<Entry>,
    waiting: VecDeque<Entry>,
    shares: Shares,
    /// Changes that another transaction blocked, and when to try them again.
    blocked: VecDeque<(Instant, Entry)>,
    /// The last row that was committed.
    number: i64,
    /// For each turn with lines that are in no segment, the first row that holds some.
    pins: HashMap<TurnId, i64>,
    /// The oldest row that may still be there.
    oldest: i64,
    /// The last row that was written for a turn, and not just to trim the others.
    last_used: i64,
    trim_at: Instant,
}

pub(super) async fn run(store: Store, shared: Arc<Shared>, inbox: UnboundedReceiver<Entry>) {
    let mut writer = Writer {
        store: store.dedicated(FLUSH_DEADLINE),
        shared: shared.clone(),
        inbox,
        waiting: VecDeque::new(),
        shares: Shares::default(),
        blocked: VecDeque::new(),
        number: 0,
        pins: HashMap::new(),
        oldest: 1,
        last_used: 0,
        trim_at: Instant::now() + TRIM_EVERY,
    };
    METRICS.stalled.record(0, &[]);
    // However the writer ends, a panic included, the node must stop counting on it.
    let _fence = shared.fenced.drop_guard_ref();
    shared.fenced.run_until_cancelled(writer.serve()).await;
}

impl Writer {
    async fn serve(&mut self) -> Option<Fenced> {
        loop {
            let wake_at = self.blocked.front().map_or(self.trim_at, |(due, _)| self.trim_at.min(*due));
            if self.waiting.is_empty()
                && let Ok(entry) = timeout_at(wake_at, self.inbox.recv()).await
            {
                self.waiting.push_back(entry?);
            }
            let started = Instant::now();
            if let Some((_, entry)) = self.blocked.pop_front_if(|(due, _)| *due <= started) {
                // Alone and one in a round, so that the others wait only once however many are still blocked.
                self.commit(vec![entry], None).await.ok()?;
            }
            let trim = (started >= self.trim_at).then(|| {
                self.trim_at = started + TRIM_EVERY;
                self.pins.values().copied().min().unwrap_or(self.number + 1)
            });
            let trim = trim.filter(|keep_from| *keep_from > self.oldest && self.last_used >= self.oldest);
            let batch = self.next_batch();
            let patient = batch.iter().filter(|entry| entry.write.is_patient()).count();
            let gather = (patient >= BUSY).then(|| GATHER.mul_f64((patient as f64 / batch.len() as f64).powi(4)));
            if !batch.is_empty() || trim.is_some() {
                self.commit(batch, trim).await.ok()?;
            }
            if let Some(gather) = gather.filter(|gather| self.waiting.is_empty() && started.elapsed() < *gather) {
                sleep_until(started + gather).await;
            }
        }
    }

    fn receive(&mut self) {
        self.waiting.extend(std::iter::from_fn(|| self.inbox.try_recv().ok()));
    }

    /// The waiting writes, in order, with no thread changed twice. Lines never wait behind changes.
    fn next_batch(&mut self) -> Vec<Entry> {
        self.receive();
        self.shares.begin_flush();
        let (mut batch, mut later) = (Vec::with_capacity(self.waiting.len()), Vec::new());
        let (mut threads, mut bytes) = (HashSet::new(), 0);
        while bytes < MAX_BYTES
            && let Some(entry) = self.waiting.pop_front()
        {
            if let Write::Change(slot, _) = &entry.write {
                if self.blocked.iter().any(|(_, earlier)| earlier.write.turn() == slot.turn) {
                    self.blocked.push_back((Instant::now() + BLOCKED_PAUSE, entry));
                    continue;
                } else if !self.shares.take(&slot.tenant, entry.write.size())
                    || !threads.insert((slot.tenant.clone(), slot.thread.clone()))
                {
                    later.push(entry);
                    continue;
                }
            } else {
                bytes += entry.write.size();
            }
            batch.push(entry);
        }
        later.into_iter().rev().for_each(|entry| self.waiting.push_front(entry));
        batch
    }

    /// Answers every entry, or sets it aside as blocked. A batch that is refused is halved until the entry at fault
    /// stands alone.
    async fn commit(&mut self, batch: Vec<Entry>, keep_from: Option<i64>) -> Result<(), Fenced> {
        let mut trim = self.oldest..keep_from.unwrap_or(self.oldest);
        let mut pieces = vec![batch];
        while let Some(mut piece) = pieces.pop() {
            let error = match self.flush(&mut piece, &trim).await {
                Ok(placements) => {
                    self.oldest = trim.end;
                    trim.start = trim.end;
                    self.committed(piece, placements);
                    continue;
                }
                Err(error) => error,
            };
            match error.verdict() {
                verdict @ (Verdict::Fenced | Verdict::Rewound) => {
                    tracing::error!(%error, "this node may write no more");
                    self.shared.rewound.store(verdict == Verdict::Rewound, Ordering::Relaxed);
                    return Err(Fenced);
                }
                // Finding the blocked change by halving would make all lines wait at each step.
                Verdict::Contention if piece.len() > 1 && piece.iter().any(|entry| entry.write.is_change()) => {
                    let changes: Vec<_> = piece.extract_if(.., |entry| entry.write.is_change()).collect();
                    changes.into_iter().rev().for_each(|entry| self.blocked.push_front((Instant::now(), entry)));
                    pieces.push(piece);
                }
                _ if piece.len() > 1 => {
                    let second = piece.split_off(piece.len() / 2);
                    pieces.extend([second, piece]);
                }
                verdict => piece.into_iter().for_each(|entry| self.set_aside(entry, verdict, &error)),
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, entry: Entry, verdict: Verdict, error: &StoreError) {
        tracing::warn!(%error, turn = %entry.write.turn(), "the database refused a turn's write");
        match verdict {
            Verdict::Content => drop(entry.answer.send(Err(Rejected::Content))),
            _ if entry.write.is_admission() => drop(entry.answer.send(Err(Rejected::Unavailable))),
            _ => self.blocked.push_back((Instant::now() + BLOCKED_PAUSE, entry)),
        }
    }

    /// Sends the batch until the database has an answer for it. Once a try is in doubt, the batch does not change
    /// any more, so that whichever copy commits under this number has the same effect.
    async fn flush(
        &mut self,
        batch: &mut Vec<Entry>,
        trim: &Range<i64>,
    ) -> Result<HashMap<TurnId, Placement>, StoreError> {
        let (node, number) = (self.shared.node, self.number + 1);
        let (mut in_doubt, mut pause) = (false, Duration::ZERO);
        let (started, mut deadline) = (Instant::now(), FLUSH_DEADLINE);
        loop {
            let store = self.store.with_deadline(deadline);
            let sent = async {
                if in_doubt {
                    store.execute("SELECT turnd_await_flush($1)", &[&node.0]).await?;
                }
                statement::flush(&store, node, number, trim, batch).await
            };
            let error = match sent.await {
                Err(error) if error.verdict() == Verdict::Outage => error,
                // A copy that is still on its way could commit yet, so the batch must stay whole.
                Err(error) if error.verdict() == Verdict::Contention && in_doubt => error,
                answer => {
                    METRICS.commit_duration.record(started.elapsed().as_secs_f64(), &[]);
                    METRICS.stalled.record(0, &[]);
                    if self.shared.stalled.swap(false, Ordering::Relaxed) {
                        tracing::info!("the database takes commits again");
                    }
                    return answer;
                }
            };
            in_doubt |= error.is_in_doubt();
            if matches!(error, StoreError::Silent) {
                // The database may only be slow. Then ending each try after the same time would never let one finish.
                deadline = (deadline * 2).min(Duration::from_mins(1));
            }
            // One failure is often just a connection that has gone stale, so the second try comes at once.
            if !pause.is_zero() || matches!(error, StoreError::Silent) {
                if !self.shared.stalled.swap(true, Ordering::Relaxed) {
                    METRICS.stalled.record(1, &[]);
                    tracing::error!(%error, "commits fail, so turns are paused");
                }
                self.receive();
                let waiting = Vec::from(std::mem::take(&mut self.waiting));
                self.waiting = refuse_admissions(waiting).into();
                if !in_doubt {
                    *batch = refuse_admissions(std::mem::take(batch));
                }
            }
            sleep(pause).await;
            pause = (pause * 2).clamp(Duration::from_millis(25), Duration::from_millis(400));
        }
    }

    fn committed(&mut self, batch: Vec<Entry>, mut placements: HashMap<TurnId, Placement>) {
        self.number += 1;
        self.shared.written.store(self.number, Ordering::Relaxed);
        for Entry { write, .. } in &batch {
            self.last_used = self.number;
            match write {
                Write::Append { turn, .. } => {
                    self.pins.entry(*turn).or_insert(self.number);
                }
                Write::Change(slot, change)
                    if matches!(**change, Change::Checkpoint { .. } | Change::Settle { .. }) =>
                {
                    self.pins.remove(&slot.turn);
                }
                Write::Change(..) => {}
            }
        }
        let answer_all = move || {
            for Entry { write, answer } in batch {
                let placement = if placements.is_empty() { None } else { placements.remove(&write.turn()) };
                drop(answer.send(Ok(placement)));
            }
        };
        if self.inbox.is_empty() {
            return answer_all();
        }
        // The next flush leaves first. The threads that the answers wake could take this one's core for milliseconds.
        tokio::spawn(yield_now().map(|()| answer_all()));
    }
}

fn refuse_admissions(mut entries: Vec<Entry>) -> Vec<Entry> {
    for entry in entries.extract_if(.., |entry| entry.write.is_admission()) {
        drop(entry.answer.send(Err(Rejected::Unavailable)));
    }
    entries
}

impl Write {
    fn turn(&self) -> TurnId {
        match self {
            Self::Append { turn, .. } => *turn,
            Self::Change(slot, _) => slot.turn,
        }
    }

    fn is_change(&self) -> bool {
        matches!(self, Self::Change(..))
    }

    /// Whether it only carries a stream's next few words.
    fn is_patient(&self) -> bool {
        let streams = match self {
            Self::Append { .. } => true,
            Self::Change(_, change) => matches!(**change, Change::Checkpoint { .. }),
        };
        streams && self.size() < BULK_BYTES
    }

    fn is_admission(&self) -> bool {
        matches!(self, Self::Change(_, change) if matches!(**change, Change::Admit(_)))
    }

    /// About how many bytes it adds to a statement.
    fn size(&self) -> usize {
        match self {
            Self::Append { lines, .. } => lines.bytes.len(),
            Self::Change(_, change) => match &**change {
                Change::Admit(admission) => 2 * admission.ticket.len(),
                Change::Adopt => 0,
                Change::Checkpoint { lines, .. } => lines.bytes.len(),
                Change::Settle { lines, settlement } => lines.bytes.len() + 2 * settlement.receipt.len(),
            },
        }
    }
}
