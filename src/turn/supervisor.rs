//! The supervisor: it decides whether the node takes a turn, spawns its actor, and settles the turn of one that crashed.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use actix::prelude::*;
use tokio::sync::{oneshot, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Engine, Feed, Steering,
    actor::mailbox::{Order, Respond, SteerTurn},
    admission::{self, Application, Proposal, Started},
    pacing::Pacing,
    recovery,
    registry::{Registry, Seat, Token},
};
use crate::{
    model::{Answer, Code, Failure, Refusal, Scope, TenantId, TurnId, TurnInfo},
    store::{
        journal::{Journal, Slot},
        queue::Waiting,
        turns::Ticket,
    },
};

pub struct Supervisor {
    turns: Shared,
    /// For turns that no request brought. A new turn runs on its request's own arbiter, so that its tokens never
    /// change threads on their way to the first reader.
    arbiters: std::iter::Cycle<std::vec::IntoIter<ArbiterHandle>>,
    /// Each of a tenant's turns holds a clone.
    tallies: HashMap<TenantId, Arc<()>>,
    pacing: Pacing,
}

#[derive(Clone)]
struct Shared {
    engine: Arc<Engine>,
    registry: Arc<Registry>,
    /// One token for each turn, which is what the node's capacity counts.
    seats: TaskTracker,
    journal: watch::Receiver<Journal>,
    /// Cancelled when the drain is over.
    drained: CancellationToken,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype("()")]
struct Start {
    application: Application,
    turn: TurnId,
    /// That of the request, if there is one.
    arbiter: Option<ArbiterHandle>,
    reply: oneshot::Sender<Result<Started, Refusal>>,
}

#[derive(Message)]
#[rtype("()")]
struct Adopt {
    orphans: Vec<Slot>,
    /// Dropped when each orphan is taken or found gone.
    claimed: tokio::sync::mpsc::Sender<()>,
}

#[derive(Message)]
#[rtype("()")]
pub struct Crashed {
    pub slot: Slot,
    pub journal: Journal,
    pub token: Token,
    pub cause: Failure,
    pub crashes: u32,
}

impl Supervisor {
    fn token(&mut self, tenant: &TenantId) -> Token {
        (self.turns.seats.token(), self.tallies.entry(tenant.clone()).or_default().clone())
    }

    /// Whether the node takes a turn, and how long that must wait.
    fn consider(&mut self, Application { scope, queued, .. }: &Application) -> Result<Duration, Refusal> {
        self.turns.readiness()?;
        let (tenant, free, engine) = (scope.tenant(), self.turns.room()?, &self.turns.engine);
        // Among several tenants, the last tenth of the seats is for those that hold fewer than are free.
        let held = || self.tallies.get(tenant).map_or(0, |tally| Arc::strong_count(tally) - 1);
        if free <= engine.config.node.max_turns / 10 && held() >= free && engine.tenants.count() > 1 {
            return Err(Code::Overloaded.because("This node keeps its last seats for other tenants (node.max_turns)."));
        }
        // A queued turn was paced when it was asked for.
        let wait = if *queued { Some(Duration::ZERO) } else { self.pacing.wait(tenant, Instant::now()) };
        wait.ok_or_else(|| {
            Code::Overloaded.because("The tenant starts turns too fast for a shared node (node.flood_rate).")
        })
    }

    fn seat(&self, slot: Slot, journal: Journal, token: Token, ctx: &Context<Self>) -> Seat {
        Seat::new(slot, journal, token, self.turns.registry.clone(), ctx.address())
    }

    fn next_arbiter(&mut self) -> ArbiterHandle {
        self.arbiters.next().expect("there is at least one arbiter")
    }

    fn recover(&mut self, seat: Seat, cause: Option<Failure>, claimed: Option<tokio::sync::mpsc::Sender<()>>) {
        let engine = self.turns.engine.clone();
        self.next_arbiter().spawn_fn(move || drop(actix::spawn(recovery::take_over(engine, seat, cause, claimed))));
    }
}

impl Handler<Start> for Supervisor {
    type Result = ();

