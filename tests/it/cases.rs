//! Every line of `tests/cases/upstream.jsonl`, from the upstream's bytes to what is streamed, replayed and stored.

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{
    Api, Database, Node, assert_has,
    upstream::{Script, Upstream},
};

#[derive(Deserialize)]
struct Case {
    name: String,
    producer: String,
    #[serde(flatten)]
    script: Script,
    expect: Value,
}

#[actix_web::test]
async fn each_upstream_response_gives_its_stream_message_and_receipt() {
    let (mut config, mut cases) = (String::new(), Vec::new());
    for (n, line) in include_str!("../cases/upstream.jsonl").lines().enumerate() {
        let Case { name, producer, script, expect } = serde_json::from_str(line).unwrap();
        // A failure before any output is tried once more.
        let upstream = Upstream::start([script.clone(), script]).await;
        config += &format!("[producers.p{n}]\n{}[models.{name:?}]\nchain = [\"p{n}/m\"]\n", upstream.table(&producer));
        cases.push((name, expect, upstream));
    }
    let database = Database::create().await;
    let node = Node::start(&database.url, &config).await;
    let api = node.tenant("acme").await;
    join_all(cases.iter().map(|(name, expect, _)| check(&api, name, expect))).await;
}

async fn check(api: &Api, name: &str, expect: &Value) {
    let thread = hex::encode(name);
    let mut live = api.chat(json!({ "threadId": thread, "content": "go", "model": name })).await;
    assert_eq!(live.finish().await, expect["status"], "{name}");
    let mut replay = api.replay(&live.turn, 0).await;
    replay.finish().await;
    assert_eq!(replay.log, live.log, "{name}");

    let (receipt, messages) = (api.receipt(&live.turn).await, api.messages(&thread).await);
    let parts = messages[1]["parts"].as_array().cloned().unwrap_or_default();
    for kind in ["text", "reasoning"] {
        let stored: String =
            parts.iter().filter(|part| part["type"] == kind).filter_map(|part| part["text"].as_str()).collect();
        assert_eq!([live.joined(kind), stored], [expect[kind].as_str().unwrap_or_default(); 2], "{name}");
    }
    assert_has(&receipt, json!({ "threadId": thread, "status": expect["status"], "finalText": expect["text"] }));
    if let Some(code) = expect.get("errorCode") {
        assert_eq!(&receipt["error"]["code"], code, "{name}");
    }
    if let Some(usage) = expect.get("usage") {
        assert_has(&receipt["usage"], usage.clone());
    }
    if let Some(secret) = expect["absent"].as_str() {
        assert!(!json!([live.log, receipt, messages]).to_string().contains(secret), "{name}");
    }
}
