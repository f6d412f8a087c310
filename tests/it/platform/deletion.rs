//! Deleting users and tenants, and retention.

use serde_json::json;

use super::{delete, set};
use crate::{
    files::{STORE_ALL, notes, turn_with},
    support::{Api, Database, World, api::Stream, assert_has, eventually},
};

/// Its `turn_complete` calls are never answered, so they stay in the outbox.
async fn world() -> World {
    let world = World::with(&format!("{STORE_ALL}[hooks]\nturn_complete = \"{{product}}/complete\"")).await;
    world.product.on("/turn", async |call| match call.body["prompt"].as_str() {
        Some(prompt) => call.text(prompt).closed().await,
        None => call.text(call.body["metadata"]["note"].as_str().unwrap()).done(),
    });
    world
}

/// Puts `secret` everywhere: a settled turn with a file, a running and a queued turn, a title, and a loose file.
async fn scatter(api: &Api, thread: &str, secret: &str) -> [Stream; 2] {
    let mut request = turn_with(thread, &notes(api).await);
    (request["metadata"], request["turnId"]) = (json!({ "note": secret }), secret.into());
    assert_eq!(api.chat(request).await.finish().await, "complete");
    let mut running = api.say(thread, secret).await;
    running.until("text").await;
    let queued = api.chat(json!({ "threadId": thread, "content": secret, "ifBusy": "queue" })).await;
    api.post("/api/threads", json!({ "title": secret, "metadata": { "note": secret } })).await.expect(200);
    notes(api).await;
    [running, queued]
}

async fn until_gone(database: &Database, text: &str) {
    eventually(&format!("{text:?} to be gone"), async || database.tables_holding(text).await.is_empty().then_some(()))
        .await;
}

#[actix_web::test]
async fn deleting_a_user_leaves_the_bill_and_nothing_else_of_theirs() {
    let world @ World { api, database, node, .. } = &world().await;
    let other = world.second_node().await;
    set(node, json!({ "userLimits": { "turnsPerMinute": 100 } })).await.expect(200);
    let (ann, bob) = (api.token_for("ann@example.com").await, api.token_for("bob").await);
    let namesake = node.tenant("other").await.token_for("ann@example.com").await;
    let [mut running, mut queued] = scatter(&ann, "a", "anns-secret").await;
    let _kept = (scatter(&bob, "b", "bobs-secret").await, scatter(&namesake, "a", "another-secret").await);

    for _ in 0..2 {
        assert_eq!(delete(&api.at(&other), "/api/users/ann@example.com").await.expect(200), json!({ "done": true }));
    }
    assert_eq!(running.finish().await, "cancelled");
    // Its log may be deleted before it is read. Then it breaks, and otherwise it must end with the status.
    while let Ok(line) = queued.try_next().await {
        if line.is_none() {
            assert_eq!(queued.finish().await, "cancelled");
            break;
        }
    }
    until_gone(database, "anns-secret").await;
    assert_eq!(ann.get("/api/threads").await.expect(200)["total"], 0);
    assert_eq!(database.count("files").await, 4);
    for (kept, thread) in [(&bob, "b"), (&namesake, "a")] {
        assert_has(&kept.messages(thread).await, json!([{}, {}, {}, { "status": "running" }]));
    }
    let usage = api.get("/api/usage?from=2020-01-01&groupBy=user").await.expect(200);
    assert_has(&usage["usage"], json!([{ "userId": "bob", "turns": 1 }, { "userId": null, "turns": 3 }]));

    // With the namesake gone too, only the receipts that the product has yet to hear of still name her.
    delete(&node.admin(), "/admin/tenants/other").await.expect(200);
    assert_eq!(database.tables_holding("ann@example.com").await, ["outbox"]);
    let given_up = r#"UPDATE outbox SET due_at = NULL, receipt = '{"nul":"\u0000",' || substr(receipt, 2)"#;
    database.sql.batch_execute(given_up).await.unwrap();
    delete(api, "/api/users/ann@example.com").await.expect(200);
    assert_eq!(database.count("outbox WHERE tenant = 'acme'").await, 1);
}

