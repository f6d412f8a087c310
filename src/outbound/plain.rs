//! A streamed response over plain HTTP/1.1, read by the task that wants it.
//!
//! reqwest hands every chunk from one task to another and keeps buffers for each connection, which together cost more
//! than the rest of a token's way through turnd. Here a read decodes all the chunks that have come, and an idle
//! stream holds no buffer. The protocol itself is ureq-proto's.

use std::{
    cell::RefCell,
    collections::HashMap,
    io,
    pin::Pin,
    sync::LazyLock,
    task::{Context, Poll, ready},
    time::Instant,
};

use anyhow::{Context as _, Result, bail, ensure};
use bytes::{Buf, Bytes};
use futures_util::Stream;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::header::{CONTENT_LENGTH, HeaderValue, USER_AGENT};
use tokio::{
    io::{AsyncRead, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::{sleep, timeout},
};
use ureq_proto::{
    BodyMode,
    client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult, state},
    http::{Request, Response, Uri},
};

use super::{AGENT, CONNECT_TIMEOUT, IDLE_TIMEOUT};

/// The most that one read takes, and the most that a response's head may have.
const READ_BYTES: usize = 64 * 1024;

/// Connections that wait for their next request, by host and port, the newest last.
type Idle = HashMap<Box<str>, Vec<(TcpStream, Instant)>>;

thread_local! {
    static IDLE: RefCell<Idle> = RefCell::default();
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

/// The request's target, if it needs neither TLS nor a proxy.
pub fn target(request: &reqwest::Request) -> Option<Uri> {
    static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_system);
    let is_whole = request.body().is_some_and(|body| body.as_bytes().is_some()) && request.timeout().is_none();
    let uri = (request.url().scheme() == "http" && is_whole).then(|| request.url().as_str().parse().ok())??;
    PROXIES.intercept(&uri).is_none().then_some(uri)
}

pub async fn send(mut request: reqwest::Request, uri: Uri) -> Result<Response<Body>> {
    let peer: Box<str> = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80)).into();
    let mut head = Request::builder().method(request.method()).uri(uri).body(())?;
    *head.headers_mut() = std::mem::take(request.headers_mut());
    let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
    head.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    head.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
    let (head, mut call) = encode(head, body.len())?;

    let mut socket = connect(&peer).await?;
    // A server may answer and close without reading a body that it finds too large. Its answer says more.
    let sent = socket.write_all_buf(&mut Buf::chain(&*head, body)).await;
    drop((head, request));
    let mut wire = Wire { socket, unparsed: Vec::new() };
    let response = loop {
        let (used, response) = call.try_response(&wire.unparsed, false)?;
        wire.unparsed.drain(..used);
        match response {
            Some(response) => break response,
            None if used > 0 => {}
            None => {
                ensure!(wire.unparsed.len() < READ_BYTES, "the response's head is too long");
                let read = std::future::poll_fn(|cx| wire.poll_read(cx, |_| Ok(0))).await;
                if !matches!(read, Ok(true)) {
                    sent?;
                    read?;
                    bail!("the connection closed before a response");
                }
            }
        }
    };
    let open = match call.proceed() {
        Some(RecvResponseResult::RecvBody(call)) => Some(Open { call, wire, peer, primed: true }),
        _ => None,
    };
    Ok(response.map(|()| Body(open)))
}

fn encode(head: Request<()>, body_length: usize) -> Result<(Vec<u8>, Call<state::RecvResponse>)> {
    let mut call = Call::new(head)?.proceed();
    let mut encoded = Vec::new();
    while !call.can_proceed() {
        SCRATCH.with_borrow_mut(|scratch| {
            call.write(scratch).map(|written| encoded.extend_from_slice(&scratch[..written]))
        })?;
    }
    let call = match call.proceed()? {
        Some(SendRequestResult::SendBody(mut call)) => {
            call.consume_direct_write(body_length).map(|()| call.proceed())?
        }
        Some(SendRequestResult::RecvResponse(call)) => Some(call),
        _ => None,
    };
    Ok((encoded, call.context("the request's headers do not fit its body")?))
}

