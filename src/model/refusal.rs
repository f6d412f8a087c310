//! Why a request was not carried out. Every error that reaches a client is one of these.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// The `code` of an error body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[expect(missing_docs, reason = "docs/api.md explains each code")]
#[non_exhaustive]
pub enum Code {
    InvalidRequest,
    InvalidChatTurn,
    InvalidInteractionAnswer,
    InvalidUpload,
    UnknownModel,
    #[serde(rename = "auth.unauthenticated")]
    Unauthenticated,
    Forbidden,
    TenantSuspended,
    NotFound,
    MethodNotAllowed,
    #[serde(rename = "chat_turn_in_flight")]
    ThreadBusy,
    TurnIdReused,
    AlreadyExists,
    InteractionExpired,
    ReplayExpired,
    RequestTooLarge,
    PromptPartsTooLarge,
    FileTooLarge,
    QuotaExceeded,
    QueueFull,
    Internal,
    InteractionsUnsupported,
    HookFailed,
    InteractionUpstreamFailed,
    DatabaseUnavailable,
    StorageUnavailable,
    IssuerUnavailable,
    Overloaded,
    Draining,
}

impl Code {
    /// The HTTP status.
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidRequest
            | Self::InvalidChatTurn
            | Self::InvalidInteractionAnswer
            | Self::InvalidUpload
            | Self::UnknownModel => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden | Self::TenantSuspended => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::ThreadBusy | Self::TurnIdReused | Self::AlreadyExists => 409,
            Self::InteractionExpired | Self::ReplayExpired => 410,
            Self::RequestTooLarge | Self::PromptPartsTooLarge | Self::FileTooLarge => 413,
            Self::QuotaExceeded | Self::QueueFull => 429,
            Self::Internal => 500,
            Self::InteractionsUnsupported => 501,
            Self::HookFailed
            | Self::InteractionUpstreamFailed
            | Self::DatabaseUnavailable
            | Self::StorageUnavailable
            | Self::IssuerUnavailable
            | Self::Overloaded
            | Self::Draining => 503,
        }
    }

    /// A refusal with this code.
    pub fn because(self, error: impl Into<String>) -> Refusal {
        let retry_after = (self.status() == 503).then_some(Duration::from_secs(1));
        Refusal { code: self, error: error.into(), retry_after, reply: None }
    }
}

/// A response that a product chose, in place of turnd's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// Sent as JSON.
    #[serde(default)]
    pub body: Value,
}

/// An error body, `{"code","error"}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error, ToSchema)]
#[error("{error}")]
pub struct Refusal {
    /// What kind of refusal it is.
    pub code: Code,
    /// A sentence that names the cause.
    pub error: String,
    /// Sent as `Retry-After`.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    /// A product's own response, sent in place of this body.
    #[serde(skip)]
    pub reply: Option<Box<Reply>>,
}

impl Refusal {
    /// The same for something that is missing as for something that is someone else's.
    pub fn not_found(what: &str) -> Self {
        Code::NotFound.because(format!("There is no such {what}."))
    }

    pub(crate) fn suspended() -> Self {
        Code::TenantSuspended.because("The tenant has been suspended or deleted.")
    }

    /// Something is larger than a setting under `[limits]` allows.
    pub fn over_limit(code: Code, what: &str, setting: &str, limit: usize) -> Self {
        code.because(format!("{what} is over the limit of {limit} (limits.{setting})."))
    }
}

impl From<Reply> for Refusal {
    fn from(reply: Reply) -> Self {
        Self { reply: Some(reply.into()), ..Code::Forbidden.because("The product refused the request.") }
    }
}
