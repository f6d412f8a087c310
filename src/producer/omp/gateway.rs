//! A sandbox's only way out. It takes omp's calls to a model, adds the key, and meters them.

use std::{cell::RefCell, convert::Infallible, future::poll_fn, rc::Rc, sync::Arc, task::Poll, time::Duration};

use actix_http::{
    HttpMessage, HttpService, Method, Request, Response, StatusCode,
    body::{BodyStream, BoxBody, to_bytes_limited},
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use actix_web::dev::{Service, ServiceFactory, fn_service};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
};

use super::{
    Setup, failure,
    meter::Meter,
    prompt::without_guards,
    request::{confine, prompt_bytes},
};
use crate::{
    model::{Event, Object, Usage, json, tokens_in},
    producer::{
        ErrorKind, Output, OutputStream, ProducerError,
        provider::{Dialect, Transcript},
    },
};

const BODY_BYTES: usize = 64 << 20;
/// Enough for an agent with its subagents. Others wait.
const CONNECTIONS: usize = 32;
/// In one turn. Calls that fail use no tokens, so the limit on those would not stop them.
const CALLS: usize = 10_000;
/// How much is read from a provider before it is passed on.
const BURST_BYTES: usize = 64 << 10;

pub struct Gateway {
    setup: Arc<Setup>,
    /// The models that may be called, in the order of falling back.
    models: Vec<String>,
    /// Without a sandbox the gateway is on the host's loopback, which other programs reach too.
    pub token: String,
    /// The latest turn. No call passes once it is over.
    pub meter: RefCell<Option<Rc<Meter>>>,
}

type Answer = Response<BoxBody>;

impl Gateway {
    pub fn new(setup: Arc<Setup>, models: Vec<String>) -> Rc<Self> {
        Rc::new(Self { setup, models, token: uuid::Uuid::new_v4().simple().to_string(), meter: None.into() })
    }

    /// Dropping the future closes every connection.
    pub async fn serve<Io: AsyncRead + AsyncWrite + Unpin + 'static, Peer>(
        self: Rc<Self>,
        accept: impl AsyncFn() -> std::io::Result<(Io, Peer)>,
    ) {
        let answer = fn_service(move |request| {
            let this = self.clone();
            async move { Ok::<_, Infallible>(this.answer(request).await.unwrap_or_else(|refusal| *refusal)) }
        });
        let http = HttpService::build().keep_alive(Duration::from_secs(75)).h1_allow_half_closed(false).h1(answer);
        let Ok(http) = http.new_service(()).await else { return };
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= CONNECTIONS {
                connections.join_next().await;
            }
            match accept().await {
                Ok((connection, _)) => drop(connections.spawn_local(http.call((connection, None)))),
                Err(error) => {
                    tracing::warn!(%error, "an agent's gateway cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn answer(&self, mut request: Request) -> Result<Answer, Box<Answer>> {
        let header = |name: &str| request.headers().get(name)?.to_str().ok();
        let token = header(AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix("Bearer ")).or(header("x-api-key"));
        let is_ours = |token: &str| {
            aws_lc_rs::constant_time::verify_slices_are_equal(token.as_bytes(), self.token.as_bytes()).is_ok()
        };
        let meter =
            self.meter.borrow().clone().filter(|meter| !meter.over.is_cancelled() && token.is_some_and(is_ours));
        let meter = meter.ok_or_else(|| refuse(403, "Only a running turn may call a model."))?;
        let route =
            if self.setup.passage.dialect == Dialect::Anthropic { "/v1/messages" } else { "/v1/chat/completions" };
        if request.method() != Method::POST || request.path() != route {
            return Err(refuse(404, "The gateway has no such route."));
        }
        let beta = header("anthropic-beta").map(String::from);
        let Ok(Ok(bytes)) = to_bytes_limited(BodyStream::new(request.take_payload()), BODY_BYTES).await else {
            return Err(refuse(413, "The request is too large."));
        };
        let mut body: Object =
            json::parse(&without_guards(&bytes)).map_err(|_| refuse(400, "The body is not JSON."))?;
        let model = self.models.iter().find(|model| body.get("model").is_some_and(|asked| asked == *model));
        let model = model.ok_or_else(|| refuse(403, "This agent may not call that model."))?;
        confine(&mut body).map_err(|why| refuse(403, why))?;
        let sampling = [("temperature", meter.params.temperature), ("top_p", meter.params.top_p)];
        body.extend(sampling.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))));

        let number =
            meter.begin(model, CALLS).ok_or_else(|| refuse(403, &format!("The turn has made {CALLS} calls.")))?;
        let limit = self.setup.config.max_turn_tokens;
        if meter.tokens() >= limit as u64 {
            let why = format!("The turn has used its {limit} tokens ({}.max_turn_tokens).", self.setup.table());
            let error = failure(ErrorKind::Fatal, "AGENT_TOKEN_LIMIT", why);
            return Err(refusal(meter.call(number).failure.insert(error), true));
        }
        let guess = Usage { input_tokens: count(prompt_bytes(&body)), estimated: true, ..Usage::default() };
        let (outputs, transcript) = self.setup.passage.send(body, beta.as_deref());
        let setup = self.setup.clone();
        let mut relay = Relay { outputs, transcript, setup, meter, number, usage: guess, written: 0, end: None };

        let first = match relay.next().await {
            Some(Err(error)) => {
                // omp would try six times in silence, for 15 s, while another model is at hand.
                let moves_on = Some(model) != self.models.last() && relay.meter.failures_in_a_row(model) > 1;
                return Err(refusal(&error, moves_on));
            }
            first => first,
        };
        let rest = stream::unfold(Some(relay), async |relay| {
            let mut relay = relay?;
            Some(match relay.next().await? {
                Ok(bytes) => (Ok(bytes), Some(relay)),
                Err(error) if error.kind == ErrorKind::Truncated => {
                    // What came before the cut is written out first.
                    tokio::task::yield_now().await;
                    (Err(error), None)
                }
                Err(error) => (Ok(format!("event: error\ndata: {}\n\n", describe(&error).1).into()), None),
            })
        });
        let mut response = Response::build(StatusCode::OK);
        response.insert_header((CONTENT_TYPE, "text/event-stream"));
        Ok(response.body(BodyStream::new(stream::iter(first).chain(rest))).map_into_boxed_body())
    }
}

