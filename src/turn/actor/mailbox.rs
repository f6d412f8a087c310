//! The messages that a turn's actor takes.

use std::time::{Duration, Instant};

use actix::prelude::*;
use serde_json::json;
use tokio::sync::oneshot;

use super::TurnActor;
use crate::{
    model::{Answer, Code, Event, Failure, Prompt, Refusal, Steer},
    producer::{Control, ControlError},
    telemetry::trace::InContext,
    turn::{
        Steering,
        machine::{Input, Steerable},
    },
};

/// How much of each queued message a `queue_update` shows.
const PREVIEW_BYTES: usize = 500;

#[derive(Message)]
#[rtype("()")]
pub enum Order {
    Cancel,
    /// The node is draining.
    HandOver,
    /// Look for something to do.
    Wake,
    /// Stop if the node that holds this turn was declared dead.
    CheckFence,
    /// The node is about to stop. A turn that can be resumed is left for another node, and any other fails.
    Evict(Failure),
    /// The thread's queue has changed.
    ReadQueue,
}

#[derive(Message)]
#[rtype("()")]
pub struct Respond {
    pub answer: Answer,
    pub reply: oneshot::Sender<Result<(), Refusal>>,
}

#[derive(Message)]
#[rtype("()")]
pub struct SteerTurn {
    pub steering: Box<Steering>,
    pub reply: oneshot::Sender<Result<bool, Refusal>>,
}

impl Handler<Order> for TurnActor {
    type Result = ();

    fn handle(&mut self, order: Order, ctx: &mut Context<Self>) {
        match order {
            Order::Cancel => self.apply(Input::Cancel),
            Order::HandOver => self.apply(Input::HandOver),
            Order::Wake => self.apply(Input::Tick),
            Order::CheckFence if self.seat.journal.fenced().is_cancelled() => {
                self.seat.vacate();
                ctx.stop();
            }
            Order::CheckFence => {}
            Order::Evict(_) if self.machine.is_resumable() => {
                self.seat.vacate();
                ctx.stop();
            }
            Order::Evict(failure) => self.apply(Input::Fail(failure)),
            Order::ReadQueue => self.read_queue(ctx, true),
        }
    }
}

impl Handler<Respond> for TurnActor {
    type Result = ();

    fn handle(&mut self, Respond { answer, reply }: Respond, ctx: &mut Context<Self>) {
        let link = match self.machine.accept(&answer) {
            Ok(link) => link,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        let id = answer.id.clone();
        self.then(ctx, self.tell(link, Control::Answer(answer)), |this, told, _| {
            this.apply(Input::Delivered { id, heard: told.is_ok() });
            let refusal = match told {
                Ok(()) => return this.confirm(reply, ()),
                Err(ControlError::Unsupported) => Code::InteractionsUnsupported
                    .because("This turn's producer takes no answers. An http producer needs a control_url."),
                Err(ControlError::Failed(_)) => Code::InteractionUpstreamFailed
                    .because("The producer could not be given the answer. The ask is still open."),
            };
            drop(reply.send(Err(refusal)));
        });
    }
}

impl Handler<SteerTurn> for TurnActor {
    type Result = ();

    fn handle(&mut self, SteerTurn { steering, reply }: SteerTurn, ctx: &mut Context<Self>) {
        let Some(route) = self.route.clone() else { return drop(reply.send(Ok(false))) };
        let (engine, info, record) = (self.engine.clone(), self.info.clone(), steering.record());
        self.then(
            ctx,
            async move { steering.prompt(&engine, &route, &info).await },
            |this, prompt, ctx| match prompt {
                Ok(prompt) => this.steer(record, prompt, reply, ctx),
                Err(refusal) => drop(reply.send(Err(refusal))),
            },
        );
    }
}

impl TurnActor {
    fn steer(
        &mut self,
        record: Steer,
        prompt: Prompt,
        reply: oneshot::Sender<Result<bool, Refusal>>,
        ctx: &mut Context<Self>,
    ) {
        match self.machine.steer(&record) {
            Steerable::No => drop(reply.send(Ok(false))),
            Steerable::Already => self.confirm(reply, true),
            Steerable::Later => {
                let pause = tokio::time::sleep(Duration::from_millis(10));
                self.then(ctx, pause, |this, (), ctx| this.steer(record, prompt, reply, ctx));
            }
            Steerable::Tell(link) => {
                self.then(ctx, self.tell(link, Control::Steer { id: record.id.clone(), prompt }), |this, told, _| {
                    match this.machine.steered(record, told.is_ok(), Instant::now()) {
                        true => this.confirm(reply, true),
                        false => drop(reply.send(Ok(false))),
                    }
                });
            }
        }
    }

    /// Logs the thread's queue. An empty one is news only if it has `changed`.
    pub(super) fn read_queue(&mut self, ctx: &mut Context<Self>, changed: bool) {
        // An older read could end later, and have the last word.
        self.queue_read.take().into_iter().for_each(|older| _ = ctx.cancel_future(older));
        let (engine, info) = (self.engine.clone(), self.info.clone());
        let read = async move { engine.queue(&info.scope(), &info.thread_id).await };
        self.queue_read = Some(self.then(ctx, read, move |this, queue, _| {
            this.queue_read = None;
            let Some(mut queued) = queue.ok().filter(|queue| changed || !queue.is_empty()) else { return };
            queued
                .iter_mut()
                .for_each(|entry| entry.content.truncate(entry.content.floor_char_boundary(PREVIEW_BYTES)));
            this.apply(Input::QueueChanged(Event::custom("queue_update", &json!({ "queued": queued }))));
        }));
    }

    /// Replies once all that is logged so far is committed.
    fn confirm<T: 'static>(&mut self, reply: oneshot::Sender<Result<T, Refusal>>, value: T) {
        let (seq, confirm) = (self.machine.seal(), move || drop(reply.send(Ok(value))));
        if seq <= self.publisher.last() { confirm() } else { self.confirmations.push((seq, Box::new(confirm))) }
    }

    /// Waits for `work` beside the turn, and then acts on its result.
    fn then<T>(
        &self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = T> + 'static,
        act: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) -> SpawnHandle {
        ctx.spawn(work.with_context(self.trace.context()).into_actor(self).map(|result, this, ctx| {
            act(this, result, ctx);
            // `Drive` has already run in this round.
            ctx.notify(Order::Wake);
        }))
    }
}
