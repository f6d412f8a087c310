//! A product that mounts turnd's routes in its own actix-web app. Start it with `cargo run --example embed`, then:
//!
//! `curl 127.0.0.1:8080/api/chat -H 'Cookie: user=ada' -d '{"threadId":"t","content":"Hello there"}'`

use std::net::TcpListener;

use actix_web::{App, HttpServer, web};
use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde_json::json;
use turnd::{
    Config, Turnd, async_trait,
    model::{Receipt, Reply},
    producer::{Call, Output, OutputStream, Producer},
    seam::{AccessRequest, Authorize, Grant, TurnComplete},
};

struct Shout;

impl Producer for Shout {
    fn produce(&self, call: Call) -> OutputStream {
        let answer = call.input.prompt.text().to_uppercase();
        let words: Vec<_> = answer.split_inclusive(' ').map(Output::text).collect();
        stream::iter(words).chain(stream::iter([Output::done()])).map(Ok).boxed_local()
    }
}

/// Believes any cookie. A real product looks its session up here.
struct Sessions;

#[async_trait(?Send)]
impl Authorize for Sessions {
    async fn authorize(&self, request: &AccessRequest<'_>) -> Result<Result<Grant, Reply>> {
        let user = request.headers.get("cookie").and_then(|cookie| cookie.strip_prefix("user=")?.parse().ok());
        Ok(match user {
            Some(user) => Ok(Grant { tenant_id: "shop".parse().ok(), user_id: Some(user), ..Grant::default() }),
            None => Err(Reply { status: 401, body: json!({ "error": "Sign in first." }) }),
        })
    }
}

struct Billing;

#[async_trait(?Send)]
impl TurnComplete for Billing {
    async fn turn_complete(&self, receipt: &Receipt) -> Result<()> {
        println!("turn {} used {} output tokens", receipt.turn_id, receipt.usage.output_tokens);
        Ok(())
    }
}

/// Runs the product until `stop` ends.
pub async fn serve(config: Config, listener: TcpListener, stop: impl Future) -> Result<()> {
    let turnd =
        Turnd::builder(config).producer("shout", Shout).authorize(Sessions).turn_complete(Billing).start().await?;
    let mounted = turnd.clone();
    let app = move || App::new().route("/shop", web::get().to(async || "Open")).configure(|it| mounted.mount(it));
    let server = HttpServer::new(app).on_connect(turnd::on_connect).disable_signals().listen(listener)?.run();
    let handle = server.handle();
    actix_web::rt::spawn(server);

    stop.await;
    // The server's workers run the turns, so they stop last.
    turnd.shutdown().await;
    handle.stop(true).await;
    Ok(())
}

#[actix_web::main]
async fn main() -> Result<()> {
    serve(Config::load(None)?, TcpListener::bind("127.0.0.1:8080")?, tokio::signal::ctrl_c()).await
}
