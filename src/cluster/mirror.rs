//! A local feed of a turn that runs elsewhere, shared by all its readers on this node.
//!
//! A mirror reads from the owner while it can, and from the database while it cannot. It outlasts takeovers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::{DashMap, Entry};
use tokio::{
    sync::mpsc,
    time::{sleep, sleep_until},
};

use super::Cluster;
use crate::{
    model::{Chunk, Event, Scope, Seq, TurnId},
    store::{
        log::LogCursor,
        turns::{Owner, Whereabouts},
    },
    turn::{Feed, Publisher},
};

/// How often the database is asked while the owner cannot be reached, and how long until that owner is tried again.
const POLL: Duration = Duration::from_millis(200);
const RETRY_OWNER: Duration = Duration::from_secs(5);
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
        let mut following = std::pin::pin!(self.follow(&scope, turn, publisher.last(), owner, news));
        let mut followed = false;
        let (mut forget, mut next_forget, mut bytes) = (0, 0, 0);
        // The entry in `mirrors` counts as one reader.
        while publisher.readers() > 1 {
            tokio::select! {
                () = &mut following, if !followed => followed = true,
                () = self.closing.cancelled() => break,
                news = inbox.recv() => match news {
                    Some(News::Lines(lines)) => {
                        bytes += lines.bytes.len();
                        if bytes > KEPT_BYTES {
                            (forget, next_forget, bytes) = (next_forget, lines.last, 0);
                        }
                        publisher.publish(lines, forget, Instant::now());
                    }
                    Some(News::End(last)) => publisher.end_at(last),
                    None => break,
                },
                () = sleep_until(publisher.next_heartbeat().into()) => {
                    publisher.beat(&*self.turns.engine().seams.rules, Instant::now());
                }
            }
        }
        drop(publisher);
        self.mirrors.remove_if(&turn, |_, mirror| !mirror.is_open());
    }

    /// Reports the lines after `seq`, until the turn has settled or runs here.
    async fn follow(&self, scope: &Scope, turn: TurnId, seq: Seq, mut owner: Option<Owner>, news: mpsc::Sender<News>) {
        let mut cursor = LogCursor::new(scope, turn, seq);
        let mut unreachable = None;
        while self.turns.feed(scope, turn).is_none() {
            let is_worth_trying = |owner: &Owner| {
                owner.node != self.node()
                    && unreachable.is_none_or(|(node, until)| node != owner.node || Instant::now() > until)
            };
            if let Some(owner) = owner.filter(is_worth_trying) {
                let mut relay = self.relay(scope, turn, owner).lines(cursor.seq).await;
                while let Some(relay) = &mut relay
                    && let Some(lines) = relay.next().await
                {
                    cursor.seq = lines.last;
                    let is_final = lines.is_final();
                    if news.send(News::Lines(lines)).await.is_err() || is_final {
                        return;
                    }
                }
                // An owner that has only just admitted or adopted the turn does not have it yet.
                let pause =
                    if unreachable.is_some_and(|(node, _)| node == owner.node) { RETRY_OWNER } else { POLL / 2 };
                unreachable = Some((owner.node, Instant::now() + pause));
            }

            match self.store().locate(scope, turn).await {
                Ok(Some(Whereabouts::Settled { last_seq, .. })) => return drop(news.send(News::End(last_seq)).await),
                // It was deleted, or lost in a failover. Readers look for a line that is not there, and abort.
                Ok(None) => return drop(news.send(News::End(cursor.seq + 1)).await),
                Ok(Some(Whereabouts::Running { owner: found, .. }))
                    if found != std::mem::replace(&mut owner, found) =>
                {
                    continue;
                }
                Ok(Some(Whereabouts::Queued)) => {
                    // Whatever becomes of a committed turn, this is its first line.
                    if cursor.seq == 0 {
                        cursor.seq = 1;
                        drop(news.send(News::Lines(Chunk::of(0, &[Event::Turn { turn_id: turn }]))).await);
                    }
                    sleep(POLL).await;
                    continue;
                }
                Ok(Some(Whereabouts::Running { .. })) | Err(_) => {}
            }
            while let Ok(Some(lines)) = cursor.next(self.store()).await {
                let is_final = lines.is_final();
                if news.send(News::Lines(lines)).await.is_err() || is_final {
                    return;
                } else if cursor.seq > cursor.segmented {
                    break;
                }
            }
            sleep(POLL).await;
        }
    }
}
