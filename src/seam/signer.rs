//! Standard Webhooks signatures, for hooks and for calls to a product's producer.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use reqwest::{RequestBuilder, header::CONTENT_TYPE};
use standardwebhooks::Webhook;
use url::Url;

use crate::{config, outbound, telemetry::propagate};

/// Signs with every configured secret, so that a receiver may hold either one during a rotation.
#[derive(Clone, Default)]
pub struct Signer(Arc<[Webhook]>);

impl Signer {
    /// Reads the secrets, separated by white space, from the variable that `hooks.secret_env` names.
    pub fn from_config(hooks: &config::Hooks) -> Result<Self> {
        let Some(name) = &hooks.secret_env else { return Ok(Self::default()) };
        let parse = |secret: &str| {
            ensure!(secret.trim_start_matches("whsec_").len() >= 16, "it is too short");
            Ok(Webhook::new(secret)?)
        };
        let secrets: Result<_> =
            config::secret_from_env("hooks.secret_env", name)?.split_whitespace().map(parse).collect();
        secrets.map(Self).with_context(|| {
            format!("{name} must hold `whsec_` and base64, as from: echo whsec_$(openssl rand -base64 32)")
        })
    }

    /// A POST of this JSON, signed if there is a secret. A repeat of one message must have the same `id`.
    pub fn post(&self, url: &Url, id: &str, json: Vec<u8>) -> RequestBuilder {
        let mut request = outbound::client().post(url.clone()).header(CONTENT_TYPE, "application/json");
        request = propagate(request).header("webhook-id", id);
        if !self.0.is_empty() {
            let now = Timestamp::now().as_second();
            let signatures: Vec<_> =
                self.0.iter().map(|key| key.sign(id, now, &json).expect("JSON is UTF-8")).collect();
            request = request.header("webhook-timestamp", now).header("webhook-signature", signatures.join(" "));
        }
        request.body(json)
    }
}
