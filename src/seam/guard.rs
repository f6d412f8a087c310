//! Runs a product's code so that neither a hang nor a panic reaches turnd.

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;

/// Runs one call of the seam `name`, and logs its failure.
pub async fn guarded<T>(name: &str, deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let result = match tokio::time::timeout(deadline, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(anyhow!("it panicked")),
        Err(_) => Err(anyhow!("it took more than {deadline:?} (hooks.timeout)")),
    };
    result.inspect_err(|error| tracing::warn!(seam = name, error = format!("{error:#}"), "a seam failed"))
}
