//! Many tenants on one turnd: their keys, limits, bills and deletion, and the walls between them.

mod deletion;
mod fairness;
mod identity;
mod isolation;
mod limits;
mod tenants;
mod usage;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Node, Product, api::Reply};

/// Changes the settings of the tenant `acme`.
async fn set(node: &Node, settings: Value) -> Reply {
    node.admin().call(Method::PATCH, "/admin/tenants/acme", Some(settings)).await
}

/// Asks for a turn, and does not read it.
async fn propose(api: &Api, thread: &str) -> Reply {
    api.with_header("prefer", "respond-async").post("/api/chat", json!({ "threadId": thread, "content": "Hi" })).await
}

async fn delete(api: &Api, path: &str) -> Reply {
    api.call(Method::DELETE, path, None).await
}

fn key_id(api: &Api) -> &str {
    api.key.split('_').nth(1).unwrap()
}

/// With [`bill`], a turn uses 1,100 tokens and costs 0.1 USD.
const PRICES: &str = "[prices.app]\ninput = 50\noutput = 500\n";

fn bill(product: &Product) {
    product.on("/turn", async |call| {
        let usage = json!({ "type": "usage", "usage": { "promptTokens": 1000, "completionTokens": 100 } });
        call.text(&format!("You said: {}", call.body["prompt"])).send(usage).done();
    });
}
