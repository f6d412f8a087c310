//! The seams as HTTP hooks, and the outbox behind `turn_complete`.

use std::collections::HashMap;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, World, api::Stream, assert_has, eventually};

async fn world(hooks: &[&str]) -> World {
    let keys: String = hooks.iter().map(|hook| format!("{hook} = \"{{product}}/{hook}\"\n")).collect();
    World::with(&format!("[hooks]\n{keys}")).await
}

fn saying(content: &str) -> Value {
    json!({ "threadId": "t", "content": content })
}

#[actix_web::test]
async fn the_authorize_hook_names_the_caller_or_refuses() {
    let World { product, node, database, .. } = &world(&["authorize"]).await;
    product.echo();
    let browser = Api::new(&node.url, "").with_header("cookie", "session=1");
    product.always("/authorize", json!({ "ok": false, "response": { "status": 402, "body": { "error": "Pay." } } }));
    assert_eq!(browser.post("/api/chat", saying("Hi")).await.expect(402), json!({ "error": "Pay." }));
    let asked =
        json!({ "intent": "turn", "threadId": "t", "headers": { "cookie": "session=1" }, "body": saying("Hi") });
    assert_has(&product.calls("/authorize")[0], json!({ "type": "authorize", "data": asked }));

    // A misspelt userId must not open the whole tenant.
    for broken in [json!({ "ok": true, "tenantId": "shop", "userID": "ada" }), json!({}), json!("yes")] {
        product.always("/authorize", broken);
        browser.post("/api/chat", saying("Hi")).await.refused(503, "HOOK_FAILED");
    }
    assert_eq!(database.count("threads").await, 0);

    let grant = json!({ "ok": true, "tenantId": "shop", "userId": "ada", "context": [1], "insertUserMessage": false });
    product.always("/authorize", grant);
    let mut stream = browser.say("t", "Hi").await;
    stream.finish().await;
    let caller = json!({ "tenantId": "shop", "userId": "ada", "context": [1], "userMessageId": null });
    assert_has(&product.calls("/turn")[0], caller);
    assert_has(&browser.messages("t").await, json!([{ "role": "assistant" }]));

    product.always("/authorize", json!({ "ok": true, "tenantId": "shop", "userId": "bob" }));
    browser.get(&format!("/api/chat/replay/{}", stream.turn)).await.refused(404, "NOT_FOUND");
    assert_has(
        &product.calls("/authorize").pop().unwrap()["data"],
        json!({ "intent": "replay", "turnId": stream.turn }),
    );
}

#[actix_web::test]
async fn the_gate_hook_stops_or_hands_off_and_neither_is_announced() {
    let World { api, product, database, .. } = &world(&["context_gate", "turn_complete"]).await;
    product.echo();
    for (proceed, status) in [(json!(false), 422), (json!("handoff"), 202)] {
        product.always("/context_gate", json!({ "proceed": proceed, "response": { "status": status, "body": [1] } }));
        assert_eq!(api.post("/api/chat", saying("Hi")).await.expect(status), json!([1]));
    }
    assert_eq!(database.count("outbox").await, 0);

    product.always("/context_gate", json!({ "proceed": true }));
    assert_eq!(api.say("t", "More").await.finish().await, "complete");
    let asked = json!({ "executionId": "acme:t:2", "prompt": "More", "priorMessages": [{ "content": "Hi" }, {}] });
    assert_has(&product.calls("/context_gate")[2]["data"], asked);
    assert_eq!(product.calls("/turn").len(), 1);
}

#[actix_web::test]
async fn hooks_change_what_the_producer_gets_and_what_is_stored() {
    let World { api, product, .. } = &world(&["before_turn", "transform_final_text"]).await;
    product.echo();
    let changes = json!({
        "prompt": "Bye",
        "priorMessages": [{ "role": "user", "content": "Earlier" }],
        "context": { "plan": "pro" },
        "system": "Be brief.",
        "params": { "maxTokens": 5 },
    });
    product.always("/before_turn", changes.clone());
    product.always("/transform_final_text", json!({ "text": "Rewritten" }));
    let mut stream = api.say("t", "Hi").await;
    assert_eq!(stream.finish().await, "complete");
    assert_has(&product.calls("/turn")[0], changes);
    assert_eq!(product.calls("/transform_final_text")[0]["data"]["text"], "You said: Bye");
    assert_has(&api.messages("t").await, json!([{ "content": "Hi" }, { "parts": [{ "text": "Rewritten" }] }]));
    assert_eq!(api.receipt(&stream.turn).await["finalText"], "Rewritten");
}

