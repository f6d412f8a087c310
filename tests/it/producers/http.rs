//! The `http` producer.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use turnd::{
    model::{Event, Message, Params, Prompt, Role, TurnInput},
    producer::{Control, ControlError, ErrorKind, Output},
};

use super::{DONE, Run, call, call_with, producer, request, run, run_with};
use crate::support::upstream::{End, Script, Upstream};

const RESUMABLE: &str = "resumable = true";

fn at(text: &str, cursor: &str) -> Output {
    Output::Resumable(Event::text(text), cursor.into())
}

#[tokio::test]
async fn the_product_gets_the_whole_turn() {
    let mention = json!({ "path": "a.md", "name": "a" });
    let body =
        json!({ "threadId": "t", "model": "fast", "metadata": { "a": 1 }, "effort": "low", "mentions": [mention] });
    let input = TurnInput {
        prompt: Prompt::Text("hi".into()),
        prior_messages: vec![Message::plain(Role::User, "left out"), Message::plain(Role::Assistant, "kept")],
        system: Some("Be brief.".into()),
        params: Params { max_tokens: Some(5), ..Params::default() },
        context: json!({ "plan": "pro" }),
    };
    let mut call = call_with(body, input);
    (call.model, call.attempt, call.resume, call.omitted) = (None, 2, Some("c7".into()), 1);
    let expected = json!({
        "executionId": "acme:t:0", "turnId": call.turn.turn_id, "tenantId": "acme", "userId": "ada", "threadId": "t",
        "turnIndex": 0, "userMessageId": "u1", "startedAt": "1970-01-01T00:00:00Z", "model": "fast", "prompt": "hi",
        "priorMessages": [call.input.prior_messages[1]], "system": "Be brief.", "params": { "maxTokens": 5 },
        "context": { "plan": "pro" }, "metadata": { "a": 1 }, "attempt": 2, "resume": { "cursor": "c7" },
        "body": { "effort": "low", "mentions": [mention] },
    });
    assert_eq!(request("http", "", call).await.body, expected);
}

#[tokio::test]
async fn the_model_is_the_entrys_or_else_the_default() {
    let mut call = call("hi");
    assert_eq!(request("http", "", call.clone()).await.body["model"], "m");
    call.model = None;
    assert_eq!(request("http", "", call).await.body["model"], "default");
}

#[tokio::test]
async fn calls_share_a_connection_but_not_an_id() {
    let upstream = Upstream::start([Script::lines([DONE])]).await;
    let (producer, call) = (producer(&upstream.table("http")), call("hi"));
    for _ in 0..10 {
        Run::of(producer.produce(call.clone())).await.end.unwrap();
    }
    let requests = upstream.requests();
    assert_ne!(requests[0].headers["webhook-id"], requests[1].headers["webhook-id"]);
    // A call that starts while the last body is still being finished opens another connection.
    assert!(requests.iter().all(|request| request.connection < 5), "{requests:?}");
}

