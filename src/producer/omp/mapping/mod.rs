//! From omp's session events to the chat stream. It does no I/O.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    rc::Rc,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    clip,
    events::{
        AgentMessage, Block, CompactionEnd, Goal, GoalStatus, NoticeLevel, Role, SessionEvent, StopReason, ToolOutput,
        Update,
    },
    meter::Meter,
    record::{Recorder, shorten},
};
use crate::{
    model::{Event, Notice, Object, TokenCounts, ToolCall, ToolOutcome, ToolResult, Usage, json},
    producer::{Output, Retry, upstream::for_users},
};

/// How much of a tool's result is kept.
const RESULT_BYTES: usize = 256 << 10;
const TEXT_PIECE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Mapper {
    pub out: VecDeque<Output>,
    recorder: Recorder,
    meter: Rc<Meter>,
    event_bytes: usize,
    /// The model that answers.
    model: String,
    /// Whether it has left the model that the turn began with.
    pub has_moved: bool,
    /// A fallback was announced, and the next message names its model.
    is_moving: bool,
    reply: Option<Reply>,
    /// How the last reply ended, unless it has been taken back.
    pub stop_reason: Option<StopReason>,
    /// The running tools, from omp's id to the stream's, and every id of the stream.
    tools: HashMap<String, String>,
    tool_ids: HashSet<String>,
    /// The calls of a reply that failed, with their arguments. omp announces them, but seldom runs one.
    unrun: HashMap<String, Option<Value>>,
    reported: Usage,
    pub compaction_was_skipped: bool,
    goal: Option<(String, GoalStatus)>,
}

/// The reply that the model is writing.
#[derive(Default)]
struct Reply {
    text: String,
    /// The blocks of reasoning that are meant for the user.
    narrated: HashSet<usize>,
    has_begun: bool,
}

impl Mapper {
    pub fn new(recorder: Recorder, meter: Rc<Meter>, model: String, event_bytes: usize) -> Self {
        Self { recorder, meter, model, event_bytes, ..Self::default() }
    }

    pub fn event(&mut self, frame: Value) {
        let event = SessionEvent::deserialize(&frame).unwrap_or_else(|error| {
            tracing::warn!(%error, kind = frame["type"].as_str(), "omp sent an event that turnd cannot read");
            SessionEvent::Unknown
        });
        let before = self.out.len();
        self.recorder.record(frame, &mut self.out);
        self.map(event);
        if self.out.len() == before {
            self.out.push_back(Output::Alive);
        }
    }

    fn map(&mut self, event: SessionEvent) {
        use SessionEvent::*;
        match event {
            MessageStart { message, .. } if message.role == Role::Assistant => self.begin_reply(message.model),
            MessageUpdate { assistant_message_event, .. } => self.update(assistant_message_event),
            MessageEnd { message, .. } if message.role == Role::Assistant => self.end_reply(message),
            ToolExecutionStart { tool_call_id, args, .. } if self.has_failed() => {
                self.unrun.insert(tool_call_id, args);
            }
            ToolExecutionStart { tool_call_id, tool_name, args, .. } => self.call(tool_call_id, tool_name, args),
            ToolExecutionEnd { tool_call_id, tool_name, result, is_error } => {
                self.result(tool_call_id, tool_name, &result.unwrap_or_default(), is_error == Some(true));
            }
            AutoRetryStart { .. } => self.start_over("The model's reply failed."),
            RetryFallbackApplied { .. } => self.is_moving = true,
            AutoCompactionEnd { will_retry, end, .. } => {
                if will_retry {
                    self.start_over("The conversation outgrew the model's context.");
                }
                if !end.skipped {
                    self.compacted(&end);
                }
            }
            ManualCompactionEnd(end) => self.compacted(&end),
            CacheWarmingEnd { .. } => self.report_usage(false),
            TtsrTriggered { .. } => self.notice("info", "A rule was added to the agent's instructions.", None),
            TodoReminder { todos, .. } => {
                self.notice("info", &format!("The agent goes on with its open items: {}.", todos.len()), None);
            }
            Notice { level, message, .. } if level != NoticeLevel::Info => {
                self.notice("warning", &for_users(&message), None);
            }
            GoalUpdated { goal: Some(goal), .. } => self.goal(&goal),
            // Only readers of session events hear of these.
            AgentStart { .. }
            | AgentEnd { .. }
            | TurnStart
            | TurnEnd { .. }
            | MessageStart { .. }
            | MessageEnd { .. }
            | ToolExecutionUpdate { .. }
            | ToolStreamUpdate { .. }
            | AutoCompactionStart { .. }
            | ManualCompactionStart { .. }
            | AutoRetryEnd { .. }
            | CacheWarmingStart { .. }
            | RetryFallbackSucceeded { .. }
            | ModelChanged
            | ConfigWarningsChanged
            | AdvisorCostChanged
            | AdvisorYielded
            | TodoAutoClear
            | IrcMessage { .. }
            | Notice { .. }
            | ThinkingLevelChanged { .. }
            | GoalUpdated { .. }
            | QueueUpdate { .. }
            | Unknown => {}
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stop_reason, Some(StopReason::Error | StopReason::Aborted))
    }

