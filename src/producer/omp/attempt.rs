//! One attempt at a turn: finding the thread a session that knows it, and leaving that session fit for the next.

use std::{rc::Rc, time::Duration};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    Job, Setup, THINKING_LEVELS,
    events::{CompactionEnd, Goal, GoalStatus, StopReason},
    failure,
    folders::{Folder, Record, blocking},
    mapping::Mapper,
    memory::{Memory, Recap},
    meter::Meter,
    pool::{Hold, Pool},
    prompt::guarded,
    record::Recorder,
    run::{End, Run},
    session::{Session, Spec},
    watch::{Limit, disk_of},
};
use crate::{
    model::{AgentCommand, Event, latest_goal},
    producer::{Call, ErrorKind, Kept, Output, ProducerError},
};

/// The longest reply, unless the turn's `params` say otherwise.
const MAX_TOKENS: u32 = 16_384;
/// How much a folder that is past its limit may still grow, so that its agent can be told to delete files.
const ROOM_TO_TIDY: u64 = 1 << 20;
/// How long omp gets to stop before it is killed.
const ABORT_WAIT: Duration = Duration::from_secs(3);

struct Attempt<'a> {
    pool: &'a Pool,
    setup: &'a Setup,
    call: &'a Call,
    folder: Folder,
    command: Option<AgentCommand>,
    /// The thread's goal, if it is unfinished.
    goal: Option<Goal>,
    meter: Rc<Meter>,
    mapper: Mapper,
}

pub async fn run(pool: Rc<Pool>, mut job: Job) {
    let (setup, call) = (&*pool.setup, &job.call.clone());
    let (turn, command) = (&call.turn, call.turn.request.command().and_then(Result::ok));
    let meter = Rc::new(Meter::new(call.input.params.clone()));
    let prefix = format!("{}.{}.", turn.turn_index, call.attempt);
    let question = command.is_none().then(|| turn.request.content.clone());
    let recorder = Recorder::new(prefix, question, setup.event_bytes);
    let goal = latest_goal(&call.input.prior_messages).and_then(|goal| Goal::deserialize(Value::Object(goal)).ok());
    let mut attempt = Attempt {
        mapper: Mapper::new(recorder, meter.clone(), call.model.clone().unwrap_or_default(), setup.event_bytes),
        folder: setup.folders.of(&turn.tenant_id, &turn.thread_id),
        goal: goal.filter(|goal| !matches!(goal.status, GoalStatus::Complete | GoalStatus::Dropped)),
        pool: &pool,
        setup,
        call,
        command,
        meter,
    };
    let ended = attempt.carry_out(&mut job).await;
    job.stop_listening();
    attempt.meter.over.cancel();
    attempt.mapper.finish();
    let finish_reason =
        Some(if attempt.mapper.stop_reason == Some(StopReason::Length) { "length" } else { "stop" }.into());
    for output in attempt.mapper.out.into_iter().map(Ok).chain([ended.map(|()| Output::Done { finish_reason })]) {
        drop(job.outputs.send(output).await);
    }
}