#[tokio::test]
async fn done_ends_the_attempt_even_if_the_body_goes_on() {
    let lines = [r#"{"type":"done","finishReason":"length"}"#, r#"{"type":"text","text":"late"}"#];
    let upstream = Upstream::start([Script::lines(lines).end(End::Hang)]).await;
    let run = Run::of(producer(&upstream.table("http")).produce(call("hi"))).await;
    assert_eq!(run, Run { outputs: vec![], end: Ok(Some("length".into())) });
    upstream.closed(1).await;
}

#[tokio::test]
async fn dropping_the_stream_closes_the_connection() {
    let upstream = Upstream::start([Script::lines([r#"{"type":"heartbeat"}"#]).end(End::Hang)]).await;
    let first = producer(&upstream.table("http")).produce(call("hi")).next().await;
    assert_eq!(first, Some(Ok(Output::Alive)));
    upstream.closed(1).await;
}

#[tokio::test]
async fn wrappers_are_opened_and_reserved_types_skipped() {
    let lines = [
        r#"{"kind":"event","event":{"type":"text","text":"a"},"cursor":"1"}"#,
        r#"{"type":"turn","turnId":5}"#,
        r#"{"type":"retract"}"#,
        r#"{"type":"session.run.completed"}"#,
        r#"{"kind":"tool_result","toolCallId":"c","toolName":"ls","outcome":{"ok":true}}"#,
        r#"{"type":"chart","kind":"event","seq":9,"cursor":"2"}"#,
        r#"{"type":"text","text":"b","cursor":"3"}"#,
        r#"{"kind":"event","event":{"type":"done"}}"#,
    ];
    let expected = [
        json!({ "type": "text", "text": "a" }),
        json!({ "type": "tool_result", "toolCallId": "c", "toolName": "ls", "outcome": { "ok": true } }),
        json!({ "type": "chart", "kind": "event" }),
        json!({ "type": "text", "text": "b" }),
    ];
    for (settings, cursors) in [("", vec![]), (RESUMABLE, vec!["1", "2", "3"])] {
        let run = run_with("http", settings, Script::lines(lines)).await;
        assert_eq!((run.json(), run.finish_reason()), (expected.to_vec(), None));
        let found = run.outputs.iter().filter_map(|o| if let Output::Resumable(_, at) = o { Some(at) } else { None });
        assert_eq!(found.collect::<Vec<_>>(), cursors);
    }
}

#[tokio::test]
async fn a_line_that_is_no_event_fails_the_attempt() {
    let lines = [
        "Traceback (most recent call last):",
        r#"["text","a",null]"#,
        r#"{"text":"a"}"#,
        r#"{"type":"text","text":7}"#,
        r#"{"type":"text","text":"a","cursor":7}"#,
    ];
    for line in lines {
        let run = run_with("http", RESUMABLE, Script::lines([line, DONE])).await;
        assert_eq!(run.kind(), ErrorKind::Malformed, "{line}");
        assert!(run.error().detail.as_ref().unwrap().contains(line));
    }
}

#[tokio::test]
async fn an_error_event_keeps_its_code_but_not_its_secrets() {
    let fail = async |data| run("http", Script::lines([json!({ "type": "error", "data": data })])).await;
    let run = fail(json!({ "message": "No db at 10.0.0.7:5432", "code": "DB_DOWN", "retryable": true })).await;
    let error = run.error();
    assert_eq!((error.kind, &*error.message), (ErrorKind::Retryable, "No db at [hidden]"));
    assert_eq!(error.code.as_deref(), Some("DB_DOWN"));
    assert_eq!(fail(json!({ "code": "CONTEXT_TOO_LONG" })).await.kind(), ErrorKind::ContextTooLong);
    assert_eq!(fail(json!(7)).await.kind(), ErrorKind::Fatal);
    assert!(fail(json!({ "message": "word ".repeat(9999) })).await.error().message.len() < 1100);
}

#[tokio::test]
async fn halves_are_joined_across_usage_heartbeats_and_empty_deltas() {
    let lines = [
        r#"{"type":"text","text":"a\ud83d","by":"x"}"#,
        r#"{"type":"usage","usage":{"promptTokens":1}}"#,
        r#"{"type":"heartbeat"}"#,
        r#"{"type":"text","text":""}"#,
        r#"{"type":"text","text":"\ude00 \ude00 \ud83d","by":"x"}"#,
        r#"{"type":"reasoning","text":"\ude00"}"#,
        r#"{"type":"text","text":"\ud83d"}"#,
    ];
    let run = run("http", Script::lines(lines)).await;
    assert_eq!(run.text(), "a😀 \u{fffd} \u{fffd}\u{fffd}");
    assert_eq!((run.all("reasoning", "text"), run.kind()), (vec![json!("\u{fffd}")], ErrorKind::Truncated));
}

#[tokio::test]
async fn a_cursor_never_stands_between_two_halves() {
    let lines = [
        r#"{"type":"text","text":"a\ud83d","cursor":"1"}"#,
        r#"{"type":"usage","usage":{},"cursor":"2"}"#,
        r#"{"type":"text","text":"\ude00","cursor":"3"}"#,
        r#"{"type":"text","text":"b\ud83d","cursor":"4"}"#,
    ];
    let usage = Output::Event(Event::Usage { usage: Default::default() });
    let broken = run_with("http", RESUMABLE, Script::lines(lines).end(End::Reset)).await;
    assert_eq!(broken.outputs, [usage, at("a😀", "3")]);
    for last in [DONE, r#"{"type":"error"}"#] {
        let ended = run_with("http", RESUMABLE, Script::lines(lines.into_iter().chain([last]))).await;
        assert_eq!(ended.outputs[2..], [at("b\u{fffd}", "4")]);
    }
}

#[tokio::test]
async fn control_messages_go_to_the_control_url() {
    let upstream = Upstream::start([Script::default(), Script::status(500, "hunter2")]).await;
    let (table, turn) = (upstream.table("http"), call("hi").turn);
    let without = producer(&table).control(&turn, &Control::Cancel).await;
    assert!(matches!(without, Err(ControlError::Unsupported)));

    let producer = producer(&format!("{table}control_url = '{}/control'", upstream.url()));
    let answer = serde_json::from_value(json!({ "id": "q", "outcome": "accepted", "data": { "a": 1 } })).unwrap();
    producer.control(&turn, &Control::Answer(answer)).await.unwrap();
    let expected = json!({
        "type": "answer", "id": "q", "outcome": "accepted", "data": { "a": 1 },
        "executionId": "acme:t:0", "turnId": turn.turn_id, "tenantId": "acme", "threadId": "t",
    });
    let request = upstream.requests().remove(0);
    assert_eq!((&*request.target, request.body), ("/control", expected));

    let refused = format!("{:?}", producer.control(&turn, &Control::Cancel).await.unwrap_err());
    assert!(refused.contains("HTTP 500") && !refused.contains("hunter2"), "{refused}");
}

#[tokio::test]
async fn check_connects_and_sends_nothing() {
    let upstream = Upstream::start([Script::default()]).await;
    producer(&upstream.table("http")).check(Duration::from_secs(30)).await.unwrap();
    upstream.closed(1).await;
    assert!(upstream.requests().is_empty());
}
