//! A local feed of a turn that runs elsewhere, shared by all its readers on this node.
//!
//! A mirror reads from the owner while it can, and from the database while it cannot. It outlasts takeovers.

use std::{cell::Cell, sync::Arc, time::Duration};

use dashmap::{DashMap, Entry};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{Cluster, lease::LONGEST_RENEWAL_PAUSE, peers::Peers, relay::Lines};
use crate::{
    model::{Chunk, Event, Scope, Seq, TurnId},
    store::{
        log::LogCursor,
        nodes::NodeId,
        turns::{Owner, Whereabouts},
    },
    turn::{Feed, Publisher},
};

/// How long an owner has to answer before the database is asked too, and how often that is asked.
const HEAD_START: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(200);
/// The pause between tries to reach an owner grows up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An end that no log has. Readers look for the lines before it, do not find them, and abort.
const LOST: Seq = Seq::MAX - 1;
/// Readers within about twice this much of the end do not need the database.
const KEPT_BYTES: usize = 64 * 1024;

pub type Mirrors = DashMap<TurnId, Feed>;

enum News {
    Lines(Chunk),
    /// The log ends at this line.
    End(Seq),
}

impl Cluster {
    /// For a turn that was found in `scope`, and has the line `seq`.
    pub(super) fn mirror(self: &Arc<Self>, scope: &Scope, turn: TurnId, seq: Seq, owner: Option<Owner>) -> Feed {
        match self.mirrors.entry(turn) {
            Entry::Occupied(mirror) if mirror.get().is_open() => mirror.get().join(),
            entry => {
                let publisher = Publisher::new(seq, self.turns.engine().config.turns.heartbeat);
                let feed = entry.insert(publisher.feed()).join();
                actix::spawn(self.clone().run_mirror(scope.clone(), turn, publisher, owner));
                feed
            }
        }
    }

    async fn run_mirror(self: Arc<Self>, scope: Scope, turn: TurnId, mut publisher: Publisher, owner: Option<Owner>) {
        let (news, mut inbox) = mpsc::channel(1);
        let follower = Follower { cluster: &self, scope, turn, seq: publisher.last().into(), news };
        let mut following = std::pin::pin!(follower.run(owner));
        let mut followed = false;
        let (mut forget, mut next_forget, mut bytes) = (0, 0, 0);
        // The entry in `mirrors` counts as one reader.
        while publisher.readers() > 1 {
            tokio::select! {
                _ = &mut following, if !followed => followed = true,
                () = self.closing.cancelled() => break,
                news = inbox.recv() => match news {
                    Some(News::Lines(lines)) => {
                        bytes += lines.bytes.len();
                        if bytes > KEPT_BYTES {
                            (forget, next_forget, bytes) = (next_forget, lines.last, 0);
                        }
                        publisher.publish(lines, forget, Instant::now().into());
                    }
                    Some(News::End(last)) => publisher.end_at(last),
                    None => break,
                },
                () = sleep_until(publisher.next_heartbeat().into()) => {
                    publisher.beat(&*self.turns.engine().seams.rules, Instant::now().into());
                }
            }
        }
        drop(publisher);
        self.mirrors.remove_if(&turn, |_, mirror| !mirror.is_open());
    }
}

/// Finds a turn's lines for its mirror. Its methods return `None` once there is nothing more to find.
struct Follower<'a> {
    cluster: &'a Cluster,
    scope: Scope,
    turn: TurnId,
    /// The last line that was reported.
    seq: Cell<Seq>,
    news: mpsc::Sender<News>,
}

