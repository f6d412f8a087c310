//! The actor of one turn: a shell that feeds the state machine and carries out what it decides.
//!
//! Tokens never pass through the mailbox, so a cancel does not wait behind them.

pub mod mailbox;

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering},
    task::{self, Poll},
    time::Instant,
};

use actix::prelude::*;
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture};
use tokio::time::Sleep;

use super::{
    Engine, Publisher,
    admission::{Reply, Started},
    catalog::{Route, Target},
    conclude::Account,
    machine::{Effect, History, Input, Outcome, Plan, Turn, Write},
    prepare::Preparation,
    recovery::Rebuilt,
    registry::{Running, Seat},
    trace::TurnTrace,
};
use crate::{
    model::{Chunk, Failure, Receipt, Seq, TurnInfo, TurnInput},
    producer::{Call, Control, ControlError, Output, OutputStream, ProducerError},
    seam::{
        Gate,
        observers::{Audience, Report},
    },
    store::{
        journal::{self, Change, Commit, Rejected, Settlement},
        messages::Position,
    },
    telemetry::trace::InContext,
};

/// How many items are taken from a producer before the thread's other turns get theirs.
const BURST: usize = 1024;

pub struct TurnActor {
    // Dropped before the seat, so that a drain does not end before the spans have.
    trace: TurnTrace,
    // Dropped before the publisher, so that a reader who sees the feed close finds the registry up to date.
    seat: Seat,
    publisher: Publisher,
    engine: Arc<Engine>,
    info: Arc<TurnInfo>,
    machine: Turn,
    route: Option<Arc<Route>>,
    input: Option<Arc<TurnInput>>,
    audience: Audience,

    /// What the turn waits for besides its producer, its commit and its timer.
    step: Option<LocalBoxFuture<'static, Step>>,
    stream: Option<OutputStream>,
    commit: Option<Commit>,
    timer: Pin<Box<Sleep>>,
    /// The last line in a segment when the write in flight was sent. Readers need no earlier ones from the feed.
    segmented: Seq,

    /// The request that started the turn, until it has its answer.
    reply: Option<Reply>,
    gate: Gate,
    /// Replies that wait for a line to be committed.
    confirmations: Vec<(Seq, Box<dyn FnOnce()>)>,
    /// The read of the thread's queue that is under way.
    queue_read: Option<SpawnHandle>,
    settlement: Option<Box<Settlement>>,
    receipt: Option<Arc<Receipt>>,
}

/// What an actor does first.
pub enum Begin {
    New(Reply),
    Resume,
    Cancel,
    Fail(Failure),
}

enum Step {
    Gated(Result<(Gate, Box<Preparation>), Failure>),
    Prepared(Result<Box<(TurnInput, History)>, Failure>),
    Concluded(Box<Account>),
    LockReleased,
}

impl TurnActor {
    pub fn admitted(engine: Arc<Engine>, seat: Seat, info: Arc<TurnInfo>, history: Option<Position>, begin: Begin) {
        let route = engine.catalog.route(info.request.model.as_deref());
        let plan = route.map_or_else(|_| Plan::without_models(&engine.config).into(), |route| route.plan.clone());
        let machine = Turn::new(info.clone(), plan, engine.seams.rules.clone(), Instant::now());
        Self::spawn(engine, seat, info, machine, history, begin);
    }

    pub fn rebuilt(engine: Arc<Engine>, seat: Seat, Rebuilt { info, machine, history, .. }: Rebuilt, begin: Begin) {
        Self::spawn(engine, seat, info, machine, history, begin);
    }

    fn spawn(
        engine: Arc<Engine>,
        mut seat: Seat,
        info: Arc<TurnInfo>,
        mut machine: Turn,
        history: Option<Position>,
        begin: Begin,
    ) {
        let route = engine.catalog.route(info.request.model.as_deref()).ok().cloned();
        let trace =
            TurnTrace::new(std::mem::take(&mut seat.span), &info, route.as_deref(), matches!(begin, Begin::New(_)));
        let _entered = trace.enter();
        let publisher = Publisher::new(machine.seal(), engine.config.turns.heartbeat);
        Self::create(|ctx| {
            let mut this = Self {
                timer: Box::pin(tokio::time::sleep_until(publisher.next_heartbeat().into())),
                audience: engine.observers.audience(&info),
                segmented: machine.segmented(),
                input: None,
                step: None,
                stream: None,
                commit: None,
                reply: None,
                gate: Gate::Proceed,
                confirmations: Vec::new(),
                queue_read: None,
                settlement: None,
                receipt: None,
                seat,
                publisher,
                engine,
                info,
                machine,
                route,
                trace,
            };
            this.seat.register(Running { info: this.info.clone(), actor: ctx.address(), feed: this.publisher.feed() });
            this.begin(begin, history);
            if this.engine.queues_wait.load(Ordering::Relaxed) {
                this.read_queue(ctx, false);
            }
            ctx.spawn(Drive);
            this
        });
    }

