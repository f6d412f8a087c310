//! The `[producers]` tables.

use indexmap::IndexMap;
use serde::Deserialize;
use url::Url;

/// A producer, by its `kind`.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum ProducerConfig {
    Http(HttpProducer),
    Openai(Provider),
    Anthropic(Provider),
    Demo {},
}

/// The product's own code.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpProducer {
    pub url: Url,
    pub control_url: Option<Url>,
    #[serde(default)]
    pub resumable: bool,
}

/// A model provider's API.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    /// The provider's public API if it is not set.
    pub base_url: Option<Url>,
    pub api_key_env: Option<String>,
    pub headers: IndexMap<String, String>,
}
