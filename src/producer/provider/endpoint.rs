//! Where a provider is, and how a request gets there.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, StreamExt, TryFutureExt, stream};
use reqwest::{
    StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;
use url::Url;

use super::history::Conversation;
use crate::{
    config::{self, Config, FileKind, Provider},
    model::{Object, Params, json},
    outbound,
    producer::{
        Call, ErrorKind, OutputStream, ProducerError,
        upstream::{self, Decoder, Upstream},
    },
    telemetry::propagate,
};

/// What a dialect's endpoint has unless the settings say otherwise.
pub struct Defaults {
    pub base_url: &'static str,
    /// The variable that holds the key of `base_url`. It is never sent anywhere else unasked.
    pub api_key_env: &'static str,
    pub api_key_header: &'static str,
    pub headers: &'static [(&'static str, &'static str)],
    /// The end of the API's own path, which a base URL may or may not have.
    pub version: &'static str,
    pub route: &'static str,
}

/// What a dialect makes its request body from.
pub struct Request<'a> {
    pub model: &'a str,
    pub params: &'a Params,
    pub conversation: Conversation,
    /// The operator's `extra_body`, for the dialect to write its own keys over.
    pub body: Object,
}

pub struct Endpoint {
    table: String,
    url: Url,
    models_url: Url,
    headers: HeaderMap,
    accepts: Vec<FileKind>,
    extra_body: Object,
    upstream: Upstream,
}

impl Endpoint {
    pub fn new(table: &str, config: &Provider, defaults: &Defaults, all: &Config) -> Result<Arc<Self>> {
        let base = config.base_url.clone().unwrap_or_else(|| defaults.base_url.parse().expect("a fixed URL"));
        upstream::check_url(&format!("{table}.base_url"), &base)?;
        let path = base.path().trim_end_matches('/');
        let path = path.strip_suffix(defaults.route).unwrap_or(path);
        let path = path.strip_suffix(defaults.version).unwrap_or(path);
        let url_of = |route: &str| {
            let mut url = base.clone();
            url.set_path(&format!("{path}{}{route}", defaults.version));
            url
        };

        let key_env = config.api_key_env.as_deref().or(config.base_url.is_none().then_some(defaults.api_key_env));
        let key = key_env.map(|name| config::secret_from_env(&format!("{table}.api_key_env"), name)).transpose()?;
        let headers = headers(table, config, defaults, key.as_deref())?;
        let secrets = upstream::secrets_in(&base, config.headers.values().cloned());
        Ok(Arc::new(Self {
            table: table.into(),
            url: url_of(defaults.route),
            models_url: url_of("/models"),
            headers,
            accepts: config.accepts.clone().unwrap_or_else(|| vec![FileKind::Image, FileKind::Pdf]),
            extra_body: config.extra_body.clone(),
            upstream: Upstream::new(all.limits.event_bytes, key.into_iter().chain(secrets)),
        }))
    }

    /// Posts the body that `write` makes of the call.
    pub fn stream(
        self: &Arc<Self>,
        call: Call,
        write: impl FnOnce(Request<'_>) -> Value + Send + 'static,
        decoder: impl Decoder,
    ) -> OutputStream {
        let Some(model) = call.model.clone() else {
            let error = ProducerError::new(ErrorKind::BadRequest, "The chain's entry names no model.");
            return stream::iter([Err(error)]).boxed_local();
        };
        let has_files = Conversation::has_files(&call);
        let this = self.clone();
        let build = move || {
            let (conversation, body) = (Conversation::of(&call, &this.accepts), this.extra_body.clone());
            json::to_vec(&write(Request { model: &model, params: &call.input.params, conversation, body }))
        };
        let this = self.clone();
        let send = move |body: Vec<u8>| {
            let request = propagate(outbound::client().post(this.url.clone())).headers(this.headers.clone());
            this.upstream.stream(request.header(ACCEPT, "text/event-stream").body(body), decoder)
        };
        if !has_files {
            return send(build());
        }
        // Decoding megabytes of files would hold up the other turns on this thread.
        let failed = |error: tokio::task::JoinError| {
            ProducerError::new(ErrorKind::Fatal, "The request could not be made.").with_detail(error.to_string())
        };
        tokio::task::spawn_blocking(build).map_ok(send).map_err(failed).boxed_local().try_flatten_stream().boxed_local()
    }

    /// Posts a body that is already in the provider's dialect, with the operator's `extra_body` over it.
    pub fn forward(&self, mut body: Object, beta: Option<&str>, decoder: impl Decoder) -> OutputStream {
        body.extend(self.extra_body.clone());
        let mut request = outbound::client().post(self.url.clone()).headers(self.headers.clone());
        if let Some(beta) = beta {
            request = request.header("anthropic-beta", beta);
        }
        self.upstream.stream(request.header(ACCEPT, "text/event-stream").body(json::to_vec(&body)), decoder)
    }

    /// Lists the models, which costs nothing and shows whether the key is known.
    pub async fn check(&self, timeout: Duration) -> Result<()> {
        let request = outbound::client().get(self.models_url.clone()).headers(self.headers.clone()).timeout(timeout);
        let (table, origin) = (&self.table, self.url.origin().ascii_serialization());
        let response = request.send().await.map_err(reqwest::Error::without_url);
        // Any other status may only mean that this server, or this key, has no list of models.
        let status = response.with_context(|| format!("cannot reach {origin} ({table}.base_url)"))?.status();
        ensure!(status != StatusCode::UNAUTHORIZED, "{origin} answered 401; {table}.api_key_env must name a valid key");
        Ok(())
    }
}

fn headers(table: &str, config: &Provider, defaults: &Defaults, key: Option<&str>) -> Result<HeaderMap> {
    const NAME_RULE: &str = "is not a header's name; use letters, digits and -";
    let secret = |value: &str| {
        let mut value = HeaderValue::from_str(value).ok().filter(|value| value.to_str().is_ok())?;
        value.set_sensitive(true);
        Some(value)
    };
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    for (name, value) in defaults.headers {
        headers.insert(*name, HeaderValue::from_static(value));
    }
    if let Some(key) = key {
        let name = config.api_key_header.as_deref().unwrap_or(defaults.api_key_header);
        let Ok(name) = HeaderName::try_from(name) else { bail!("{table}.api_key_header {NAME_RULE}") };
        let value = secret(&format!("{}{key}", if name == AUTHORIZATION { "Bearer " } else { "" }));
        let rule = || format!("the key that {table}.api_key_env names must be one line of ASCII");
        headers.insert(name, value.with_context(rule)?);
    }
    for (name, value) in &config.headers {
        let Ok(header) = HeaderName::try_from(name) else { bail!("{table}.headers: {name:?} {NAME_RULE}") };
        let rule = || format!("{table}.headers.{name} must be one line of ASCII");
        headers.insert(header, secret(value).with_context(rule)?);
    }
    Ok(headers)
}
