//! Every line of `tests/cases/upstream.jsonl`, as far as a producer decides its result.

use serde::Deserialize;
use serde_json::Value;

use super::run;
use crate::support::upstream::Script;

#[derive(Deserialize)]
struct Case {
    name: String,
    producer: String,
    #[serde(flatten)]
    script: Script,
    expect: Value,
}

#[tokio::test]
async fn each_case_yields_its_text_its_usage_and_its_end() {
    for line in include_str!("../../cases/upstream.jsonl").lines() {
        let Case { name, producer, script, expect } = serde_json::from_str(line).unwrap();
        let run = run(&producer, script).await;
        assert_eq!(expect["status"], if run.end.is_ok() { "complete" } else { "error" }, "{name}");
        for kind in ["text", "reasoning"] {
            let text: String = run.all(kind, "text").iter().filter_map(Value::as_str).collect();
            assert_eq!(text, expect[kind].as_str().unwrap_or_default(), "{name}");
        }
        if let Some(code) = expect["errorCode"].as_str() {
            assert_eq!(run.kind().code(), code, "{name}");
        }
        if let Some(secret) = expect["absent"].as_str() {
            assert!(!format!("{run:?}").contains(secret), "{name}");
        }
        let usage = run.all("usage", "usage").pop().unwrap_or_default();
        let keys = [
            ("inputTokens", "promptTokens"),
            ("outputTokens", "completionTokens"),
            ("cacheReadTokens", "cacheReadTokens"),
        ];
        for (on_receipt, on_event) in keys {
            if let Some(count) = expect["usage"].get(on_receipt) {
                assert_eq!(&usage[on_event], count, "{name}");
            }
        }
    }
}