    pub fn has_called_tools(&self) -> bool {
        !self.tool_ids.is_empty()
    }

    pub fn push(&mut self, event: Event) {
        self.out.push_back(Output::Event(event));
    }

    pub fn notice(&mut self, kind: &str, text: &str, extra: Option<(&str, Value)>) {
        let extra = extra.into_iter().map(|(key, value)| (key.into(), value)).collect();
        self.push(Event::Notice(
            Notice { id: String::new(), notice_kind: kind.into(), text: text.into(), extra }.into(),
        ));
    }

    /// Reports what subagents and compaction use meanwhile, so that a turn that is cut short is billed for it.
    pub fn tick(&mut self) {
        if self.reply.is_none() {
            self.report_usage(false);
        }
    }

    pub fn finish(&mut self) {
        self.recorder.flush(&mut self.out);
        self.report_usage(false);
    }

    fn report_usage(&mut self, again: bool) {
        let totals = self.meter.totals();
        if totals != self.reported || (again && totals != Usage::default()) {
            self.reported = totals;
            self.push(Event::Usage { usage: TokenCounts::from(&totals).into() });
        }
    }

    fn begin_reply(&mut self, model: Option<String>) {
        if let Some(next) = model.filter(|model| *model != self.model) {
            let (usage, reason) = self.meter.write_off(&self.model, true);
            let reason = reason.unwrap_or_else(|| "It failed a moment ago.".into());
            self.out.push_back(Output::Retry(Retry { reason, usage, next_model: Some(next.clone()) }.into()));
            (self.model, self.has_moved, self.reported) = (next, true, Usage::default());
        }
        (self.reply, self.stop_reason, self.is_moving) = (Some(Reply::default()), None, false);
        self.report_usage(false);
        self.out.push_back(Output::Mark);
    }

    fn update(&mut self, update: Update) {
        let reply = self.reply.get_or_insert_default();
        let had_begun = std::mem::replace(&mut reply.has_begun, true);
        match update {
            Update::ThinkingStart { content_index, block: Some(Block::Thinking { narration: true, .. }) } => {
                reply.narrated.insert(content_index);
            }
            Update::ThinkingDelta { content_index, delta } if !reply.narrated.contains(&content_index) => {
                self.write(Event::reasoning, &delta);
            }
            Update::TextDelta { delta, .. } | Update::ThinkingDelta { delta, .. } => {
                reply.text.push_str(&delta);
                self.write(Event::text, &delta);
            }
            Update::Start if had_begun => {
                *reply = Reply::default();
                self.start_over("The model began to repeat itself.");
            }
            _ => {}
        }
    }

