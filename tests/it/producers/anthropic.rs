//! The streams of the Messages API.

use serde_json::{Value, json};
use turnd::producer::{ErrorKind, Output};

use super::{Run, run};
use crate::support::upstream::{End, Script};

fn block(index: u32, block: Value) -> Value {
    json!({ "type": "content_block_start", "index": index, "content_block": block })
}

fn delta(index: u32, kind: &str, key: &str, value: &str) -> Value {
    json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, key: value } })
}

fn message(content: &[Value], stop_reason: &str) -> Vec<Value> {
    let usage = json!({
        "input_tokens": 30, "output_tokens": 1, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 5,
    });
    let start = json!({ "type": "message_start", "message": { "model": "m-1", "usage": usage } });
    let usage = json!({ "output_tokens": 9, "input_tokens": null });
    let end = json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage });
    [&[start], content, &[end, json!({ "type": "message_stop" })]].concat()
}

async fn answer(content: &[Value], stop_reason: &str) -> Run {
    run("anthropic", Script::events(message(content, stop_reason)).end(End::Hang)).await
}

#[tokio::test]
async fn a_usual_answer() {
    let content = [
        block(0, json!({ "type": "thinking", "thinking": "" })),
        delta(0, "thinking_delta", "thinking", "hm"),
        delta(0, "signature_delta", "signature", "abc"),
        json!({ "type": "ping" }),
        json!({ "type": "from_the_future", "delta": 7, "index": "x" }),
        block(1, json!({ "type": "text", "text": "H" })),
        delta(1, "text_delta", "text", "i"),
        block(2, json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} })),
        delta(2, "input_json_delta", "partial_json", "{}"),
        block(3, json!({ "type": "tool_use", "id": "a", "name": "f", "input": {} })),
        delta(3, "input_json_delta", "partial_json", "{\"x\":"),
        delta(3, "input_json_delta", "partial_json", "1}"),
        block(4, json!({ "type": "tool_use", "id": "b", "name": "g", "input": {} })),
    ];
    let run = answer(&content, "tool_use").await;
    let usage = |output: u32| {
        json!({ "type": "usage", "usage": {
            "promptTokens": 135, "completionTokens": output, "cacheReadTokens": 100, "cacheWriteTokens": 5,
        }})
    };
    let expected = [
        usage(0),
        json!({ "type": "reasoning", "text": "hm" }),
        json!({ "type": "text", "text": "H" }),
        json!({ "type": "text", "text": "i" }),
        usage(9),
        json!({ "type": "tool_call", "call": { "toolCallId": "a", "toolName": "f", "args": { "x": 1 } } }),
        json!({ "type": "tool_call", "call": { "toolCallId": "b", "toolName": "g", "args": {} } }),
        usage(9),
    ];
    assert_eq!(run.json(), expected);
    assert_eq!((&run.outputs[0], run.finish_reason()), (&Output::Model("m-1".into()), Some("tool_calls")));
}

#[tokio::test]
async fn stop_reasons_are_spelt_as_openais() {
    let content = [delta(0, "text_delta", "text", "Hi")];
    for (theirs, ours) in [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("pause_turn", "length"),
        ("refusal", "content_filter"),
        ("novel", "novel"),
    ] {
        assert_eq!(answer(&content, theirs).await.finish_reason(), Some(ours));
    }
    assert_eq!(answer(&content, "schema_enforcement_failed").await.kind(), ErrorKind::Malformed);
    assert_eq!(answer(&[], "end_turn").await.kind(), ErrorKind::Malformed);
}

#[tokio::test]
async fn a_stop_reason_does_not_replace_message_stop() {
    let mut events = message(&[delta(0, "text_delta", "text", "Hi")], "end_turn");
    events.pop();
    assert_eq!(run("anthropic", Script::events(events)).await.kind(), ErrorKind::Truncated);
}

#[tokio::test]
async fn a_ping_is_no_sign_of_work() {
    assert_eq!(run("anthropic", Script::events([json!({ "type": "ping" })])).await.outputs, []);
}
