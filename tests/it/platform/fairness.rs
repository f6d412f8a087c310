//! One tenant's flood leaves room for another.

use futures_util::future::join_all;
use serde_json::json;

use super::propose;
use crate::support::{Database, World, eventually};

#[actix_web::test]
async fn a_flood_leaves_a_nodes_last_seats_to_others() {
    let World { api, node, .. } = &World::with("[node]\nmax_turns = 20").await;
    let quiet = node.tenant("quiet").await;
    let flood = join_all((0..40).map(async |n| propose(api, &n.to_string()).await.status)).await;
    assert_eq!(flood.iter().filter(|status| **status == 202).count(), 18);
    assert!(propose(api, "more").await.refused(503, "OVERLOADED").contains("other tenants"));
    propose(&quiet, "t").await.expect(202);
}

#[actix_web::test]
async fn a_flood_is_slowed_once_another_tenant_uses_the_node() {
    let World { api, node, .. } = &World::with("[node]\nflood_rate = 1").await;
    let quiet = node.tenant("quiet").await;
    let flood = async |round: u8| join_all((0..60).map(async |n| propose(api, &format!("{round}-{n}")).await)).await;
    assert!(flood(0).await.iter().all(|reply| reply.status == 202));
    propose(&quiet, "t").await.expect(202);
    let (admitted, mut refused): (Vec<_>, Vec<_>) = flood(1).await.into_iter().partition(|reply| reply.status == 202);
    assert!(!admitted.is_empty());
    assert!(refused.remove(0).refused(503, "OVERLOADED").contains("node.flood_rate"));
}

#[actix_web::test]
async fn a_flush_takes_only_a_share_of_a_flood() {
    let World { api, node, database, .. } = &World::with("[node]\nflood_rate = 1000000").await;
    propose(&node.tenant("quiet").await, "t").await.expect(202);
    // Each flush takes long enough for a backlog to form behind it.
    let slow =
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';
                CREATE TRIGGER slow AFTER INSERT ON journal EXECUTE FUNCTION slow()";
    database.sql.batch_execute(slow).await.unwrap();
    join_all((0..150).map(async |n| propose(api, &n.to_string()).await.expect(202))).await;
    assert_eq!(database.count("(SELECT FROM locks GROUP BY flush HAVING count(*) > 32) large").await, 0);
}

#[actix_web::test]
async fn a_tenant_whose_statements_hang_leaves_connections_to_others() {
    let World { api, node, product, database } = &World::start().await;
    product.echo();
    let quiet = node.tenant("quiet").await;
    api.post("/api/threads", json!({ "id": "t" })).await.expect(200);
    let holder = Database::at(database.url.clone()).await;
    holder.sql.batch_execute("BEGIN; SELECT FROM threads FOR UPDATE").await.unwrap();

    let rename = || api.call(reqwest::Method::PATCH, "/api/threads/t", Some(json!({ "title": "Mine" })));
    let meanwhile = async {
        let hanging = async || {
            database.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'").await
        };
        eventually("the flood to hang", async || (hanging().await >= 6).then_some(())).await;
        for _ in 0..2 {
            assert_eq!(quiet.say("t", "Hi").await.finish().await, "complete");
        }
        quiet.get("/api/threads").await.expect(200);
        assert_eq!(hanging().await, 6);
        holder.sql.batch_execute("COMMIT").await.unwrap();
    };
    tokio::join!(join_all((0..30).map(|_| rename())), meanwhile);
}

#[actix_web::test]
async fn a_tenant_whose_deliveries_hang_does_not_hold_up_anothers() {
    let hooks = "[hooks]\nturn_complete = \"{product}/complete\"\ntimeout = \"10m\"";
    let World { api, node, product, .. } = &World::with(hooks).await;
    product.echo();
    let quiet = node.tenant("quiet").await;
    join_all((0..150).map(async |n| api.say(&n.to_string(), "Hi").await.finish().await)).await;
    quiet.say("t", "Hi").await.finish().await;
    let is_told = async || product.calls("/complete").into_iter().find(|call| call["data"]["tenantId"] == "quiet");
    eventually("the quiet tenant's receipt", is_told).await;

    product.always("/complete", json!({}));
    for _ in 0..97 {
        product.next("/complete").await.reply(200, json!({}));
    }
    eventually("the backlog", async || (product.calls("/complete").len() == 151).then_some(())).await;
}
