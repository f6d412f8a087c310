//! Spans, and the W3C trace context that ties them to those of other processes.
//!
//! What is current is OpenTelemetry's [`Context`], and no `tracing` span is ever entered. So a trace is passed on and
//! logged even when nothing records it, and then a span costs no more than a copy of its parent's context.

use std::sync::LazyLock;

pub use opentelemetry::{Context, context::FutureExt as InContext};
use opentelemetry::{
    ContextGuard, KeyValue,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::{SpanContext, Status, TraceContextExt, TraceFlags, TraceState},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The `tracing` target of every span.
pub const TARGET: &str = "turnd::trace";

/// The length up to which W3C Trace Context asks that `tracestate` be passed on.
const LONGEST_STATE: usize = 512;

/// Whether the operator has asked for prompts and answers in spans.
pub static CAPTURES_CONTENT: LazyLock<bool> = LazyLock::new(|| {
    let wish = super::variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
    matches!(wish.as_deref(), Some("true" | "span_only" | "span_and_event"))
});

/// The turn that a context belongs to, for the log.
pub struct Subject {
    pub tenant: String,
    pub turn: uuid::Uuid,
}

/// A span, which ends when it is dropped. The default is none.
#[derive(Default)]
pub struct Span {
    context: Context,
    /// `None` if nothing records it. The context is then its parent's.
    recorded: Option<tracing::Span>,
}

impl Span {
    /// A span of the `kind` server, client or internal. [`Span::describe`] names it.
    pub fn start(kind: &'static str, parent: &Context) -> Self {
        let span = tracing::info_span!(target: TARGET, parent: None, "turnd", otel.kind = kind, otel.name = Empty);
        if !span.is_disabled() && span.set_parent(parent.clone()).is_ok() {
            let context = span.context();
            let is_sampled = context.span().is_recording();
            return Self { context, recorded: is_sampled.then_some(span) };
        }
        if parent.span().span_context().is_valid() {
            return Self { context: parent.clone(), recorded: None };
        }
        // Marked as sampled, or a producer that follows its caller's decision would record nothing either.
        let (trace, span) = (fastrand::u128(1..).into(), fastrand::u64(1..).into());
        let root = SpanContext::new(trace, span, TraceFlags::SAMPLED, true, TraceState::NONE);
        Self { context: parent.with_remote_span_context(root), recorded: None }
    }

    /// Gives it a name and attributes, which are only made if it is recorded.
    pub fn describe<A: IntoIterator<Item = KeyValue>>(&self, description: impl FnOnce() -> (String, A)) {
        if self.recorded.is_some() {
            let (name, attributes) = description();
            self.context.span().update_name(name);
            self.set(|| attributes);
        }
    }

    /// Adds attributes, which are only made if it is recorded.
    pub fn set<A: IntoIterator<Item = KeyValue>>(&self, attributes: impl FnOnce() -> A) {
        if self.recorded.is_some() {
            self.context.span().set_attributes(attributes());
        }
    }

    /// Marks it as failed. `class` is a code, and never a message.
    pub fn fail(&self, class: &str) {
        if let Some(span) = &self.recorded {
            span.set_attribute("error.type", class.to_owned());
            span.set_status(Status::error(""));
        }
    }

    pub fn link(&self, other: &Context) {
        if let Some(span) = &self.recorded {
            span.add_link(other.span().span_context().clone());
        }
    }

    pub fn is_recorded(&self) -> bool {
        self.recorded.is_some()
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Makes it current. The guard must not live across an `.await`: give a future the context instead.
    pub fn enter(&self) -> ContextGuard {
        self.context.clone().attach()
    }
}

/// A context as it travels, in headers or in the database.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Carrier {
    traceparent: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    tracestate: String,
}

impl Carrier {
    pub fn of(context: &Context) -> Self {
        let mut carrier = Self::default();
        TraceContextPropagator::new().inject_context(context, &mut carrier);
        carrier
    }

    pub fn current() -> Self {
        Self::of(&Context::current())
    }

    pub fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        let state = header("tracestate").filter(|state| state.len() <= LONGEST_STATE);
        Self {
            traceparent: header("traceparent").unwrap_or_default().into(),
            tracestate: state.unwrap_or_default().into(),
        }
    }

    /// An empty context if this is not valid.
    pub fn context(&self) -> Context {
        TraceContextPropagator::new().extract_with_context(&Context::new(), self)
    }
}

impl Injector for Carrier {
    fn set(&mut self, key: &str, value: String) {
        *if key == "traceparent" { &mut self.traceparent } else { &mut self.tracestate } = value;
    }
}

impl Extractor for Carrier {
    fn get(&self, key: &str) -> Option<&str> {
        Some(if key == "traceparent" { &*self.traceparent } else { &*self.tracestate }).filter(|it| !it.is_empty())
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

/// Adds the current trace's `traceparent` and `tracestate` to a request.
///
/// A seam is called within its own span, and a producer within its attempt's, up to its first output.
pub fn propagate(request: RequestBuilder) -> RequestBuilder {
    let Carrier { traceparent, tracestate } = Carrier::current();
    let headers = [("traceparent", traceparent), ("tracestate", tracestate)];
    let given = headers.into_iter().filter(|(_, value)| !value.is_empty());
    given.fold(request, |request, (name, value)| request.header(name, value))
}
