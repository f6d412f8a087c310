//! A TCP link that a test can slow, cut or silence, and on which it can lose one request or its answer.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp::OwnedWriteHalf},
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use url::Url;

use super::within;

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    target: Option<String>,
    delay: Duration,
    idle_timeout: Option<Duration>,
    /// Each reaches the connections that were made since it was put here.
    cut: CancellationToken,
    silenced: CancellationToken,
    trap: Option<(String, oneshot::Sender<Caught>)>,
    sent: Vec<u8>,
}

/// A request that has not reached its server, and whose sender waits for the answer.
pub struct Caught {
    request: Vec<u8>,
    server: TcpStream,
    client: Option<TcpStream>,
}

impl Proxy {
    /// It leads nowhere yet.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let accept = async move {
            while let Ok((client, _)) = listener.accept().await {
                let cut = shared.lock().cut.clone();
                tokio::spawn(cut.run_until_cancelled_owned(carry(client, shared.clone())));
            }
        };
        Self { address, state, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    /// A proxy before the server of this URL, and the URL that leads through it.
    pub async fn before(url: &str) -> (Self, String) {
        let proxy = Self::start().await;
        proxy.lead_to(url);
        let mut url = Url::parse(url).unwrap();
        url.set_port(Some(proxy.address.port())).unwrap();
        (proxy, url.as_str().trim_end_matches('/').into())
    }

    /// Where new connections go.
    pub fn lead_to(&self, url: &str) {
        self.state.lock().target = Some(format!("127.0.0.1:{}", Url::parse(url).unwrap().port().unwrap()));
    }

    /// Holds each request back for this long.
    pub fn delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    pub fn cut_when_idle_for(&self, idle: Duration) {
        self.state.lock().idle_timeout = Some(idle);
    }

    /// Closes all connections, and each new one until [`lead_to`](Self::lead_to).
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.target = None;
        std::mem::take(&mut state.cut).cancel();
    }

    /// The present connections stay open and carry nothing more, as after a firewall has forgotten them.
    pub fn silence(&self) {
        std::mem::take(&mut self.state.lock().silenced).cancel();
    }

    /// How often this text was sent to the server.
    pub fn count(&self, text: &str) -> usize {
        memchr::memmem::find_iter(&self.state.lock().sent, text).count()
    }

    /// Catches the next request that holds this text, from now on. Its connection must be otherwise idle.
    pub fn catch(&self, text: &str) -> impl Future<Output = Caught> + use<> {
        let (trap, caught) = oneshot::channel();
        self.state.lock().trap = Some((text.into(), trap));
        async { within("a request to catch", caught).await.unwrap() }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Caught {
    /// Breaks the sender's connection.
    pub fn hang_up(&mut self) {
        self.client = None;
    }

    /// Lets PostgreSQL have the request, and swallows its whole answer.
    pub async fn deliver(&mut self) -> String {
        const READY_FOR_QUERY: &[u8] = b"Z\0\0\0\x05I";
        self.server.write_all(&self.request).await.unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(READY_FOR_QUERY) {
            assert_ne!(within("an answer", self.server.read_buf(&mut answer)).await.unwrap(), 0);
        }
        String::from_utf8_lossy(&answer).into()
    }
}

async fn carry(mut client: TcpStream, state: Arc<Mutex<State>>) -> Option<()> {
    let (target, silenced) = {
        let state = state.lock();
        (state.target.clone()?, state.silenced.clone())
    };
    let server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut answers, requests) = server.into_split();
    let (queue, queued) = mpsc::unbounded_channel();
    let forwarding = AbortOnDropHandle::new(tokio::spawn(forward(queued, requests)));
    loop {
        let (mut request, mut answer) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
        let idle_timeout = state.lock().idle_timeout.unwrap_or(Duration::MAX);
        let read = async {
            tokio::select! {
                read = client.read_buf(&mut request) => read,
                read = answers.read_buf(&mut answer) => read,
            }
        };
        let read = timeout(idle_timeout, read).await;
        if silenced.is_cancelled() {
            return std::future::pending().await;
        }
        read.ok()?.ok().filter(|bytes| *bytes > 0)?;
        client.write_all(&answer).await.ok()?;

        let (delay, trap) = {
            let mut state = state.lock();
            state.sent.extend_from_slice(&request);
            (state.delay, state.trap.take_if(|(text, _)| memchr::memmem::find(&request, text.as_bytes()).is_some()))
        };
        if let Some((_, trap)) = trap {
            drop(queue);
            let server = answers.reunite(forwarding.await.ok()?).ok()?;
            return trap.send(Caught { request, server, client: Some(client) }).ok();
        } else if !request.is_empty() {
            queue.send((Instant::now() + delay, request)).ok()?;
        }
    }
}

async fn forward(mut queued: mpsc::UnboundedReceiver<(Instant, Vec<u8>)>, mut to: OwnedWriteHalf) -> OwnedWriteHalf {
    while let Some((due, bytes)) = queued.recv().await {
        sleep_until(due).await;
        drop(to.write_all(&bytes).await);
    }
    to
}
