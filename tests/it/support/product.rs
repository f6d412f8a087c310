//! The product behind turnd: its producer, its control URL and its hooks. A test answers each call by hand, or sets a
//! script for a path.

use std::{collections::HashMap, convert::Infallible, net::TcpListener, sync::Arc};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, http::StatusCode, web};
use bytes::Bytes;
use futures_util::{FutureExt, future::LocalBoxFuture, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{eventually, within};

type Script = Arc<dyn Fn(Call) -> LocalBoxFuture<'static, ()> + Send + Sync>;

pub struct Product {
    pub url: String,
    state: Arc<Mutex<State>>,
    server: ServerHandle,
}

#[derive(Default)]
struct State {
    scripts: HashMap<String, Script>,
    waiting: Vec<Call>,
    /// The path and body of every call.
    seen: Vec<(String, Value)>,
}

/// A request from turnd. Dropping it ends the response cleanly.
pub struct Call {
    pub path: String,
    pub body: Value,
    pub headers: HashMap<String, String>,
    head: Mutex<Option<oneshot::Sender<(u16, &'static str)>>>,
    pieces: mpsc::UnboundedSender<Bytes>,
}

impl Product {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, state) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<State>>::default());
        let shared = web::Data::from(state.clone());
        let app = move || {
            App::new()
                .app_data(shared.clone())
                .app_data(web::PayloadConfig::new(1 << 30))
                .default_service(web::to(serve))
        };
        let server = HttpServer::new(app).workers(1).h1_allow_half_closed(false).tcp_nodelay(true).disable_signals();
        let server = server.listen(listener).unwrap().run();
        let handle = server.handle();
        actix_web::rt::spawn(server);
        Self { url, state, server: handle }
    }

    /// Settings with this as the producer `app`. `more` goes on in that table. `{product}` in it stands for the URL.
    pub fn config(&self, more: &str) -> String {
        let chain = if more.contains("[models.default]") { "" } else { "[models.default]\nchain = [\"app\"]\n" };
        let app = "[producers.app]\nkind = \"http\"\nurl = \"{product}/turn\"\ncontrol_url = \"{product}/control\"";
        format!("{chain}{app}\n{more}\n").replace("{product}", &self.url)
    }

    /// Answers every later call to `path` with this script.
    pub fn on<F: Future<Output = ()> + 'static>(&self, path: &str, script: impl Fn(Call) -> F + Send + Sync + 'static) {
        self.state.lock().scripts.insert(path.into(), Arc::new(move |call| script(call).boxed_local()));
    }

    /// Answers every later call to `path` with this JSON.
    pub fn always(&self, path: &str, body: Value) {
        self.on(path, move |call| {
            call.reply(200, body.clone());
            async {}
        });
    }

    /// Answers every later turn with "You said: " and its prompt.
    pub fn echo(&self) {
        self.on("/turn", async |call| {
            call.text(&format!("You said: {}", call.body["prompt"].as_str().unwrap_or("…"))).done()
        });
    }

    /// The next call to a `path` that has no script.
    pub async fn next(&self, path: &str) -> Call {
        let take = || self.state.lock().waiting.extract_if(.., |call| call.path == path).next();
        eventually(&format!("a call to {path}"), async || take()).await
    }

    pub async fn turn(&self) -> Call {
        self.next("/turn").await
    }

    /// The body of every call to `path` so far.
    pub fn calls(&self, path: &str) -> Vec<Value> {
        self.state.lock().seen.iter().filter(|(seen, _)| seen == path).map(|(_, body)| body.clone()).collect()
    }
}

impl Drop for Product {
    fn drop(&mut self) {
        drop(self.server.stop(false));
    }
}

async fn serve(request: HttpRequest, body: Bytes, state: web::Data<Mutex<State>>) -> HttpResponse {
    let ((head, status), (pieces, mut written)) = (oneshot::channel(), mpsc::unbounded_channel());
    let headers =
        request.headers().iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let call = Call { path: request.path().into(), body, headers, head: Some(head).into(), pieces };
    {
        let mut state = state.lock();
        state.seen.push((call.path.clone(), call.body.clone()));
        match state.scripts.get(&call.path) {
            Some(script) => drop(actix_web::rt::spawn(script(call))),
            None => state.waiting.push(call),
        }
    }
    let (status, content_type) = status.await.unwrap_or((200, "application/x-ndjson"));
    let body = stream::poll_fn(move |cx| written.poll_recv(cx).map(|piece| piece.map(Ok::<_, Infallible>)));
    HttpResponse::build(StatusCode::from_u16(status).unwrap()).content_type(content_type).streaming(body)
}

impl Call {
    fn write(&self, head: (u16, &'static str), piece: String) -> &Self {
        _ = self.head.lock().take().map(|sender| sender.send(head));
        drop(self.pieces.send(piece.into()));
        self
    }

    pub fn send(&self, event: Value) -> &Self {
        self.write((200, "application/x-ndjson"), format!("{event}\n"))
    }

    pub fn text(&self, text: &str) -> &Self {
        self.send(json!({ "type": "text", "text": text }))
    }

    pub fn done(&self) {
        self.send(json!({ "type": "done" }));
    }

    pub fn reply(self, status: u16, body: Value) {
        self.write((status, "application/json"), body.to_string());
    }

    pub fn is_closed(&self) -> bool {
        self.pieces.is_closed()
    }

    /// Waits until turnd hangs up.
    pub async fn closed(&self) {
        within("turnd to hang up", self.pieces.closed()).await;
    }
}
