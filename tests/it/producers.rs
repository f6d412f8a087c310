//! Each producer, driven through its trait against a scripted upstream.

mod anthropic;
mod config;
mod cuts;
mod demo;
mod failures;
mod http;
mod openai;
mod requests;

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use serde_json::{Value, json};
use turnd::{
    config::Config,
    model::{Event, Prompt, TurnId, TurnInfo, TurnInput},
    producer::{self, Call, ErrorKind, Output, OutputStream, Producer, ProducerError},
};

use crate::support::upstream::{Request, Script, Upstream};

/// A variable that cargo sets and that can stand in for a key, since a test cannot safely set one of its own.
const KEY_ENV: &str = "api_key_env = 'CARGO_PKG_DESCRIPTION'";
const KEY: &str = env!("CARGO_PKG_DESCRIPTION");

const DONE: &str = r#"{"type":"done"}"#;

/// Makes the producer `p` from its table's keys, which other tables may follow.
fn try_producer(table: &str) -> anyhow::Result<Arc<dyn Producer>> {
    let config = Config::parse(&format!("[producers.p]\n{table}"))?;
    producer::from_config("p", &config.producers["p"], &config)
}

fn producer(table: &str) -> Arc<dyn Producer> {
    try_producer(table).unwrap()
}

fn call_with(request: Value, input: TurnInput) -> Call {
    let turn = TurnInfo {
        execution_id: "acme:t:0".into(),
        turn_id: TurnId::generate(),
        tenant_id: "acme".parse().unwrap(),
        user_id: Some("ada".parse().unwrap()),
        thread_id: "t".parse().unwrap(),
        turn_index: 0,
        user_message_id: Some("u1".into()),
        started_at: jiff::Timestamp::UNIX_EPOCH,
        request: serde_json::from_value(request).unwrap(),
        context: Value::Null,
    };
    Call::new(turn.into(), input.into(), Some("m".into()))
}

fn call(prompt: &str) -> Call {
    call_with(json!({ "threadId": "t" }), TurnInput { prompt: Prompt::Text(prompt.into()), ..TurnInput::default() })
}

/// All that an attempt yielded.
#[derive(Debug, PartialEq)]
struct Run {
    outputs: Vec<Output>,
    /// The finish reason, or the failure.
    end: Result<Option<String>, ProducerError>,
}

impl Run {
    async fn of(stream: OutputStream) -> Self {
        let items = tokio::time::timeout(Duration::from_secs(30), stream.collect::<Vec<_>>());
        let mut items = items.await.expect("the stream did not end");
        let end = items.pop().unwrap().map(|last| match last {
            Output::Done { finish_reason } => finish_reason,
            other => panic!("the stream ended with {other:?}"),
        });
        Self { outputs: items.into_iter().map(Result::unwrap).collect(), end }
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Event(event) | Output::Resumable(event, _) => Some(event),
            _ => None,
        })
    }

    /// The events as a client would get them.
    fn json(&self) -> Vec<Value> {
        let json = |event: &Event| {
            let mut line = Vec::new();
            event.write(&mut line);
            serde_json::from_slice(&line).unwrap()
        };
        self.events().map(json).collect()
    }

    /// What the events of one type have under a key.
    fn all(&self, kind: &str, key: &str) -> Vec<Value> {
        self.json().into_iter().filter(|event| event["type"] == kind).map(|event| event[key].clone()).collect()
    }

    fn text(&self) -> String {
        self.all("text", "text").iter().map(|text| text.as_str().unwrap()).collect()
    }

    fn finish_reason(&self) -> Option<&str> {
        self.end.as_ref().unwrap().as_deref()
    }

    fn error(&self) -> &ProducerError {
        self.end.as_ref().unwrap_err()
    }

    fn kind(&self) -> ErrorKind {
        self.error().kind
    }
}

async fn run(kind: &str, script: Script) -> Run {
    run_with(kind, "", script).await
}

async fn run_with(kind: &str, settings: &str, script: Script) -> Run {
    let upstream = Upstream::start([script]).await;
    Run::of(producer(&(upstream.table(kind) + settings)).produce(call("hi"))).await
}

/// The request that a producer makes of a call.
async fn request(kind: &str, settings: &str, call: Call) -> Request {
    let upstream = Upstream::start([Script::default()]).await;
    Run::of(producer(&(upstream.table(kind) + settings)).produce(call)).await;
    upstream.requests().remove(0)
}
