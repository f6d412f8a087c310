//! A client of turnd's routes. It checks the numbering of every stream that it reads.

use reqwest::{Method, RequestBuilder, Response, header::HeaderMap};
use serde_json::{Value, json};

use super::{Node, within};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub key: String,
    headers: HeaderMap,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string if it is not JSON.
    pub body: Value,
}

impl Reply {
    pub async fn read(response: Response) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = within("a body", response.text()).await.unwrap();
        Self { status, headers, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Returns the error's sentence.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> String {
        let body = self.expect(status);
        assert_eq!(body["code"], code, "{body}");
        body["error"].as_str().unwrap().into()
    }
}

impl Api {
    pub fn new(url: &str, key: &str) -> Self {
        Self { url: url.into(), key: key.into(), headers: HeaderMap::new(), client: turnd::outbound::client() }
    }

    /// The same caller at another node.
    pub fn at(&self, node: &Node) -> Self {
        Self { url: node.url.clone(), ..self.clone() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(name, value.parse().unwrap());
        api
    }

    /// A caller with a user token.
    pub async fn token_for(&self, user: &str) -> Self {
        let issued = self.post("/api/tokens", json!({ "userId": user })).await.expect(200);
        Self::new(&self.url, issued["token"].as_str().unwrap())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url)).headers(self.headers.clone());
        if self.key.is_empty() { request } else { request.bearer_auth(&self.key) }
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Reply {
        let request = self.request(method, path);
        Reply::read(send(if let Some(body) = body { request.json(&body) } else { request }).await).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.call(Method::POST, path, Some(body)).await
    }

    /// Starts a turn with this body.
    pub async fn chat(&self, body: Value) -> Stream {
        Stream::open(send(self.request(Method::POST, "/api/chat").json(&body)).await, 0).await
    }

    pub async fn say(&self, thread: &str, content: &str) -> Stream {
        self.chat(json!({ "threadId": thread, "content": content })).await
    }

    pub async fn replay(&self, turn: &str, after: u64) -> Stream {
        Stream::open(send(self.request(Method::GET, &format!("/api/chat/replay/{turn}?fromSeq={after}"))).await, after)
            .await
    }

    pub async fn receipt(&self, turn: &str) -> Value {
        self.get(&format!("/api/turns/{turn}")).await.expect(200)
    }

    /// The receipt, once the turn has settled.
    pub async fn settled(&self, turn: &str) -> Value {
        self.with_header("prefer", "wait=55").receipt(turn).await
    }

    pub async fn cancel(&self, turn: &str) -> Value {
        self.post(&format!("/api/turns/{turn}/cancel"), json!({})).await.expect(200)
    }

    pub async fn messages(&self, thread: &str) -> Value {
        self.get(&format!("/api/threads/{thread}/messages")).await.expect(200)["messages"].take()
    }
}

async fn send(request: RequestBuilder) -> Response {
    within("a response", request.send()).await.unwrap()
}

/// An NDJSON stream, and all that was read of it.
pub struct Stream {
    pub turn: String,
    /// The numbered lines.
    pub log: Vec<Value>,
    pub heartbeats: Vec<Value>,
    /// The last `seq`.
    pub seq: u64,
    response: Response,
    unread: Vec<u8>,
}

impl Stream {
    pub async fn open(response: Response, seq: u64) -> Self {
        assert_eq!(response.status(), 200, "{}", Reply::read(response).await.body);
        assert_eq!(response.headers()["content-type"], "application/x-ndjson");
        let turn = response.headers().get("x-turn-id").map_or("", |id| id.to_str().unwrap()).into();
        Self { turn, log: Vec::new(), heartbeats: Vec::new(), seq, response, unread: Vec::new() }
    }

    /// The next line, a heartbeat too. `None` at a clean end, and an error if the stream broke.
    pub async fn try_next(&mut self) -> reqwest::Result<Option<Value>> {
        let end = loop {
            match memchr::memchr(b'\n', &self.unread) {
                Some(end) => break end,
                None => match within("a line", self.response.chunk()).await? {
                    Some(piece) => self.unread.extend_from_slice(&piece),
                    None => return Ok(None),
                },
            }
        };
        let line: Value = serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
        if line["seq"].is_null() {
            self.heartbeats.push(line.clone());
        } else {
            self.seq += 1;
            assert_eq!(line["seq"], self.seq, "{line}");
            self.log.push(line.clone());
        }
        Ok(Some(line))
    }

    /// Reads up to the next line of this type.
    pub async fn until(&mut self, kind: &str) -> Value {
        loop {
            match self.try_next().await.unwrap() {
                Some(line) if line["type"] == kind => return line,
                Some(_) => {}
                None => panic!("the stream ended without {kind}: {:#?}", self.log),
            }
        }
    }

    /// Reads until the text so far ends with this.
    pub async fn until_text(&mut self, end: &str) {
        while !self.text().ends_with(end) {
            self.until("text").await;
        }
    }

    /// Reads to the end, which must be clean, and returns the turn's status.
    pub async fn finish(&mut self) -> String {
        while self.try_next().await.unwrap().is_some() {}
        let last = self.log.last().expect("the stream is empty");
        assert_eq!(last["type"], "turn_status", "{:#?}", self.log);
        last["status"].as_str().unwrap().into()
    }

    /// Reads to the end, which must be a broken connection.
    pub async fn breaks(&mut self) {
        while let Ok(line) = self.try_next().await {
            assert!(line.is_some(), "the stream ended cleanly: {:#?}", self.log);
        }
    }

    pub fn text(&self) -> String {
        self.joined("text")
    }

    /// The deltas of one type, without regard to `retract`.
    pub fn joined(&self, kind: &str) -> String {
        self.lines(kind).map(|line| line["text"].as_str().unwrap()).collect()
    }

    pub fn lines(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.log.iter().filter(move |line| line["type"] == kind)
    }

    pub fn types(&self) -> Vec<&str> {
        self.log.iter().map(|line| line["type"].as_str().unwrap()).collect()
    }
}