    fn handle(&mut self, Start { application, turn, arbiter, reply }: Start, ctx: &mut Context<Self>) {
        let wait = match self.consider(&application) {
            Ok(wait) => wait,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        let (tenant, thread) = (application.scope.tenant().clone(), application.ticket.request.thread_id.clone());
        let (token, slot) = (self.token(&tenant), Slot { tenant, thread, turn });
        let seat = self.seat(slot, self.turns.journal.borrow().clone(), token, ctx);
        let engine = self.turns.engine.clone();
        let arbiter = arbiter.unwrap_or_else(|| self.next_arbiter());
        arbiter.spawn_fn(move || drop(actix::spawn(admission::admit(engine, seat, application, wait, reply))));
    }
}

impl Handler<Adopt> for Supervisor {
    type Result = ();

    fn handle(&mut self, Adopt { orphans, claimed }: Adopt, ctx: &mut Context<Self>) {
        for slot in orphans {
            let token = self.token(&slot.tenant);
            let seat = self.seat(slot, self.turns.journal.borrow().clone(), token, ctx);
            self.recover(seat, None, Some(claimed.clone()));
        }
    }
}

impl Handler<Crashed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Crashed { slot, journal, token, cause, crashes }: Crashed, ctx: &mut Context<Self>) {
        if self.turns.drained.is_cancelled() {
            // Its thread has stopped under it, which is no fault of the turn. It is left for another node.
            return;
        }
        tracing::error!(turn = %slot.turn, code = cause.code, crashes, "a turn's actor ended without settling it");
        // The second recovery stores no content and calls no seam. If even that fails, only time can help.
        let pause = Duration::from_secs(crashes.saturating_sub(2).min(30).into());
        ctx.run_later(pause, move |this, ctx| {
            let mut seat = this.seat(slot, journal, token, ctx);
            seat.crashes = crashes;
            this.recover(seat, Some(cause), None);
        });
    }
}

impl Shared {
    fn readiness(&self) -> Result<(), Refusal> {
        let journal = self.journal.borrow();
        if self.engine.draining.load(Ordering::SeqCst) {
            Err(Code::Draining.because("This node is shutting down. Try again, and another one will answer."))
        } else if journal.is_stalled() || journal.fenced().is_cancelled() {
            Err(Refusal::database_unavailable())
        } else {
            Ok(())
        }
    }

    fn room(&self) -> Result<usize, Refusal> {
        let most = self.engine.config.node.max_turns;
        let room = most.checked_sub(self.seats.len()).filter(|room| *room > 0);
        room.ok_or_else(|| Code::Overloaded.because(format!("This node already runs {most} turns (node.max_turns).")))
    }
}

/// How the rest of turnd reaches this node's turns.
#[derive(Clone)]
pub struct Turns {
    shared: Shared,
    supervisor: Addr<Supervisor>,
}

impl Turns {
    /// Starts the supervisor on the current arbiter. `journal` changes when the node rejoins under a new id.
    pub fn start(engine: Arc<Engine>, journal: watch::Receiver<Journal>, arbiters: Vec<ArbiterHandle>) -> Self {
        let pacing = Pacing::new(engine.config.node.flood_rate);
        let shared = Shared {
            engine,
            registry: Arc::default(),
            seats: TaskTracker::new(),
            journal,
            drained: CancellationToken::new(),
        };
        let supervisor = Supervisor {
            turns: shared.clone(),
            arbiters: arbiters.into_iter().cycle(),
            tallies: HashMap::new(),
            pacing,
        }
        .start();
        Self { shared, supervisor }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.shared.engine
    }

    /// Why the node takes no new turn, if it does not.
    pub fn readiness(&self) -> Result<(), Refusal> {
        self.shared.readiness()
    }

    /// How many more turns the node can take.
    pub fn room(&self) -> usize {
        self.readiness().and_then(|()| self.shared.room()).unwrap_or(0)
    }

    pub fn count(&self) -> usize {
        self.shared.seats.len()
    }

