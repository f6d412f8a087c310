//! Attempts: what each one used, what follows a failure, and the account of it all.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::plan::{Cut, History, Link, Plan};
use crate::{
    model::{Attempt, Attribution, Event, Failover, Seq, Usage, json, tokens_in},
    producer::{ErrorKind, ProducerError, Retry},
};

/// The pause before the one retry of a model, and the longest that a provider may ask for: first if another model
/// is waiting, then if none is.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(20));
/// Tries to resume that bring nothing. Their pauses double from 100 ms, and add up to 25 s.
const RECONNECTS: u32 = 8;

/// What must survive a takeover beside the log. It is committed with the lines that it describes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The attempts that are over, and the models that were passed over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    trail: Vec<Attempt>,
    /// The latest attempt.
    pub current: Option<Current>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Current {
    pub entry: String,
    /// Counts the calls that were made, from 1.
    pub number: u32,
    /// The last line before the attempt.
    pub after: Seq,
    pub cut: Cut,
    /// The model has failed once already in this turn.
    retried: bool,
    /// The model that answered instead, by the provider's own word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub substitute: Option<String>,
    /// The entry that an agent has moved to by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    moved_to: Option<String>,
    /// The last line before the agent's current step.
    #[serde(skip)]
    pub mark: Option<Seq>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// There is output after the cursor, which resuming would repeat.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overran: bool,
    /// The rest follows from the log.
    #[serde(skip)]
    pub seen: Seen,
}

impl Current {
    fn serving(&self) -> &String {
        self.moved_to.as_ref().unwrap_or(&self.entry)
    }
}

/// What an attempt has yielded.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// Something that a user takes for the answer.
    pub output: bool,
    /// A tool may have run, or a person was asked. That cannot be taken back.
    pub acted: bool,
    reported: Option<Usage>,
    /// The output since the last report.
    unreported_bytes: usize,
    reconnects: u32,
}

impl Seen {
    /// Returns whether the event is output.
    pub fn observe(&mut self, event: &Event) -> bool {
        let bytes = match event {
            Event::Text(delta) | Event::Reasoning(delta) => delta.text.len(),
            Event::ToolCall { call } => {
                self.acted = true;
                json::to_vec(&call.args).len()
            }
            Event::ToolResult(_) | Event::Interaction { .. } => {
                self.acted = true;
                0
            }
            // Another attempt would not have heard it.
            Event::Steer(_) => {
                self.acted = true;
                return false;
            }
            Event::Usage { usage } => {
                self.unreported_bytes = 0;
                self.reported = Some(Usage::from(&**usage));
                return false;
            }
            Event::Other(raw) if raw.kind() == crate::model::SESSION_EVENT => return false,
            Event::Other(raw)
                if !matches!(raw.kind(), "queue_update" | "metadata" | "status" | "step-start" | "step-finish") =>
            {
                self.acted |= raw.kind().starts_with("plan.");
                0
            }
            _ => return false,
        };
        self.output = true;
        self.reconnects = 0;
        self.unreported_bytes += bytes;
        true
    }
}

/// How an attempt ended.
#[derive(Clone, Copy)]
pub enum End<'a> {
    Whole,
    /// turnd stopped it, or it is still running.
    Stopped,
    Failed(&'a str),
}

/// What follows a failed attempt.
#[derive(Debug)]
pub enum Next {
    /// The same attempt goes on from its cursor.
    Resume(Duration),
    /// A new attempt. `switched` if it is on another model.
    Attempt {
        pause: Duration,
        switched: bool,
    },
    GiveUp,
}

/// A turn's way along its chain.
#[derive(Debug)]
pub struct Chain {
    plan: Arc<Plan>,
    history: History,
    /// The entries that are cooling down.
    cooling: Vec<String>,
    pub progress: Progress,
}

impl Chain {
    pub fn new(plan: Arc<Plan>, progress: Progress) -> Self {
        Self { plan, history: History::default(), cooling: Vec::new(), progress }
    }

    pub fn prepare(&mut self, history: History, cooling: Vec<String>) {
        (self.history, self.cooling) = (history, cooling);
    }

    pub fn link(&self) -> Option<&Link> {
        self.plan.link(&self.progress.current.as_ref()?.entry)
    }

