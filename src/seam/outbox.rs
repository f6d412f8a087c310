//! Delivers the receipts of the outbox to the turn-complete seam. Every node does, and none sends what another has
//! claimed.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    task::{AbortHandle, JoinSet},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{TurnComplete, traced};
use crate::{
    model::{Receipt, TenantId},
    store::{Store, outbox::Delivery},
    telemetry::{metrics::METRICS, trace::InContext},
};

const IN_FLIGHT: usize = 128;
/// One tenant's slow deliveries leave room for the others'.
const TENANT_IN_FLIGHT: usize = 96;
/// How often it looks for what other nodes left and for what is due again.
const POLL: Duration = Duration::from_secs(1);
/// Lets settlements gather, so that a busy node claims many at once.
const GATHER: Duration = Duration::from_millis(10);
/// The pause after a failure doubles from a second up to this. With this many attempts, that spans three days.
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
const ATTEMPTS: u32 = 440;
/// How often the backlog is counted for the metrics.
const MEASURE_EVERY: Duration = Duration::from_secs(15);

pub struct Sender {
    pub store: Store,
    pub seam: Arc<dyn TurnComplete>,
    pub deadline: Duration,
    /// Notified when a turn of this node has settled.
    pub settled: Arc<Notify>,
}

impl Sender {
    /// Once `stop` is cancelled, it sends what is due one last time.
    pub async fn run(self, stop: CancellationToken) {
        let this = Rc::new(self);
        let mut sending = JoinSet::new();
        let mut under_way: Vec<(AbortHandle, TenantId)> = Vec::new();
        let mut sent = Vec::new();
        loop {
            let last_round = stop.is_cancelled();
            sent.extend(std::iter::from_fn(|| sending.try_join_next()).flatten().flatten());
            this.record(&mut sent).await;
            let lease = this.deadline + Duration::from_secs(5);
            under_way.retain(|(task, _)| !task.is_finished());
            let (room, busy) = (IN_FLIGHT - sending.len(), under_way.iter().map(|(_, tenant)| tenant).collect());
            for delivery in this.store.claim_deliveries(room, lease, busy, TENANT_IN_FLIGHT).await.unwrap_or_default() {
                let tenant = delivery.receipt.tenant_id.clone();
                under_way.push((sending.spawn_local(this.clone().deliver(delivery)), tenant));
            }
            if last_round {
                sent.extend(sending.join_all().await.into_iter().flatten());
                return this.record(&mut sent).await;
            }
            tokio::select! {
                Some(Ok(receipt)) = sending.join_next() => sent.extend(receipt),
                () = this.settled.notified() => {}
                () = sleep(POLL) => {}
                () = stop.cancelled() => {}
            }
            sleep(GATHER).await;
        }
    }

    /// Returns the receipt if it arrived.
    async fn deliver(self: Rc<Self>, Delivery { receipt, attempt, trace }: Delivery) -> Option<Receipt> {
        let call = traced("turn_complete", self.deadline, self.seam.turn_complete(&receipt));
        let Err(error) = call.with_context(trace.context()).await else {
            return Some(receipt);
        };
        let pause = Duration::from_secs(1 << (attempt.clamp(1, 11) - 1)).min(LONGEST_PAUSE);
        let pause = (attempt < ATTEMPTS).then(|| pause.mul_f64(0.75 + fastrand::f64() / 2.0));
        // If this fails too, the claim runs out and the receipt is due again.
        drop(self.store.postpone(&receipt, &format!("{error:#}"), pause).await);
        None
    }

    async fn record(&self, sent: &mut Vec<Receipt>) {
        if !sent.is_empty() && self.store.delivered(sent).await.is_ok() {
            sent.clear();
        }
    }
}

/// Keeps the outbox's metrics up to date.
pub async fn measure(store: Store) {
    loop {
        if let Ok(backlog) = store.backlog().await {
            METRICS.outbox_pending.record(backlog.pending, &[]);
            METRICS.outbox_abandoned.record(backlog.abandoned, &[]);
            METRICS.outbox_age.record(backlog.oldest_seconds, &[]);
        }
        sleep(MEASURE_EVERY).await;
    }
}
