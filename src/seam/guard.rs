//! Runs a product's code so that neither a hang nor a panic reaches turnd.

use std::{
    panic::AssertUnwindSafe,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use opentelemetry::KeyValue;

use crate::telemetry::{
    metrics::METRICS,
    trace::{self, Span},
};

/// As [`guarded`], within a span of its own. Observers go without, as they are called for every token.
pub async fn traced<T>(name: &str, deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let (span, started) = (Span::start("internal", &trace::Context::current()), Instant::now());
    let mut labels = vec![KeyValue::new("turnd.hook", name.to_owned())];
    span.describe(|| (format!("hook {name}"), labels.clone()));
    let result = trace::InContext::with_context(guarded(name, deadline, call), span.context().clone()).await;
    if result.is_err() {
        span.fail("HOOK_FAILED");
        labels.push(KeyValue::new("error.type", "HOOK_FAILED"));
    }
    METRICS.hook_duration.record(started.elapsed().as_secs_f64(), &labels);
    result
}

/// Runs one call of the seam `name`, and logs its failure.
pub async fn guarded<T>(name: &str, deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let result = match tokio::time::timeout(deadline, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(anyhow!("it panicked")),
        Err(_) => Err(anyhow!("it took more than {deadline:?} (hooks.timeout)")),
    };
    result.inspect_err(|error| tracing::warn!(seam = name, error = format!("{error:#}"), "a seam failed"))
}
