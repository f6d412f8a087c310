//! Logs, traces and metrics. docs/telemetry.md lists what they hold.
//!
//! A product that embeds turnd either calls [`Telemetry::start`], or installs its own `tracing` subscriber and global
//! meter provider before it starts turnd.

mod export;
mod logs;
pub(crate) mod metrics;
pub(crate) mod trace;

use std::{
    sync::{LazyLock, mpsc},
    thread,
    time::Duration,
};

use anyhow::Result;
use opentelemetry::{global, trace::TracerProvider};
use opentelemetry_sdk::{metrics::SdkMeterProvider, trace::SdkTracerProvider};
use prometheus::{Registry, TextEncoder};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

pub(crate) use self::logs::is_json as logs_json;
pub use self::trace::propagate;

/// How long the last export may put the exit off.
const LAST_EXPORT: Duration = Duration::from_secs(2);

static PROMETHEUS: LazyLock<Registry> = LazyLock::new(Registry::new);

/// The process's exporters. Dropping it sends what they still hold.
#[must_use]
pub struct Telemetry {
    tracer: Option<SdkTracerProvider>,
    meter: SdkMeterProvider,
}

impl Telemetry {
    /// Logs to stderr, fills `/metrics`, and exports as the `OTEL_*` variables say. Call it once, before turnd starts.
    pub fn start() -> Result<Self> {
        let (tracer, meter) = (export::tracer_provider()?, export::meter_provider(PROMETHEUS.clone())?);
        global::set_meter_provider(meter.clone());
        let subscriber = tracing_subscriber::registry().with(logs::layer()?);
        match &tracer {
            Some(provider) => {
                let spans = tracing_opentelemetry::layer()
                    .with_tracer(provider.tracer("turnd"))
                    .with_location(false)
                    .with_threads(false)
                    .with_target(false)
                    .with_tracked_inactivity(false);
                // No log line becomes part of a span, as one may quote what an upstream said.
                subscriber
                    .with(spans.with_filter(Targets::new().with_target(trace::TARGET, Level::INFO)))
                    .try_init()?;
            }
            None => subscriber.try_init()?,
        }
        Ok(Self { tracer, meter })
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        // Side by side and with one deadline, since each would wait its own five seconds for a dead collector.
        let (busy, all_done) = mpsc::channel::<()>();
        let (tracer, meter, also_busy) = (self.tracer.take(), self.meter.clone(), busy.clone());
        thread::spawn(move || drop((tracer.map(|tracer| tracer.shutdown()), busy)));
        thread::spawn(move || drop((meter.shutdown(), also_busy)));
        _ = all_done.recv_timeout(LAST_EXPORT);
    }
}

/// Logs to stderr and exports nothing, for the commands that do not serve.
pub(crate) fn start_logging() -> Result<()> {
    Ok(tracing_subscriber::registry().with(logs::layer()?).try_init()?)
}

/// The metrics in Prometheus's text format.
pub(crate) fn scrape() -> prometheus::Result<String> {
    TextEncoder::new().encode_to_string(&PROMETHEUS.gather())
}

/// A variable's value. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}