    /// Whether the attempt could go on elsewhere without repeating itself.
    pub fn is_resumable(&self) -> bool {
        self.link().is_some_and(|link| link.resumable) && self.progress.current.as_ref().is_some_and(|now| !now.overran)
    }

    pub fn has_cursor(&self) -> bool {
        self.is_resumable() && self.progress.current.as_ref().is_some_and(|now| now.cursor.is_some())
    }

    /// Moves to the first model that was not called yet. Those that are cooling down come last.
    pub fn advance(&mut self) -> bool {
        let Some(next) = self.untried() else { return false };
        let plan = self.plan.clone();
        for link in plan.links[..next].iter().filter(|link| self.cooling.contains(&link.entry)) {
            if self.progress.trail.iter().all(|attempt| attempt.model != link.entry) {
                self.progress.trail.push(Attempt {
                    model: link.entry.clone(),
                    ok: false,
                    reason: Some(COOLING.into()),
                    usage: Usage::default(),
                });
            }
        }
        self.begin(plan.links[next].entry.clone(), self.history.fitting(plan.context_tokens), false);
        true
    }

    fn untried(&self) -> Option<usize> {
        let called = |link: &Link| {
            let current = self.progress.current.iter().any(|now| now.entry == link.entry);
            current
                || self.progress.trail.iter().any(|it| it.model == link.entry && it.reason.as_deref() != Some(COOLING))
        };
        let untried = self.plan.links.iter().enumerate().filter(|(_, link)| !called(link));
        untried.min_by_key(|(_, link)| self.cooling.contains(&link.entry)).map(|(at, _)| at)
    }

    fn begin(&mut self, entry: String, cut: Cut, retried: bool) {
        let number = self.progress.current.as_ref().map_or(1, |now| now.number + 1);
        self.progress.current = Some(Current { entry, number, cut, retried, ..Current::default() });
    }

    /// Decides what follows a failure. Unless it gives up or resumes, the next attempt is then the current one.
    pub fn fail(&mut self, error: &ProducerError, can_retract: bool, jitter: u8) -> Next {
        let (has_cursor, fallback) = (self.has_cursor(), self.untried().is_some());
        let Some(now) = &mut self.progress.current else { return Next::GiveUp };
        if has_cursor
            && matches!(error.kind, ErrorKind::Truncated | ErrorKind::Unavailable)
            && now.seen.reconnects < RECONNECTS
        {
            now.seen.reconnects += 1;
            return Next::Resume(Duration::from_millis(50 << now.seen.reconnects));
        }
        if now.seen.acted || (now.seen.output && !can_retract) {
            return Next::GiveUp;
        }

        let pause = error.retry_after.unwrap_or(RETRY_PAUSE + Duration::from_millis(jitter.into()));
        let soon = pause <= if fallback { LONGEST_PAUSE.0 } else { LONGEST_PAUSE.1 };
        let again = match error.kind {
            ErrorKind::Unavailable
            | ErrorKind::Truncated
            | ErrorKind::Malformed
            | ErrorKind::RateLimited
            | ErrorKind::Retryable => (soon && !now.retried).then_some((pause, now.cut, true)),
            ErrorKind::ContextTooLong => {
                self.history.shorter_than(now.cut).map(|cut| (Duration::ZERO, cut, now.retried))
            }
            ErrorKind::Timeout | ErrorKind::Denied | ErrorKind::BadRequest => None,
            ErrorKind::Filtered | ErrorKind::TooLarge | ErrorKind::Fatal => return Next::GiveUp,
        };
        if again.is_none() && !fallback {
            return Next::GiveUp;
        }
        let entry = now.entry.clone();
        self.progress.trail.extend(self.attempt(End::Failed(&error.message)));
        match again {
            Some((pause, cut, retried)) => {
                self.begin(entry, cut, retried);
                Next::Attempt { pause, switched: false }
            }
            None => Next::Attempt { pause: Duration::ZERO, switched: self.advance() },
        }
    }