impl<'a> Attempt<'a> {
    async fn carry_out(&mut self, job: &mut Job) -> Result<(), ProducerError> {
        let level = self.thinking_level()?;
        if self.goal.is_none() && matches!(self.command, Some(AgentCommand::ResumeGoal | AgentCommand::DropGoal)) {
            return Err(failure(ErrorKind::Fatal, "NO_GOAL", "The thread has no unfinished goal."));
        }
        let is_spent = self.goal.as_ref().is_some_and(|goal| goal.status == GoalStatus::BudgetLimited);
        if is_spent && self.command == Some(AgentCommand::ResumeGoal) {
            return Err(failure(ErrorKind::Fatal, "NO_GOAL", "The goal has spent its tokenBudget. Set a new one."));
        }
        let found = tokio::select! {
            found = self.find_session(level) => found?,
            () = job.outputs.closed() => return Ok(()),
        };
        let Some((mut hold, mut session, has_workspace)) = found else { return Ok(()) };

        session.gateway.meter.replace(Some(self.meter.clone()));
        let (recap, memory) = self.recall(&session, has_workspace);
        // Until omp has a recap for certain, its session is of no use to a later turn.
        let unfinished = memory
            .clone()
            .map(|memory| Memory { whole: memory.turn != self.call.turn.turn_id && memory.whole, ..memory });
        self.keep(unfinished.filter(|_| recap.is_none())).await?;

        let mut run = Run::new(&self.pool.setup, &self.folder, &mut session.process, &mut self.mapper);
        let opened = open(&mut run, self.call, self.command.as_ref(), self.goal.as_ref(), recap).await;
        let ended = match opened {
            Ok(()) => run.drive(job).await,
            Err(error) => Err(error),
        };
        let was_heard = run.was_heard;
        self.meter.over.cancel();
        let (outcome, stays_warm) = match ended {
            Ok(End::Whole) => (Ok(()), true),
            Ok(End::Failed(why)) => (Err(self.model_failure(why)), true),
            Ok(End::Dropped) => match timeout(ABORT_WAIT, abort(&mut session)).await {
                // Only the end of the sandbox reaches what a tool has detached from its shell.
                Ok(Ok(is_settled)) if was_heard => (Ok(()), is_settled && !self.mapper.has_called_tools()),
                _ => return Ok(()),
            },
            Err(error) => return Err(self.lost(&session, &error)),
        };
        self.keep(memory.clone()).await?;
        session.memory = memory;
        session.level.take_if(|_| self.mapper.has_moved);
        hold.session = stays_warm.then_some(session);
        outcome
    }

