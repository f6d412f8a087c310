//! A turn's spans and metrics, named as in version 1.41 of OpenTelemetry's conventions for generative AI.

use std::{collections::HashMap, sync::Arc, time::Instant};

use jiff::Timestamp;
use opentelemetry::{Array, ContextGuard, KeyValue, Value};
use serde_json::json;

use super::{Engine, catalog::Route};
use crate::{
    config::{Config, DEFAULT_MODEL, ProducerConfig},
    model::{Event, Receipt, TokenCounts, TurnInfo},
    producer::{Call, Output, ProducerError},
    store::journal::Slot,
    telemetry::{
        metrics::METRICS,
        trace::{CAPTURES_CONTENT, Carrier, Context, Span, Subject},
    },
};

/// Bounds on what a producer or a client can put into a trace.
const OPEN_TOOLS: usize = 256;
const NAME_BYTES: usize = 256;
const CONTENT_BYTES: usize = 16 << 10;

/// Begins a turn's span. That comes before the admission, whose commit stores its id, and it keeps this name if no
/// turn comes of the request.
pub fn begin(slot: &Slot, parent: &Context) -> Span {
    let subject = Subject { tenant: slot.tenant.to_string(), turn: slot.turn.0 };
    let span = Span::start("internal", &parent.with_value(subject));
    span.describe(|| {
        let tenant = KeyValue::new("turnd.tenant.id", slot.tenant.to_string());
        ("admission".into(), [tenant, KeyValue::new("gen_ai.conversation.id", slot.thread.to_string())])
    });
    span
}

/// Begins the span of a turn that is taken over, in the trace of the span `before` it.
pub fn take_over(slot: &Slot, before: &Carrier, crashed: bool) -> Span {
    let cause = [KeyValue::new("turnd.takeover", if crashed { "crash" } else { "adoption" })];
    METRICS.takeovers.add(1, &cause);
    let before = before.context();
    let span = begin(slot, &before);
    span.link(&before);
    span.set(|| cause);
    span
}

/// What telemetry says of one entry of a chain.
pub struct Callee {
    model: Arc<str>,
    labels: Vec<KeyValue>,
    server: Vec<KeyValue>,
}

impl Callee {
    pub fn new(config: &Config, producer: &str, model: Option<&str>) -> Self {
        let (provider, url) = match config.producers.get(producer) {
            Some(ProducerConfig::Openai(it)) => ("openai", it.base_url.as_ref()),
            Some(ProducerConfig::Anthropic(it)) => ("anthropic", it.base_url.as_ref()),
            Some(ProducerConfig::Http(it)) => (producer, Some(&it.url)),
            _ => (producer, None),
        };
        let model = Arc::<str>::from(model.unwrap_or(producer));
        let labels = vec![
            KeyValue::new("gen_ai.operation.name", "chat"),
            KeyValue::new("gen_ai.provider.name", Arc::<str>::from(provider)),
            KeyValue::new("gen_ai.request.model", model.clone()),
            KeyValue::new("turnd.producer", Arc::<str>::from(producer)),
        ];
        let host = url.and_then(|url| url.host_str()).map(|host| KeyValue::new("server.address", host.to_owned()));
        let port = url.and_then(|url| url.port_or_known_default());
        let server = host.into_iter().chain(port.map(|port| KeyValue::new("server.port", i64::from(port)))).collect();
        Self { model, labels, server }
    }

    fn labels_with(&self, more: Option<KeyValue>) -> Vec<KeyValue> {
        self.labels.iter().cloned().chain(more).collect()
    }
}

/// The telemetry of a turn that runs on this node.
pub struct TurnTrace {
    attempt: Option<Box<Attempt>>,
    span: Span,
    /// The name of its `[models]` table.
    agent: KeyValue,
    /// When it was admitted, until it has shown something.
    waiting_since: Option<Timestamp>,
    /// The last code that a producer made up, and the class that stands for it in a label.
    own_code: Option<(String, &'static str)>,
}

struct Attempt {
    tools: HashMap<String, Span>,
    span: Span,
    callee: Arc<Callee>,
    started: Instant,
    has_output: bool,
    usage: Option<Box<TokenCounts>>,
}

impl TurnTrace {
    pub fn new(span: Span, info: &TurnInfo, route: Option<&Route>, is_new: bool) -> Self {
        METRICS.running.add(1, &[]);
        let name = match (route, info.request.model.as_deref()) {
            (None, _) => "_OTHER".into(),
            (_, None) => DEFAULT_MODEL.into(),
            (_, Some(name)) => Value::from(name.trim().to_owned()),
        };
        let agent = KeyValue::new("gen_ai.agent.name", name);
        span.describe(|| {
            let attributes = [
                agent.clone(),
                KeyValue::new("gen_ai.operation.name", "invoke_agent"),
                KeyValue::new("gen_ai.provider.name", "turnd"),
                KeyValue::new("turnd.turn.id", info.turn_id.to_string()),
                KeyValue::new("turnd.execution.id", info.execution_id.clone()),
            ];
            (format!("invoke_agent {}", agent.value), attributes)
        });
        Self { attempt: None, span, agent, waiting_since: is_new.then_some(info.started_at), own_code: None }
    }