/// One call on its way back. The meter has its usage before omp has its bytes.
struct Relay {
    outputs: OutputStream,
    transcript: Transcript,
    setup: Arc<Setup>,
    meter: Rc<Meter>,
    number: usize,
    usage: Usage,
    /// The size of the output, for a call that gets no count.
    written: usize,
    end: Option<Result<(), ProducerError>>,
}

impl Relay {
    async fn next(&mut self) -> Option<Result<Bytes, ProducerError>> {
        let over = self.meter.over.clone();
        let read = poll_fn(|cx| {
            while self.end.is_none()
                && self.transcript.borrow().len() < BURST_BYTES
                && let Poll::Ready(output) = self.outputs.poll_next_unpin(cx)
            {
                self.observe(output.unwrap_or_else(|| Err(ProducerError::truncated())));
            }
            if self.end.is_none() && self.transcript.borrow().is_empty() { Poll::Pending } else { Poll::Ready(()) }
        });
        if over.run_until_cancelled(read).await.is_none() {
            return Some(Err(ProducerError::truncated()));
        }
        let bytes = self.transcript.take();
        if bytes.is_empty() {
            return self.end.clone()?.err().map(Err);
        }
        let mut call = self.meter.call(self.number);
        call.usage = self.usage;
        if call.usage.estimated {
            call.usage.output_tokens = count(self.written);
        }
        call.usage.cost_usd = call.usage.cost_usd.or(self.setup.price(&call.model).map(|price| price.of(&call.usage)));
        Some(Ok(bytes.into()))
    }

    fn observe(&mut self, output: Result<Output, ProducerError>) {
        match output {
            Ok(Output::Event(Event::Usage { usage })) => {
                self.usage = Usage { estimated: usage.completion_tokens == 0, ..Usage::from(&*usage) };
            }
            Ok(Output::Event(event)) => self.written += event.size(),
            Ok(Output::Model(name)) => self.meter.call(self.number).reported_model = Some(name),
            Ok(Output::Done { .. }) => self.end = Some(Ok(())),
            Ok(_) => {}
            Err(error) => {
                let mut call = self.meter.call(self.number);
                tracing::warn!(model = call.model, code = error.kind.code(), "an agent's call to its model failed");
                self.end = Some(Err(call.failure.insert(error).clone()));
            }
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.meter.call(self.number).ended = true;
    }
}

fn count(bytes: usize) -> u32 {
    tokens_in(bytes).try_into().unwrap_or(u32::MAX)
}

/// A failure in words by which omp knows its class. The provider's own words may quote the key, so they stay here.
fn describe(error: &ProducerError) -> (u16, Value) {
    let (status, kind, hint) = match error.kind {
        ErrorKind::RateLimited => (429, "rate_limit_error", "rate limit exceeded"),
        ErrorKind::ContextTooLong => (400, "invalid_request_error", "context_length_exceeded"),
        ErrorKind::Denied => (403, "permission_error", "forbidden"),
        ErrorKind::BadRequest | ErrorKind::Filtered | ErrorKind::TooLarge | ErrorKind::Fatal => {
            (400, "invalid_request_error", "invalid request")
        }
        ErrorKind::Unavailable
        | ErrorKind::Timeout
        | ErrorKind::Truncated
        | ErrorKind::Malformed
        | ErrorKind::Retryable => (503, "server_error", "service unavailable"),
    };
    (status, json!({ "type": "error", "error": { "type": kind, "message": format!("{} ({hint})", error.message) } }))
}

/// With `is_final`, omp does not call this model again, and may still fall back.
fn refusal(error: &ProducerError, is_final: bool) -> Box<Answer> {
    let (status, body) = describe(error);
    let mut response = Response::build(StatusCode::from_u16(status).expect("the statuses are fixed"));
    response.insert_header((CONTENT_TYPE, "application/json"));
    if is_final {
        response.insert_header(("x-should-retry", "false"));
    } else if let Some(wait) = error.retry_after {
        response.insert_header(("retry-after-ms", wait.as_millis().to_string()));
    }
    response.body(body.to_string()).map_into_boxed_body().into()
}

fn refuse(status: u16, why: &str) -> Box<Answer> {
    let mut response = refusal(&ProducerError::new(ErrorKind::BadRequest, why), true);
    *response.status_mut() = StatusCode::from_u16(status).expect("the statuses are fixed");
    response
}
