//! The turns that run on this node, and each one's claim on it.

use std::sync::Arc;

use actix::Addr;
use dashmap::DashMap;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Feed,
    actor::TurnActor,
    supervisor::{Crashed, Supervisor},
};
use crate::{
    model::{Failure, Scope, TurnId, TurnInfo},
    store::journal::{Journal, Slot},
    telemetry::trace::Span,
};

/// What handlers read to find a turn without asking anyone.
#[derive(Default)]
pub struct Registry(DashMap<TurnId, Running>);

#[derive(Clone)]
pub struct Running {
    pub info: Arc<TurnInfo>,
    pub actor: Addr<TurnActor>,
    pub feed: Feed,
}

impl Registry {
    pub fn find(&self, scope: &Scope, turn: TurnId) -> Option<Running> {
        self.get(turn).filter(|running| scope.covers(&running.info.tenant_id, running.info.user_id.as_ref()))
    }

    pub fn get(&self, turn: TurnId) -> Option<Running> {
        self.0.get(&turn).map(|running| running.clone()).filter(|running| running.feed.is_open())
    }

    pub fn actors(&self) -> Vec<Addr<TurnActor>> {
        self.0.iter().map(|running| running.actor.clone()).collect()
    }
}

/// Counts a turn: among the node's, and among its tenant's.
pub type Token = (TaskTrackerToken, Arc<()>);

/// A turn's share of the node, from before its admission to its end. Dropping it unvacated, as a panic does, tells
/// the supervisor to settle the turn from what the database holds.
pub struct Seat {
    pub slot: Slot,
    /// The writer of the node under which the turn is held.
    pub journal: Journal,
    /// How often the turn has crashed here.
    pub crashes: u32,
    /// The turn's span, until its actor takes it.
    pub span: Span,
    cause: Option<Failure>,
    token: Option<Token>,
    registered: Option<Addr<TurnActor>>,
    registry: Arc<Registry>,
    supervisor: Addr<Supervisor>,
}

impl Seat {
    pub fn new(
        slot: Slot,
        journal: Journal,
        token: Token,
        registry: Arc<Registry>,
        supervisor: Addr<Supervisor>,
    ) -> Self {
        Self {
            slot,
            journal,
            crashes: 0,
            span: Span::default(),
            cause: None,
            token: Some(token),
            registered: None,
            registry,
            supervisor,
        }
    }

    pub fn register(&mut self, running: Running) {
        self.registered = Some(running.actor.clone());
        self.registry.0.insert(self.slot.turn, running);
    }

    /// The node no longer answers for the turn: it was refused, has settled, or is another node's.
    pub fn vacate(&mut self) {
        self.token = None;
    }

    /// Names the failure with which the turn will settle once this is dropped.
    pub fn blame(&mut self, cause: Failure) {
        self.cause = Some(cause);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(actor) = &self.registered {
            // A successor may be registered already.
            self.registry.0.remove_if(&self.slot.turn, |_, running| running.actor == *actor);
        }
        if let Some(token) = self.token.take() {
            let cause = self.cause.take();
            let cause =
                cause.unwrap_or_else(|| Failure::new("INTERNAL", "The turn crashed. turnd's log has the cause."));
            let (slot, journal, crashes) = (self.slot.clone(), self.journal.clone(), self.crashes + 1);
            self.supervisor.do_send(Crashed { slot, journal, token, cause, crashes });
        }
    }
}
