//! A producer asks a person.

use serde_json::{Value, json};

use crate::support::{
    Api, World,
    api::{Reply, Stream},
    assert_has,
    product::Call,
};

/// Starts a turn on the thread `t` that has asked this, with the id `a`.
async fn asking(world: &World, mut request: Value) -> (Stream, Call) {
    (request["id"], request["title"]) = ("a".into(), "Well?".into());
    let (mut stream, call) = (world.api.say("t", "Hi").await, world.product.turn().await);
    call.send(json!({ "type": "interaction", "data": { "request": request } }));
    stream.until("interaction").await;
    (stream, call)
}

async fn answer(api: &Api, outcome: &str, data: Value) -> Reply {
    api.post("/api/chat/interactions", json!({ "threadId": "t", "id": "a", "outcome": outcome, "data": data })).await
}

async fn open_asks(api: &Api) -> Value {
    api.get("/api/chat/interactions?threadId=t").await.expect(200)["interactions"].take()
}

async fn last_stored_ask(api: &Api) -> Value {
    api.messages("t").await.as_array().unwrap().last().unwrap()["parts"][0].clone()
}

#[actix_web::test]
async fn an_answer_is_checked_seen_by_every_viewer_and_stored_without_its_secret() {
    let world @ World { api, product, database, node } = &World::start().await;
    product.always("/control", json!({}));
    let fields = json!([
        { "type": "select", "name": "region", "label": "Region", "options": [{ "value": "eu", "label": "EU" }] },
        { "type": "number", "name": "size", "label": "Size", "max": 5, "required": false },
        { "type": "secret", "name": "pin", "label": "PIN", "maxLength": 16 },
    ]);
    let (mut stream, call) = asking(world, json!({ "answerSpec": { "fields": fields } })).await;
    let ask = stream.log.last().unwrap()["data"]["request"].clone();
    assert_has(&ask["binding"], json!({ "runId": stream.turn, "executionId": "acme:t:0", "interactionId": "a" }));

    // The producer is silent from here on, and a follower on another node gets the ask all the same.
    let other_node = world.second_node().await;
    let elsewhere = &api.at(&other_node);
    let mut viewer = elsewhere.replay(&stream.turn, 0).await;
    assert_eq!(viewer.until("interaction").await["data"]["request"], ask);
    assert_eq!(open_asks(elsewhere).await, json!([ask]));

    let good = json!({ "region": ["eu"], "pin": "open-sesame" });
    let changes =
        [("region", json!(["us"])), ("region", json!("eu")), ("size", json!(6)), ("pin", json!("")), ("x", json!(1))];
    for (name, value) in changes {
        let mut data = good.clone();
        data[name] = value;
        assert!(answer(api, "accepted", data).await.refused(400, "INVALID_INTERACTION_ANSWER").contains(name));
    }
    answer(&api.token_for("eve").await, "accepted", good.clone()).await.refused(404, "NOT_FOUND");
    answer(elsewhere, "accepted", good.clone()).await.expect(200);
    answer(api, "accepted", good.clone()).await.refused(410, "INTERACTION_EXPIRED");
    assert_has(&json!(product.calls("/control")), json!([{ "type": "answer", "id": "a", "data": good }]));

    let public = json!({ "region": ["eu"] });
    assert_eq!(viewer.until("interaction.answered").await["data"]["answers"], public);
    assert_eq!(open_asks(api).await, json!([]));
    assert_eq!(database.tables_holding("open-sesame").await, [""; 0]);
    call.done();
    stream.finish().await;
    assert_has(&last_stored_ask(api).await, json!({ "status": "answered", "answers": public }));
    assert_eq!(database.tables_holding("open-sesame").await, [""; 0]);
    assert!(!(node.log() + &other_node.log()).contains("open-sesame"));
}

#[actix_web::test]
async fn a_declined_or_unanswered_ask_is_not_stored_as_answered() {
    let world @ World { api, product, .. } = &World::start().await;
    product.always("/control", json!({}));
    let (mut stream, call) = asking(world, json!({ "kind": "plan" })).await;
    answer(api, "declined", json!({ "feedback": "Too risky" })).await.expect(200);
    call.done();
    stream.finish().await;
    assert_has(&last_stored_ask(api).await, json!({ "status": "declined", "answers": { "feedback": "Too risky" } }));

    let (mut stream, call) = asking(world, json!({})).await;
    call.done();
    assert_eq!(stream.finish().await, "complete");
    assert_has(&last_stored_ask(api).await, json!({ "status": "cancelled", "cancelReason": "turn_ended" }));
    answer(api, "accepted", json!({})).await.refused(410, "INTERACTION_EXPIRED");
}

#[actix_web::test]
async fn an_ask_expires_as_its_producer_says_and_a_late_answer_gets_410() {
    let world @ World { api, product, .. } = &World::with("[turns]\nask_timeout = \"200ms\"").await;
    let preset = json!({ "timeoutMs": 1, "onTimeout": "default", "default": { "outcome": "accepted" } });
    for (request, outcome) in [(json!({}), "cancelled"), (preset, "accepted")] {
        let (mut stream, call) = asking(world, request).await;
        assert_eq!(stream.until("interaction.cancel").await["data"], json!({ "id": "a", "reason": "timeout" }));
        assert_has(&product.next("/control").await.body, json!({ "type": "answer", "id": "a", "outcome": outcome }));
        answer(api, "accepted", json!({})).await.refused(410, "INTERACTION_EXPIRED");
        call.done();
        assert_eq!(stream.finish().await, "complete");
        assert_eq!(last_stored_ask(api).await["status"], "expired");
    }
    let (mut stream, _call) = asking(world, json!({ "timeoutMs": 1, "onTimeout": "fail" })).await;
    assert_eq!(stream.until("error").await["data"]["code"], "INTERACTION_TIMEOUT");
}

#[actix_web::test]
async fn an_answer_that_the_producer_did_not_take_leaves_the_ask_open() {
    let world @ World { api, product, .. } = &World::start().await;
    let (_stream, _call) = asking(world, json!({})).await;
    product.on("/control", async |call| call.reply(500, json!({})));
    answer(api, "accepted", json!({})).await.refused(503, "INTERACTION_UPSTREAM_FAILED");
    assert_has(&open_asks(api).await, json!([{ "id": "a" }]));
    product.always("/control", json!({}));
    answer(api, "accepted", json!({})).await.expect(200);
}

#[actix_web::test]
async fn a_message_keeps_the_latest_state_of_a_plan() {
    let World { api, product, .. } = &World::start().await;
    let plan = |kind: &str, more: &str| {
        let plan = json!({ "planId": "p", "revision": 1, "body": more, "submittedAt": "2030-01-01T00:00:00Z" });
        json!({ "type": kind, "data": { "plan": plan } })
    };
    let mut stream = api.say("t", "Hi").await;
    product.turn().await.send(plan("plan.submitted", "Old")).send(plan("plan.submitted", "New")).done();
    stream.finish().await;
    assert_eq!(stream.lines("plan.submitted").count(), 2);
    assert_has(&api.messages("t").await[1]["parts"], json!([{ "type": "plan", "body": "New", "status": "pending" }]));
}