    fn begin(&mut self, begin: Begin, history: Option<Position>) {
        // Read after registering, so that a drain that has just begun cannot miss this turn.
        if self.engine.draining.load(Ordering::SeqCst) {
            self.apply(Input::HandOver);
        }
        let gated = match begin {
            Begin::Cancel => return self.apply(Input::Cancel),
            Begin::Fail(failure) => return self.apply(Input::Fail(failure)),
            Begin::Resume => false,
            Begin::New(reply) => {
                self.reply = Some(reply);
                self.engine.seams.context_gate.is_some()
            }
        };
        if !gated {
            self.open();
        }
        let (engine, info, route) = (self.engine.clone(), self.info.clone(), self.route.clone());
        self.wait_for(async move {
            let pass = async {
                let route =
                    route.ok_or_else(|| Failure::new("UNKNOWN_MODEL", "The turn's model is not configured."))?;
                let preparation = Preparation::load(&engine, &route, &info, history).await?;
                let gate = if gated { preparation.gate(&engine, &info).await? } else { Gate::Proceed };
                Ok((gate, preparation.into()))
            };
            Step::Gated(pass.await)
        });
    }

    /// Begins the stream, and hands it to the request that waits for it.
    fn open(&mut self) {
        if let Some(reply) = self.reply.take() {
            self.apply(Input::Opened);
            self.audience.tell(|| Report::Start);
            drop(reply.send(Ok(Started::New(self.info.turn_id, self.publisher.feed()))));
        }
    }

    fn apply(&mut self, input: Input) {
        self.machine.apply(input, Instant::now());
    }

    fn wait_for(&mut self, step: impl Future<Output = Step> + 'static) {
        self.step = Some(step.with_context(self.trace.context()).boxed_local());
    }

    fn target(&self, link: usize) -> &Target {
        &self.route.as_ref().expect("a turn without a route has no links").targets[link]
    }

    /// Takes all that is ready, and then sends one write for it.
    fn drive(&mut self, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        let now = Instant::now();
        let mut burst = 0;
        while ctx.state().alive() {
            if let Some(effect) = self.machine.next_effect() {
                self.carry_out(effect, ctx, now);
            } else if let Some(output) = (burst < BURST).then(|| self.next_output(cx)).flatten() {
                burst += 1;
                if let Ok(Output::Event(event) | Output::Resumable(event, _)) = &output {
                    self.audience.tell(|| Report::Raw(event.clone()));
                }
                output.iter().for_each(|output| self.trace.output(output));
                self.machine.apply(Input::Output(output), now);
            } else if let Some(outcome) = take_ready(&mut self.commit, cx) {
                self.committed(outcome, ctx, now);
            } else if let Some(step) = take_ready(&mut self.step, cx) {
                self.stepped(step, now);
            } else if let Some(write) = self.machine.next_write(now) {
                self.write(write);
            } else if self.timer_is_due(cx) {
                let now = Instant::now();
                self.machine.apply(Input::Tick, now);
                if let Some(heartbeat) = self.publisher.beat(&*self.engine.seams.rules, now) {
                    self.audience.tell(|| Report::Heartbeat(heartbeat));
                }
                // The next round reads the clock again, and arms the timer.
                return cx.waker().wake_by_ref();
            } else {
                break;
            }
        }
        if burst == BURST {
            cx.waker().wake_by_ref();
        }
    }

    fn next_output(&mut self, cx: &mut task::Context<'_>) -> Option<Result<Output, ProducerError>> {
        let stream = self.stream.as_mut().filter(|_| self.machine.wants_output())?;
        let _entered = self.trace.enter_attempt();
        let Poll::Ready(item) = stream.poll_next_unpin(cx) else { return None };
        Some(item.unwrap_or_else(|| Err(ProducerError::truncated())))
    }

