//! A turn's decisions, as a state machine. It does no I/O and reads no clock, so tests can drive every interleaving.
//!
//! The actor feeds it [`Input`]s and carries out its [`Effect`]s. When nothing more is ready, the actor asks for the
//! [next write](Turn::next_write), so that all that arrived meanwhile goes into one.

mod asks;
mod attempt;
mod failover;
mod log;
mod plan;
mod steps;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc, time::Instant};

use serde_json::json;

pub use self::plan::{History, Link, Plan};
use self::{
    asks::Asks,
    failover::{Chain, End},
    log::Log,
};
use crate::{
    model::{
        Answer, Ask, Attribution, Chunk, Event, Failure, Object, OnTimeout, Part, Refusal, Seq, Status, Steer,
        TurnInfo, Usage,
    },
    producer::{Control, Output, ProducerError},
    seam::StreamRules,
};

const OPENING_HOLD: std::time::Duration = std::time::Duration::from_millis(25);

/// Something that happened.
#[derive(Debug)]
pub enum Input {
    /// The turn has passed its gate, so its stream begins.
    Opened,
    /// The gate has stopped it.
    Gated,
    /// The producer can be called. `cooling` are the entries of the chain that have failed of late.
    Prepared {
        history: History,
        cooling: Vec<String>,
    },
    /// The current attempt's next item.
    Output(Result<Output, ProducerError>),
    /// The producer has heard an ask's answer, or could not be told.
    Delivered {
        id: String,
        heard: bool,
    },
    /// The thread's queue is now this.
    QueueChanged(Event),
    /// The write in flight was committed.
    Committed,
    /// The outcome is ready to be stored. It has become this failure, if there is one.
    Concluded(Option<Failure>),
    Cancel,
    Fail(Failure),
    /// The node is draining. The turn leaves as soon as it could go on elsewhere.
    HandOver,
    /// The [deadline](Turn::deadline) may have passed.
    Tick,
}

/// Something to do.
#[derive(Debug)]
pub enum Effect {
    /// Call the producer of the plan's link `link`.
    Call { link: usize, attempt: u32, resume: Option<String>, omitted: usize },
    /// Drop the stream. With `cancel`, the producer may still be at work and is told to stop.
    HangUp { link: usize, error: Option<ProducerError>, cancel: bool },
    /// Tell the producer, without waiting for it.
    Tell { link: usize, message: Control },
    /// Send committed lines to readers.
    Publish(Chunk),
    /// Make the message and the receipt.
    Conclude(Box<Outcome>),
    /// The turn has settled or, with `false`, has left for another node.
    Exit { settled: bool },
}

/// Whether a turn takes a steering message.
#[derive(Debug)]
pub enum Steerable {
    Tell(usize),
    /// It has this one.
    Already,
    /// Another one is on its way to the producer.
    Later,
    No,
}

/// Something to commit.
#[derive(Debug)]
pub enum Write {
    Append { lines: Chunk, progress: Option<String> },
    Checkpoint { lines: Chunk, progress: Option<String>, release: bool },
    Settle { lines: Chunk },
}

/// What a turn came to, or has come to so far.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub status: Status,
    pub error: Option<Failure>,
    pub finish_reason: Option<String>,
    pub gated: bool,
    pub parts: Vec<Part>,
    pub usage: Usage,
    pub attribution: Attribution,
    pub omitted_messages: usize,
}

#[derive(Debug)]
enum Phase {
    /// History and seams.
    Preparing,
    Streaming {
        quiet_since: Instant,
    },
    /// The next call waits for this time, and for all earlier lines to be committed.
    Pausing {
        until: Instant,
        resume: bool,
    },
    Concluding {
        status: Status,
        finish_reason: Option<String>,
        error: Option<Failure>,
    },
    /// The log is closed, and the last write is due or in flight.
    Settling {
        sent: bool,
    },
    Leaving {
        sent: bool,
    },
    Gone,
}

pub struct Turn {
    info: Arc<TurnInfo>,
    plan: Arc<Plan>,
    rules: Arc<dyn StreamRules>,
    phase: Phase,
    log: Log,
    chain: Chain,
    asks: Asks,
    /// The ids of the steering messages that the producer has heard, and of the one that is on its way.
    steered: Vec<String>,
    steering: Option<String>,
    /// Whether the journal, and the lock's row, lack the latest progress.
    progress_due: (bool, bool),
    /// Until when the opening lines wait for the first output, so that one commit takes both.
    hold_until: Option<Instant>,
    draining: bool,
    ends_at: Instant,
    effects: VecDeque<Effect>,
}

