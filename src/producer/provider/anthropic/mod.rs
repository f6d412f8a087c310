//! The `anthropic` producer: the Messages API.

mod request;
mod stream;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use async_trait::async_trait;

pub(super) use self::stream::Events;
use super::endpoint::{Defaults, Endpoint};
use crate::{
    config::{Config, Provider},
    producer::{Call, OutputStream, Producer},
};

const DEFAULTS: Defaults = Defaults {
    base_url: "https://api.anthropic.com",
    api_key_env: "ANTHROPIC_API_KEY",
    api_key_header: "x-api-key",
    headers: &[("anthropic-version", "2023-06-01")],
    version: "/v1",
    route: "/messages",
};

pub struct Anthropic(pub(super) Arc<Endpoint>);

impl Anthropic {
    pub fn new(table: &str, config: &Provider, all: &Config) -> Result<Self> {
        ensure!(config.max_tokens_key.is_none(), "{table}.max_tokens_key is only for the kind `openai`; remove it");
        ensure!(
            !config.require_finish_reason,
            "{table}.require_finish_reason is only for the kind `openai`; remove it"
        );
        Endpoint::new(table, config, &DEFAULTS, all).map(Self)
    }
}

#[async_trait(?Send)]
impl Producer for Anthropic {
    fn produce(&self, call: Call) -> OutputStream {
        self.0.stream(call, request::body, Events::default())
    }

    fn needs_model(&self) -> bool {
        true
    }

    async fn check(&self, timeout: Duration) -> Result<()> {
        self.0.check(timeout).await
    }
}