    /// Starts a turn. It goes on even if the returned future is dropped.
    pub async fn propose(&self, proposal: Proposal) -> Result<Started, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.supervisor.do_send(Start {
            application: proposal.into(),
            turn: TurnId::generate(),
            arbiter: Some(Arbiter::current()),
            reply,
        });
        let crashed = || Code::Internal.because("The turn ended before it could start. turnd's log has the cause.");
        answer.await.map_err(|_| self.readiness().err().unwrap_or_else(crashed))?
    }

    /// Starts the first turn of a queue, and returns once it runs or has been refused.
    pub async fn start_queued(&self, Waiting { slot, user, ticket }: Waiting) {
        let (scope, ticket) =
            (Scope::authenticated(slot.tenant, user), Ticket { started_at: jiff::Timestamp::now(), ..ticket });
        let application = Application { scope, ticket, queued: true };
        let (reply, answer) = oneshot::channel();
        self.supervisor.do_send(Start { application, turn: slot.turn, arbiter: None, reply });
        // A gate may take long, and the other queues must not wait for it.
        drop(tokio::time::timeout(Duration::from_millis(100), answer).await);
    }

    /// Steers a turn, and returns whether it took the message. `None` if the turn does not run here.
    pub async fn steer(&self, scope: &Scope, turn: TurnId, steering: Steering) -> Option<Result<bool, Refusal>> {
        let (reply, result) = oneshot::channel();
        self.shared.registry.find(scope, turn)?.actor.do_send(SteerTurn { steering: steering.into(), reply });
        result.await.ok()
    }

    /// Has a turn tell its readers of its thread's queue. False if it does not run here.
    pub fn queue_changed(&self, scope: &Scope, turn: TurnId) -> bool {
        self.shared.registry.find(scope, turn).map(|running| running.actor.do_send(Order::ReadQueue)).is_some()
    }

    /// Takes orphans over, and returns once each one is this node's or another's.
    pub async fn adopt(&self, orphans: Vec<Slot>) {
        let (claimed, mut all_claimed) = tokio::sync::mpsc::channel(1);
        self.supervisor.do_send(Adopt { orphans, claimed });
        all_claimed.recv().await;
    }

    /// The feed of a turn that runs here.
    pub fn feed(&self, scope: &Scope, turn: TurnId) -> Option<Feed> {
        self.shared.registry.find(scope, turn).map(|running| running.feed.join())
    }

    /// Who and what a turn that runs here is.
    pub fn info(&self, scope: &Scope, turn: TurnId) -> Option<Arc<TurnInfo>> {
        self.shared.registry.find(scope, turn).map(|running| running.info)
    }

    /// Cancels a turn if it runs here. The caller has checked whose it is.
    pub fn cancel(&self, turn: TurnId) {
        if let Some(running) = self.shared.registry.get(turn) {
            running.actor.do_send(Order::Cancel);
        }
    }

    /// Answers an ask. `None` if the turn does not run here.
    pub async fn answer(&self, scope: &Scope, turn: TurnId, answer: Answer) -> Option<Result<(), Refusal>> {
        let (reply, result) = oneshot::channel();
        self.shared.registry.find(scope, turn)?.actor.do_send(Respond { answer, reply });
        result.await.ok()
    }

    /// Stops the actors of a node that was declared dead. Their turns are the adopter's.
    pub fn abandon(&self) {
        self.tell_all(|| Order::CheckFence);
    }

    /// Takes no more turns, hands over those that can go on elsewhere, and gives the others `grace` to finish.
    pub async fn drain(&self, grace: Duration) {
        /// For the last commit of the turns that had to be stopped.
        const LAST_COMMIT: Duration = Duration::from_secs(3);
        let Shared { engine, seats, drained, .. } = &self.shared;
        let _over = drained.drop_guard_ref();
        engine.draining.store(true, Ordering::SeqCst);
        seats.close();
        self.tell_all(|| Order::HandOver);
        if tokio::time::timeout(grace, seats.wait()).await.is_err() {
            let why = "The node shut down before the answer was finished (node.drain).";
            self.tell_all(|| Order::Evict(Failure::new("NODE_LOST", why)));
            drop(tokio::time::timeout(LAST_COMMIT, seats.wait()).await);
        }
    }

    fn tell_all(&self, order: impl Fn() -> Order) {
        self.shared.registry.actors().iter().for_each(|actor| actor.do_send(order()));
    }
}
