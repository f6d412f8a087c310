//! Logs.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

/// A stream that is aborted on purpose is no error of the server's.
const DEFAULT_FILTER: &str = "warn,turnd=info,actix_http::h1::dispatcher=off";

/// Logs to stderr, as `RUST_LOG` says.
pub fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_FILTER.into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_ansi(stderr().is_terminal()).init();
}
