//! The `http` producer: the product's own code, in any language, behind a signed POST.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use indexmap::IndexMap;
use reqwest::{RequestBuilder, header::ACCEPT};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tokio::net::TcpStream;
use url::Url;
use uuid::Uuid;

use super::{
    Call, Control, ControlError, ErrorKind, OutputStream, Producer, ProducerError,
    upstream::{self, Decoder, Format, Frame, JsonText, Outputs, Upstream, malformed},
};
use crate::{
    config::{Config, DEFAULT_MODEL, HttpProducer},
    model::{Event, Mention, Message, Object, Params, Prompt, TenantId, ThreadId, TurnId, TurnInfo, json},
    seam::Signer,
};

pub struct Http {
    config: HttpProducer,
    signer: Signer,
    upstream: Upstream,
    control_timeout: Duration,
}

impl Http {
    pub fn new(table: &str, config: &HttpProducer, all: &Config) -> Result<Self> {
        upstream::check_url(&format!("{table}.url"), &config.url)?;
        if let Some(url) = &config.control_url {
            upstream::check_url(&format!("{table}.control_url"), url)?;
        }
        Ok(Self {
            config: config.clone(),
            signer: Signer::from_config(&all.hooks)?,
            upstream: Upstream::new(all.limits.event_bytes, upstream::secrets_in(&config.url, [])),
            control_timeout: all.hooks.timeout,
        })
    }

    /// Each call has an id of its own, or a receiver that drops repeats would drop a retry or a resumption.
    fn post(&self, url: &Url, body: &impl Serialize) -> RequestBuilder {
        self.signer.post(url, &format!("msg_{}", Uuid::new_v4().simple()), json::to_vec(body))
    }
}

#[async_trait(?Send)]
impl Producer for Http {
    fn produce(&self, call: Call) -> OutputStream {
        let request = self.post(&self.config.url, &TurnBody::new(&call));
        let request = request.header(ACCEPT, "application/x-ndjson, text/event-stream");
        self.upstream.stream(request, Lines { resumable: self.config.resumable })
    }

    fn resumable(&self) -> bool {
        self.config.resumable
    }

    async fn control(&self, turn: &TurnInfo, message: &Control) -> Result<(), ControlError> {
        let url = self.config.control_url.as_ref().ok_or(ControlError::Unsupported)?;
        let TurnInfo { execution_id, turn_id, tenant_id, thread_id, .. } = turn;
        let request = self.post(url, &ControlBody { message, execution_id, turn_id, tenant_id, thread_id });
        match self.upstream.send(request.timeout(self.control_timeout)).await {
            Ok(_) => Ok(()),
            // The detail has the body, which may quote the value of a secret field.
            Err(error) => Err(anyhow!("the call to control_url failed: {error}").into()),
        }
    }

    async fn check(&self, timeout: Duration) -> Result<()> {
        for url in [&self.config.url].into_iter().chain(&self.config.control_url) {
            let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
            let address = format!("{host}:{port}");
            let connect = async { anyhow::Ok(tokio::time::timeout(timeout, TcpStream::connect(&address)).await??) };
            connect.await.with_context(|| format!("cannot connect to {address}"))?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TurnBody<'a> {
    #[serde(flatten)]
    turn: &'a TurnInfo,
    model: &'a str,
    prompt: &'a Prompt,
    prior_messages: Vec<&'a Message>,
    system: Option<&'a str>,
    params: &'a Params,
    context: &'a Value,
    metadata: Option<&'a Object>,
    attempt: u32,
    resume: Option<Resume<'a>>,
    body: ClientKeys<'a>,
}

#[derive(Serialize)]
struct Resume<'a> {
    cursor: &'a str,
}

/// The keys of the client's request that turnd itself does not act on.
#[derive(Serialize)]
struct ClientKeys<'a> {
    #[serde(flatten)]
    extra: &'a Object,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    mentions: &'a [Mention],
}

