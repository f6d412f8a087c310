//! Following a thread from turn to turn, whichever node runs each.
//!
//! One statement asks after all the threads that are watched on this node, so an idle tab costs one index probe.

use std::{collections::HashMap, sync::Weak, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::Cluster;
use crate::{
    model::{Code, Refusal, Scope, TenantId, ThreadId, TurnId},
    store::threads::Incarnation,
    turn::Publisher,
};

const POLL: Duration = Duration::from_millis(200);

/// When a thread was last updated.
type Updates = watch::Sender<Option<Timestamp>>;

/// The threads that are watched.
#[derive(Default)]
pub struct Watchers(Mutex<HashMap<(TenantId, ThreadId), Updates>>);

/// A reader's place among the turns of a thread.
pub struct ThreadWatch {
    thread: ThreadId,
    incarnation: Incarnation,
    last: Option<TurnId>,
    updates: watch::Receiver<Option<Timestamp>>,
    /// Keeps time for the heartbeats between turns.
    silence: Option<Publisher>,
}

pub enum Next {
    Turn(TurnId),
    Heartbeat(Bytes),
    /// The thread was deleted.
    End,
}

impl ThreadWatch {
    pub async fn begin(cluster: &Cluster, scope: &Scope, thread: ThreadId) -> Result<Self, Refusal> {
        let incarnation =
            cluster.store().incarnation(scope, &thread).await?.ok_or_else(|| Refusal::not_found("thread"))?;
        let updates =
            cluster.watchers.0.lock().entry((scope.tenant().clone(), thread.clone())).or_default().subscribe();
        Ok(Self { thread, incarnation, last: None, updates, silence: None })
    }

    pub async fn next(&mut self, cluster: &Cluster, scope: &Scope) -> Result<Next, Refusal> {
        let engine = cluster.turns.engine();
        let mut look = self.silence.is_none();
        let silence = self.silence.get_or_insert_with(|| Publisher::new(0, engine.config.turns.heartbeat));
        loop {
            if look {
                self.updates.mark_unchanged();
                match cluster.store().turn_after(scope, &self.thread, self.incarnation, self.last).await {
                    Ok(None) => return Ok(Next::End),
                    Ok(Some(Some(turn))) => {
                        (self.last, self.silence) = (Some(turn), None);
                        return Ok(Next::Turn(turn));
                    }
                    Ok(Some(None)) => {}
                    Err(_) => {
                        sleep(POLL).await;
                        self.updates.mark_changed();
                    }
                }
            }
            look = tokio::select! {
                biased;
                () = cluster.closing.cancelled() => return Err(Code::Draining.because("This node is shutting down.")),
                () = sleep_until(silence.next_heartbeat().into()) => false,
                _ = self.updates.changed() => true,
            };
            if !look && let Some(heartbeat) = silence.beat(&*engine.seams.rules, Instant::now().into()) {
                return Ok(Next::Heartbeat(heartbeat.unnumbered_line().into()));
            }
        }
    }
}

pub async fn poll_watched(cluster: Weak<Cluster>) {
    while let Some(cluster) = cluster.upgrade() {
        let watched: Vec<_> = {
            let mut watchers = cluster.watchers.0.lock();
            watchers.retain(|_, updates| !updates.is_closed());
            watchers.iter().map(|(thread, updates)| (thread.clone(), updates.clone())).collect()
        };
        if !watched.is_empty()
            && let Ok(times) = cluster.store().update_times(watched.iter().map(|(thread, _)| thread)).await
        {
            for ((_, updates), time) in watched.iter().zip(times) {
                updates.send_if_modified(|known| std::mem::replace(known, time) != time || time.is_none());
            }
        }
        sleep(POLL).await;
    }
}
