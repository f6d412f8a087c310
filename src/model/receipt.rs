//! What is known of a turn: its status, its usage, and who answered.

use jiff::Timestamp;
use rust_decimal::{Decimal, prelude::ToPrimitive};
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use super::{Object, TenantId, ThreadId, TokenCounts, TurnId, UserId};

/// Where a turn stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for its thread.
    Queued,
    /// It holds its thread.
    Running,
    /// The producer finished its answer.
    Complete,
    /// It failed. A partial answer is kept.
    Error,
    /// It was stopped. A partial answer is kept.
    Cancelled,
}

impl Status {
    /// Its name on the wire.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Complete => "complete",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }
}

/// Why a turn failed. The message is shown to users, so it holds no key, address or upstream body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    /// A stable name, such as `NODE_LOST`.
    pub code: String,
    /// A sentence.
    pub message: String,
}

impl Failure {
    /// A failure with this code and sentence.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

/// US dollars. All arithmetic is decimal, and the JSON form is a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, ToSchema)]
#[serde(try_from = "Decimal")]
#[schema(value_type = f64)]
pub struct Usd(pub Decimal);

impl TryFrom<Decimal> for Usd {
    type Error = &'static str;

    fn try_from(amount: Decimal) -> Result<Self, Self::Error> {
        let fits = (Decimal::ZERO..Decimal::from(1_000_000_000)).contains(&amount);
        fits.then(|| Self(amount.round_dp(12))).ok_or("an amount must be from 0 to a billion dollars")
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A double prints back as the same digits, up to 15 of them.
        self.0.to_f64().serialize(serializer)
    }
}

/// What one attempt used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    /// All input, cached or not.
    pub input_tokens: u32,
    /// All output, reasoning included.
    pub output_tokens: u32,
    /// The part of the output that was reasoning.
    pub reasoning_tokens: u32,
    /// The part of the input that was read from a cache.
    pub cache_read_tokens: u32,
    /// The part of the input that was written to a cache.
    pub cache_write_tokens: u32,
    /// `None` if neither the producer nor the configuration gives a price.
    pub cost_usd: Option<Usd>,
    /// Whether turnd had to guess a count.
    pub estimated: bool,
}

impl From<&TokenCounts> for Usage {
    fn from(counts: &TokenCounts) -> Self {
        Self {
            input_tokens: counts.prompt_tokens,
            output_tokens: counts.completion_tokens,
            reasoning_tokens: counts.reasoning_tokens.unwrap_or(0),
            cache_read_tokens: counts.cache_read_tokens.unwrap_or(0),
            cache_write_tokens: counts.cache_write_tokens.unwrap_or(0),
            cost_usd: counts.provider_cost_usd,
            estimated: counts.extra.get("estimated").is_some_and(|estimated| estimated == true),
        }
    }
}

impl From<&Usage> for TokenCounts {
    fn from(usage: &Usage) -> Self {
        let if_any = |tokens: u32| (tokens > 0).then_some(tokens);
        Self {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            reasoning_tokens: if_any(usage.reasoning_tokens),
            cache_read_tokens: if_any(usage.cache_read_tokens),
            cache_write_tokens: if_any(usage.cache_write_tokens),
            provider_cost_usd: usage.cost_usd,
            extra: usage.estimated.then(|| ("estimated".into(), true.into())).into_iter().collect(),
        }
    }
}

/// A guess that holds within a third or so for prose and code in most scripts.
pub(crate) fn tokens_in(bytes: usize) -> usize {
    bytes.div_ceil(4)
}

/// One call to a model, or one that was passed over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    /// The entry of the chain.
    pub model: String,
    /// False if the model failed or was passed over.
    pub ok: bool,
    /// Why it was abandoned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What it used.
    pub usage: Usage,
}

/// Every attempt of a turn, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failover {
    /// Whether the turn ended on another model than the first of its chain.
    pub used_fallback: bool,
    /// The attempts.
    pub attempts: Vec<Attempt>,
}

/// Which model was asked for and which one answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Attribution {
    /// The first entry of the chain.
    pub requested_model: Option<String>,
    /// The entry that answered, under the name that its provider reported if that is another model.
    pub served_model: Option<String>,
    /// The producer of that entry.
    pub served_provider: Option<String>,
    /// `request` if the request chose the chain, `profile` if it took the default.
    pub served_source: Option<String>,
    /// How it came to that.
    pub model_failover: Option<Failover>,
}

/// The account of one run of a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// The replay handle.
    pub turn_id: TurnId,
    /// The same for every run of the turn. A queued turn has none yet.
    pub execution_id: Option<String>,
    /// The tenant.
    pub tenant_id: TenantId,
    /// The thread's owner.
    pub user_id: Option<UserId>,
    /// The thread.
    pub thread_id: ThreadId,
    /// Where it stands.
    pub status: Status,
    /// Why it failed.
    pub error: Option<Failure>,
    /// The answer as it was stored.
    pub final_text: String,
    /// Why the model stopped, such as `stop` or `length`.
    pub finish_reason: Option<String>,
    /// What the serving model used.
    pub usage: Usage,
    /// Who answered.
    #[serde(flatten)]
    pub attribution: Attribution,
    /// The message that the turn answers.
    pub user_message_id: Option<String>,
    /// The stored answer, unless it was blank.
    pub assistant_message_id: Option<String>,
    /// How many old messages did not fit the model's context.
    pub omitted_messages: usize,
    /// Whether the context gate stopped the turn.
    pub gated: bool,
    /// The request's `metadata`.
    pub metadata: Option<Object>,
    /// When it was admitted.
    pub started_at: Timestamp,
    /// How long it ran, or has run so far.
    pub duration_ms: u64,
}

impl Receipt {
    /// The receipt of a turn that has not run.
    pub(crate) fn blank(
        turn_id: TurnId,
        tenant_id: TenantId,
        user_id: Option<UserId>,
        thread_id: ThreadId,
        status: Status,
        started_at: Timestamp,
    ) -> Self {
        Self {
            turn_id,
            tenant_id,
            user_id,
            thread_id,
            status,
            started_at,
            execution_id: None,
            error: None,
            final_text: String::new(),
            finish_reason: None,
            usage: Usage::default(),
            attribution: Attribution::default(),
            user_message_id: None,
            assistant_message_id: None,
            omitted_messages: 0,
            gated: false,
            metadata: None,
            duration_ms: 0,
        }
    }
}
