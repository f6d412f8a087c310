//! Log lines, as text or JSON. Each one names the trace and the turn that it was written under.

use std::{
    fmt::{self, Debug},
    io::{IsTerminal, stderr},
};

use anyhow::{Result, bail};
use opentelemetry::{Context, trace::TraceContextExt};
use serde_json::{Map, Value};
use tracing::{
    Event, Level,
    field::{Field, Visit},
};
use tracing_subscriber::{
    EnvFilter, Layer, Registry,
    field::RecordFields,
    filter::{FilterExt, filter_fn},
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{DefaultFields, Writer},
    },
};

use super::{
    trace::{Subject, TARGET},
    variable,
};

/// A stream that is aborted on purpose is no error of the server's.
const DEFAULT_FILTER: &str = "warn,turnd=info,actix_http::h1::dispatcher=off";

/// Writes to stderr, as `RUST_LOG` and `TURND_LOG_FORMAT` say.
pub fn layer() -> Result<impl Layer<Registry>> {
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
    let lines = match variable("TURND_LOG_FORMAT").as_deref() {
        None | Some("text") => lines.fmt_fields(Text).with_ansi(stderr().is_terminal()).boxed(),
        Some("json") => lines.event_format(Json).boxed(),
        Some(other) => bail!("TURND_LOG_FORMAT must be text or json, not {other}"),
    };
    let wanted = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_FILTER.into());
    // The HTTP client's trace lines dump requests, keys included.
    let wanted = wanted.add_directive("ureq_proto=off".parse()?);
    // Without a hint of its own, this filter would hide the other's, and each disabled line would be asked about.
    Ok(lines.with_filter(filter_fn(|it| it.target() != TARGET).with_max_level_hint(Level::TRACE).and(wanted)))
}

/// Whether stderr is for a machine, so that nothing but log lines may go there.
pub fn is_json() -> bool {
    variable("TURND_LOG_FORMAT").is_some_and(|format| format == "json")
}

/// What the current context adds to a line.
fn surroundings() -> Vec<(&'static str, String)> {
    let (context, mut fields) = (Context::current(), Vec::new());
    if let Some(Subject { tenant, turn }) = context.get() {
        fields.extend([("tenant", tenant.clone()), ("turn", turn.to_string())]);
    }
    let span = context.span();
    let ids = span.span_context();
    if ids.is_valid() {
        fields.extend([("trace_id", ids.trace_id().to_string()), ("span_id", ids.span_id().to_string())]);
    }
    fields
}

struct Text;

impl<'w> FormatFields<'w> for Text {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> fmt::Result {
        DefaultFields::new().format_fields(writer.by_ref(), fields)?;
        surroundings().iter().try_for_each(|(name, value)| write!(writer, " {name}={value}"))
    }
}

/// One flat object a line. tracing-subscriber's own JSON has no place for fields that come from no span of its own.
struct Json;

impl FormatEvent<Registry, DefaultFields> for Json {
    fn format_event(
        &self,
        _: &FmtContext<'_, Registry, DefaultFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut line, about) = (Line::default(), event.metadata());
        line.set("timestamp", jiff::Timestamp::now().to_string());
        line.set("level", about.level().as_str());
        line.set("target", about.target());
        event.record(&mut line);
        surroundings().into_iter().for_each(|(name, value)| line.set(name, value));
        writeln!(writer, "{}", Value::Object(line.0))
    }
}

#[derive(Default)]
struct Line(Map<String, Value>);

impl Line {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        // A library that uses the `log` crate has its origin in fields.
        match name.strip_prefix("log.") {
            None => drop(self.0.insert(name.into(), value.into())),
            Some("target") => self.set("target", value),
            Some(_) => {}
        }
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }
}
