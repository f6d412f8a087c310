//! The ledger, as JSON and CSV.

use serde_json::json;

use super::{PRICES, bill};
use crate::support::{World, assert_has};

#[actix_web::test]
async fn usage_is_summed_exactly_for_whoever_asks() {
    let World { api, product, node, .. } = &World::with(PRICES).await;
    bill(product);
    let [ann, bob] = ["ann", "bob"].map(|user| api.with_header("x-user-id", user));
    for (caller, thread) in [(&ann, "a"), (&ann, "a"), (&bob, "b"), (&node.tenant("other").await, "a")] {
        caller.say(thread, "Hi").await.finish().await;
    }
    let usage = api.get("/api/usage?from=2020-01-01&groupBy=model,user").await.expect(200);
    let rows = json!([
        { "day": null, "model": "app", "userId": "ann", "turns": 2, "inputTokens": 2000, "costUsd": "0.2" },
        { "userId": "bob", "turns": 1, "outputTokens": 100, "costUsd": "0.1" },
    ]);
    // Floats would make it 0.30000000000000004.
    assert_has(&usage, json!({ "usage": rows, "total": { "turns": 3, "costUsd": "0.3" } }));
    assert_has(&bob.get("/api/usage?from=2020-01-01").await.expect(200)["usage"], json!([rows[1]]));
    let all = node.admin().get("/admin/usage?from=2020-01-01&groupBy=tenant").await.expect(200);
    assert_has(&all["usage"], json!([{ "tenantId": "acme", "turns": 3 }, { "tenantId": "other", "turns": 1 }]));
    let one = node.admin().get("/admin/usage?from=2020-01-01&tenantId=other&groupBy=").await.expect(200);
    assert_has(&one["usage"], json!([{ "tenantId": null, "turns": 1 }]));

    let none = api.get("/api/usage?to=2020-02-29").await.expect(200);
    assert_has(&none, json!({ "from": "2020-02-01", "usage": [], "total": { "turns": 0, "costUsd": "0" } }));
    api.get("/api/usage?from=0001-01-01&to=9999-12-31").await.expect(200);
    for bad in ["from=yesterday", "from=2021-01-02&to=2021-01-01", "to=-000001-01-01", "groupBy=thread", "format=xls"] {
        api.get(&format!("/api/usage?{bad}")).await.refused(400, "INVALID_REQUEST");
    }
}

#[actix_web::test]
async fn an_abandoned_attempt_is_billed_and_a_missing_price_is_told() {
    let models =
        "[models.default]\nchain = [\"app/first\", \"app/second\"]\n[prices.\"app/first\"]\ninput = 1\noutput = 1";
    let World { api, product, .. } = &World::with(models).await;
    product.on("/turn", async |call| {
        call.send(json!({ "type": "usage", "usage": { "promptTokens": 7, "completionTokens": 0 } }));
        match call.body["model"] == "first" {
            true => _ = call.send(json!({ "type": "error", "data": { "message": "No.", "retryable": true } })),
            false => call.text("Hello").done(),
        }
    });
    let mut stream = api.say("t", "Hi").await;
    assert_eq!(stream.finish().await, "complete");
    let abandoned = product.calls("/turn").len() - 1;
    let cost = (rust_decimal::Decimal::new(7, 6) * rust_decimal::Decimal::from(abandoned)).to_string();
    let rows = json!([
        { "model": "app/first", "turns": 0, "abandonedAttempts": abandoned, "inputTokens": 7 * abandoned, "costUsd": cost },
        { "model": "app/second", "turns": 1, "abandonedAttempts": 0, "costUsd": "0", "unpricedAttempts": 1 },
    ]);
    assert_has(&api.get("/api/usage?from=2020-01-01&groupBy=model").await.expect(200)["usage"], rows);
}

#[actix_web::test]
async fn no_cell_of_the_csv_can_run_as_a_formula() {
    let World { api, product, .. } = &World::with(PRICES).await;
    bill(product);
    let users = [
        ("+1", "'+1"),
        ("-1+1", "'-1+1"),
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("a\",=1", "a\",=1"),
        ("＝1", "'＝1"),
    ];
    for (user, _) in users {
        api.token_for(user).await.say(user, "Hi").await.finish().await;
    }
    let reply = api.with_header("accept", "text/csv").get("/api/usage?from=2020-01-01&groupBy=user").await;
    assert_eq!(reply.headers["content-type"], "text/csv; charset=utf-8");
    let text = reply.expect(200);
    assert_eq!(api.get("/api/usage?from=2020-01-01&groupBy=user&format=csv").await.expect(200), text);
    let mut table = csv::Reader::from_reader(text.as_str().unwrap().as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> = table.deserialize().map(Result::unwrap).collect();
    let cells: Vec<_> = rows.iter().map(|row| (&*row["userId"], &*row["costUsd"])).collect();
    assert_eq!(cells, users.map(|(_, cell)| (cell, "0.1")));
}
