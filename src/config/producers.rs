//! The `[producers]` tables.

use indexmap::IndexMap;
use serde::Deserialize;
use url::Url;

use crate::model::Object;

/// A producer, by its `kind`.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum ProducerConfig {
    Http(HttpProducer),
    Openai(Provider),
    Anthropic(Provider),
    Omp(super::OmpProducer),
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
    pub api_key_header: Option<String>,
    pub headers: IndexMap<String, String>,
    pub extra_body: Object,
    /// `None` means all of them.
    pub accepts: Option<Vec<FileKind>>,
    pub max_tokens_key: Option<MaxTokensKey>,
    pub require_finish_reason: bool,
}

/// What a model may be able to read beside text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Image,
    Pdf,
}

/// The name under which an OpenAI-compatible server takes `maxTokens`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxTokensKey {
    MaxTokens,
    MaxCompletionTokens,
}
