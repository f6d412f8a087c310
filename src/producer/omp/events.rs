//! omp's session events, as it writes them and as `GET /api/turns/{turnId}/events` streams them.
//!
//! Keys and values that a later omp adds do not fail the decoding: each enum has a variant for them.
#![expect(missing_docs, reason = "fields and values have the names that omp gives them")]

use serde::Deserialize;
use serde_json::Value;

use crate::model::Object;

/// Something that happened in an agent's session.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum SessionEvent {
    /// A run begins. Each retry and continuation is a new one.
    AgentStart { resumed_tool_call_ids: Option<Vec<String>> },
    /// A run stops. Unless it has `yielded`, another follows by itself.
    AgentEnd {
        #[serde(default)]
        messages: Vec<AgentMessage>,
        message_count: Option<usize>,
        is_terminal: Option<bool>,
        yielded: Option<bool>,
        awaiting_async_work: Option<bool>,
        telemetry: Option<Value>,
        coverage: Option<Value>,
    },
    /// One call to the model and its tools begin. This is a step, and not one of turnd's turns.
    TurnStart,
    /// That step is over.
    TurnEnd {
        message: AgentMessage,
        #[serde(default)]
        tool_results: Vec<AgentMessage>,
    },
    /// A message of any role begins.
    MessageStart { message: AgentMessage, message_id: Option<String> },
    /// The model has written more.
    MessageUpdate { message: AgentMessage, assistant_message_event: Update, message_id: Option<String> },
    /// A message is final, and may differ from its updates.
    MessageEnd { message: AgentMessage, message_id: Option<String> },
    /// A tool is about to run, or to be refused.
    ToolExecutionStart { tool_call_id: String, tool_name: String, args: Option<Value>, intent: Option<String> },
    /// A running tool's output. omp sends all of it in `partial_result`, and turnd what is new in `delta`.
    ToolExecutionUpdate {
        tool_call_id: String,
        tool_name: String,
        args: Option<Value>,
        partial_result: Option<ToolOutput>,
        delta: Option<String>,
    },
    /// A preview of what a tool will do, such as an edit's diff.
    ToolStreamUpdate { tool_call_id: String, tool_name: String, update: Option<Value> },
    /// A tool has ended.
    ToolExecutionEnd { tool_call_id: String, tool_name: String, result: Option<ToolOutput>, is_error: Option<bool> },
    /// The agent begins to shrink its context unasked.
    AutoCompactionStart { reason: CompactionReason, action: CompactionAction },
    /// It has done so. With `will_retry`, the call that overflowed is made again.
    AutoCompactionEnd {
        action: CompactionAction,
        will_retry: bool,
        #[serde(flatten)]
        end: CompactionEnd,
    },
    /// A compaction that was asked for begins.
    ManualCompactionStart { mode: Option<String> },
    /// It has ended.
    ManualCompactionEnd(CompactionEnd),
    /// A failed call will be made again.
    AutoRetryStart { attempt: u32, max_attempts: u32, delay_ms: f64, error_message: String, error_id: Option<i64> },
    /// A series of retries is over.
    AutoRetryEnd {
        success: bool,
        attempt: u32,
        final_error: Option<String>,
        #[serde(default)]
        retry_errors: Vec<Value>,
    },
    /// The provider's prompt cache is being refreshed.
    CacheWarmingStart { phase: WarmingPhase, provider: String, model: String },
    /// That is over.
    CacheWarmingEnd {
        phase: WarmingPhase,
        provider: String,
        model: String,
        outcome: WarmingOutcome,
        usage: Option<Usage>,
        warming_stop_reason: Option<String>,
    },
    /// The agent moves to a fallback model.
    RetryFallbackApplied { from: String, to: String, role: String, reason: Option<String> },
    /// That model has answered.
    RetryFallbackSucceeded { model: String, role: String },
    /// The next message comes from another model.
    ModelChanged,
    /// omp has other warnings about its settings.
    ConfigWarningsChanged,
    /// A reviewing model has cost more.
    AdvisorCostChanged,
    /// A reviewing model has finished.
    AdvisorYielded,
    /// Rules matched what the model wrote, and were added to its instructions.
    TtsrTriggered { rules: Vec<Rule> },
    /// The agent stopped with items open, and is made to go on.
    TodoReminder { todos: Vec<Todo>, attempt: u32, max_attempts: u32 },
    /// Finished items were taken off the list.
    TodoAutoClear,
    /// One agent has written to another.
    IrcMessage { message: AgentMessage },
    /// A remark for the operator.
    Notice { level: NoticeLevel, message: String, source: Option<String> },
    /// The model reasons more or less from now on.
    ThinkingLevelChanged {
        thinking_level: Option<ThinkingLevel>,
        configured: Option<ThinkingLevel>,
        resolved: Option<ThinkingLevel>,
    },
    /// The goal, or its count of tokens, has changed.
    GoalUpdated { goal: Option<Goal>, state: Option<GoalState> },
    /// The messages that wait inside omp.
    QueueUpdate {
        steering: Vec<String>,
        follow_up: Vec<String>,
        #[serde(default)]
        live_steered: usize,
    },
    /// An event of another type.
    #[serde(other)]
    Unknown,
}

