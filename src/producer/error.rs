//! Why an attempt failed. A producer classifies a failure once, and failover goes by the class alone.

use std::time::Duration;

/// The classes of failure. docs/failover.md says what each one leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection, or a 408, 409 or 5xx, or the same inside a stream.
    Unavailable,
    /// Nothing came in time.
    Timeout,
    /// The stream ended or broke before its closing event.
    Truncated,
    /// The stream could not be read, or held no output.
    Malformed,
    /// Too many requests.
    RateLimited,
    /// The key has no money, no permission or no such model.
    Denied,
    /// The prompt does not fit the model's context.
    ContextTooLong,
    /// This provider does not take the request as it is. Another one might.
    BadRequest,
    /// A content filter refused the prompt.
    Filtered,
    /// An event or the whole answer is over one of turnd's limits.
    TooLarge,
    /// The producer says that it failed, and that another try may succeed.
    Retryable,
    /// The producer says that it failed for good.
    Fatal,
}

impl ErrorKind {
    /// The `code` that clients see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Unavailable => "PRODUCER_UNAVAILABLE",
            Self::Timeout => "PRODUCER_TIMEOUT",
            Self::Truncated => "PRODUCER_TRUNCATED",
            Self::Malformed => "PRODUCER_MALFORMED",
            Self::RateLimited => "PRODUCER_RATE_LIMITED",
            Self::Denied => "PRODUCER_DENIED",
            Self::ContextTooLong => "CONTEXT_TOO_LONG",
            Self::BadRequest => "PRODUCER_REJECTED",
            Self::Filtered => "CONTENT_FILTERED",
            Self::TooLarge => "OUTPUT_TOO_LARGE",
            Self::Retryable | Self::Fatal => "PRODUCER_ERROR",
        }
    }
}

/// A failed attempt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ProducerError {
    /// Its class.
    pub kind: ErrorKind,
    /// A sentence for the user and the receipt. It must hold no key, address or upstream body.
    pub message: String,
    /// The product's own code, in place of the class's.
    pub code: Option<String>,
    /// What the operator needs, such as the start of the upstream body. It goes to turnd's log alone.
    pub detail: Option<String>,
    /// How long the provider asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl ProducerError {
    /// A failure of this class.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), code: None, detail: None, retry_after: None }
    }

    /// The stream stopped before its closing event.
    pub fn truncated() -> Self {
        Self::new(ErrorKind::Truncated, "The answer was cut off before its end.")
    }

    /// Adds what the operator needs.
    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}
