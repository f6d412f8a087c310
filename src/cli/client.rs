//! A client of turnd's own API, for the commands that talk to a running server.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::outbound;

/// How long a server may say nothing. It is three of the default heartbeats, and a little more.
const SILENCE: Duration = Duration::from_secs(35);

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the URL must begin with http:// or https://, and the key must be one line of ASCII")]
    Unusable,
    #[error("cannot reach turnd at {origin}: {cause}. Is it running, and is --url right?")]
    Unreachable { origin: String, cause: String },
    #[error("the connection to turnd broke: {0}")]
    Broken(String),
    #[error("turnd said nothing for {} s", SILENCE.as_secs())]
    Silent,
    #[error("{reason}")]
    Refused { status: StatusCode, reason: String },
}

impl Error {
    /// Whether the same call may succeed later. A proxy answers 502 or 504 while turnd restarts.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unusable => false,
            Self::Unreachable { .. } | Self::Broken(_) | Self::Silent => true,
            Self::Refused { status, .. } => matches!(status.as_u16(), 502..=504),
        }
    }
}

/// A server, and the credential for it.
pub struct Client {
    url: Url,
    key: String,
}

impl Client {
    /// `url` may have a path, for a server behind a proxy.
    pub fn new(url: &Url, key: &str) -> Self {
        Self { url: url.clone(), key: key.trim().into() }
    }

    /// Calls a route, such as `/admin/tenants`, and returns its JSON. An empty body is `null`.
    pub async fn json(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let body = self.wait(self.send(method, path, body).await?.bytes()).await?;
        if body.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_slice(&body)
            .with_context(|| format!("{} did not answer with JSON. Is it turnd?", self.origin()))
    }

    /// Calls a route, and returns its response if that is a success.
    pub(super) async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Response, Error> {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{}", self.url.path().trim_end_matches('/'), path.trim_start_matches('/')));
        url.set_query(query);
        let mut request = outbound::client().request(method, url).bearer_auth(&self.key);
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = self.wait(request.send()).await?;
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(response).await) }
    }

    /// What a response says in place of what was asked for.
    pub(super) async fn refusal(&self, response: Response) -> Error {
        let status = response.status();
        let body: Value = self.wait(response.json()).await.unwrap_or_default();
        let reason = match (body["error"].as_str(), body["code"].as_str()) {
            (Some(error), Some(code)) => format!("{error} ({code})"),
            _ if body.is_null() => format!("{} answered {status}", self.origin()),
            _ => format!("{} answered {status}: {body}", self.origin()),
        };
        Error::Refused { status, reason }
    }

    /// Waits for the next thing from the server, but not for ever.
    pub(super) async fn wait<T>(&self, next: impl Future<Output = reqwest::Result<T>>) -> Result<T, Error> {
        tokio::time::timeout(SILENCE, next).await.map_err(|_| Error::Silent)?.map_err(|error| {
            let (unusable, unreachable) = (error.is_builder(), error.is_connect());
            let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
            match (unusable, unreachable) {
                (true, _) => Error::Unusable,
                (_, true) => Error::Unreachable { origin: self.origin(), cause },
                _ => Error::Broken(cause),
            }
        })
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}
