//! The streams of OpenAI-compatible servers.

use serde_json::{Value, json};
use turnd::producer::{ErrorKind, Output};

use super::{Run, run, run_with};
use crate::support::upstream::{End, Script};

fn delta(delta: Value) -> String {
    json!({ "model": "m-1", "choices": [{ "index": 0, "delta": delta, "finish_reason": "" }], "usage": null })
        .to_string()
}

fn text(text: &str) -> String {
    delta(json!({ "content": text }))
}

fn finish(reason: &str) -> String {
    json!({ "choices": [{ "finish_reason": reason }] }).to_string()
}

fn tool(index: Option<u32>, id: &str, name: &str, arguments: &str) -> String {
    delta(json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] }))
}

async fn until_done(chunks: &[String]) -> Run {
    run("openai", Script::events(chunks.iter().map(String::as_str).chain(["[DONE]"])).end(End::Hang)).await
}

fn calls(run: &Run) -> Value {
    run.all("tool_call", "call").iter().map(|call| json!([call["toolName"], call["args"]])).collect()
}

#[tokio::test]
async fn a_usual_answer() {
    let usage = json!({ "choices": [], "usage": {
        "prompt_tokens": 31, "completion_tokens": 7, "cost": 1.5e-7,
        "prompt_tokens_details": { "cached_tokens": 20 }, "completion_tokens_details": { "reasoning_tokens": 3 },
    }});
    let run = until_done(&[
        r#"{"model":"","choices":[]}"#.into(),
        delta(json!({ "role": "assistant", "content": null })),
        delta(json!({ "reasoning": "hm", "reasoning_content": "" })),
        text("Hi"),
        delta(json!({ "refusal": ", no" })),
        finish("stop"),
        usage.to_string(),
    ])
    .await;
    assert_eq!((&run.outputs[0], run.outputs.len()), (&Output::Model("m-1".into()), 5));
    assert_eq!((run.all("reasoning", "text"), run.text()), (vec![json!("hm")], "Hi, no".into()));
    let counts = json!({
        "promptTokens": 31, "completionTokens": 7, "reasoningTokens": 3, "cacheReadTokens": 20, "providerCostUsd": 1.5e-7,
    });
    assert_eq!((run.all("usage", "usage"), run.finish_reason()), (vec![counts], Some("stop")));
}

#[tokio::test]
async fn running_totals_come_when_they_change_and_after_the_last_text() {
    let counted = |tokens: u32| {
        json!({ "choices": [{ "delta": { "content": "a" } }], "usage": { "completion_tokens": tokens } }).to_string()
    };
    let run = until_done(&[counted(0), counted(1), counted(1), counted(2), text("b")]).await;
    let kinds: Vec<_> = run.events().map(|event| event.kind()).collect();
    assert_eq!(kinds, ["text", "text", "usage", "text", "text", "usage", "text", "usage"]);
    assert_eq!(run.all("usage", "usage")[2]["completionTokens"], 2);
}

#[tokio::test]
async fn after_a_finish_reason_any_end_will_do() {
    for end in [End::Clean, End::Reset, End::Hang] {
        let mut script = Script::events([text("Hi"), finish("eos")]).end(end);
        script.body.push(br#"data: {"usage":{"prom"#.into());
        assert_eq!(run("openai", script).await.finish_reason(), Some("eos"), "{end:?}");
    }
}

#[tokio::test]
async fn done_without_a_finish_reason_is_whole_unless_the_setting_is_strict() {
    assert_eq!(until_done(&[text("Hi")]).await.finish_reason(), None);
    let strict = run_with("openai", "require_finish_reason = true", Script::events([&text("Hi"), "[DONE]"])).await;
    assert_eq!(strict.kind(), ErrorKind::Truncated);
}

#[tokio::test]
async fn an_empty_answer_needs_a_reason() {
    assert_eq!(until_done(&[]).await.kind(), ErrorKind::Malformed);
    assert_eq!(until_done(&[text(""), finish("stop")]).await.kind(), ErrorKind::Malformed);
    for reason in ["length", "content_filter"] {
        assert_eq!(until_done(&[finish(reason)]).await.finish_reason(), Some(reason));
    }
}

#[tokio::test]
async fn some_finish_reasons_are_failures() {
    for reason in ["error", "insufficient_system_resource", "aborted"] {
        let run = until_done(&[text("Hi"), finish(reason)]).await;
        assert_eq!((run.text(), run.kind()), ("Hi".into(), ErrorKind::Unavailable));
    }
}

#[tokio::test]
async fn tool_calls_are_put_together_however_they_are_numbered() {
    let (zero, one) = (Some(0), Some(1));
    let (open, close) = (r#"{"x":"#, "1}");
    let streams = [
        [tool(zero, "a", "f", open), tool(one, "b", "g", ""), tool(zero, "", "", close)],
        [tool(zero, "a", "f", open), tool(zero, "a", "f", close), tool(zero, "b", "g", "{}")],
        [tool(None, "a", "f", open), tool(None, "", "", close), tool(None, "b", "g", "")],
        [tool(zero, "", "f", open), tool(one, "", "g", ""), tool(zero, "", "", close)],
    ];
    for stream in streams {
        let run = until_done(&[&stream[..], &[finish("stop")]].concat()).await;
        assert_eq!((calls(&run), run.finish_reason()), (json!([["f", { "x": 1 }], ["g", {}]]), Some("tool_calls")));
        let all = run.all("tool_call", "call");
        assert_ne!(all[0]["toolCallId"], all[1]["toolCallId"]);
    }
}

#[tokio::test]
async fn halves_are_joined_in_arguments() {
    let halves = [tool(None, "a", "f", r#"{"x":"HIGH"#), tool(None, "", "", r#"LOW"}"#)];
    let run = until_done(&halves.map(|half| half.replace("HIGH", r"\ud83d").replace("LOW", r"\ude00"))).await;
    assert_eq!(calls(&run), json!([["f", { "x": "😀" }]]));
}

#[tokio::test]
async fn a_call_that_was_cut_is_never_yielded() {
    let (whole, cut, bare) = (tool(None, "a", "f", "{}"), tool(None, "b", "g", "{\"x"), tool(None, "c", "h", ""));
    let short = until_done(&[whole.clone(), cut.clone(), bare, finish("length")]).await;
    assert_eq!((calls(&short), short.finish_reason()), (json!([["f", {}]]), Some("length")));
    assert_eq!(until_done(&[cut]).await.kind(), ErrorKind::Malformed);
    let truncated = run("openai", Script::events([whole])).await;
    assert_eq!((calls(&truncated), truncated.kind()), (json!([]), ErrorKind::Truncated));
}

#[tokio::test]
async fn arguments_count_against_the_size_of_an_event() {
    let script = Script::events(vec![tool(Some(0), "a", "f", &"x".repeat(500)); 20]);
    assert_eq!(run_with("openai", "[limits]\nevent_bytes = 4096", script).await.kind(), ErrorKind::TooLarge);
}
