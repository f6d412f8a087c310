//! With redaction on, a value outlasts the reconnect window nowhere.

use serde_json::{Value, json};

use crate::support::{World, assert_has, eventually};

const VALUES: [&str; 4] = ["ann@example.com", "078-05-1120", "4242 4242 4242 4242", "CASE-123456"];

#[track_caller]
fn assert_masked(shown: &Value) {
    let shown = shown.to_string();
    assert!(shown.contains("[REDACTED:") && VALUES.iter().all(|value| !shown.contains(value)), "{shown}");
}

#[actix_web::test]
async fn drafts_messages_receipts_and_hooks_are_masked_and_the_raw_log_goes() {
    let hooks = ["authorize", "context_gate", "before_turn", "transform_final_text", "turn_complete"];
    let keys: String = hooks.iter().map(|hook| format!("{hook} = \"{{product}}/{hook}\"\n")).collect();
    let redaction = "[redaction]\nreconnect_window = \"1s\"\npatterns = { case = 'CASE-\\d{6}' }";
    let World { api, product, database, node } = &World::with(&format!("{redaction}\n[hooks]\n{keys}")).await;
    product.always("/authorize", json!({ "ok": true }));
    product.always("/context_gate", json!({ "proceed": true }));
    product.on("/before_turn", async |call| {
        let echo = json!({ "prompt": call.body["data"]["prompt"] });
        call.reply(200, echo);
    });
    product.on("/transform_final_text", async |call| {
        let echo = json!({ "text": call.body["data"]["text"] });
        call.reply(200, echo);
    });

    let all = VALUES.join(", ");
    let mut stream = api.chat(json!({ "threadId": "t", "content": all, "metadata": { "note": all } })).await;
    let call = product.turn().await;
    assert_eq!(call.body["prompt"], all);
    call.send(json!({ "type": "reasoning", "text": all }))
        .send(json!({ "type": "notice", "text": all }))
        .send(json!({ "type": "tool_call", "call": { "toolCallId": "1", "toolName": "find", "args": { "q": all } } }))
        .send(json!({ "type": "tool_result", "toolCallId": "1", "outcome": { "ok": true, "result": [all] } }))
        .text("Write to ann@exam");
    stream.until_text("ann@exam").await;
    let draft = api.messages("t").await;
    assert_masked(&draft);
    assert!(!draft.to_string().contains("ann@"), "{draft}");

    call.text("ple.com now.").send(json!({ "type": "error", "data": { "message": format!("No luck with {all}") } }));
    stream.finish().await;
    assert_eq!(stream.text(), "Write to ann@example.com now.");
    let messages = api.messages("t").await;
    let masks = "[REDACTED:email], [REDACTED:ssn], [REDACTED:card], [REDACTED:case]";
    assert_has(&messages, json!([{ "content": masks }, { "content": "Write to [REDACTED:email] now." }]));
    assert_masked(&messages);
    assert_masked(&api.receipt(&stream.turn).await);
    assert_masked(&api.get("/api/threads").await.body);
    product.next("/turn_complete").await.reply(200, json!({}));
    for hook in hooks {
        assert_masked(&json!(product.calls(&format!("/{hook}"))));
    }

    api.post("/api/threads", json!({ "messages": [{ "role": "user", "content": all }], "metadata": { "a": all } }))
        .await
        .expect(200);
    for value in VALUES {
        eventually("the raw log to go", async || database.tables_holding(value).await.is_empty().then_some(())).await;
        assert!(!node.log().contains(value));
    }
    api.get(&format!("/api/chat/replay/{}", stream.turn)).await.refused(410, "REPLAY_EXPIRED");
}