/// A message of a session. Which fields are set depends on its role.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentMessage {
    pub role: Role,
    #[serde(default, deserialize_with = "blocks")]
    pub content: Vec<Block>,
    pub model: Option<String>,
    pub usage: Option<Usage>,
    pub stop_reason: Option<StopReason>,
    pub error_message: Option<String>,
    /// Every other key, such as `timestamp`, `steering` and `toolCallId`.
    #[serde(flatten)]
    pub extra: Object,
}

fn blocks<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Block>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Content {
        Text(String),
        Blocks(Option<Vec<Block>>),
    }
    Ok(match Content::deserialize(deserializer)? {
        Content::Text(text) => vec![Block::Text { text }],
        Content::Blocks(blocks) => blocks.unwrap_or_default(),
    })
}

/// A piece of a message.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Block {
    Text {
        #[serde(default)]
        text: String,
    },
    /// Reasoning or, with `narration`, part of the answer.
    Thinking {
        #[serde(default)]
        thinking: String,
        #[serde(default)]
        narration: bool,
    },
    ToolCall {
        id: String,
        name: String,
        arguments: Option<Value>,
    },
    /// turnd leaves `data` out.
    Image {
        data: Option<String>,
        mime_type: String,
    },
    #[serde(other)]
    Unknown,
}

/// What the model has added to the block at `content_index`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Update {
    /// The message starts over, and its earlier updates are void.
    Start,
    TextStart {
        content_index: usize,
    },
    TextDelta {
        content_index: usize,
        delta: String,
    },
    TextEnd {
        content_index: usize,
    },
    ThinkingStart {
        content_index: usize,
        block: Option<Block>,
    },
    ThinkingDelta {
        content_index: usize,
        delta: String,
    },
    ThinkingEnd {
        content_index: usize,
    },
    ToolcallStart {
        content_index: usize,
        block: Option<Block>,
    },
    ToolcallDelta {
        content_index: usize,
        delta: String,
    },
    ToolcallEnd {
        content_index: usize,
        tool_call: Block,
    },
    ImageEnd {
        content_index: usize,
    },
    Done {
        reason: StopReason,
    },
    Error {
        reason: StopReason,
    },
    #[serde(other)]
    Unknown,
}

/// What a tool gave back.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ToolOutput {
    #[serde(deserialize_with = "blocks")]
    pub content: Vec<Block>,
    /// turnd leaves it out.
    pub details: Value,
}

impl ToolOutput {
    /// Its text blocks, one on each line.
    pub fn text(&self) -> String {
        let texts =
            self.content.iter().filter_map(|it| if let Block::Text { text } = it { Some(&**text) } else { None });
        texts.collect::<Vec<_>>().join("\n")
    }
}

/// omp's own count. `input` leaves cached tokens out, and a call that was cut short counts nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub total_tokens: u64,
    pub reasoning_tokens: Option<u64>,
}

/// How a compaction ended. It has a `result` if it took effect.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct CompactionEnd {
    pub result: Option<Compaction>,
    pub aborted: bool,
    pub skipped: bool,
    pub error_message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Compaction {
    pub summary: String,
    pub short_summary: Option<String>,
    pub first_kept_entry_id: String,
    pub tokens_before: u64,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Goal {
    pub id: String,
    pub objective: String,
    pub status: GoalStatus,
    pub token_budget: Option<u64>,
    #[serde(default)]
    pub tokens_used: u64,
    #[serde(default)]
    pub time_used_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct GoalState {
    pub enabled: bool,
    pub mode: GoalMode,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Todo {
    pub content: String,
    pub status: TodoStatus,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Rule {
    pub name: String,
    pub path: Option<String>,
    pub content: Option<String>,
}

macro_rules! open_enums {
    ($($name:ident in $case:literal: $($value:ident)+;)+) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
        #[serde(rename_all = $case)]
        #[non_exhaustive]
        pub enum $name {
            $($value,)+
            /// A value that turnd does not know, as omp spelled it.
            #[serde(untagged)]
            Other(String),
        }
    )+};
}

open_enums! {
    Role in "camelCase": User Assistant ToolResult Developer Custom HookMessage FileMention CompactionSummary
        BranchSummary BashExecution PythonExecution;
    StopReason in "camelCase": Stop Length ToolUse Error Aborted;
    CompactionReason in "kebab-case": Threshold Overflow Idle Incomplete;
    CompactionAction in "kebab-case": ContextFull Remote Handoff Shake Snapcompact Spotlight Smolscan;
    WarmingPhase in "kebab-case": Streaming Idle;
    WarmingOutcome in "kebab-case": Hit Miss Error Aborted;
    NoticeLevel in "kebab-case": Info Warning Error;
    ThinkingLevel in "kebab-case": Off Minimal Low Medium High Xhigh Max Persistent Auto Inherit;
    GoalStatus in "kebab-case": Active Paused BudgetLimited Complete Dropped;
    GoalMode in "kebab-case": Active Exiting;
    TodoStatus in "snake_case": Pending InProgress Completed Abandoned;
}