    /// Each token moves the deadline on. The timer is only ever moved forward once it has fired, which is far cheaper.
    fn timer_is_due(&mut self, cx: &mut task::Context<'_>) -> bool {
        let heartbeat = self.publisher.next_heartbeat();
        let deadline = self.machine.deadline().map_or(heartbeat, |deadline| deadline.min(heartbeat)).into();
        if deadline < self.timer.deadline() || (self.timer.is_elapsed() && deadline > self.timer.deadline()) {
            self.timer.as_mut().reset(deadline);
        }
        self.timer.as_mut().poll(cx).is_ready()
    }

    fn stepped(&mut self, step: Step, now: Instant) {
        let _entered = self.trace.enter();
        let input = match step {
            Step::Gated(Ok((Gate::Proceed, preparation))) => {
                self.open();
                let (engine, info) = (self.engine.clone(), self.info.clone());
                return self
                    .wait_for(async move { Step::Prepared(preparation.finish(&engine, &info).await.map(Box::new)) });
            }
            Step::Gated(Ok((gate, _))) => {
                match gate {
                    Gate::Handoff(_) => self.audience.dismiss(),
                    _ => self.audience.tell(|| Report::Start),
                }
                self.gate = gate;
                Input::Gated
            }
            Step::Prepared(Ok(prepared)) => {
                let (input, history) = *prepared;
                self.input = Some(input.into());
                let cooling =
                    self.route.iter().flat_map(|route| route.cooling(now, self.engine.config.turns.cool_down));
                Input::Prepared { history, cooling: cooling.collect() }
            }
            Step::Gated(Err(failure)) | Step::Prepared(Err(failure)) => Input::Fail(failure),
            Step::Concluded(account) => {
                let Account { mut receipt, message } = *account;
                let announce = self.engine.seams.turn_complete.is_some() && !receipt.gated;
                self.settlement = Some(Settlement::new(&mut receipt, message, announce).into());
                Input::Concluded(self.receipt.insert(receipt.into()).error.clone())
            }
            Step::LockReleased => Input::Committed,
        };
        self.machine.apply(input, now);
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>, now: Instant) {
        match effect {
            Effect::Call { link, attempt, resume, omitted } => {
                let input = self.input.clone().expect("a call follows the preparation");
                let model = self.route.as_ref().and_then(|route| route.plan.links[link].model.clone());
                let call = Call { attempt, resume, omitted, ..Call::new(self.info.clone(), input, model) };
                let callee = self.target(link).callee.clone();
                let _entered = self.trace.call(&callee, &call);
                let producer = &self.target(link).producer;
                self.stream = Some(if producer.takes_commands() || self.info.request.command().is_none() {
                    producer.produce(call)
                } else {
                    let error = ProducerError::new(crate::producer::ErrorKind::BadRequest, "It is not an agent.");
                    futures_util::stream::iter([Err(error)]).boxed_local()
                });
            }
            Effect::HangUp { link, error, cancel } => self.hang_up(link, error, cancel, now),
            Effect::Tell { link, message } => self.tell_detached(link, message),
            Effect::Publish(lines) => self.publish(lines, now),
            Effect::Conclude(outcome) => self.conclude(*outcome),
            Effect::Exit { settled } => {
                if settled {
                    self.settled();
                }
                self.seat.vacate();
                ctx.stop();
            }
        }
    }

    fn hang_up(&mut self, link: usize, error: Option<ProducerError>, cancel: bool, now: Instant) {
        let _entered = self.trace.enter();
        self.stream = None;
        self.trace.hang_up(error.as_ref());
        match error {
            Some(error) => {
                let model = self.route.as_ref().map(|route| &route.plan.links[link].entry);
                let (code, mut detail) =
                    (error.kind.code(), error.detail.clone().unwrap_or_else(|| error.message.clone()));
                self.engine.redactor.text(&mut detail);
                tracing::warn!(model, code, detail, "an attempt failed");
                self.target(link).health.failed(&error, now, self.engine.config.turns.cool_down);
            }
            None if !cancel => self.target(link).health.answered(),
            None => {}
        }
        if cancel {
            self.tell_detached(link, Control::Cancel);
        }
    }