impl Turn {
    /// `started` is when the turn was admitted, on this node or another.
    pub fn new(info: Arc<TurnInfo>, plan: Arc<Plan>, rules: Arc<dyn StreamRules>, started: Instant) -> Self {
        Self {
            phase: Phase::Preparing,
            log: Log::default(),
            chain: Chain::new(plan.clone(), Default::default()),
            asks: Asks::default(),
            steered: Vec::new(),
            steering: None,
            progress_due: (false, false),
            hold_until: Some(started + OPENING_HOLD),
            draining: false,
            ends_at: started + plan.max_duration,
            effects: VecDeque::new(),
            info,
            plan,
            rules,
        }
    }

    /// Rebuilds a new turn from what was committed: its progress, and its log with the last line of its segments.
    pub fn restore(&mut self, progress: Option<&str>, log: Vec<Chunk>, segmented: Seq, now: Instant) {
        (self.progress_due.1, self.hold_until) = (true, None);
        self.chain.progress = progress.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        for chunk in log {
            for (seq, event) in chunk.events() {
                self.log.fold.apply(seq, &event);
                if let Some(current) = self.chain.progress.current.as_mut().filter(|current| seq > current.after) {
                    current.seen.observe(&event);
                }
                match event {
                    Event::Interaction { request } => {
                        drop(Ask::parse(&request).map(|ask| self.open_ask(ask, request, now)))
                    }
                    Event::Steer(steer) => self.steered.push(steer.id),
                    Event::InteractionCancel { data } => drop(self.asks.close(&data.id)),
                    Event::InteractionAnswered { data } => drop(self.asks.close(&data.id)),
                    _ => {}
                }
            }
            let is_segmented = chunk.last <= segmented;
            self.log.restore(chunk, is_segmented, now);
        }
    }

    pub fn apply(&mut self, input: Input, now: Instant) {
        if self.hold_until.is_some() && !matches!(input, Input::Opened | Input::Prepared { .. }) {
            self.hold_until.take_if(|until| *until <= now || !matches!(input, Input::Tick));
        }
        match input {
            Input::Committed => self.committed(now),
            Input::Concluded(failure) => self.close(failure),
            // Once the outcome is decided, or is another node's to decide, nothing else matters.
            _ if !self.is_active() => {}
            Input::Opened => self.open(),
            Input::Gated => self.conclude(Status::Complete, None, End::Stopped, None, true),
            Input::Prepared { history, cooling } => self.prepared(history, cooling, now),
            Input::Output(output) => self.output(output, now),
            Input::Delivered { id, heard } => self.delivered(&id, heard, now),
            Input::QueueChanged(event) if !self.log.is_empty() && self.log.size() < self.plan.turn_bytes => {
                self.log.push(event)
            }
            Input::QueueChanged(_) => {}
            Input::Cancel => self.stop(Status::Cancelled, None),
            Input::Fail(failure) => self.stop(Status::Error, Some(failure)),
            Input::HandOver => self.draining = true,
            Input::Tick => self.tick(now),
        }
        if self.draining && self.is_active() && self.chain.has_cursor() && !self.is_delivering() {
            self.hang_up(None, false);
            self.phase = Phase::Leaving { sent: false };
        }
        if let Phase::Pausing { until, resume } = self.phase
            && until <= now
            && self.log.is_committed()
        {
            self.call(resume, now);
        }
    }

    /// Takes a person's answer, and returns the link to tell. [`Input::Delivered`] must follow.
    pub fn accept(&mut self, answer: &Answer) -> Result<usize, Refusal> {
        if matches!(self.phase, Phase::Leaving { .. }) {
            return Err(Refusal::turn_is_moving());
        }
        let link = self.link().filter(|_| self.is_active()).ok_or_else(Refusal::ask_is_over)?;
        self.asks.accept(answer).map(|()| link)
    }