impl<'a> TurnBody<'a> {
    fn new(call: &'a Call) -> Self {
        let (request, input) = (&call.turn.request, &call.input);
        Self {
            turn: &call.turn,
            model: call.model.as_deref().or(request.model.as_deref()).unwrap_or(DEFAULT_MODEL),
            prompt: &input.prompt,
            prior_messages: call.history().collect(),
            system: input.system.as_deref(),
            params: &input.params,
            context: &input.context,
            metadata: request.metadata.as_ref(),
            attempt: call.attempt,
            resume: call.resume.as_deref().map(|cursor| Resume { cursor }),
            body: ClientKeys { extra: &request.extra, mentions: &request.mentions },
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ControlBody<'a> {
    #[serde(flatten)]
    message: &'a Control,
    execution_id: &'a str,
    turn_id: &'a TurnId,
    tenant_id: &'a TenantId,
    thread_id: &'a ThreadId,
}

/// Reads the stream's own vocabulary.
struct Lines {
    resumable: bool,
}

type Fields<'a> = IndexMap<String, &'a RawValue>;

impl Decoder for Lines {
    const FORMAT: Format = Format::Detect;

    fn frame(&mut self, Frame { data, .. }: Frame<'_>, out: &mut Outputs) -> Result<(), ProducerError> {
        // Most lines need only their one string read.
        if !self.resumable
            && let Some([text @ .., b'}']) = data.strip_prefix(br#"{"type":"text","text":"#)
            && let Ok(text) = serde_json::from_slice(text)
        {
            return out.text(text);
        }
        /// Nearly all others have this shape, which is read without building a map.
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Plain<'a> {
            r#type: &'a str,
            text: JsonText,
            cursor: Option<String>,
        }
        let Ok(line) = str::from_utf8(data) else { return self.any_line(&String::from_utf8_lossy(data), out) };
        match serde_json::from_str(line) {
            Ok(Plain { r#type: kind @ ("text" | "reasoning"), text, cursor }) if data[0] == b'{' => {
                out.delta(kind == "reasoning", text, None, cursor.filter(|_| self.resumable))
            }
            _ => self.any_line(line, out),
        }
    }
}

impl Lines {
    fn any_line(&self, line: &str, out: &mut Outputs) -> Result<(), ProducerError> {
        let invalid = |why: String| malformed(why, line.as_bytes());
        let mut fields = unwrap(line).map_err(|error| invalid(format!("it is not a JSON object ({error})")))?;
        let cursor = fields.shift_remove("cursor").filter(|_| self.resumable);
        match string(&fields, "type").as_deref() {
            Some("done") => out.finish(string(&fields, "finishReason")),
            Some("error") => return Err(own_error(&fields)),
            Some("heartbeat") => out.alive(),
            Some(kind) if Event::is_reserved(kind) => {}
            _ => {
                let cursor = cursor.map_or(Ok(None), |cursor| serde_json::from_str(cursor.get()));
                let cursor = cursor.map_err(|_| invalid("its `cursor` is not a string".into()))?;
                // The event's own copy of the text has lost any half of a pair.
                let text = fields.get("text").and_then(|text| serde_json::from_str(text.get()).ok());
                match (Event::from_fields(fields).map_err(invalid)?, text) {
                    (Event::Text(delta), Some(text)) => out.delta(false, text, delta.extra, cursor)?,
                    (Event::Reasoning(delta), Some(text)) => out.delta(true, text, delta.extra, cursor)?,
                    (event, _) => out.event(event, cursor),
                }
            }
        }
        Ok(())
    }
}

/// A line's keys, without the wrapper that agent-app's tool loop puts around an event.
fn unwrap(line: &str) -> serde_json::Result<Fields<'_>> {
    let mut fields: Fields<'_> = serde_json::from_str(line)?;
    if fields.contains_key("type") {
        return Ok(fields);
    }
    match (string(&fields, "kind").as_deref(), fields.get("event")) {
        (Some("event"), Some(event)) => {
            let mut inner: Fields<'_> = serde_json::from_str(event.get())?;
            inner.extend(fields.shift_remove_entry("cursor"));
            fields = inner;
        }
        (Some("tool_result"), _) => {
            let kind = fields.shift_remove("kind");
            fields.extend(kind.map(|kind| ("type".into(), kind)));
        }
        _ => {}
    }
    Ok(fields)
}

fn string(fields: &Fields<'_>, key: &str) -> Option<String> {
    json::parse(fields.get(key)?.get().as_bytes()).ok()
}

/// The producer's `error` event. Whatever its shape, the attempt has failed.
fn own_error(fields: &Fields<'_>) -> ProducerError {
    let event: Value = json::parse(&json::to_vec(fields)).unwrap_or_default();
    let data = event.get("data").filter(|data| !data.is_null()).unwrap_or(&event);
    let message = [&data["message"], &data["error"], data].into_iter().find_map(Value::as_str);
    let message = message.map(str::trim).filter(|message| !message.is_empty()).unwrap_or("The producer failed.");
    let code = data["code"].as_str().filter(|code| upstream::is_name(code));
    let kind = match data["retryable"].as_bool() {
        _ if code == Some(ErrorKind::ContextTooLong.code()) => ErrorKind::ContextTooLong,
        Some(true) => ErrorKind::Retryable,
        Some(false) | None => ErrorKind::Fatal,
    };
    let error = ProducerError::new(kind, upstream::for_users(message)).with_detail(message);
    ProducerError { code: code.map(Into::into), ..error }
}