async fn connect(peer: &str) -> io::Result<TcpStream> {
    while let Some((socket, since)) = IDLE.with_borrow_mut(|idle| idle.get_mut(peer)?.pop()) {
        let is_quiet = socket.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        if is_quiet && since.elapsed() < IDLE_TIMEOUT {
            return Ok(socket);
        }
    }
    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(peer)).await??;
    socket.set_nodelay(true)?;
    // Notices a peer that has vanished during a long silence, such as an ask's.
    socket2::SockRef::from(&socket).set_tcp_keepalive(&super::keepalive())?;
    Ok(socket)
}

fn keep(peer: Box<str>, socket: TcpStream) {
    IDLE.with_borrow_mut(|idle| {
        if idle.is_empty() {
            tokio::spawn(close_stale());
        }
        idle.entry(peer).or_default().push((socket, Instant::now()));
    });
}

/// Runs while any connection is idle.
async fn close_stale() {
    let sweep = |idle: &mut Idle| {
        idle.values_mut().for_each(|sockets| sockets.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT));
        idle.retain(|_, sockets| !sockets.is_empty());
        !idle.is_empty()
    };
    while IDLE.with_borrow_mut(sweep) {
        sleep(IDLE_TIMEOUT).await;
    }
}

struct Wire {
    socket: TcpStream,
    /// What was read and could not be parsed yet. It is nearly always empty.
    unparsed: Vec<u8>,
}

impl Wire {
    /// Reads once, and offers all that is unparsed to `parse`, which returns how much it used. False at the end.
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        parse: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> Poll<io::Result<bool>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut read))?;
            Poll::Ready(self.offer(read.filled(), parse).map(|()| !read.filled().is_empty()))
        })
    }

    fn offer(&mut self, new: &[u8], parse: impl FnOnce(&[u8]) -> io::Result<usize>) -> io::Result<()> {
        let mut earlier = std::mem::take(&mut self.unparsed);
        let input = if earlier.is_empty() {
            new
        } else {
            earlier.extend_from_slice(new);
            &earlier
        };
        self.unparsed = input[parse(input)?..].to_vec();
        Ok(())
    }
}

/// A response's body. Dropping it before its end closes the connection.
pub struct Body(Option<Open>);

struct Open {
    call: Call<state::RecvBody>,
    wire: Wire,
    peer: Box<str>,
    /// The start of the body may have come with the head.
    primed: bool,
}

impl Stream for Body {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(Open { call, wire, primed, .. }) = &mut self.0 {
            let mut piece = Vec::new();
            let decode = |input: &[u8]| {
                piece = vec![0; input.len()];
                let (used, decoded) = call.read(input, &mut piece).map_err(io::Error::other)?;
                piece.truncate(decoded);
                (input.len() - used < READ_BYTES).then_some(used).ok_or(io::ErrorKind::InvalidData.into())
            };
            let read = match std::mem::take(primed) {
                true => wire.offer(&[], decode).map(|()| true),
                false => ready!(wire.poll_read(cx, decode)),
            };
            let ends_at_close = matches!(call.body_mode(), BodyMode::CloseDelimited);
            match read {
                Ok(true) if ends_at_close || !call.can_proceed() => {}
                Ok(true) => self.finish(),
                Ok(false) if ends_at_close => self.0 = None,
                broken => {
                    self.0 = None;
                    return Poll::Ready(Some(Err(broken.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()))));
                }
            }
            if !piece.is_empty() {
                return Poll::Ready(Some(Ok(piece.into())));
            }
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.0.is_none().then_some(0))
    }
}

impl Body {
    fn finish(&mut self) {
        if let Some(Open { call, wire, peer, .. }) = self.0.take()
            && wire.unparsed.is_empty()
            && matches!(call.proceed(), Some(RecvBodyResult::Cleanup(done)) if !done.must_close_connection())
        {
            keep(peer, wire.socket);
        }
    }
}
