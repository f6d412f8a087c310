//! A tenant's limits, and its users'.

use futures_util::future::join_all;
use serde_json::json;

use super::{PRICES, bill, propose, set};
use crate::support::{World, api::Reply, eventually};

/// Returns `Retry-After`.
#[track_caller]
fn over(reply: Reply, limit: &str) -> u64 {
    let pause = reply.headers.get("retry-after").map(|pause| pause.to_str().unwrap().parse().unwrap());
    let why = reply.refused(429, "QUOTA_EXCEEDED");
    assert!(why.contains(&format!("({limit})")), "{why}");
    pause.unwrap()
}

#[actix_web::test]
async fn of_sixty_requests_that_race_over_three_nodes_exactly_five_run() {
    let world @ World { api, product, node, database } = &World::start().await;
    let (second, third) = tokio::join!(world.second_node(), world.second_node());
    let apis = [node, &second, &third].map(|node| api.at(node).with_header("x-user-id", "ann"));
    let limits = [("limits", "concurrentTurns"), ("userLimits", "concurrentTurns"), ("limits", "turnsPerMinute")];
    for (round, (kind, name)) in (0..).zip(limits) {
        // The turns of the earlier rounds have started within the minute.
        let most = if name == "turnsPerMinute" { 5 * round + 5 } else { 5 };
        set(node, json!({ "limits": null, "userLimits": null })).await.expect(200);
        set(node, json!({ kind: { name: most } })).await.expect(200);
        let racing = apis.iter().cycle().zip(0..60).map(async |(api, n)| propose(api, &format!("{round}-{n}")).await);
        let (admitted, refused): (Vec<_>, Vec<_>) = join_all(racing).await.into_iter().partition(|it| it.status == 202);
        assert_eq!(admitted.len(), 5, "{kind}.{name}");
        refused.into_iter().for_each(|reply| _ = over(reply, &format!("{kind}.{name}")));
        assert_eq!((database.count("locks").await, database.count("threads").await), (5, 5 * round + 5));
        for _ in &admitted {
            product.turn().await.text("Hello").done();
        }
        for reply in admitted {
            assert_eq!(api.settled(reply.body["turnId"].as_str().unwrap()).await["status"], "complete");
        }
    }
    assert_eq!(product.calls("/turn").len(), 15);
}

#[actix_web::test]
async fn a_users_limit_binds_that_user_alone_and_never_a_repeat() {
    let World { api, product, node, .. } = &World::start().await;
    set(node, json!({ "userLimits": { "concurrentTurns": 1 } })).await.expect(200);
    let ann = api.token_for("ann").await;
    ann.post("/api/threads", json!({ "id": "hers" })).await.expect(200);
    let request = json!({ "threadId": "t", "content": "Hi", "turnId": "key" });
    let (mut stream, call) = (ann.chat(request.clone()).await, product.turn().await);
    assert_eq!(over(propose(&ann, "u").await, "userLimits.concurrentTurns"), 1);
    over(propose(api, "hers").await, "userLimits.concurrentTurns");
    assert_eq!(ann.chat(request).await.turn, stream.turn);
    propose(&api.token_for("bob").await, "his").await.expect(202);
    propose(api, "nobody's").await.expect(202);

    call.text("Hello").done();
    stream.finish().await;
    propose(&ann, "u").await.expect(202);
}

#[actix_web::test]
async fn a_budget_counts_what_was_used_before_it_was_set() {
    let World { api, product, node, .. } = &World::with(PRICES).await;
    bill(product);
    let [ann, bob] = ["ann", "bob"].map(|user| api.with_header("x-user-id", user));
    ann.say("a", "Hi").await.finish().await;
    let budgets = json!({ "limits": { "costUsdPerMonth": 0.3 }, "userLimits": { "tokensPerDay": 2200 } });
    set(node, budgets).await.expect(200);
    ann.say("a", "Hi").await.finish().await;
    assert!(over(propose(&ann, "a").await, "userLimits.tokensPerDay") <= 86_400);
    bob.say("b", "Hi").await.finish().await;
    over(propose(&bob, "b").await, "limits.costUsdPerMonth");
    assert_eq!(node.tenant("other").await.say("b", "Hi").await.finish().await, "complete");
    set(node, json!({ "limits": { "costUsdPerMonth": "0.300001" } })).await.expect(200);
    propose(&bob, "b").await.expect(202);
}

#[actix_web::test]
async fn past_a_budget_or_a_rate_nothing_is_queued_or_interrupted() {
    let World { api, product, node, database } = &World::start().await;
    let (mut first, call) = (api.say("t", "First").await, product.turn().await);
    let message = |if_busy| json!({ "threadId": "t", "content": "Second", "ifBusy": if_busy });
    for name in ["tokensPerDay", "costUsdPerMonth", "turnsPerMinute"] {
        set(node, json!({ "limits": null })).await.expect(200);
        set(node, json!({ "limits": { name: 0 } })).await.expect(200);
        for if_busy in ["queue", "interrupt"] {
            over(api.post("/api/chat", message(if_busy)).await, &format!("limits.{name}"));
        }
    }
    assert_eq!(database.count("queue").await, 0);

    set(node, json!({ "limits": { "turnsPerMinute": null, "concurrentTurns": 1 } })).await.expect(200);
    let mut second = api.chat(message("queue")).await;
    product.echo();
    call.text("Hello").done();
    assert_eq!([first.finish().await, second.finish().await], ["complete"; 2]);
}

#[actix_web::test]
async fn a_queued_turn_waits_for_room() {
    let World { api, product, node, database } = &World::start().await;
    let (mut first, call) = (api.say("t", "First").await, product.turn().await);
    let mut queued = api.chat(json!({ "threadId": "t", "content": "Second", "ifBusy": "queue" })).await;
    set(node, json!({ "limits": { "concurrentTurns": 0 } })).await.expect(200);
    call.text("Hello").done();
    first.finish().await;
    product.echo();
    let claimed = async || database.sql.query_one("SELECT claimed_until::text FROM queue", &[]).await.unwrap().get(0);
    for _ in 0..2 {
        let before: String = claimed().await;
        eventually("another try", async || (claimed().await != before).then_some(())).await;
    }
    assert_eq!(product.calls("/turn").len(), 1);
    set(node, json!({ "limits": null })).await.expect(200);
    assert_eq!(queued.finish().await, "complete");
}

#[actix_web::test]
async fn a_dead_nodes_turns_hold_no_room_once_adopted() {
    let mut world = World::with("[node]\nlease = \"2s\"").await;
    let other = world.second_node().await;
    set(&other, json!({ "limits": { "concurrentTurns": 2 } })).await.expect(200);
    let turns = [propose(&world.api, "a").await.expect(202), propose(&world.api, "b").await.expect(202)];
    let api = world.api.at(&other);
    over(propose(&api, "c").await, "limits.concurrentTurns");
    for _ in &turns {
        let call = world.product.turn().await;
        actix_web::rt::spawn(async move { call.text("Hel").closed().await });
    }
    for turn in &turns {
        api.replay(turn["turnId"].as_str().unwrap(), 0).await.until("text").await;
    }
    world.node.kill();
    for turn in &turns {
        assert_eq!(api.settled(turn["turnId"].as_str().unwrap()).await["error"]["code"], "NODE_LOST");
    }
    propose(&api, "c").await.expect(202);
}
