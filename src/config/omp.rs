//! The table of an `omp` producer. docs/omp.md describes each key.

use std::{path::PathBuf, time::Duration};

use bytesize::ByteSize;
use serde::Deserialize;

use super::values;
use crate::model::Object;

/// An oh-my-pi agent for each thread.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OmpProducer {
    pub command: Vec<String>,
    pub read_only: Vec<PathBuf>,
    pub upstream: String,
    pub fallbacks: Vec<String>,
    pub sandbox: Sandbox,
    pub approval: Approval,
    pub thinking: Option<String>,
    #[serde(deserialize_with = "values::count")]
    pub context_tokens: usize,
    pub state_dir: Option<PathBuf>,
    #[serde(deserialize_with = "values::count")]
    pub max_sessions: usize,
    #[serde(deserialize_with = "values::duration")]
    pub keep_warm: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub session_wait: Duration,
    pub max_memory: ByteSize,
    pub max_disk: ByteSize,
    #[serde(deserialize_with = "values::count")]
    pub max_processes: usize,
    #[serde(deserialize_with = "values::count")]
    pub max_turn_tokens: usize,
    pub settings: Object,
}

impl Default for OmpProducer {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            read_only: Vec::new(),
            upstream: String::new(),
            fallbacks: Vec::new(),
            sandbox: Sandbox::Bubblewrap,
            approval: Approval::Never,
            thinking: None,
            context_tokens: 128_000,
            state_dir: None,
            max_sessions: 8,
            keep_warm: Duration::from_mins(10),
            session_wait: Duration::from_mins(1),
            max_memory: ByteSize::gib(2),
            max_disk: ByteSize::gib(5),
            max_processes: 512,
            max_turn_tokens: 50_000_000,
            settings: Object::new(),
        }
    }
}

/// What stands between an agent and the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sandbox {
    Bubblewrap,
    None,
}

/// Which tools wait for the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    Never,
    Commands,
    Always,
}
