//! Tells observers about a turn, from a thread of their own and without ever waiting for them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use actix::{Arbiter, ArbiterHandle};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::{Observer, guarded};
use crate::{
    model::{Chunk, Event, Receipt, Status, TurnInfo},
    telemetry::trace::{Context, InContext},
};

/// How much of one turn's events may wait for one observer, counting each as at least `SMALLEST`.
const BACKLOG_BYTES: usize = 8 << 20;
const SMALLEST: usize = 256;

#[derive(Clone)]
pub enum Report {
    Start,
    /// The product has taken the turn over, so there is nothing to tell.
    Dismissed,
    Raw(Event),
    Published(Chunk),
    Heartbeat(Event),
    End(Arc<Receipt>),
}

impl Report {
    /// `None` for those that are never dropped.
    fn weight(&self) -> Option<usize> {
        match self {
            Self::Start | Self::Dismissed | Self::End(_) => None,
            Self::Raw(event) | Self::Heartbeat(event) => Some(SMALLEST + event.size()),
            Self::Published(lines) => Some(SMALLEST + lines.bytes.len()),
        }
    }
}

/// The product's observers.
pub struct Observers {
    all: Vec<(Arc<dyn Observer>, ArbiterHandle)>,
    deadline: Duration,
    tasks: TaskTracker,
}

/// One turn's line to them. Dropping it is their cue for `trace_flush`.
#[derive(Default)]
pub struct Audience(Vec<(mpsc::UnboundedSender<Report>, Arc<AtomicUsize>)>);

impl Observers {
    pub fn start(observers: &[Arc<dyn Observer>], deadline: Duration, tasks: TaskTracker) -> Self {
        let all = observers.iter().map(|observer| (observer.clone(), Arbiter::new().handle())).collect();
        Self { all, deadline, tasks }
    }

    pub fn audience(&self, turn: &Arc<TurnInfo>) -> Audience {
        let seat = |(observer, thread): &(Arc<dyn Observer>, ArbiterHandle)| {
            let (reports, inbox) = mpsc::unbounded_channel();
            let backlog = Arc::new(AtomicUsize::new(0));
            let (observer, turn, waiting, deadline) = (observer.clone(), turn.clone(), backlog.clone(), self.deadline);
            let (tasks, token, trace) = (self.tasks.clone(), self.tasks.token(), Context::current());
            thread.spawn_fn(move || {
                tasks.spawn_local(watch(observer, turn, inbox, waiting, deadline).with_context(trace));
                drop(token);
            });
            (reports, backlog)
        };
        Audience(self.all.iter().map(seat).collect())
    }

    pub fn stop(&self) {
        self.all.iter().for_each(|(_, thread)| _ = thread.stop());
    }
}

impl Audience {
    pub fn dismiss(&mut self) {
        self.tell(|| Report::Dismissed);
        self.0.clear();
    }

    /// The report is only made if somebody listens.
    pub fn tell(&self, report: impl FnOnce() -> Report) {
        if self.0.is_empty() {
            return;
        }
        let report = report();
        let weight = report.weight();
        for (reports, backlog) in &self.0 {
            if weight.is_none() || backlog.load(Ordering::Relaxed) < BACKLOG_BYTES {
                backlog.fetch_add(weight.unwrap_or(0), Ordering::Relaxed);
                drop(reports.send(report.clone()));
            }
        }
    }
}

async fn watch(
    observer: Arc<dyn Observer>,
    turn: Arc<TurnInfo>,
    mut inbox: mpsc::UnboundedReceiver<Report>,
    backlog: Arc<AtomicUsize>,
    deadline: Duration,
) {
    // After one call has hung, waiting as long for each further event would put the turn's end off for hours.
    let mut hung = false;
    while let Some(report) = inbox.recv().await {
        backlog.fetch_sub(report.weight().unwrap_or(0), Ordering::Relaxed);
        let started = std::time::Instant::now();
        let call = async |name, call| drop(guarded(name, deadline, call).await);
        match &report {
            Report::Dismissed => return,
            Report::Start => call("on_turn_start", observer.on_turn_start(&turn)).await,
            Report::End(receipt) if receipt.status == Status::Error => {
                call("on_turn_error", observer.on_turn_error(&turn, receipt)).await;
            }
            Report::End(receipt) => call("on_turn_complete", observer.on_turn_complete(&turn, receipt)).await,
            _ if hung => {}
            Report::Raw(event) => call("on_raw_event", observer.on_raw_event(&turn, event)).await,
            Report::Heartbeat(event) => call("on_event", observer.on_event(&turn, event)).await,
            Report::Published(lines) => {
                for (_, event) in lines.events().take_while(|_| started.elapsed() < deadline) {
                    drop(guarded("on_event", deadline, observer.on_event(&turn, &event)).await);
                }
            }
        }
        hung |= report.weight().is_some() && started.elapsed() >= deadline;
    }
    drop(guarded("trace_flush", deadline, observer.trace_flush(&turn)).await);
}