    /// Puts what an agent gave up by itself on the trail. Returns the two entries if it moves to another model.
    pub fn retried(&mut self, Retry { reason, usage, next_model }: &Retry) -> Option<(String, String)> {
        let Link { provider, price, .. } = self.link()?.clone();
        let now = self.progress.current.as_mut()?;
        let (from, price) = (now.serving().clone(), price.filter(|_| now.moved_to.is_none()));
        let usage = Usage { cost_usd: usage.cost_usd.or_else(|| price.map(|price| price.of(usage))), ..*usage };
        self.progress.trail.push(Attempt { model: from.clone(), ok: false, reason: Some(reason.clone()), usage });
        now.seen.unreported_bytes = 0;
        let to = format!("{provider}/{}", next_model.as_ref()?);
        (now.moved_to, now.substitute, now.seen.reported) = ((to != now.entry).then(|| to.clone()), None, None);
        Some((from, to))
    }

    /// The current attempt's entry in the trail.
    fn attempt(&self, end: End<'_>) -> Option<Attempt> {
        let now @ Current { cut, seen, moved_to, .. } = self.progress.current.as_ref()?;
        let count = |tokens: usize| u32::try_from(tokens).unwrap_or(u32::MAX);
        let mut usage = seen.reported.unwrap_or_default();
        // A model that failed before it wrote anything is not billed. One that was stopped may well be.
        let billed = seen.output || seen.reported.is_some() || !matches!(end, End::Failed(_));
        let counted = seen.reported.is_some()
            && (matches!(end, End::Whole) || (seen.unreported_bytes == 0 && usage.output_tokens > 0));
        if billed && !counted {
            usage.estimated = true;
            usage.output_tokens = usage.output_tokens.saturating_add(count(tokens_in(seen.unreported_bytes)));
            if usage.input_tokens == 0 {
                usage.input_tokens = count(cut.tokens);
            }
        }
        let price = self.link().and_then(|link| link.price).filter(|_| moved_to.is_none());
        usage.cost_usd = usage.cost_usd.or_else(|| price.map(|price| price.of(&usage)));
        let reason = if let End::Failed(reason) = end { Some(reason.into()) } else { None };
        Some(Attempt { model: now.serving().clone(), ok: reason.is_none(), reason, usage })
    }

    /// The account of the turn if its current attempt ends so. `called` is false if that attempt has not begun.
    pub fn account(&self, end: End<'_>, called: bool, source: &str) -> (Attribution, Usage) {
        let mut attempts = self.progress.trail.clone();
        let last = self.attempt(end).filter(|_| called);
        let usage = last.as_ref().map(|attempt| attempt.usage).unwrap_or_default();
        attempts.extend(last);

        let first = attempts.first().map(|attempt| &attempt.model);
        let requested_model = first.or(self.plan.links.first().map(|link| &link.entry)).cloned();
        let current = self.progress.current.as_ref().filter(|_| called);
        let used_fallback = current.is_some_and(|now| Some(now.serving()) != requested_model.as_ref());
        let served = current.filter(|now| now.seen.output || matches!(end, End::Whole));
        let provider = |now: &Current| now.entry.split('/').next().unwrap_or_default().to_owned();
        let model = |now: &Current| match &now.substitute {
            Some(model) => format!("{}/{model}", provider(now)),
            None => now.serving().clone(),
        };
        let attribution = Attribution {
            requested_model,
            served_model: served.map(model),
            served_provider: served.map(provider),
            served_source: served.map(|_| source.into()),
            model_failover: Some(Failover { used_fallback, attempts }),
        };
        (attribution, usage)
    }

    /// The last model that failed, or else the first that was passed over, and why.
    pub fn last_abandoned(&self) -> Option<(&str, &str)> {
        let trail = &self.progress.trail;
        let attempt = trail.iter().rfind(|attempt| attempt.reason.as_deref() != Some(COOLING)).or(trail.first())?;
        Some((&attempt.model, attempt.reason.as_deref()?))
    }
}

const COOLING: &str = "It failed a moment ago, and is cooling down.";

/// Whether a provider's name for the model that answered means another model than the one asked for. Providers add
/// dates, versions and paths to a name, and resolve `-latest`.
pub fn is_substitute(asked: &str, reported: &str) -> bool {
    let plain = |name: &str| {
        let name = name.rsplit('/').next().unwrap_or_default().to_lowercase().replace('.', "-");
        name.split(':').next().unwrap_or_default().trim_end_matches("-latest").trim_end_matches("-gguf").to_owned()
    };
    let (asked, reported) = (plain(asked), plain(reported));
    let is_version = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || "-@v".contains(c));
    !reported.is_empty() && !reported.strip_prefix(&asked).is_some_and(is_version)
}
