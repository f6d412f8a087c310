//! The machine's part in an attempt: calling the producer, taking its output, and acting on its failure.

use std::time::{Duration, Instant};

use super::{
    Effect, History, Phase, Turn,
    failover::{End, Next, is_substitute},
};
use crate::{
    model::{Ask, Event, Failure, Status},
    producer::{ErrorKind, Output, ProducerError},
};

impl Turn {
    pub(super) fn prepared(&mut self, history: History, cooling: Vec<String>, now: Instant) {
        if !matches!(self.phase, Phase::Preparing) {
            return;
        }
        self.open();
        self.chain.prepare(history, cooling);
        let resume = self.chain.progress.current.is_some();
        if !resume {
            self.chain.advance();
            self.announce_attempt(None, true);
        }
        self.call(resume, now);
    }

    /// The current attempt's place in the plan.
    pub(super) fn link(&self) -> Option<usize> {
        let current = self.chain.progress.current.as_ref()?;
        self.plan.links.iter().position(|link| link.entry == current.entry)
    }

    /// False while a new attempt waits for its call.
    pub(super) fn is_called(&self) -> bool {
        !matches!(self.phase, Phase::Pausing { resume: false, .. })
    }

    pub(super) fn call(&mut self, resume: bool, now: Instant) {
        let (Some(link), Some(current)) = (self.link(), &self.chain.progress.current) else { return };
        let resume = current.cursor.clone().filter(|_| resume);
        self.effects.push_back(Effect::Call { link, attempt: current.number, resume, omitted: current.cut.start });
        self.phase = Phase::Streaming { quiet_since: now };
    }

    pub(super) fn hang_up(&mut self, error: Option<&ProducerError>, cancel: bool) {
        if let (Phase::Streaming { .. }, Some(link)) = (&self.phase, self.link()) {
            self.effects.push_back(Effect::HangUp { link, error: error.cloned(), cancel });
        }
    }

    /// Says in the log why there is a new attempt, if users would notice it, and marks where the attempt begins.
    fn announce_attempt(&mut self, retract_to: Option<u32>, switched: bool) {
        let Some(current) = &self.chain.progress.current else { return };
        if let Some(to_seq) = retract_to {
            self.log.push(Event::Retract { to_seq });
        }
        if let Some((model, reason)) = self.chain.last_abandoned().filter(|_| switched || retract_to.is_some()) {
            let next = if switched { format!("{} answers instead", current.entry) } else { "It starts again".into() };
            let void = if retract_to.is_some() { ", and the unfinished text is void" } else { "" };
            let id = format!("model-fallback-{}", self.next_notice("model-fallback-"));
            self.log.push(Event::warning(id, format!("{model} did not answer. {reason} {next}{void}.")));
        }
        let after = self.log.seal();
        self.chain.progress.current.iter_mut().for_each(|current| current.after = after);
        self.progress_due = (true, true);
    }

    pub(super) fn next_notice(&self, prefix: &str) -> usize {
        let parts = self.log.fold.parts().iter();
        1 + parts.filter(|part| matches!(part, crate::model::Part::Notice(it) if it.id.starts_with(prefix))).count()
    }

    pub(super) fn output(&mut self, output: Result<Output, ProducerError>, now: Instant) {
        if !matches!(self.phase, Phase::Streaming { .. }) {
            return;
        }
        let taken = match output {
            Ok(Output::Event(event)) => self.event(event, None, now),
            Ok(Output::Resumable(event, cursor)) => self.event(event, Some(cursor), now),
            Ok(Output::Model(reported)) => return self.reported_model(&reported),
            Ok(Output::Mark) => return self.mark(),
            Ok(Output::Retract(reason)) => return self.retract(&reason),
            Ok(Output::Retry(retry)) => return self.retried(&retry),
            Ok(Output::Alive) => return self.restart_silence(now),
            Ok(Output::Done { finish_reason }) => {
                self.hang_up(None, false);
                return self.conclude(Status::Complete, None, End::Whole, finish_reason.or(Some("stop".into())), false);
            }
            Err(error) => return self.attempt_failed(&error, false, now),
        };
        if let Err(error) = taken {
            self.attempt_failed(&error, true, now);
        }
    }