    fn write(&mut self, event: fn(String) -> Event, mut text: &str) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(TEXT_PIECE_BYTES));
            self.push(event(piece.into()));
            text = rest;
        }
    }

    fn end_reply(&mut self, AgentMessage { content, stop_reason, .. }: AgentMessage) {
        let streamed = self.reply.take().unwrap_or_default().text;
        self.stop_reason = stop_reason;
        if !self.has_failed() {
            self.correct(&streamed, &content);
            // omp makes up to six calls for a reply without a word.
            self.write_off_failures(None);
            self.out.extend(self.meter.reported_model(&self.model).filter(|_| !self.has_moved).map(Output::Model));
        }
        self.report_usage(true);
    }

    /// Makes the stream say what the final message does.
    fn correct(&mut self, streamed: &str, content: &[Block]) {
        let (mut text, mut reasoning) = (String::new(), String::new());
        for block in content {
            match block {
                Block::Text { text: more } | Block::Thinking { thinking: more, narration: true } => text += more,
                Block::Thinking { thinking, .. } => reasoning += thinking,
                _ => {}
            }
        }
        if let Some(rest) = text.strip_prefix(streamed) {
            self.write(Event::text, rest);
        } else if text.trim() != streamed.trim() {
            self.out.push_back(Output::Retract("The agent corrected its reply.".into()));
            self.write(Event::reasoning, &reasoning);
            self.write(Event::text, &text);
        }
    }

    /// The last reply is abandoned, and another takes its place.
    fn start_over(&mut self, reason: &str) {
        // omp also retries after a reply that it keeps.
        if self.reply.is_none() && !self.has_failed() {
            return;
        }
        self.stop_reason = None;
        self.out.extend([Output::Retract(reason.into()), Output::Mark]);
        if !self.is_moving {
            self.write_off_failures(Some(reason));
            self.report_usage(false);
        }
    }

    /// Makes an attempt of the calls that failed. With `otherwise`, there is one even if the gateway saw no failure.
    fn write_off_failures(&mut self, otherwise: Option<&str>) {
        let (usage, reason) = self.meter.write_off(&self.model, false);
        if let Some(reason) = reason.or(otherwise.map(Into::into)) {
            self.out.push_back(Output::Retry(Retry { reason, usage, next_model: None }.into()));
        }
    }

    fn call(&mut self, own_id: String, tool_name: String, args: Option<Value>) {
        // Some models count their calls from 1 in every reply.
        let mut id = own_id.clone();
        while !self.tool_ids.insert(id.clone()) {
            id = format!("{id}-{}", self.tool_ids.len());
        }
        self.tools.insert(own_id, id.clone());
        let mut args = args.unwrap_or_else(|| json!({}));
        if json::to_vec(&args).len() > self.event_bytes / 2 {
            shorten(&mut args);
        }
        self.push(Event::ToolCall {
            call: ToolCall { tool_call_id: id, tool_name, args, extra: Object::new() }.into(),
        });
    }

    fn result(&mut self, own_id: String, tool_name: String, output: &ToolOutput, failed: bool) {
        if let Some(args) = self.unrun.remove(&own_id).filter(|_| output.details["executed"] != false) {
            self.call(own_id.clone(), tool_name.clone(), args);
        }
        let Some(tool_call_id) = self.tools.remove(&own_id) else { return };
        // An escape takes up to six bytes.
        let text = clip(&output.text(), RESULT_BYTES.min(self.event_bytes / 8)).into_owned();
        let outcome = match failed {
            true => ToolOutcome { message: Some(text), ..ToolOutcome::default() },
            false => ToolOutcome { ok: true, result: Some(text.into()), ..ToolOutcome::default() },
        };
        self.push(Event::ToolResult(ToolResult { tool_call_id, tool_name, outcome, extra: Object::new() }.into()));
    }

    pub fn compacted(&mut self, end: &CompactionEnd) {
        self.compaction_was_skipped = end.skipped;
        let (kind, text, outcome) = match end {
            CompactionEnd { result: Some(_), .. } => ("info", "The agent's context was compacted.", "done"),
            CompactionEnd { skipped: true, .. } => {
                ("info", "The agent's context has too little to compact.", "skipped")
            }
            _ => ("warning", "The agent's context could not be compacted.", "failed"),
        };
        self.notice(kind, text, Some(("compaction", outcome.into())));
        self.report_usage(false);
    }

    /// omp also reports each change in a goal's count of tokens.
    pub fn goal(&mut self, Goal { id, objective, status, token_budget, tokens_used, .. }: &Goal) {
        let now = Some((id.clone(), status.clone()));
        if std::mem::replace(&mut self.goal, now.clone()) != now {
            let goal = json!({
                "id": id,
                "objective": objective,
                "status": status,
                "tokenBudget": token_budget,
                "tokensUsed": tokens_used,
            });
            let text = format!("The goal is {}.", goal["status"].as_str().unwrap_or_default());
            self.notice("info", &text, Some(("goal", goal)));
        }
    }
}

#[cfg(test)]
mod tests;
