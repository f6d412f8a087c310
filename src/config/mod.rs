//! The settings, as `turnd.toml` spells them. docs/configuration.md describes each one.
#![expect(missing_docs, reason = "docs/configuration.md is the reference for these keys")]

mod access;
mod load;
mod omp;
mod producers;
mod values;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::ensure;
use indexmap::IndexMap;
use rust_decimal::Decimal;
use serde::Deserialize;
use url::Url;

pub use self::{
    access::{Cors, Issuer},
    load::secret_from_env,
    omp::{Approval, OmpProducer, Sandbox},
    producers::{FileKind, HttpProducer, MaxTokensKey, ProducerConfig, Provider},
};
use crate::model::{Params, Usage, Usd};

/// The name of the `[models]` table that a request without `model` gets.
pub const DEFAULT_MODEL: &str = "default";

/// Where `turnd serve` listens unless it is told otherwise.
pub const DEFAULT_LISTEN: &str = "127.0.0.1:8080";

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// All settings. The default is what turnd runs with when there is no file.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub database_url: Option<String>,
    pub admin_key: Option<String>,
    pub producers: IndexMap<String, ProducerConfig>,
    pub models: IndexMap<String, Model>,
    pub prices: IndexMap<String, Price>,
    pub turns: Turns,
    pub limits: Limits,
    pub node: Node,
    pub hooks: Hooks,
    pub issuers: Vec<Issuer>,
    pub cors: Cors,
    pub files: Files,
    pub redaction: Option<Redaction>,
}

/// A chain of models, and what they are told.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub chain: Vec<String>,
    pub system: Option<String>,
    #[serde(default)]
    pub params: Params,
    pub context_tokens: Option<usize>,
    #[serde(default, deserialize_with = "values::optional_duration")]
    pub first_event_timeout: Option<Duration>,
    #[serde(default, deserialize_with = "values::optional_duration")]
    pub idle_timeout: Option<Duration>,
}

/// US dollars per million tokens. Cached input costs as much as other input unless it has a price.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Usd,
    pub output: Usd,
    pub cache_read: Option<Usd>,
    pub cache_write: Option<Usd>,
}

impl Price {
    /// What this usage costs.
    pub fn of(&self, usage: &Usage) -> Usd {
        let fresh = usage.input_tokens.saturating_sub(usage.cache_read_tokens).saturating_sub(usage.cache_write_tokens);
        let items = [
            (fresh, self.input),
            (usage.cache_read_tokens, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write_tokens, self.cache_write.unwrap_or(self.input)),
            (usage.output_tokens, self.output),
        ];
        let per_million: Decimal = items.iter().map(|(tokens, price)| Decimal::from(*tokens) * price.0).sum();
        Usd((per_million / Decimal::from(1_000_000)).round_dp(12).normalize())
    }
}

/// The clocks of a turn.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Turns {
    #[serde(deserialize_with = "values::duration")]
    pub heartbeat: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub first_event_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub idle_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub ask_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub max_duration: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub cool_down: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub replay_for: Duration,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_secs(10),
            first_event_timeout: Duration::from_mins(2),
            idle_timeout: Duration::from_mins(10),
            ask_timeout: Duration::from_hours(12),
            max_duration: Duration::from_hours(24),
            cool_down: Duration::from_secs(30),
            replay_for: Duration::from_hours(24),
        }
    }
}

/// A bound on each size that a client or a producer controls.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "values::size")]
    pub request_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub text_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub metadata_bytes: usize,
    #[serde(deserialize_with = "values::count")]
    pub files: usize,
    #[serde(deserialize_with = "values::size")]
    pub inline_url_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub file_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub history_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub transcript_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub event_bytes: usize,
    #[serde(deserialize_with = "values::size")]
    pub turn_bytes: usize,
    #[serde(deserialize_with = "values::count")]
    pub queued_turns: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 24 * MIB,
            text_bytes: 4 * MIB,
            metadata_bytes: 64 * KIB,
            files: 20,
            inline_url_bytes: 1_000_000,
            file_bytes: 8 * MIB,
            history_bytes: 32 * MIB,
            transcript_bytes: 128 * MIB,
            // With its `seq`, a line stays under the 4 MiB that agent-app's strict reader takes.
            event_bytes: 4_000_000,
            turn_bytes: 64 * MIB,
            queued_turns: 32,
        }
    }
}

/// This process as one of many.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// Where other nodes reach this one. `turnd serve` works it out.
    pub advertise: Option<SocketAddr>,
    #[serde(deserialize_with = "values::duration")]
    pub lease: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub drain: Duration,
    #[serde(deserialize_with = "values::count")]
    pub max_turns: usize,
    #[serde(deserialize_with = "values::count")]
    pub flood_rate: usize,
    #[serde(deserialize_with = "values::count")]
    pub max_adoptions: usize,
    #[serde(deserialize_with = "values::count")]
    pub database_connections: usize,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            advertise: None,
            lease: Duration::from_secs(5),
            drain: Duration::from_secs(25),
            max_turns: 10_000,
            flood_rate: 500,
            max_adoptions: 3,
            database_connections: 8,
        }
    }
}

/// The seams as signed HTTP calls.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    pub secret_env: Option<String>,
    #[serde(deserialize_with = "values::duration")]
    pub timeout: Duration,
    pub authorize: Option<Url>,
    pub context_gate: Option<Url>,
    pub before_turn: Option<Url>,
    pub transform_final_text: Option<Url>,
    pub turn_complete: Option<Url>,
}

impl Default for Hooks {
    fn default() -> Self {
        Self {
            secret_env: None,
            timeout: Duration::from_secs(10),
            authorize: None,
            context_gate: None,
            before_turn: None,
            transform_final_text: None,
            turn_complete: None,
        }
    }
}

/// Where uploads are kept: in PostgreSQL, unless a bucket is named.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    pub s3_url: Option<Url>,
    #[serde(deserialize_with = "values::duration")]
    pub unused_for: Duration,
}

impl Default for Files {
    fn default() -> Self {
        Self { s3_url: None, unused_for: Duration::from_hours(24) }
    }
}

/// What is masked in everything that outlasts the reconnect window. The table's presence turns it on.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Redaction {
    /// `None` means all of them.
    pub builtin: Option<Vec<String>>,
    pub patterns: IndexMap<String, String>,
    #[serde(deserialize_with = "values::duration")]
    pub reconnect_window: Duration,
}

impl Default for Redaction {
    fn default() -> Self {
        Self { builtin: None, patterns: IndexMap::new(), reconnect_window: Duration::from_mins(5) }
    }
}

impl Config {
    /// Names a value that is well formed but cannot work.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.admin_key.as_ref().is_none_or(|key| key.len() >= 16),
            "the admin key must have at least 16 characters; make one with: openssl rand -hex 24"
        );
        access::check(&self.issuers, &self.cors)?;
        ensure!(self.node.lease >= Duration::from_secs(1), "node.lease must be at least 1s");
        Ok(())
    }

    /// How long the log of a settled turn is kept.
    pub fn replay_window(&self) -> Duration {
        let raw = self.redaction.as_ref().map(|redaction| redaction.reconnect_window);
        raw.map_or(self.turns.replay_for, |window| window.min(self.turns.replay_for))
    }
}