    fn event(&mut self, mut event: Event, cursor: Option<String>, now: Instant) -> Result<(), ProducerError> {
        let size = event.size() + cursor.as_ref().map_or(0, String::len);
        let (event_bytes, turn_bytes) = (self.plan.event_bytes, self.plan.turn_bytes);
        if size > event_bytes {
            let why = format!("An event is over the limit of {event_bytes} bytes (limits.event_bytes).");
            return Err(ProducerError::new(ErrorKind::TooLarge, why));
        } else if self.log.size() + size > turn_bytes {
            let why = format!("The answer is over the limit of {turn_bytes} bytes (limits.turn_bytes).");
            return Err(ProducerError::new(ErrorKind::TooLarge, why));
        }

        let keep = match &mut event {
            Event::Text(delta) | Event::Reasoning(delta) => !delta.text.is_empty(),
            Event::Interaction { request } => {
                let invalid = |why| ProducerError::new(ErrorKind::Malformed, format!("An ask is not valid: {why}."));
                let ask = Ask::parse(request).map_err(invalid)?;
                let is_new = self.asks.get(&ask.id).is_none();
                if is_new {
                    *request = ask.bind(&self.info, self.chain.link().map_or("", |link| &link.provider));
                    self.open_ask(ask, request.clone(), now).map_err(invalid)?;
                }
                is_new
            }
            Event::InteractionCancel { data } => self.asks.close(&data.id).is_some(),
            Event::Notice(notice) if notice.id.is_empty() => {
                notice.id = format!("warning-{}", self.log.seal() + 1);
                true
            }
            other => !Event::is_reserved(other.kind()),
        };

        let Some(current) = &mut self.chain.progress.current else { return Ok(()) };
        let is_output = keep && current.seen.observe(&event);
        if cursor.is_some() || (is_output && !current.overran) {
            current.overran = cursor.is_none();
            current.cursor = cursor;
            // Only a producer that can be resumed needs its place kept.
            if self.chain.link().is_some_and(|link| link.resumable) {
                self.progress_due = (true, true);
            }
        }
        if keep {
            self.log.merge(event, &*self.rules);
        }
        self.restart_silence(now);
        Ok(())
    }

    fn reported_model(&mut self, reported: &str) {
        let asked = self.chain.link().and_then(|link| link.model.clone());
        let Some(current) = self.chain.progress.current.as_mut().filter(|current| current.substitute.is_none()) else {
            return;
        };
        if asked.is_some_and(|asked| is_substitute(&asked, reported)) {
            // A local server reports the path of its model's file.
            let reported: String = reported.rsplit('/').next().unwrap_or_default().chars().take(128).collect();
            let text = format!("{} was asked for, and its provider answers with {reported}.", current.entry);
            current.substitute = Some(reported);
            let id = format!("model-substitution-{}", self.next_notice("model-substitution-"));
            self.log.push(Event::warning(id, text));
            self.progress_due = (true, true);
        }
    }

    /// `ours` if turnd gave the attempt up, so that the producer may still be at work.
    fn attempt_failed(&mut self, error: &ProducerError, ours: bool, now: Instant) {
        self.hang_up(Some(error), ours);
        self.log.seal();
        let shown = self.chain.progress.current.as_ref().filter(|current| current.seen.output).map(|it| it.after);
        // The end of an id is random, which spreads the retries of turns that failed together.
        let jitter = self.info.turn_id.0.as_bytes()[15];
        match self.chain.fail(error, self.info.request.can_retract, jitter) {
            Next::Resume(pause) => self.phase = Phase::Pausing { until: now + pause, resume: true },
            Next::Attempt { pause, switched } => {
                self.announce_attempt(shown, switched);
                self.phase = Phase::Pausing { until: now + pause, resume: false };
            }
            Next::GiveUp => {
                let failure = Failure::new(error.code.as_deref().unwrap_or(error.kind.code()), &error.message);
                self.conclude(Status::Error, Some(failure), End::Failed(&error.message), None, false);
            }
        }
    }

    pub(super) fn restart_silence(&mut self, now: Instant) {
        if let Phase::Streaming { quiet_since } = &mut self.phase {
            *quiet_since = now;
        }
    }

    /// How long the producer may be silent, and the name of that setting.
    fn patience(&self) -> (Duration, &'static str) {
        match self.chain.progress.current.as_ref().is_some_and(|current| current.seen.output) {
            true => (self.plan.idle_timeout, "idle_timeout"),
            false => (self.plan.first_event_timeout, "first_event_timeout"),
        }
    }

    pub(super) fn silence_deadline(&self) -> Option<Instant> {
        let Phase::Streaming { quiet_since } = self.phase else { return None };
        (self.asks.is_empty() && self.wants_output()).then(|| quiet_since + self.patience().0)
    }

    pub(super) fn check_silence(&mut self, now: Instant) {
        if self.silence_deadline().is_some_and(|due| due <= now) {
            let (patience, setting) = self.patience();
            let why = format!("The producer was silent for {patience:?} (turns.{setting}).");
            self.attempt_failed(&ProducerError::new(ErrorKind::Timeout, why), true, now);
        }
    }
}
