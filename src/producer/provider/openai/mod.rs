//! The `openai` producer: chat completions, as OpenAI and the servers that copy it speak them.

mod request;
mod stream;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use url::Url;

pub(super) use self::stream::Chunks;
use super::endpoint::{Defaults, Endpoint};
use crate::{
    config::{Config, MaxTokensKey, Provider},
    producer::{Call, OutputStream, Producer},
};

pub struct OpenAi {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) max_tokens_key: MaxTokensKey,
    require_finish_reason: bool,
}

impl OpenAi {
    pub fn new(table: &str, config: &Provider, all: &Config) -> Result<Self> {
        let host = config.base_url.as_ref().and_then(Url::host_str).unwrap_or("api.openai.com");
        let is_azure = [".azure.com", ".azure.us", ".azure.cn"].iter().any(|domain| host.ends_with(domain));
        let defaults = Defaults {
            base_url: "https://api.openai.com/v1",
            api_key_env: "OPENAI_API_KEY",
            api_key_header: if is_azure { "api-key" } else { "authorization" },
            headers: &[],
            version: if host == "api.openai.com" { "/v1" } else { "" },
            route: "/chat/completions",
        };
        // OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
        let is_openai = is_azure || host.ends_with(".openai.com");
        let usual_key = if is_openai { MaxTokensKey::MaxCompletionTokens } else { MaxTokensKey::MaxTokens };
        Ok(Self {
            endpoint: Endpoint::new(table, config, &defaults, all)?,
            max_tokens_key: config.max_tokens_key.unwrap_or(usual_key),
            require_finish_reason: config.require_finish_reason,
        })
    }
}

#[async_trait(?Send)]
impl Producer for OpenAi {
    fn produce(&self, call: Call) -> OutputStream {
        let (key, decoder) = (self.max_tokens_key, Chunks::new(self.require_finish_reason));
        self.endpoint.stream(call, move |request| request::body(request, key), decoder)
    }

    fn needs_model(&self) -> bool {
        true
    }

    async fn check(&self, timeout: Duration) -> Result<()> {
        self.endpoint.check(timeout).await
    }
}
