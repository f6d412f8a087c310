//! A scripted upstream on raw TCP, so that a test decides where a body is cut and how it ends.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

/// One response. It reads the keys of a line in `tests/cases/upstream.jsonl`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Script {
    /// 200 unless it is set.
    pub status: Option<u16>,
    /// NDJSON for the path `/turn`, and SSE for any other, unless it is set.
    pub content_type: Option<String>,
    pub headers: Vec<(String, String)>,
    /// Each piece is one HTTP chunk, which the client reads by itself.
    #[serde(deserialize_with = "pieces")]
    pub body: Vec<Vec<u8>>,
    pub bytewise: bool,
    pub end: End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    #[default]
    Clean,
    /// The connection closes inside the body. It sends no RST, which could overtake the body.
    Reset,
    /// The connection stays open until the client closes it.
    Hang,
}

fn pieces<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Vec<u8>>, D::Error> {
    Ok(Vec::<String>::deserialize(deserializer)?.into_iter().map(String::into_bytes).collect())
}

impl Script {
    /// A 200 with these pieces.
    pub fn pieces(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self { body: pieces.into_iter().map(|piece| piece.as_ref().into()).collect(), ..Self::default() }
    }

    /// A 200 with these lines of NDJSON.
    pub fn lines(lines: impl IntoIterator<Item: ToString>) -> Self {
        Self::pieces(lines.into_iter().map(|line| line.to_string() + "\n"))
    }

    /// A 200 with these server-sent events.
    pub fn events(events: impl IntoIterator<Item: ToString>) -> Self {
        Self::pieces(events.into_iter().map(|data| format!("data: {}\n\n", data.to_string())))
    }

    pub fn status(status: u16, body: &str) -> Self {
        Self { status: Some(status), ..Self::pieces([body]) }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn end(self, end: End) -> Self {
        Self { end, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The path and the query.
    pub target: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    /// `null` if there is none.
    pub body: Value,
    /// Counts from 0.
    pub connection: usize,
}

#[derive(Default)]
struct Seen {
    requests: Vec<Request>,
    closed: usize,
}

/// Serves until it is dropped.
pub struct Upstream {
    address: SocketAddr,
    seen: watch::Receiver<Seen>,
    _server: JoinSet<()>,
}

impl Upstream {
    /// Answers each request with the next script, and with the last one from then on.
    pub async fn start(scripts: impl IntoIterator<Item = Script>) -> Self {
        let scripts: Arc<[Script]> = scripts.into_iter().collect();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (record, seen) = watch::channel(Seen::default());
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            for number in 0..usize::MAX {
                let (socket, _) = listener.accept().await.unwrap();
                let (scripts, record) = (scripts.clone(), record.clone());
                connections.spawn(async move {
                    // A client may leave at any point.
                    let _ = serve(socket, number, &scripts, &record).await;
                    record.send_modify(|seen| seen.closed += 1);
                });
            }
        });
        Self { address, seen, _server: server }
    }

    /// `http://127.0.0.1:port`
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The keys of a `[producers]` table of this kind that calls this server.
    pub fn table(&self, kind: &str) -> String {
        let (key, path) = match kind {
            "http" => ("url", "/turn"),
            "openai" => ("base_url", "/v1"),
            _ => ("base_url", ""),
        };
        format!("kind = \"{kind}\"\n{key} = \"{}{path}\"\n", self.url())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.borrow().requests.clone()
    }

    /// Waits until this many connections have closed.
    pub async fn closed(&self, count: usize) {
        let mut seen = self.seen.clone();
        let closed = tokio::time::timeout(Duration::from_secs(30), seen.wait_for(|seen| seen.closed >= count));
        closed.await.expect("the connection stayed open").unwrap();
    }
}

async fn serve(socket: TcpStream, connection: usize, scripts: &[Script], seen: &watch::Sender<Seen>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    loop {
        let request = read_request(&mut socket, connection).await?;
        let usual_type = if request.target == "/turn" { "application/x-ndjson" } else { "text/event-stream" };
        let mut script = &scripts[0];
        seen.send_modify(|seen| {
            script = &scripts[seen.requests.len().min(scripts.len() - 1)];
            seen.requests.push(request);
        });

        let mut head = format!("HTTP/1.1 {} Scripted\r\ntransfer-encoding: chunked\r\n", script.status.unwrap_or(200));
        head += &format!("content-type: {}\r\n", script.content_type.as_deref().unwrap_or(usual_type));
        head.extend(script.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        socket.write_all(format!("{head}\r\n").as_bytes()).await?;
        for piece in script.body.iter().flat_map(|piece| piece.chunks(if script.bytewise { 1 } else { usize::MAX })) {
            socket.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat()).await?;
        }
        match script.end {
            End::Clean => socket.write_all(b"0\r\n\r\n").await?,
            End::Reset => return Ok(()),
            End::Hang => return socket.read_u8().await.map(drop),
        }
    }
}

async fn read_request(socket: &mut BufReader<TcpStream>, connection: usize) -> io::Result<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if socket.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let target = head.split(' ').nth(1).unwrap().to_owned();
    let fields = head.lines().skip(1).filter_map(|line| line.split_once(':'));
    let headers: HashMap<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    socket.read_exact(&mut body).await?;
    let body = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() };
    Ok(Request { target, headers, body, connection })
}