    /// The request's `effort`, or else the configured level.
    fn thinking_level(&self) -> Result<Option<&'a str>, ProducerError> {
        match self.call.turn.request.extra.get("effort").filter(|effort| !effort.is_null() && *effort != "auto") {
            None => Ok(self.setup.config.thinking.as_deref()),
            Some(effort) => THINKING_LEVELS.into_iter().find(|level| effort == level).map(Some).ok_or_else(|| {
                let why = format!("effort must be auto or one of: {}.", THINKING_LEVELS.join(", "));
                ProducerError::new(ErrorKind::BadRequest, why)
            }),
        }
    }

    /// Whether the turn only acts on a session, and adds nothing to its conversation.
    fn is_upkeep(&self) -> bool {
        matches!(self.command, Some(AgentCommand::Compact { .. } | AgentCommand::DropGoal))
    }

    /// Also returns whether the thread had a workspace here. `None` if the turn needs no session.
    async fn find_session(&mut self, level: Option<&str>) -> Result<Option<(Hold<'a>, Session, bool)>, ProducerError> {
        let (Call { input, model, .. }, setup) = (self.call, self.setup);
        let mut hold = self.pool.hold(&self.folder).await;
        let (folder, blank) = (self.folder.clone(), self.record(None));
        let earlier = blocking(move || {
            let earlier = folder.record()?;
            earlier.is_none().then(|| folder.create(&blank)).transpose().map(|_| earlier)
        });
        let earlier = earlier.await.map_err(not_started)?;
        let has_workspace = earlier.is_some();
        let memory = earlier.and_then(|record| record.memory);
        let memory = memory.filter(|memory| memory.knows_up_to(&input.prior_messages, &setup.name).is_some());
        if memory.is_none() && self.is_upkeep() {
            match self.goal.clone().filter(|_| self.command == Some(AgentCommand::DropGoal)) {
                Some(goal) => self.mapper.goal(&Goal { status: GoalStatus::Dropped, ..goal }),
                None => self.mapper.compacted(&CompactionEnd { skipped: true, ..CompactionEnd::default() }),
            }
            return Ok(None);
        }

        let fallbacks = setup.config.fallbacks.iter().filter(|fallback| Some(*fallback) != model.as_ref());
        let spec = Spec {
            session: memory.as_ref().map_or_else(Uuid::new_v4, |memory| memory.session),
            models: model.iter().chain(fallbacks).cloned().collect(),
            system: input.system.clone(),
            max_tokens: input.params.max_tokens.unwrap_or(MAX_TOKENS),
            reasons: level.is_some_and(|level| level != "off") || setup.config.thinking.is_some(),
        };
        // Where nodes share the folders, another one may have gone on with the session's file.
        let mut warm = hold.session.take().filter(|warm| warm.spec == spec && warm.memory == memory);
        if let Some(session) = &mut warm
            && !session.process.is_at_rest().await
        {
            warm = None;
        }
        let mut session = match warm {
            Some(session) => session,
            None => self.start(spec, memory).await?,
        };
        session.choose_model(level.unwrap_or("off")).await.map_err(not_started)?;
        Ok(Some((hold, session, has_workspace)))
    }

    async fn start(&self, spec: Spec, memory: Option<Memory>) -> Result<Session, ProducerError> {
        let (config, table) = (&self.setup.config, self.setup.table());
        let seat = timeout(config.session_wait, self.pool.seat()).await.map_err(|_| {
            let why = format!("All {} agents of this node are at work ({table}.max_sessions).", config.max_sessions);
            failure(ErrorKind::BadRequest, "AGENTS_BUSY", why)
        })?;
        let (path, limit) = (self.folder.path.clone(), config.max_disk.as_u64());
        let used = blocking(move || disk_of(&path)).await.map_err(not_started)?;
        if used > limit.saturating_mul(2) {
            return Err(self.exceeded(Limit::Disk));
        }
        let session = Session::start(&self.pool.setup, &self.folder, spec, memory, seat).await.map_err(not_started)?;
        self.pool.watch.add(&session.process.group, self.folder.path.clone(), limit.max(used + ROOM_TO_TIDY));
        Ok(session)
    }

    /// What the session must be told first, and what it will know after this turn. The user hears of any loss.
    fn recall(&mut self, session: &Session, has_workspace: bool) -> (Option<String>, Option<Memory>) {
        if self.is_upkeep() {
            return (None, session.memory.clone());
        }
        let (Call { turn, input, omitted, attempt, .. }, name) = (self.call, &self.setup.name);
        let known = session.memory.as_ref().and_then(|memory| memory.knows_up_to(&input.prior_messages, name));
        let missed = &input.prior_messages[known.unwrap_or(*omitted)..];
        // Half the context, at four bytes to a token.
        let recap = Recap::of(missed, self.setup.config.context_tokens.saturating_mul(2));
        let had_agent = missed.iter().any(|message| message.attribution.served_provider.as_ref() == Some(name));
        if let Some(Recap { is_cut, .. }) = recap.as_ref().filter(|recap| had_agent || recap.is_cut) {
            let cut = if *is_cut { ", without the oldest" } else { "" };
            let files =
                if has_workspace { "What other nodes wrote to its workspace is" } else { "Its earlier files are" };
            let text =
                format!("The agent's memory was restored from the thread's messages{cut}. {files} not on this node.");
            self.mapper.push(Event::warning(format!("model-memory-{attempt}"), text));
        }
        let (session, question) = (session.spec.session, turn.user_message_id.clone());
        (recap.map(|recap| recap.text), Some(Memory { session, turn: turn.turn_id, question, whole: true }))
    }

    fn record(&self, memory: Option<Memory>) -> Record {
        let turn = &self.call.turn;
        Record {
            kept: Kept { tenant: turn.tenant_id.clone(), thread: turn.thread_id.clone(), turn: turn.turn_id },
            memory,
        }
    }

    async fn keep(&self, memory: Option<Memory>) -> Result<(), ProducerError> {
        let (folder, record) = (self.folder.clone(), self.record(memory));
        blocking(move || folder.keep(&record)).await.map_err(|error| {
            failure(ErrorKind::Fatal, "AGENT_FAILED", "The agent's files could not be written.")
                .with_detail(format!("{error:#}"))
        })
    }

    /// omp has made its retries, so the class is one that leads on to the chain's next entry.
    fn model_failure(&self, why: String) -> ProducerError {
        let Some(error) = self.meter.failure().filter(|_| self.mapper.has_failed() || self.is_upkeep()) else {
            return failure(ErrorKind::BadRequest, "AGENT_FAILED", why);
        };
        let kind = match error.kind {
            ErrorKind::Filtered | ErrorKind::TooLarge | ErrorKind::Fatal => error.kind,
            ErrorKind::ContextTooLong | ErrorKind::BadRequest => ErrorKind::BadRequest,
            _ => ErrorKind::Denied,
        };
        ProducerError { kind, code: error.code.clone().or(Some(error.kind.code().into())), ..error }
    }

    fn exceeded(&self, limit: Limit) -> ProducerError {
        let (code, most, what) = match limit {
            Limit::Memory => ("AGENT_OUT_OF_MEMORY", self.setup.config.max_memory, "memory"),
            Limit::Disk => ("AGENT_OUT_OF_DISK", self.setup.config.max_disk, "disk"),
        };
        let why = format!("The agent used more than {most} of {what} ({}.max_{what}).", self.setup.table());
        failure(ErrorKind::Fatal, code, why)
    }

    fn lost(&self, session: &Session, error: &anyhow::Error) -> ProducerError {
        if let Some(limit) = session.process.group.exceeded.get() {
            return self.exceeded(limit);
        }
        ProducerError::new(ErrorKind::Truncated, "The agent stopped before it had finished.")
            .with_detail(format!("{error:#}"))
    }
}

