//! Importing, listing, renaming and deleting threads, and whose they are.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, World, assert_has};

#[actix_web::test]
async fn an_import_is_safe_to_repeat_and_its_thread_goes_on() {
    let World { api, product, database, .. } = &World::start().await;
    product.echo();
    let past = json!([
        { "id": "q", "role": "user", "content": "Old question", "createdAt": "2020-01-02T03:04:05Z" },
        { "role": "assistant", "content": "Old answer", "parts": null, "model": null, "inputTokens": 7 },
    ]);
    let import = async |messages: &Value| api.post("/api/threads", json!({ "id": "t", "messages": messages })).await;
    assert_has(&import(&past).await.expect(200)["thread"], json!({ "id": "t", "title": "Old question" }));
    api.say("t", "New").await.finish().await;
    import(&past).await.expect(200);
    import(&json!([{ "role": "user", "content": "Other" }])).await.refused(409, "ALREADY_EXISTS");

    let history = json!([past[0], { "content": "Old answer", "parentId": "q", "inputTokens": 7 }]);
    assert_has(&product.calls("/turn")[0], json!({ "executionId": "acme:t:1", "priorMessages": history }));
    assert_has(&api.messages("t").await, json!([history[0], history[1], { "content": "New" }, {}]));

    for bad in [json!({ "content": "No role" }), json!({ "role": "robot" }), past[0].clone()] {
        let refusal = api.post("/api/threads", json!({ "messages": [past[0], bad] })).await;
        assert!(refusal.refused(400, "INVALID_REQUEST").starts_with("messages[1]"));
    }
    api.token_for("ann").await.post("/api/threads", json!({ "messages": past })).await.refused(403, "FORBIDDEN");
    assert_eq!(database.count("threads").await, 1);
}

#[actix_web::test]
async fn threads_are_paged_by_their_last_change_and_can_be_renamed() {
    let World { api, .. } = &World::start().await;
    for id in ["a", "b", "c"] {
        api.post("/api/threads", json!({ "id": id, "metadata": { "pinned": true } })).await.expect(200);
    }
    let renamed = api.call(Method::PATCH, "/api/threads/a", Some(json!({ "title": "\nPlans\nmore" }))).await;
    assert_has(&renamed.expect(200)["thread"], json!({ "title": "Plans", "metadata": { "pinned": true } }));
    let page = async |query: &str| api.get(&format!("/api/threads?{query}")).await.expect(200);
    assert_has(&page("limit=2").await, json!({ "threads": [{ "id": "a" }, { "id": "c" }], "total": 3, "limit": 2 }));
    assert_has(
        &page("limit=2&offset=2").await,
        json!({ "threads": [{ "id": "b", "title": "New Thread" }], "total": 3 }),
    );
    assert_has(&page("limit=999&offset=9").await, json!({ "threads": [], "total": 3, "limit": 200 }));
    api.call(Method::PATCH, "/api/threads/a", Some(json!({ "titel": "x" }))).await.refused(400, "INVALID_REQUEST");
}

#[actix_web::test]
async fn deleting_a_thread_stops_and_bills_its_turn_and_leaves_none_of_its_text() {
    let World { api, product, database, .. } = &World::start().await;
    let (mut stream, call) = (api.say("t", "A private question").await, product.turn().await);
    call.text("A private answer");
    stream.until("text").await;
    api.call(Method::DELETE, "/api/threads/t", None).await.expect(200);
    assert_eq!(stream.finish().await, "cancelled");
    for path in ["/api/threads/t/messages", &format!("/api/turns/{}", stream.turn)] {
        api.get(path).await.refused(404, "NOT_FOUND");
    }
    assert_eq!(database.count("ledger").await, 1);
    let is_gone = async || database.tables_holding("A private").await.is_empty().then_some(());
    crate::support::eventually("the journal to be trimmed", is_gone).await;

    api.say("t", "Again").await;
    assert_has(&product.turn().await.body, json!({ "executionId": "acme:t:1", "priorMessages": [] }));
}

