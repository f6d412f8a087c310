//! The admin API and its commands: tenants, keys, models, the audit log and the export.

use serde_json::{Value, json};

use super::{delete, key_id, propose, set};
use crate::support::{
    Api, Node, World,
    api::Stream,
    assert_has, eventually,
    node::{ADMIN_KEY, turnd},
};

/// Runs a command against the node, and returns what it printed or complained of.
async fn command(node: &Node, line: &str) -> Result<String, String> {
    let mut command = turnd(&std::env::temp_dir());
    command.args(line.split(' ')).envs([("TURND_URL", &*node.url), ("TURND_ADMIN_KEY", ADMIN_KEY)]);
    let output = tokio::process::Command::from(command).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[actix_web::test]
async fn the_commands_take_a_tenant_through_its_life_and_each_step_is_recorded() {
    let World { node, database, .. } = &World::start().await;
    let run = async |line: &str| serde_json::from_str::<Value>(&command(node, line).await.unwrap()).unwrap();
    let client = |made: Value| Api::new(&node.url, made["apiKey"].as_str().unwrap());

    let first = client(run("tenant create shop --limit concurrentTurns=50 --user-limit costUsdPerMonth=0.10").await);
    assert_has(&first.get("/api/me").await.expect(200), json!({ "tenantId": "shop", "credential": "apiKey" }));
    assert!(command(node, "tenant create shop").await.unwrap_err().contains("ALREADY_EXISTS"));
    assert!(command(node, "tenant set shop --limit turns=1").await.unwrap_err().contains("concurrentTurns"));
    let changed = run("tenant set shop --models default --keep-threads 90d --limit concurrentTurns=none").await;
    let retention = json!({ "threadSeconds": 7_776_000 });
    let limits = json!({ "limits": { "concurrentTurns": null }, "userLimits": { "costUsdPerMonth": "0.10" } });
    assert_has(&changed, json!({ "models": ["default"], "retention": retention }));
    assert_has(&run("tenant show shop").await, limits);
    assert_has(&run("tenant list").await, json!({ "tenants": [{ "id": "acme" }, { "id": "shop" }] }));

    let second = client(run("key create shop --name billing").await);
    let third = client(run(&format!("key rotate shop {} --overlap 1h", key_id(&second))).await);
    run(&format!("key revoke shop {}", key_id(&first))).await;
    let keys = json!([{ "id": key_id(&second) }, { "id": key_id(&third), "name": "billing", "expiresAt": null }]);
    assert_has(&run("key list shop").await["keys"], keys);
    first.get("/api/me").await.expect(401);
    second.get("/api/me").await.expect(200);

    run("tenant suspend shop").await;
    third.get("/api/me").await.refused(403, "TENANT_SUSPENDED");
    run("tenant resume shop").await;
    third.get("/api/me").await.expect(200);
    assert!(command(node, "tenant export shop").await.unwrap().ends_with("{\"type\":\"end\",\"data\":null}\n"));
    assert!(command(node, "tenant delete shop").await.unwrap_err().contains("--yes"));
    assert_eq!(run("tenant delete shop --yes").await, json!({ "done": true }));
    third.get("/api/me").await.expect(401);

    let log = node.admin().get("/admin/audit?tenantId=shop").await.expect(200)["records"].take();
    let actions: Vec<_> = log.as_array().unwrap().iter().rev().map(|it| it["action"].as_str().unwrap()).collect();
    assert_eq!(
        actions.join(" "),
        "tenant.create tenant.change key.create key.rotate key.revoke tenant.suspend tenant.resume tenant.export \
         tenant.delete tenant.deleted"
    );
    for Api { key, .. } in [first, second, third] {
        assert_eq!(database.tables_holding(key.rsplit('_').next().unwrap()).await, [""; 0]);
    }
}

#[actix_web::test]
async fn the_audit_log_names_the_actor_and_is_paged() {
    let World { node, .. } = &World::start().await;
    let admin = node.admin().with_header("x-actor", "support desk");
    admin.post("/admin/tenants/acme/suspend", json!({})).await.expect(200);
    // It changes nothing.
    admin.post("/admin/tenants/acme/suspend", json!({})).await.expect(200);
    let newest = admin.get("/admin/audit?limit=1").await.expect(200)["records"].take();
    assert_has(&newest, json!([{ "action": "tenant.suspend", "actor": "support desk", "address": "127.0.0.1" }]));
    let older = admin.get(&format!("/admin/audit?before={}", newest[0]["id"])).await.expect(200);
    assert_has(&older["records"], json!([{ "action": "tenant.create", "tenantId": "acme", "actor": null }]));
}

#[actix_web::test]
async fn bad_settings_are_refused_by_name() {
    let World { node, .. } = &World::start().await;
    for (settings, named) in [
        (json!({ "limit": null }), "limit"),
        (json!({ "id": "renamed" }), "id cannot"),
        (json!({ "limits": { "concurrentTurns": -1 } }), "limits.concurrentTurns"),
        (json!({ "userLimits": { "costUsdPerMonth": "-1" } }), "userLimits.costUsdPerMonth"),
        (json!({ "limits": { "costUsdPerMonth": "lots" } }), "limits.costUsdPerMonth"),
        (json!({ "models": ["nope"] }), "default"),
        (json!({ "retention": { "logSeconds": 1_000_000 } }), "turns.replay_for"),
        (json!({ "retention": { "threadSeconds": 0 } }), "threadSeconds"),
    ] {
        let why = set(node, settings).await.refused(400, "INVALID_REQUEST");
        assert!(why.contains(named), "{why}");
    }
    for id in ["", "..", "a:b"] {
        node.admin().post("/admin/tenants", json!({ "id": id })).await.refused(400, "INVALID_REQUEST");
    }
}

#[actix_web::test]
async fn a_revocation_ends_a_keys_tokens_and_streams_on_every_node() {
    let world @ World { api, product, node, .. } = &World::start().await;
    let other = world.second_node().await;
    let spare = node.admin().post("/admin/tenants/acme/keys", json!({})).await.expect(201);
    let spare = Api::new(&other.url, spare["apiKey"].as_str().unwrap());
    let ann = api.token_for("ann").await.at(&other);
    let (mut here, call) = (api.with_header("x-user-id", "ann").say("t", "Hi").await, product.turn().await);
    let (mut there, mut spared) = (ann.replay(&here.turn, 0).await, spare.replay(&here.turn, 0).await);
    let url = ann.post("/api/stream-tokens", json!({ "turnId": here.turn })).await.expect(200)["url"].take();
    let by_url = Api::new(&other.url, "").request(reqwest::Method::GET, url.as_str().unwrap());
    let mut by_url = Stream::open(by_url.send().await.unwrap(), 0).await;

    delete(&node.admin(), &format!("/admin/tenants/acme/keys/{}", key_id(api))).await.expect(200);
    api.get("/api/me").await.expect(401);
    here.breaks().await;
    there.breaks().await;
    by_url.breaks().await;
    ann.get("/api/me").await.expect(401);
    api.at(&other).get("/api/me").await.expect(401);
    call.text("Hello").done();
    assert_eq!(spared.finish().await, "complete");
}

#[actix_web::test]
async fn a_rotated_key_ends_with_its_overlap() {
    let World { api, node, .. } = &World::start().await;
    let mut stream = api.say("t", "Hi").await;
    let path = format!("/admin/tenants/acme/keys/{}/rotate", key_id(api));
    let new = node.admin().post(&path, json!({ "overlapSeconds": 1 })).await.expect(201);
    stream.breaks().await;
    api.get("/api/me").await.expect(401);
    Api::new(&node.url, new["apiKey"].as_str().unwrap()).get("/api/me").await.expect(200);
    node.admin().post(&path, json!({})).await.refused(404, "NOT_FOUND");
}

#[actix_web::test]
async fn a_suspension_shuts_every_node_and_running_turns_are_still_billed() {
    let world @ World { api, product, node, database } = &World::start().await;
    let other = world.second_node().await;
    let there = api.at(&other);
    let (mut stream, call) = (there.say("t", "Hi").await, product.turn().await);
    let running = node.admin().get("/admin/turns").await.expect(200);
    assert_has(&running, json!({ "total": 1, "turns": [{ "turnId": stream.turn, "tenantId": "acme" }] }));
    let nodes =
        json!([{ "alive": true, "runningTurns": 0 }, { "id": running["turns"][0]["nodeId"], "runningTurns": 1 }]);
    assert_has(&node.admin().get("/admin/nodes").await.expect(200)["nodes"], nodes);

    node.admin().post("/admin/tenants/acme/suspend", json!({})).await.expect(200);
    // The other node may not have heard yet, but the database has.
    assert!(matches!(propose(&there, "u").await.status, 401 | 403));
    stream.breaks().await;
    there.get("/api/me").await.refused(403, "TENANT_SUSPENDED");
    call.text("Hello").done();
    eventually("the bill", async || (database.count("ledger").await == 1).then_some(())).await;

    node.admin().post("/admin/tenants/acme/resume", json!({})).await.expect(200);
    eventually("the other node", async || (there.get("/api/me").await.status == 200).then_some(())).await;
    assert_has(&there.get("/api/threads").await.expect(200), json!({ "total": 1 }));
    assert_eq!(there.receipt(&stream.turn).await["status"], "complete");
}

#[actix_web::test]
async fn a_tenant_can_be_limited_to_some_models() {
    let World { api, product, node, .. } = &World::with("[models.fast]\nchain = [\"app\"]").await;
    product.echo();
    set(node, json!({ "models": ["fast"] })).await.expect(200);
    assert_eq!(api.get("/api/models").await.expect(200), json!({ "models": ["fast"] }));
    let with = |model: Value| json!({ "threadId": "t", "content": "Hi", "model": model });
    for model in [json!(null), json!(""), json!("default"), json!(" default "), json!("unknown")] {
        assert!(api.post("/api/chat", with(model)).await.refused(403, "FORBIDDEN").ends_with("one of: fast."));
    }
    assert_eq!(api.chat(with("fast".into())).await.finish().await, "complete");
    set(node, json!({ "models": null })).await.expect(200);
    assert_eq!(api.say("t", "Hi").await.finish().await, "complete");
}

#[actix_web::test]
async fn an_export_has_all_of_one_tenant_over_many_pages() {
    let World { api, product, node, .. } = &World::start().await;
    product.echo();
    let past: Vec<_> = (0..1200).map(|n| json!({ "role": "user", "content": format!("{n}\0") })).collect();
    api.post("/api/threads", json!({ "id": "old", "messages": past })).await.expect(200);
    api.say("t", "Mine").await.finish().await;
    node.tenant("other").await.say("t", "Theirs").await.finish().await;

    let export = node.admin().get("/admin/tenants/acme/export").await.expect(200);
    let export = export.as_str().unwrap();
    assert!(!export.contains("Theirs"));
    let lines: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let runs: Vec<_> = lines.chunk_by(|a, b| a["type"] == b["type"]).collect();
    let kinds: Vec<_> = runs.iter().map(|run| (run[0]["type"].as_str().unwrap(), run.len())).collect();
    assert_eq!(kinds, [("tenant", 1), ("thread", 2), ("message", 1202), ("receipt", 1), ("ledger", 1), ("end", 1)]);
    assert!(past.iter().zip(runs[2]).all(|(sent, line)| sent["content"] == line["data"]["content"]));
    assert_eq!(runs[3][0]["data"]["finalText"], "You said: Mine");
}
