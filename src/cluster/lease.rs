//! This node's lease, and its watch over the others'.

use std::{net::SocketAddr, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::peers::Peers;
use crate::{
    store::{
        Store, StoreError,
        journal::Journal,
        nodes::{News, NodeId},
    },
    turn::Turns,
};

/// A node takes this many orphans at a time, so that the others get their share.
const ADOPTION_BATCH: usize = 250;
/// More dead owners than any turn may have, for turns whose log may have lost lines that readers saw.
const NEVER_RESUME: i32 = 1_000_000;
pub(super) const LONGEST_RENEWAL_PAUSE: Duration = Duration::from_millis(500);

pub struct Lease {
    store: Store,
    /// A connection of its own, so that a busy pool cannot cost the node its lease.
    renewals: Store,
    address: Option<SocketAddr>,
    length: Duration,
    journal: watch::Sender<Journal>,
    pub(super) peers: watch::Sender<Peers>,
    /// Whether the last renewal went through.
    pub renewed: watch::Sender<bool>,
}

impl Lease {
    /// Joins the cluster, and starts the journal on the current runtime.
    pub async fn take(store: Store, address: Option<SocketAddr>, length: Duration) -> Result<Self, StoreError> {
        let renewals = store.dedicated(length / 3);
        let journal = watch::Sender::new(Journal::start(&store, store.join(address, length).await?));
        let (peers, renewed) = (watch::Sender::new(Peers::new()), watch::Sender::new(true));
        Ok(Self { store, renewals, address, length, journal, peers, renewed })
    }

    pub fn journal(&self) -> watch::Receiver<Journal> {
        self.journal.subscribe()
    }

    /// Keeps the lease until `stop`, and then gives it up.
    pub async fn keep(self, turns: Turns, stop: CancellationToken) {
        stop.run_until_cancelled(async {
            loop {
                let journal = self.journal.borrow().clone();
                journal.fenced().run_until_cancelled(self.renew(&journal, &turns)).await;
                journal.fenced().cancel();
                turns.abandon();
                self.rejoin(&journal).await;
            }
        })
        .await;
        let journal = self.journal.borrow().clone();
        journal.fenced().cancel();
        turns.abandon();
        // Whatever is left becomes an orphan now, and not a lease from now.
        drop(timeout(Duration::from_secs(1), self.resign(&journal)).await);
    }

    /// Returns when the node may write no more.
    async fn renew(&self, journal: &Journal, turns: &Turns) {
        let node = journal.node();
        let (mut unbroken_since, mut last) = (Instant::now(), Instant::now());
        // They end with this life of the node: two adoptions at once could give one turn two actors.
        let (mut burying, mut adopting) = (None, None);
        loop {
            let (asked, confirmed) = (Instant::now(), journal.written());
            let renewal = self.renewals.renew(node, self.length).await;
            let had_renewed = self.renewed.send_replace(renewal.is_ok());
            match renewal {
                Ok(None) => return tracing::error!(%node, "this node was declared dead"),
                // The writer would find out only at its next flush. Until then, a lost settlement would hold its thread.
                Ok(Some(News { written, .. })) if written < confirmed => {
                    tracing::error!(%node, flushes = confirmed - written, "the database has lost commits");
                    return journal.rewind();
                }
                Ok(Some(News { peers, cancelled, orphans, queues, .. })) => {
                    // After an outage every lease looks expired. The others get a whole one to come back in.
                    if std::mem::replace(&mut last, Instant::now()).elapsed() > self.length / 2 {
                        unbroken_since = last;
                    }
                    self.peers.send_modify(|known| known.update(asked, &peers));
                    turns.engine().queues_wait.store(queues, std::sync::atomic::Ordering::Relaxed);
                    if queues {
                        turns.engine().dispatch.notify_one();
                    }
                    cancelled.into_iter().for_each(|turn| turns.cancel(turn));
                    let expired: Vec<_> = peers.iter().filter(|peer| peer.expired).map(|peer| peer.node).collect();
                    if !expired.is_empty() && unbroken_since.elapsed() > self.length {
                        start_unless_running(&mut burying, bury(self.store.clone(), expired));
                    }
                    if orphans {
                        start_unless_running(&mut adopting, adopt(self.store.clone(), turns.clone()));
                    }
                }
                Err(error) if had_renewed => {
                    tracing::warn!(%error, "the lease could not be renewed");
                    self.store.reconnect();
                }
                Err(error) => tracing::debug!(%error, "the lease still cannot be renewed"),
            }
            sleep((self.length / 10).min(LONGEST_RENEWAL_PAUSE)).await;
        }
    }

    async fn resign(&self, journal: &Journal) -> Result<(), StoreError> {
        self.store.bury(journal.node(), true, if journal.was_rewound() { NEVER_RESUME } else { 1 }).await
    }

    async fn rejoin(&self, old: &Journal) {
        loop {
            let joined = async {
                self.resign(old).await?;
                self.store.join(self.address, self.length).await
            };
            if let Ok(node) = joined.await {
                self.journal.send_replace(Journal::start(&self.store, node));
                return tracing::info!(%node, "joined again, as a new node");
            }
            sleep(Duration::from_millis(250)).await;
        }
    }
}

fn start_unless_running(task: &mut Option<AbortOnDropHandle<()>>, work: impl Future<Output = ()> + 'static) {
    if task.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
        *task = Some(AbortOnDropHandle::new(actix::spawn(work)));
    }
}

async fn bury(store: Store, expired: Vec<NodeId>) {
    for node in expired {
        match store.bury(node, false, 1).await {
            Ok(()) => tracing::warn!(%node, "a node's lease ran out, so its turns are adopted"),
            Err(error) => tracing::warn!(%node, %error, "a dead node could not be fenced"),
        }
    }
}

async fn adopt(store: Store, turns: Turns) {
    while let room @ 1.. = turns.room().min(ADOPTION_BATCH)
        && let Ok(orphans) = store.orphans(room).await
    {
        let more = orphans.len() == room;
        turns.adopt(orphans).await;
        if !more {
            break;
        }
    }
}

/// Deletes the logs that are older than `window`, a batch at a time, for ever.
pub async fn expire_logs(store: Store, window: Duration) {
    let mut from = None::<String>;
    loop {
        let next = store.expire_logs(window, &from.unwrap_or_default()).await;
        from = next.inspect_err(|error| tracing::debug!(%error, "no logs were deleted")).ok().flatten();
        let rest = (window / 10).clamp(Duration::from_secs(1), Duration::from_secs(30));
        sleep(if from.is_some() { Duration::from_millis(20) } else { rest }).await;
    }
}