    fn tell(&self, link: usize, message: Control) -> impl Future<Output = Result<(), ControlError>> + use<> {
        let (engine, info, producer) = (self.engine.clone(), self.info.clone(), self.target(link).producer.clone());
        let tell = async move {
            let call = async {
                match producer.control(&info, &message).await {
                    Err(ControlError::Failed(error)) => Err(error),
                    heard_or_unsupported => Ok(heard_or_unsupported),
                }
            };
            engine.seam("control", call).await?
        };
        tell.with_context(self.trace.context())
    }

    /// The message is sent even if the turn ends first.
    fn tell_detached(&self, link: usize, message: Control) {
        self.engine.errands.spawn_local(self.tell(link, message));
    }

    fn conclude(&mut self, mut outcome: Outcome) {
        if !outcome.gated {
            self.open();
        }
        if self.seat.crashes > 1 {
            // Its content, or a seam's handling of it, is what keeps the turn from settling.
            outcome.parts.clear();
        }
        let (engine, info) = (self.engine.clone(), self.info.clone());
        self.wait_for(async move { Step::Concluded(engine.account(&info, outcome).await.into()) });
    }

    fn write(&mut self, write: Write) {
        self.segmented = self.machine.segmented();
        let Seat { slot, journal, .. } = &self.seat;
        self.commit = Some(match write {
            Write::Append { lines, progress } => {
                journal.write(journal::Write::Append { turn: slot.turn, lines, progress })
            }
            Write::Checkpoint { lines, progress, release } => {
                journal.change(slot, Change::Checkpoint { lines, progress, release })
            }
            Write::Settle { lines } => {
                let settlement = *self.settlement.take().expect("settling follows the conclusion");
                journal.change(slot, Change::Settle { lines, settlement })
            }
        });
    }

    fn committed(&mut self, outcome: journal::Outcome, ctx: &mut Context<Self>, now: Instant) {
        let has_settled = self.receipt.is_some() && self.settlement.is_none();
        match outcome {
            // Before readers hear of the end, so that their next turn does not meet the product's lock.
            Ok(_) if has_settled && self.engine.seams.turn_lock.is_some() => {
                let (engine, info) = (self.engine.clone(), self.info.clone());
                self.wait_for(async move {
                    engine.release_extra_lock(info.turn_id, &info.scope()).await;
                    Step::LockReleased
                });
            }
            Ok(_) => self.machine.apply(Input::Committed, now),
            Err(Rejected::Fenced) => {
                self.seat.vacate();
                ctx.stop();
            }
            Err(Rejected::Content | Rejected::Unavailable) => {
                self.seat.blame(Failure::new("STORAGE_REFUSED", "The database refused to store the answer."));
                ctx.stop();
            }
        }
    }

    fn publish(&mut self, lines: Chunk, now: Instant) {
        self.audience.tell(|| Report::Published(lines.clone()));
        let confirmed: Vec<_> = self.confirmations.extract_if(.., |(seq, _)| *seq <= lines.last).collect();
        self.publisher.publish(lines, self.segmented, now);
        confirmed.into_iter().for_each(|(_, confirm)| confirm());
    }

    fn settled(&mut self) {
        if let (Some(reply), Gate::Stop(response) | Gate::Handoff(response)) = (self.reply.take(), &self.gate) {
            drop(reply.send(Err(response.clone().into())));
        }
        let receipt = self.receipt.take().expect("settling follows the conclusion");
        let _entered = self.trace.enter();
        self.trace.settled(&self.engine, &self.info, self.route.as_deref(), &receipt);
        let code = receipt.error.as_ref().map(|error| &error.code);
        tracing::debug!(
            status = receipt.status.as_str(),
            code,
            duration_ms = receipt.duration_ms,
            "the turn has settled"
        );
        self.audience.tell(|| Report::End(receipt));
        self.engine.settled.notify_one();
        if self.engine.queues_wait.load(Ordering::Relaxed) {
            self.engine.dispatch.notify_one();
        }
    }
}

fn take_ready<F: Future + Unpin>(slot: &mut Option<F>, cx: &mut task::Context<'_>) -> Option<F::Output> {
    let Poll::Ready(output) = slot.as_mut()?.poll_unpin(cx) else { return None };
    *slot = None;
    Some(output)
}

/// Runs whenever the actor wakes, after its mailbox.
struct Drive;

impl ActorFuture<TurnActor> for Drive {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut TurnActor,
        ctx: &mut Context<TurnActor>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        actor.drive(ctx, cx);
        Poll::Pending
    }
}

impl Actor for TurnActor {
    type Context = Context<Self>;
}