/// Sends what the turn begins with.
async fn open(
    run: &mut Run<'_>,
    call: &Call,
    command: Option<&AgentCommand>,
    goal: Option<&Goal>,
    recap: Option<String>,
) -> Result<()> {
    let (prompt, mentions) = (&call.input.prompt, &call.turn.request.mentions);
    let drop_goal = json!({ "type": "goal", "op": "drop" });
    let create = |objective: &str, budget: Option<u64>| {
        let objective = guarded(objective);
        json!({ "type": "goal", "op": "create", "objective": objective, "token_budget": budget })
    };
    let start_goal = match (command, goal) {
        (Some(AgentCommand::Compact { instructions }), _) => {
            run.send(json!({ "type": "compact", "customInstructions": instructions }));
            return Ok(());
        }
        (Some(AgentCommand::DropGoal), Some(goal)) => {
            run.process.exchange(drop_goal).await?;
            run.mapper.goal(&Goal { status: GoalStatus::Dropped, ..goal.clone() });
            return Ok(());
        }
        (Some(AgentCommand::SetGoal { token_budget }), _) => {
            create(&prompt.text(), token_budget.map(|it| it.get().into()))
        }
        (Some(AgentCommand::ResumeGoal), Some(goal)) => {
            let own = run.process.request(json!({ "type": "goal", "op": "get" })).await?;
            match own["goal"]["id"] == *goal.id {
                true => json!({ "type": "goal", "op": "resume" }),
                // It was set on another node.
                false => {
                    create(&goal.objective, goal.token_budget.map(|all| all.saturating_sub(goal.tokens_used).max(1)))
                }
            }
        }
        _ => return run.prompt(recap.unwrap_or_default(), prompt.clone(), mentions.clone()).await,
    };
    if start_goal["op"] == "create" {
        run.process.exchange(drop_goal).await?;
    }
    if let Some(recap) = recap {
        run.prompt(recap, prompt.clone(), Vec::new()).await?;
    }
    run.send(start_goal);
    Ok(())
}

/// Stops the run, and returns whether nothing goes on in the background. A plain `abort` would run what is queued.
async fn abort(session: &mut Session) -> Result<bool> {
    session.process.request(json!({ "type": "abort_and_restore_queue" })).await?;
    Ok(session.process.request(json!({ "type": "get_state" })).await?["isSettled"] == true)
}

fn not_started(error: anyhow::Error) -> ProducerError {
    ProducerError::new(ErrorKind::Unavailable, "The agent could not be started.").with_detail(format!("{error:#}"))
}