#[actix_web::test]
async fn deleting_a_tenant_leaves_the_bill_and_the_id() {
    let World { api, database, node, .. } = &world().await;
    let kept = node.tenant("other").await;
    let _kept = scatter(&kept, "t", "another-secret").await;
    let mut streams = scatter(&api.token_for("ann").await, "t", "acmes-secret").await;
    let idle = "INSERT INTO threads (tenant, id, title, next_index) SELECT 'acme', n, 'acmes-secret', 0 FROM generate_series(1, 120) n;
                INSERT INTO files (tenant, id, name, media_type, size, bytes)
                SELECT 'acme', gen_random_uuid(), 'acmes-secret', '', 0, '' FROM generate_series(1, 250)";
    database.sql.batch_execute(idle).await.unwrap();

    let admin = node.admin();
    eventually("the deletion", async || (delete(&admin, "/admin/tenants/acme").await.status == 200).then_some(()))
        .await;
    for stream in &mut streams {
        stream.breaks().await;
    }
    until_gone(database, "acmes-secret").await;
    for table in ["messages", "turns", "turn_keys", "segments", "files", "keys", "locks", "queue"] {
        assert_eq!(database.count(&format!("{table} WHERE tenant = 'acme'")).await, 0, "{table}");
    }
    api.get("/api/me").await.expect(401);
    assert_eq!(admin.get("/admin/tenants/acme").await.expect(200)["status"], "deleted");
    let usage = admin.get("/admin/usage?from=2020-01-01&tenantId=acme&groupBy=user").await.expect(200);
    assert_has(&usage["usage"], json!([{ "userId": null, "turns": 3 }]));
    admin.post("/admin/tenants", json!({ "id": "acme" })).await.refused(409, "ALREADY_EXISTS");
    for action in ["resume", "keys"] {
        admin.post(&format!("/admin/tenants/acme/{action}"), json!({})).await.refused(404, "NOT_FOUND");
    }
    assert_has(&kept.messages("t").await, json!([{}, {}, {}, { "content": "another-secret" }]));
}

#[actix_web::test]
async fn any_node_finishes_a_deletion_that_a_dead_one_began() {
    let World { api, database, .. } = &world().await;
    let _streams = scatter(&api.token_for("ann").await, "t", "anns-secret").await;
    database.sql.batch_execute("INSERT INTO erasures VALUES ('acme', 'ann', now())").await.unwrap();
    until_gone(database, "anns-secret").await;
    eventually("the job to end", async || (database.count("erasures").await == 0).then_some(())).await;
    assert_eq!(database.count("files").await, 0);
}

#[actix_web::test]
async fn a_tenants_retention_takes_its_idle_threads_and_old_logs_and_no_others() {
    let World { api, product, node, database } = &World::with("[turns]\nreplay_for = \"10m\"").await;
    let (mut running, call) = (api.say("running", "Hi").await, product.turn().await);
    product.echo();
    let kept = node.tenant("other").await;
    let (mut idle, mut recent, mut theirs) =
        (api.say("idle", "An old secret").await, api.say("recent", "Hi").await, kept.say("idle", "Hi").await);
    tokio::join!(idle.finish(), recent.finish(), theirs.finish());
    let age = "UPDATE threads SET updated_at = now() - interval '2 days' WHERE id <> 'recent';
               INSERT INTO threads (tenant, id, title, next_index, updated_at)
               SELECT 'acme', n, 'An old secret', 0, now() - interval '2 days' FROM generate_series(1, 40) n";
    database.sql.batch_execute(age).await.unwrap();

    set(node, json!({ "retention": { "threadSeconds": 86_400, "logSeconds": 1 } })).await.expect(200);
    until_gone(database, "An old secret").await;
    let logs = format!("segments WHERE turn_id = '{}'", recent.turn);
    eventually("the log to go", async || (database.count(&logs).await == 0).then_some(())).await;
    api.get(&format!("/api/chat/replay/{}", recent.turn)).await.refused(410, "REPLAY_EXPIRED");
    assert_has(&api.get("/api/threads").await.expect(200)["threads"], json!([{ "id": "recent" }, { "id": "running" }]));
    assert_eq!(kept.replay(&theirs.turn, 0).await.finish().await, "complete");
    call.text("Hello").done();
    assert_eq!(running.finish().await, "complete");
}

#[actix_web::test]
async fn an_undelivered_receipt_keeps_none_of_a_producers_words() {
    let World { api, product, database, .. } = &World::with("[hooks]\nturn_complete = \"{product}/complete\"").await;
    let mut stream = api.say("t", "go").await;
    let call = product.turn().await;
    call.send(json!({ "type": "error", "data": { "message": "Cannot read anns-secret." } }));
    assert_eq!(stream.finish().await, "error");

    delete(api, "/api/threads/t").await.expect(200);
    until_gone(database, "anns-secret").await;
    assert_eq!(database.count("outbox").await, 1);
}