    /// Takes a steering message. If there is a link to tell, [`Turn::steered`] must follow.
    pub fn steer(&mut self, steer: &Steer) -> Steerable {
        let fits = steer.size() <= self.plan.event_bytes && self.log.size() + steer.size() <= self.plan.turn_bytes;
        match self.link() {
            _ if self.steered.contains(&steer.id) => Steerable::Already,
            _ if self.steering.is_some() => Steerable::Later,
            Some(link) if fits && matches!(self.phase, Phase::Streaming { .. }) => {
                self.steering = Some(steer.id.clone());
                Steerable::Tell(link)
            }
            _ => Steerable::No,
        }
    }

    /// Returns whether the message is now part of this turn.
    pub fn steered(&mut self, steer: Steer, heard: bool, now: Instant) -> bool {
        let taken = self.steering.take().is_some() && heard && self.is_active();
        if taken {
            self.steered.push(steer.id.clone());
            let event = Event::Steer(steer);
            self.chain.progress.current.iter_mut().for_each(|current| _ = current.seen.observe(&event));
            self.log.push(event);
        }
        self.restart_silence(now);
        taken
    }

    fn is_delivering(&self) -> bool {
        self.asks.is_delivering() || self.steering.is_some()
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn next_write(&mut self, now: Instant) -> Option<Write> {
        if self.log.is_writing() {
            return None;
        }
        let release = match &mut self.phase {
            Phase::Settling { sent } => {
                *sent = true;
                return Some(Write::Settle { lines: self.log.send_segment() });
            }
            Phase::Leaving { sent } => {
                *sent = true;
                true
            }
            Phase::Gone => return None,
            _ => false,
        };
        let progress = |due: bool| due.then(|| serde_json::to_string(&self.chain.progress).expect("it is plain data"));
        let (for_journal, for_lock) = self.progress_due;
        if release || self.log.needs_segment(now) {
            self.progress_due = (false, false);
            Some(Write::Checkpoint { progress: progress(for_lock), lines: self.log.send_segment(), release })
        } else if (self.log.has_unsent() || for_journal) && self.hold_until.is_none() {
            self.progress_due.0 = false;
            Some(Write::Append { progress: progress(for_journal), lines: self.log.send_new(now) })
        } else {
            None
        }
    }

    /// Whether to read from the producer. Waiting for an answer's delivery keeps the answer before what follows it.
    pub fn wants_output(&self) -> bool {
        matches!(self.phase, Phase::Streaming { .. }) && !self.log.is_backed_up() && !self.is_delivering()
    }

    /// When to send [`Input::Tick`] at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        if !self.is_active() {
            return None;
        }
        let pause = if let Phase::Pausing { until, .. } = self.phase { Some(until) } else { None };
        let pause = pause.filter(|_| self.log.is_committed());
        [
            Some(self.ends_at),
            self.hold_until,
            pause,
            self.silence_deadline(),
            self.asks.deadline(),
            self.log.segment_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Whether a rebuilt turn can go on.
    pub fn is_resumable(&self) -> bool {
        self.chain.is_resumable()
    }

    /// The last line that is in a segment.
    pub fn segmented(&self) -> Seq {
        self.log.segmented()
    }

    /// Gives every event so far its `seq`, and returns the last one.
    pub fn seal(&mut self) -> Seq {
        self.log.seal()
    }

    /// The outcome so far, of a turn that was rebuilt to be looked at.
    pub fn snapshot(&self) -> Outcome {
        self.outcome(Status::Running, End::Stopped, self.log.fold.parts().to_vec())
    }

    pub fn open_asks(&self) -> impl Iterator<Item = &Object> {
        self.asks.requests()
    }

    fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Preparing | Phase::Streaming { .. } | Phase::Pausing { .. })
    }

    fn open(&mut self) {
        if self.log.is_empty() {
            let TurnInfo { turn_id, thread_id, tenant_id, turn_index, .. } = &*self.info;
            self.log.push(Event::Turn { turn_id: *turn_id });
            let started = json!({ "sessionId": thread_id, "tenantId": tenant_id, "turnIndex": turn_index });
            self.log.push(Event::custom("session.run.started", &started));
        }
    }

    fn open_ask(&mut self, ask: Ask, request: Object, now: Instant) -> Result<(), String> {
        let expires = now + ask.lifetime(self.plan.ask_timeout);
        self.asks.open(ask, request, expires)
    }

    fn delivered(&mut self, id: &str, heard: bool, now: Instant) {
        let Some(Answer { id, outcome, data }) = self.asks.get(id).and_then(|open| open.answer.take()) else { return };
        if heard && let Some(open) = self.asks.close(&id) {
            self.log.push(Event::answered(id, outcome, open.ask.without_secrets(&data)));
            self.restart_silence(now);
        }
    }

    fn tick(&mut self, now: Instant) {
        if self.ends_at <= now {
            let why = format!("The turn ran for longer than {:?} (turns.max_duration).", self.plan.max_duration);
            return self.stop(Status::Error, Some(Failure::new("TURN_TIMEOUT", why)));
        }
        while let Some(ask) = self.asks.take_expired(now) {
            self.log.push(Event::withdraw(&ask.id, "timeout"));
            if ask.on_timeout == Some(OnTimeout::Fail) {
                return self.stop(Status::Error, Some(Failure::new("INTERACTION_TIMEOUT", "Nobody answered in time.")));
            }
            let message = Control::Answer(ask.answer_on_timeout());
            self.effects.extend(self.link().map(|link| Effect::Tell { link, message }));
            self.restart_silence(now);
        }
        self.check_silence(now);
    }

    fn committed(&mut self, now: Instant) {
        if self.log.is_backed_up() {
            // The producer was not being read, so it was not silent.
            self.restart_silence(now);
        }
        let Some(lines) = self.log.commit() else { return };
        if !lines.is_empty() {
            self.effects.push_back(Effect::Publish(lines));
        }
        if let Phase::Settling { sent: true } | Phase::Leaving { sent: true } = self.phase {
            self.effects.push_back(Effect::Exit { settled: matches!(self.phase, Phase::Settling { .. }) });
            self.phase = Phase::Gone;
        }
    }

    /// Ends the turn for a reason that is not the producer's.
    fn stop(&mut self, status: Status, error: Option<Failure>) {
        // A producer that is being resumed, here or after a takeover, may be at work without a stream.
        if let Some(link) = self.link().filter(|_| self.is_called()) {
            self.effects.push_back(Effect::HangUp { link, error: None, cancel: true });
        }
        self.conclude(status, error, End::Stopped, None, false);
    }

    fn conclude(&mut self, status: Status, error: Option<Failure>, end: End<'_>, finish: Option<String>, gated: bool) {
        self.open();
        self.log.seal();
        for event in self.log.fold.loose_ends() {
            self.log.push(event);
        }
        self.log.seal();
        self.asks = Asks::default();
        let parts = std::mem::take(&mut self.log.fold).into_parts();
        let outcome =
            Outcome { error: error.clone(), finish_reason: finish.clone(), gated, ..self.outcome(status, end, parts) };
        self.effects.push_back(Effect::Conclude(outcome.into()));
        self.phase = Phase::Concluding { status, finish_reason: finish, error };
    }

    fn outcome(&self, status: Status, end: End<'_>, parts: Vec<Part>) -> Outcome {
        let source = if self.info.request.model.is_some() { "request" } else { "profile" };
        let (attribution, usage) = self.chain.account(end, self.is_called(), source);
        let omitted_messages = self.chain.progress.current.as_ref().map_or(0, |current| current.cut.omitted);
        Outcome { status, error: None, finish_reason: None, gated: false, parts, usage, attribution, omitted_messages }
    }

    fn close(&mut self, failure: Option<Failure>) {
        let Phase::Concluding { status, finish_reason, error } = &mut self.phase else { return };
        let status = if failure.is_some() { Status::Error } else { *status };
        let thread = &self.info.thread_id;
        match failure.or(error.take()) {
            Some(data) => {
                let failed =
                    Event::custom("session.run.failed", &json!({ "sessionId": thread, "message": data.message }));
                self.log.push(Event::Error { data });
                self.log.push(failed);
            }
            None if status == Status::Complete => {
                let mut completed = json!({ "sessionId": thread });
                if let Some(reason) = finish_reason.take().filter(|reason| reason != "stop") {
                    completed["finishReason"] = reason.into();
                }
                self.log.push(Event::custom("session.run.completed", &completed));
            }
            None => {}
        }
        self.log.push(Event::TurnStatus { status });
        self.phase = Phase::Settling { sent: false };
    }
}
