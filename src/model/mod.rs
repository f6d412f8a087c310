//! Plain data: ids, events, the fold, messages, receipts and refusals. Nothing here does I/O.

mod agent;
mod ask;
mod event;
mod fold;
mod ids;
pub mod json;
mod log;
mod message;
mod receipt;
mod refusal;
mod request;
pub(crate) mod tenant;
mod turn;
mod upload;

pub use agent::{AgentCommand, SESSION_EVENT, latest_goal};
pub use ask::{Answer, Ask, AskOutcome, AskStatus, OnTimeout};
pub use event::{Delta, Event, Notice, RawEvent, Steer, TokenCounts, ToolCall, ToolOutcome, ToolResult};
pub use fold::Fold;
pub use ids::{ClientKey, Scope, TenantId, ThreadId, TurnId, UserId};
pub use log::{Chunk, Seq};
pub use message::{FilePart, Message, Part, Role, Thread, ToolPart, ToolState, ToolStatus};
pub use receipt::{Attempt, Attribution, Failover, Failure, Receipt, Status, Usage, Usd};
pub use refusal::{Code, Refusal, Reply};
pub use request::{IfBusy, Mention, Params, Prompt, TurnRequest};
pub use turn::{TurnInfo, TurnInput};
pub(crate) use {ask::is_answer_key, receipt::tokens_in, upload::Upload};

/// A JSON object that keeps the order of its keys.
pub type Object = serde_json::Map<String, serde_json::Value>;