    pub fn context(&self) -> Context {
        self.span.context().clone()
    }

    pub fn enter(&self) -> ContextGuard {
        self.span.enter()
    }

    /// Begins an attempt's span, and makes it current.
    pub fn call(&mut self, callee: &Arc<Callee>, call: &Call) -> ContextGuard {
        let span = Span::start("client", self.span.context());
        span.describe(|| {
            let request = [
                KeyValue::new("gen_ai.request.stream", true),
                KeyValue::new("turnd.attempt", i64::from(call.attempt)),
                KeyValue::new("turnd.resumed", call.resume.is_some()),
            ];
            let most = call.input.params.max_tokens.map(|it| KeyValue::new("gen_ai.request.max_tokens", i64::from(it)));
            let about = callee.labels.iter().chain(&callee.server).cloned();
            (format!("chat {}", callee.model), about.chain(request).chain(most))
        });
        let (callee, started) = (callee.clone(), Instant::now());
        let attempt = Attempt { tools: HashMap::new(), span, callee, started, has_output: false, usage: None };
        self.attempt.insert(attempt.into()).span.enter()
    }

    /// Makes the attempt current while its producer may yet be sending requests. Tokens do not pay for that.
    pub fn enter_attempt(&self) -> Option<ContextGuard> {
        self.attempt.as_ref().filter(|attempt| !attempt.has_output).map(|attempt| attempt.span.enter())
    }

    #[inline]
    pub fn output(&mut self, output: &Output) {
        let is_token = matches!(output, Output::Event(it) | Output::Resumable(it, _) if is_delta(it));
        if !is_token || self.attempt.as_ref().is_some_and(|attempt| !attempt.has_output) {
            self.milestone(output);
        }
    }

    fn milestone(&mut self, output: &Output) {
        let Some(attempt) = &mut self.attempt else { return };
        if let Output::Event(event) | Output::Resumable(event, _) = output
            && !attempt.has_output
            && (is_delta(event) || matches!(event, Event::ToolCall { .. } | Event::Interaction { .. }))
        {
            attempt.first_output();
            if let Some(admitted) = self.waiting_since.take() {
                let waited = Timestamp::now().duration_since(admitted).as_secs_f64().max(0.0);
                METRICS.turn_first_token.record(waited, std::slice::from_ref(&self.agent));
            }
        }
        if attempt.span.is_recorded() {
            attempt.note(output);
        }
    }