impl Follower<'_> {
    /// Reports lines until the turn has settled or runs here.
    async fn run(self, mut owner: Option<Owner>) -> Option<()> {
        loop {
            let since = Instant::now();
            tokio::select! {
                (node, lines) = self.reach(owner) => tokio::select! {
                    relayed = self.relay(lines) => relayed?,
                    // An owner that has lost the database still answers, and does not know that it was replaced.
                    () = self.wait_for_peers(|peers| peers.is_gone(node, since)) => owner = None,
                },
                next = self.poll(owner, since) => owner = next?,
            }
        }
    }

    /// Tries until the owner answers. One that has only just admitted or adopted the turn does not have it yet.
    async fn reach(&self, owner: Option<Owner>) -> (NodeId, Lines) {
        let Some(owner) = owner.filter(|owner| owner.node != self.cluster.node()) else {
            return std::future::pending().await;
        };
        let mut pause = HEAD_START / 2;
        loop {
            if let Some(lines) = self.cluster.relay(&self.scope, self.turn, owner).lines(self.seq.get()).await {
                return (owner.node, lines);
            }
            sleep(pause).await;
            pause = (pause * 3).min(LONGEST_PAUSE);
        }
    }

    async fn relay(&self, mut relay: Lines) -> Option<()> {
        let start = self.seq.get();
        while let Some(lines) = relay.next().await {
            self.report(lines).await?;
        }
        if self.seq.get() == start {
            // Whatever answers there must not be called in a tight loop.
            sleep(HEAD_START).await;
        }
        Some(())
    }

    /// Follows the database until it names another owner than `owner`, which has not answered `since`.
    async fn poll(&self, owner: Option<Owner>, since: Instant) -> Option<Option<Owner>> {
        let (store, mut cursor) = (self.cluster.store(), LogCursor::new(&self.scope, self.turn, 0));
        // A dead owner's journal is searched once, by its burial, and not once for each of its turns.
        cursor.journaled = false;
        if owner.is_some() {
            sleep(HEAD_START).await;
        }
        loop {
            let permit = self.cluster.polls.acquire().await;
            if self.cluster.turns.feed(&self.scope, self.turn).is_some() {
                return None;
            }
            match store.locate(&self.scope, self.turn).await {
                Ok(Some(Whereabouts::Settled { last_seq, .. })) if last_seq > self.seq.get() => {
                    return self.end(last_seq).await;
                }
                // It was deleted, or lost lines in a failover.
                Ok(Some(Whereabouts::Settled { .. }) | None) => return self.end(LOST).await,
                // Whatever becomes of a committed turn, this is its first line.
                Ok(Some(Whereabouts::Queued)) => {
                    self.report(Chunk::of(0, &[Event::Turn { turn_id: self.turn }])).await?
                }
                Ok(Some(Whereabouts::Running { owner: found, .. })) if found != owner => return Some(found),
                Ok(Some(Whereabouts::Running { segmented, .. })) if cursor.journaled || segmented > self.seq.get() => {
                    cursor.seq = self.seq.get();
                    while let Ok(Some(lines)) = cursor.next(store).await {
                        self.report(lines).await?;
                        if cursor.seq > cursor.segmented {
                            break;
                        }
                    }
                }
                Ok(Some(Whereabouts::Running { .. })) | Err(_) => {}
            }
            drop(permit);
            sleep(POLL).await;
            if let Some(Owner { node, .. }) = owner.filter(|owner| owner.node != self.cluster.node()) {
                let lately = (Instant::now() - 4 * LONGEST_RENEWAL_PAUSE).max(since);
                self.wait_for_peers(|peers| peers.has_renewed(node, lately) || peers.is_gone(node, since)).await;
                cursor.journaled = true;
            }
        }
    }

    async fn wait_for_peers(&self, condition: impl FnMut(&Peers) -> bool) {
        drop(self.cluster.peers.clone().wait_for(condition).await);
    }

    /// The owner and the database may both bring a line.
    async fn report(&self, lines: Chunk) -> Option<()> {
        let (last, is_final) = (lines.last, lines.is_final());
        if last > self.seq.get() {
            self.news.send(News::Lines(lines.since(self.seq.get()))).await.ok()?;
            self.seq.set(last);
        } else if is_final {
            return self.end(LOST).await;
        }
        (!is_final).then_some(())
    }

    async fn end<T>(&self, last: Seq) -> Option<T> {
        drop(self.news.send(News::End(last)).await);
        None
    }
}
