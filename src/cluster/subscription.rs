//! "The log from line N, then live": the one way to read a turn. Every wire format is an encoder over it.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{
    Cluster,
    watchers::{Next, ThreadWatch},
};
use crate::{
    model::{Chunk, Code, Message, Refusal, Scope, Seq, ThreadId, TurnId},
    store::log::LogCursor,
    turn::{Feed, Reading},
};

/// How long a reader waits for lines that only the database has, while it is away.
const OUTAGE_PATIENCE: Duration = Duration::from_mins(1);

/// One reader. It never skips or repeats a line, and holds nothing back but itself.
pub struct Subscription {
    cluster: Arc<Cluster>,
    scope: Scope,
    turn: TurnId,
    cursor: LogCursor,
    feed: Feed,
    /// Whether to go on when the turn moves to another node.
    follows: bool,
    /// The log had this many lines, and no end, when the turn last moved.
    moved_at: Option<Seq>,
    session_events: bool,
    /// Set if each later turn of the thread is read too.
    thread: Option<Box<ThreadWatch>>,
}

pub enum Item {
    Lines(Chunk),
    /// A line without `seq`.
    Heartbeat(Bytes),
}

impl Subscription {
    pub fn new(cluster: Arc<Cluster>, scope: Scope, turn: TurnId, seq: Seq, feed: Feed) -> Self {
        Self {
            cursor: LogCursor::new(&scope, turn, seq),
            cluster,
            scope,
            turn,
            feed,
            follows: true,
            moved_at: None,
            session_events: false,
            thread: None,
        }
    }

    /// The thread's running turn and each later one, from their first lines. It ends when the thread is deleted.
    pub async fn of_thread(cluster: Arc<Cluster>, scope: Scope, thread: ThreadId) -> Result<Self, Refusal> {
        let thread = Some(ThreadWatch::begin(&cluster, &scope, thread).await?.into());
        Ok(Self { thread, ..Self::new(cluster, scope, TurnId(uuid::Uuid::nil()), 0, Feed::ended_at(0)) })
    }

    /// For a relay, whose reader finds the next owner itself.
    pub fn while_here(self) -> Self {
        Self { follows: false, ..self.with_session_events() }
    }

    /// Other readers get a `skip` line for each of an agent's session events.
    pub fn with_session_events(self) -> Self {
        Self { session_events: true, ..self }
    }

    fn item(&self, lines: Chunk) -> Item {
        Item::Lines(if self.session_events { lines } else { lines.without_session_events() })
    }

    pub fn turn(&self) -> TurnId {
        self.turn
    }

    /// Whether the reader has had the closing line already.
    pub fn is_over(&self) -> bool {
        self.thread.is_none()
            && matches!(self.feed.join().try_read(self.cursor.seq), Some(Reading::Ended(last)) if last == self.cursor.seq)
    }

    /// Sends a new reader to another node if this one is draining, unless the turn is still running here.
    pub fn unless_leaving(self) -> Result<Self, Refusal> {
        let turns = &self.cluster.turns;
        if turns.engine().draining.load(Ordering::SeqCst) && turns.feed(&self.scope, self.turn).is_none() {
            return Err(Code::Draining.because("This node is shutting down."));
        }
        Ok(self)
    }

    /// Goes on after the line `seq`, which was read before.
    pub fn seek(&mut self, seq: Seq) {
        self.cursor = LogCursor::new(&self.scope, self.turn, seq);
    }

    /// About the newest `bytes` of the stored messages of the turn's thread.
    pub async fn history(&self, thread: &ThreadId, bytes: usize) -> Result<Vec<Message>, Refusal> {
        Ok(self.cluster.store().branch(&self.scope, thread, None, bytes).await?.messages)
    }

    /// `None` after the closing line. After an error, the response must be aborted, not ended.
    pub async fn next(&mut self) -> Result<Option<Item>, Refusal> {
        loop {
            match self.feed.read(self.cursor.seq).await {
                Reading::Lines(lines) => {
                    self.cursor.seq = lines.last;
                    return Ok(Some(self.item(lines)));
                }
                Reading::Heartbeat(line) => return Ok(Some(Item::Heartbeat(line))),
                // Boxed, so that a reader who is never behind does not carry the room for it.
                Reading::Behind => return Box::pin(self.catch_up()).await.map(|lines| Some(self.item(lines))),
                Reading::Ended(last) if Some(last) <= self.moved_at => {
                    return Err(Code::ReplayExpired.because("The database has lost lines of this turn."));
                }
                Reading::Ended(last) if last == self.cursor.seq => {
                    let Some(thread) = &mut self.thread else { return Ok(None) };
                    match Box::pin(thread.next(&self.cluster, &self.scope)).await? {
                        Next::Turn(turn) => {
                            self.feed = Box::pin(self.cluster.feed(&self.scope, turn, |_| Ok(()))).await?;
                            (self.turn, self.cursor, self.moved_at) =
                                (turn, LogCursor::new(&self.scope, turn, 0), None);
                        }
                        Next::Heartbeat(line) => return Ok(Some(Item::Heartbeat(line))),
                        Next::End => return Ok(None),
                    }
                }
                // A cursor beyond the end still learns how the turn ended.
                Reading::Ended(last) => self.cursor.seq = last.saturating_sub(1),
                Reading::Moved if self.follows && !self.cluster.closing.is_cancelled() => self.follow(),
                Reading::Moved => return Err(Code::Draining.because("The turn goes on at another node.")),
            }
        }
    }

    /// Returns when the turn has settled, or cannot be found any more.
    pub async fn ended(mut self) {
        loop {
            match self.feed.read(Seq::MAX).await {
                Reading::Ended(_) => return,
                Reading::Moved if self.cluster.closing.is_cancelled() => return,
                Reading::Moved => self.follow(),
                _ => {}
            }
        }
    }

    fn follow(&mut self) {
        self.moved_at = self.moved_at.max(Some(self.feed.last()));
        let here = self.cluster.turns.feed(&self.scope, self.turn);
        // What the old feed had is committed, so a mirror can begin there without asking the database.
        self.feed = here.unwrap_or_else(|| self.cluster.mirror(&self.scope, self.turn, self.feed.last(), None));
    }

    async fn catch_up(&mut self) -> Result<Chunk, Refusal> {
        let (since, mut misses) = (Instant::now(), 0);
        loop {
            match self.cursor.next(self.cluster.store()).await {
                Ok(Some(lines)) => return Ok(lines),
                // Lines can be missed once, as they move from the journal to a segment.
                Ok(None) if misses < 2 => misses += 1,
                Ok(None) => return Err(Code::ReplayExpired.because("The turn's log is no longer there.")),
                Err(error) if since.elapsed() > OUTAGE_PATIENCE => return Err(error.into()),
                Err(_) => sleep(Duration::from_millis(250)).await,
            }
        }
    }
}
