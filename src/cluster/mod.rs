//! Many nodes as one: the lease, adoption, and reaching a turn wherever it runs.

mod branches;
mod deletion;
mod lease;
mod mirror;
mod peers;
mod queue;
mod relay;
mod subscription;
mod threads;
mod watchers;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

pub use self::{
    deletion::clean_up,
    lease::{Lease, expire_logs},
    queue::dispatch,
    relay::{RELAY_AUDIENCE, RELAY_KEEPALIVE, RelayPass},
    subscription::{Item, Subscription},
};
use crate::{
    model::{Answer, Code, Refusal, Scope, Seq, ThreadId, TurnId},
    store::{Store, journal::Journal, nodes::NodeId, turns::Whereabouts},
    tenant::Tokens,
    turn::{Feed, Turns},
};

/// Every turn of every node, as seen from this one.
pub struct Cluster {
    pub turns: Turns,
    pub tokens: Tokens,
    journal: watch::Receiver<Journal>,
    peers: watch::Receiver<peers::Peers>,
    mirrors: mirror::Mirrors,
    /// The share of the pool that mirrors may take, so that any number of them leaves room for requests.
    polls: Semaphore,
    watchers: watchers::Watchers,
    /// Cancelled when the node stops, which sends the readers of other nodes' turns elsewhere.
    pub closing: CancellationToken,
}

impl Cluster {
    pub fn new(turns: Turns, tokens: Tokens, lease: &Lease) -> Arc<Self> {
        let (journal, peers) = (lease.journal(), lease.peers.subscribe());
        let polls = Semaphore::new(turns.engine().config.node.database_connections.div_ceil(4));
        let (mirrors, watchers, closing) = Default::default();
        let cluster = Arc::new(Self { turns, tokens, journal, peers, mirrors, polls, watchers, closing });
        actix::spawn(watchers::poll_watched(Arc::downgrade(&cluster)));
        cluster
    }

    pub fn store(&self) -> &Store {
        &self.turns.engine().store
    }

    pub fn node(&self) -> NodeId {
        self.journal.borrow().node()
    }

    /// The log from the line after `seq`, and then live.
    pub async fn subscribe(self: &Arc<Self>, scope: &Scope, turn: TurnId, seq: Seq) -> Result<Subscription, Refusal> {
        let window = self.turns.engine().replay_window(scope.tenant());
        let expired = || {
            let why = format!(
                "The turn's log was kept for {window:?} and has expired. Its message and receipt are still there."
            );
            Code::ReplayExpired.because(why)
        };
        let feed = self.feed(scope, turn, |age| if age > window { Err(expired()) } else { Ok(()) }).await?;
        Ok(Subscription::new(self.clone(), scope.clone(), turn, seq, feed))
    }

    async fn feed(
        self: &Arc<Self>,
        scope: &Scope,
        turn: TurnId,
        check_age: impl FnOnce(Duration) -> Result<(), Refusal>,
    ) -> Result<Feed, Refusal> {
        if let Some(feed) = self.turns.feed(scope, turn) {
            return Ok(feed);
        }
        match self.store().locate(scope, turn).await?.ok_or_else(|| Refusal::not_found("turn"))? {
            Whereabouts::Settled { last_seq, age } => check_age(age).map(|()| Feed::ended_at(last_seq)),
            Whereabouts::Queued => Ok(self.mirror(scope, turn, 0, None)),
            Whereabouts::Running { owner, segmented } => Ok(self.mirror(scope, turn, segmented, owner)),
        }
    }

    /// Returns once the turn has settled, or after `patience`.
    pub async fn wait(self: &Arc<Self>, scope: &Scope, turn: TurnId, patience: Duration) -> Result<(), Refusal> {
        let feed = self.feed(scope, turn, |_| Ok(())).await?;
        let subscription = Subscription::new(self.clone(), scope.clone(), turn, Seq::MAX, feed);
        drop(timeout(patience, subscription.ended()).await);
        Ok(())
    }

    /// Cancels a turn, and waits for it to settle. If its owner has just died, that takes a lease.
    pub async fn cancel(self: &Arc<Self>, scope: &Scope, turn: TurnId) -> Result<(), Refusal> {
        let runs_here = self.turns.feed(scope, turn).is_some();
        if runs_here {
            self.turns.cancel(turn);
        } else if self.withdraw(scope, turn).await? {
            return Ok(());
        }
        // The row reaches any later owner, and the present one within a renewal. The relay is only quicker.
        self.store().request_cancel(scope, turn).await?;
        if !runs_here
            && let Some(Whereabouts::Running { owner: Some(owner), .. }) = self.store().locate(scope, turn).await?
        {
            actix::spawn(self.relay(scope, turn, owner).poke("/cancel"));
        }
        self.wait(scope, turn, 3 * self.turns.engine().config.node.lease).await
    }

    /// Answers an ask of the thread's running turn.
    pub async fn answer(&self, scope: &Scope, thread: &ThreadId, answer: Answer) -> Result<(), Refusal> {
        let turn = self.running(scope, thread).await?.ok_or_else(Refusal::ask_is_over)?;
        if let Some(result) = self.turns.answer(scope, turn, answer.clone()).await {
            return result;
        }
        match self.store().locate(scope, turn).await? {
            Some(Whereabouts::Running { owner: Some(owner), .. }) => {
                self.relay(scope, turn, owner).answer(&answer).await
            }
            Some(Whereabouts::Running { owner: None, .. }) => Err(Refusal::turn_is_moving()),
            Some(Whereabouts::Queued | Whereabouts::Settled { .. }) | None => Err(Refusal::ask_is_over()),
        }
    }
}
