//! The real parts that tests are made of: PostgreSQL, the turnd binary, and a product that a test scripts.

pub mod api;
pub mod collector;
pub mod node;
pub mod postgres;
pub mod product;
pub mod proxy;
pub mod upstream;

use std::time::Duration;

use serde_json::Value;

pub use self::{api::Api, node::Node, postgres::Database, product::Product};

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// One node on a database of its own, with one tenant, and a product as its only producer.
pub struct World {
    pub api: Api,
    pub product: Product,
    pub node: Node,
    pub database: Database,
}

impl World {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// `more` goes on in the producer's table, and may open other tables. `{product}` stands for the product's URL.
    pub async fn with(more: &str) -> Self {
        let (database, product) = (Database::create().await, Product::start());
        let node = Node::start(&database.url, &product.config(more)).await;
        Self { api: node.tenant("acme").await, product, node, database }
    }

    /// Another node with the same settings.
    pub async fn second_node(&self) -> Node {
        Node::start(&self.database.url, &self.node.config).await
    }
}

/// Waits for something that is sure to come.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    within(what, poll).await
}

/// Asserts that `actual` has all that `expected` has. Objects may have more keys, but lists must be as long.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(_), Value::Object(keys)) => keys.iter().all(|(key, value)| has(&actual[key], value)),
            (Value::Array(a), Value::Array(e)) => a.len() == e.len() && a.iter().zip(e).all(|(a, e)| has(a, e)),
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "expected {expected:#}\nwithin {actual:#}");
}