#[actix_web::test]
async fn only_its_owner_replays_a_turn_or_changes_its_thread() {
    let World { api, product, node, .. } = &World::start().await;
    let ann = api.token_for("ann").await;
    let (mut stream, call) = (ann.say("t", "Hi").await, product.turn().await);
    let replay = format!("/api/chat/replay/{}", stream.turn);
    let strangers = [api.token_for("bob").await, node.tenant("other").await];
    for stranger in &strangers {
        stranger.get(&replay).await.refused(404, "NOT_FOUND");
        stranger.call(Method::PATCH, "/api/threads/t", Some(json!({ "title": "x" }))).await.refused(404, "NOT_FOUND");
        stranger.call(Method::DELETE, "/api/threads/t", None).await.refused(404, "NOT_FOUND");
        assert_eq!(stranger.get("/api/threads").await.expect(200)["total"], 0);
    }
    call.text("Hello").done();
    assert_eq!(stream.finish().await, "complete");
    for stranger in &strangers {
        stranger.get(&replay).await.refused(404, "NOT_FOUND");
    }
}

#[actix_web::test]
async fn a_padded_id_does_not_pass_for_another_user_or_tenant() {
    let World { api, product, .. } = &World::with("[hooks]\nauthorize = \"{product}/authorize\"").await;
    let visitor = Api::new(&api.url, "");
    for pad in [" ", "\u{a0}", "\u{3000}"] {
        let (user, tenant) = (format!("ann{pad}"), format!("{pad}acme"));
        let why = api.post("/api/tokens", json!({ "userId": user })).await.refused(400, "INVALID_REQUEST");
        assert!(why.contains("white space"), "{why}");
        for (tenant, user) in [("acme", &*user), (&*tenant, "ann")] {
            product.always("/authorize", json!({ "ok": true, "tenantId": tenant, "userId": user }));
            visitor.get("/api/me").await.refused(503, "HOOK_FAILED");
        }
    }
    product.always("/authorize", json!({ "ok": true, "tenantId": "acme", "userId": "ann lee" }));
    assert_has(&visitor.get("/api/me").await.expect(200), json!({ "tenantId": "acme", "userId": "ann lee" }));
}

#[actix_web::test]
async fn a_threads_stream_token_does_not_open_a_later_thread_of_that_id() {
    let World { api, .. } = &World::start().await;
    let make = async |user| api.with_header("x-user-id", user).post("/api/threads", json!({ "id": "t" })).await;
    make("ann").await.expect(200);
    let issued = api.post("/api/stream-tokens", json!({ "threadId": "t" })).await.expect(200);
    let browser = Api::new(&api.url, "");
    let open = async || browser.request(Method::GET, issued["url"].as_str().unwrap()).send().await.unwrap().status();
    assert_eq!(open().await, 200);
    api.call(Method::DELETE, "/api/threads/t", None).await.expect(200);
    make("bob").await.expect(200);
    assert_eq!(open().await, 404);
}

#[actix_web::test]
async fn a_thread_too_large_for_one_response_is_read_backwards_in_pages() {
    let World { api, .. } = &World::with("[limits]\ntranscript_bytes = 15000").await;
    let message = |n| json!({ "id": format!("m{n}"), "role": "user", "content": "a".repeat(10_000) });
    let messages = [0, 1, 2].map(message);
    api.post("/api/threads", json!({ "id": "t", "messages": messages })).await.expect(200);
    let page = async |query| api.get(&format!("/api/threads/t/messages{query}")).await;
    let newest = json!([{ "id": "m1", "parentId": "m0" }, { "id": "m2" }]);
    assert_has(&page("").await.expect(200), json!({ "messages": newest, "omittedMessages": 1 }));
    assert_has(&page("?before=m1").await.expect(200), json!({ "messages": [{ "id": "m0" }], "omittedMessages": 0 }));
    assert_has(&page("?before=m0").await.expect(200), json!({ "messages": [] }));
    page("?before=m9").await.refused(404, "NOT_FOUND");
    let for_sdk = api.get("/ai-sdk/chat/t/messages").await.expect(200);
    assert_has(&for_sdk, json!({ "messages": [{ "id": "m1" }, { "id": "m2" }] }));
}