#[actix_web::test]
async fn a_hook_that_fails_fails_the_turn_and_stores_no_untransformed_text() {
    let hooks = ["context_gate", "before_turn", "transform_final_text"];
    let World { api, product, database, node } = &world(&hooks).await;
    product.echo();
    for (hook, good) in hooks.into_iter().zip([json!({ "proceed": true }), json!({}), json!({ "text": "" })]) {
        let path = format!("/{hook}");
        product.on(&path, async |call| call.reply(500, json!("a stack trace")));
        let mut stream = api.say("t", "Hi").await;
        assert_eq!(stream.finish().await, "error");
        let error = json!({ "code": "HOOK_FAILED", "message": format!("The product's {hook} hook failed.") });
        assert_has(&api.receipt(&stream.turn).await, json!({ "error": error, "finalText": "" }));
        node.logs(&format!("hooks.{hook} answered 500")).await;
        product.always(&path, good);
    }
    assert_eq!(database.count("messages WHERE position % 2 = 1").await, 0);
}

#[actix_web::test]
async fn every_settlement_is_announced_under_one_id_with_the_receiver_down_and_turnd_killed() {
    let mut world =
        World::with("[hooks]\nturn_complete = \"{product}/complete\"\ntimeout = \"1h\"\n[node]\nlease = \"2s\"").await;
    let World { api, product, database, .. } = &world;
    let begin = async |thread: &str| -> (Stream, _) {
        let (mut stream, call) = (api.say(thread, "Hi").await, product.turn().await);
        call.text("Half");
        stream.until_text("Half").await;
        (stream, call)
    };
    let (complete, failed, cancelled) = (begin("a").await, begin("b").await, begin("c").await);
    complete.1.done();
    failed.1.send(json!({ "type": "error", "data": { "message": "It broke." } }));
    api.cancel(&cancelled.0.turn).await;

    let mut ids = HashMap::new();
    while ids.len() < 3 {
        let call = product.next("/complete").await;
        ids.insert(call.body["data"]["turnId"].clone(), call.headers["webhook-id"].clone());
        call.reply(503, json!({}));
    }
    let listed = async || world.node.admin().get("/admin/outbox?tenantId=acme").await.expect(200);
    let refused = json!({ "tenantId": "acme", "lastError": "hooks.turn_complete answered 503 Service Unavailable" });
    eventually("the failures", async || (database.count("outbox WHERE last_error > ''").await == 3).then_some(()))
        .await;
    assert_has(&listed().await, json!({ "total": 3, "undelivered": [refused, refused, refused] }));
    api.get("/admin/outbox").await.refused(401, "auth.unauthenticated");
    // Billing must outlast the conversation.
    api.call(Method::DELETE, "/api/threads/c", None).await.expect(200);
    let lost = begin("d").await;

    world.node.kill();
    let (node, World { product, database, .. }) = (world.second_node().await, &world);
    // The dead node may have claimed some for as long as its timeout.
    node.admin().post("/admin/outbox/retry", json!({})).await.expect(200);
    let mut arrived = HashMap::new();
    while arrived.len() < 4 {
        let call = product.next("/complete").await;
        let (receipt, id) = (call.body["data"].clone(), &call.headers["webhook-id"]);
        assert_eq!(ids.entry(receipt["turnId"].clone()).or_insert(id.clone()), id);
        if !call.is_closed() {
            arrived.insert(receipt["turnId"].as_str().unwrap().to_owned(), receipt);
        }
        call.reply(200, json!({}));
    }
    assert_has(&arrived[&complete.0.turn], json!({ "status": "complete", "failed": false, "finalText": "Half" }));
    assert_has(&arrived[&failed.0.turn], json!({ "status": "error", "failed": true, "failureReason": "It broke." }));
    assert_has(
        &arrived[&cancelled.0.turn],
        json!({ "status": "cancelled", "finalText": "", "usage": { "outputTokens": 1 } }),
    );
    assert_has(&arrived[&lost.0.turn], json!({ "error": { "code": "NODE_LOST" }, "finalText": "Half" }));
    assert_eq!(ids.values().collect::<std::collections::HashSet<_>>().len(), 4);
    product.always("/complete", json!({}));
    eventually("an empty outbox", async || (database.count("outbox").await == 0).then_some(())).await;
}

#[actix_web::test]
async fn a_refused_receipt_comes_again_by_itself_and_once_given_up_when_the_operator_asks() {
    let World { api, product, node, database } = &world(&["turn_complete"]).await;
    product.echo();
    let mut stream = api.say("t", "Hi").await;
    stream.finish().await;
    let first = product.next("/turn_complete").await;
    let sent = (first.headers["webhook-id"].clone(), first.body.clone());
    database.sql.batch_execute("UPDATE outbox SET attempts = 10000").await.unwrap();
    first.reply(500, json!({}));
    product.next("/turn_complete").await.reply(500, json!({}));
    eventually("turnd to give up", async || (database.count("outbox WHERE due_at IS NULL").await == 1).then_some(()))
        .await;

    let retry = async |body| node.admin().post("/admin/outbox/retry", body).await.expect(200)["due"].take();
    assert_eq!(retry(json!({ "tenantId": "other" })).await, 0);
    assert_eq!(retry(json!({ "turnId": stream.turn })).await, 1);
    let last = product.next("/turn_complete").await;
    assert_eq!((last.headers["webhook-id"].clone(), last.body.clone()), sent);
}