    /// Ends the attempt's span. Without an `error`, it was whole or was stopped.
    pub fn hang_up(&mut self, error: Option<&ProducerError>) {
        let Some(attempt) = self.attempt.take() else { return };
        let class = error.map(|error| error.kind.code());
        let labels = attempt.callee.labels_with(class.map(|class| KeyValue::new("error.type", class)));
        METRICS.attempt_duration.record(attempt.started.elapsed().as_secs_f64(), &labels);
        class.inspect(|class| attempt.span.fail(class));
        if let Some(error) = error {
            self.own_code = error.code.clone().zip(class);
        }
        attempt.span.set(|| {
            let counts = attempt.usage.iter().flat_map(|usage| {
                [
                    ("gen_ai.usage.input_tokens", Some(usage.prompt_tokens)),
                    ("gen_ai.usage.output_tokens", Some(usage.completion_tokens)),
                    ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
                    ("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens),
                    ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
                ]
            });
            counts.filter_map(|(key, count)| Some(KeyValue::new(key, i64::from(count?))))
        });
    }

    pub fn settled(&self, engine: &Engine, info: &TurnInfo, route: Option<&Route>, receipt: &Receipt) {
        let status = KeyValue::new("turnd.status", if receipt.gated { "gated" } else { receipt.status.as_str() });
        let mut labels = vec![self.agent.clone(), status.clone()];
        if let Some(failure) = &receipt.error {
            let own = self.own_code.as_ref().filter(|(code, _)| *code == failure.code);
            let class = own.map_or(&*failure.code, |(_, class)| class);
            labels.push(KeyValue::new("error.type", class.to_owned()));
            self.span.fail(class);
        }
        METRICS.turn_duration.record(receipt.duration_ms as f64 / 1000.0, &labels);

        let failover = receipt.attribution.model_failover.as_ref();
        let used_fallback = failover.is_some_and(|it| it.used_fallback);
        if used_fallback {
            METRICS.failovers.add(1, std::slice::from_ref(&self.agent));
        }
        for attempt in failover.iter().flat_map(|it| &it.attempts) {
            let Some(callee) = route.and_then(|route| route.callee(&attempt.model)) else { continue };
            for (kind, count) in [("input", attempt.usage.input_tokens), ("output", attempt.usage.output_tokens)] {
                if count > 0 {
                    let labels = callee.labels_with(Some(KeyValue::new("gen_ai.token.type", kind)));
                    METRICS.tokens.record(count.into(), &labels);
                }
            }
        }

        self.span.set(|| {
            let served = receipt.attribution.served_model.clone().map(|it| KeyValue::new("turnd.served_model", it));
            [status, KeyValue::new("turnd.used_fallback", used_fallback)].into_iter().chain(served)
        });
        if *CAPTURES_CONTENT {
            self.span.set(|| content(engine, info, receipt));
        }
    }
}

impl Drop for TurnTrace {
    fn drop(&mut self) {
        METRICS.running.add(-1, &[]);
    }
}

impl Attempt {
    fn first_output(&mut self) {
        self.has_output = true;
        let waited = self.started.elapsed().as_secs_f64();
        METRICS.attempt_first_token.record(waited, &self.callee.labels);
        self.span.set(|| [KeyValue::new("gen_ai.response.time_to_first_chunk", waited)]);
    }

    fn note(&mut self, output: &Output) {
        match output {
            Output::Event(event) | Output::Resumable(event, _) => self.note_event(event),
            Output::Model(name) => self.span.set(|| [KeyValue::new("gen_ai.response.model", clip(name, NAME_BYTES))]),
            Output::Done { finish_reason } => {
                let reason = clip(finish_reason.as_deref().unwrap_or("stop"), NAME_BYTES);
                let reasons = Value::Array(Array::String(vec![reason.into()]));
                self.span.set(|| [KeyValue::new("gen_ai.response.finish_reasons", reasons)]);
            }
            _ => {}
        }
    }

    fn note_event(&mut self, event: &Event) {
        match event {
            Event::Usage { usage } => self.usage = Some(usage.clone()),
            Event::ToolCall { call } if self.tools.len() < OPEN_TOOLS => {
                self.tools.entry(clip(&call.tool_call_id, NAME_BYTES)).or_insert_with_key(|id| {
                    let (span, name) =
                        (Span::start("internal", self.span.context()), clip(&call.tool_name, NAME_BYTES));
                    let attributes = [
                        KeyValue::new("gen_ai.operation.name", "execute_tool"),
                        KeyValue::new("gen_ai.tool.name", name.clone()),
                        KeyValue::new("gen_ai.tool.call.id", id.clone()),
                    ];
                    span.describe(|| (format!("execute_tool {name}"), attributes));
                    span
                });
            }
            Event::ToolResult(result) => {
                let ended = self.tools.remove(&clip(&result.tool_call_id, NAME_BYTES));
                if let Some(span) = ended.filter(|_| !result.outcome.ok) {
                    span.fail("TOOL_FAILED");
                }
            }
            _ => {}
        }
    }
}

fn is_delta(event: &Event) -> bool {
    matches!(event, Event::Text(_) | Event::Reasoning(_))
}

fn clip(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].into()
}

/// The user's text and the answer, redacted as they are when stored.
fn content(engine: &Engine, info: &TurnInfo, receipt: &Receipt) -> [KeyValue; 2] {
    let parts = |text: &str| json!([{ "type": "text", "content": clip(text, CONTENT_BYTES) }]);
    let mut prompt = info.request.content.clone();
    engine.redactor.text(&mut prompt);
    let finish_reason = receipt.finish_reason.as_deref().unwrap_or("error");
    let input = json!([{ "role": "user", "parts": parts(&prompt) }]);
    let output = json!([{ "role": "assistant", "parts": parts(&receipt.final_text), "finish_reason": finish_reason }]);
    [
        KeyValue::new("gen_ai.input.messages", input.to_string()),
        KeyValue::new("gen_ai.output.messages", output.to_string()),
    ]
}
