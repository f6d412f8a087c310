//! Several nodes on one database, and what happens when either fails.

mod commits;
mod drain;
mod outages;
mod relay;
mod takeover;
mod upkeep;

use serde_json::{Value, json};

use crate::support::{
    Api, Database, Node, Product, World,
    api::{Reply, Stream},
    assert_has, eventually,
    product::Call,
    proxy::Proxy,
};

/// For tests that wait for a lease to run out. Further keys of `[node]` may follow.
const SHORT_LEASE: &str = "[node]\nlease = \"2s\"\n";
const RESUMABLE: &str = "resumable = true\n";

/// A world whose node reaches the database through a proxy. A second node reaches it directly.
async fn proxied(database: Database, more: &str) -> (World, Proxy) {
    let (product, (proxy, url)) = (Product::start(), Proxy::before(&database.url).await);
    let node = Node::start(&url, &product.config(more)).await;
    (World { api: node.tenant("acme").await, product, node, database }, proxy)
}

/// A turn whose client has seen the text "one ", which is also its cursor.
async fn begin(api: &Api, product: &Product, thread: &str) -> (Stream, Call) {
    let mut stream = api.say(thread, "go").await;
    let call = product.turn().await;
    step(&call, "one ");
    stream.until_text("one ").await;
    (stream, call)
}

fn step<'a>(call: &'a Call, text: &str) -> &'a Call {
    call.send(json!({ "type": "text", "text": text, "cursor": text }))
}

/// A reader that has caught up with a turn of [`begin`].
async fn attach(api: &Api, turn: &str) -> Stream {
    let mut reader = api.replay(turn, 0).await;
    reader.until_text("one ").await;
    reader
}

async fn propose(api: &Api, thread: &str) -> Reply {
    api.with_header("prefer", "respond-async").post("/api/chat", json!({ "threadId": thread, "content": "go" })).await
}

/// The call with which a turn goes on after this cursor.
async fn resumed(product: &Product, first: &Call, cursor: &str) -> Call {
    let call = product.turn().await;
    let same = json!({ "executionId": first.body["executionId"], "attempt": 1, "resume": { "cursor": cursor } });
    assert_has(&call.body, same);
    call
}

/// Reads to the end, and checks that the replay is the same log. Returns the receipt.
async fn ends(api: &Api, stream: &mut Stream, status: &str, text: &str) -> Value {
    assert_eq!((&*stream.finish().await, &*stream.text()), (status, text), "{:#?}", stream.log);
    let mut replay = api.replay(&stream.turn, 0).await;
    replay.finish().await;
    assert_eq!(replay.log, stream.log);
    let receipt = api.receipt(&stream.turn).await;
    assert_has(&receipt, json!({ "status": status, "finalText": text }));
    receipt
}

async fn until_count(database: &Database, from: &str, count: i64) {
    eventually(&format!("{count} of {from}"), async || (database.count(from).await == count).then_some(())).await;
}

async fn until_ready(api: &Api) {
    eventually("the node to be ready", async || (api.get("/readyz").await.status == 200).then_some(())).await;
}

/// Runs `body` before each insert into `table` for which `condition` holds.
async fn on_insert(database: &Database, table: &str, condition: &str, body: &str) {
    let sql = format!(
        "CREATE FUNCTION trap_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE TRIGGER trap BEFORE INSERT ON {table} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION trap_{table}()"
    );
    database.sql.batch_execute(&sql).await.unwrap();
}

async fn node_ids(database: &Database) -> Vec<i64> {
    let rows = database.sql.query("SELECT id FROM nodes ORDER BY started_at", &[]).await.unwrap();
    rows.iter().map(|row| row.get(0)).collect()
}
