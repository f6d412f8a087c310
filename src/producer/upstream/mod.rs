//! What every producer that streams over HTTP needs. A product's own producer can use it too.
//!
//! An [`Upstream`] sends the request, classifies a refusal and cuts the body into [`Frame`]s. A [`Decoder`] knows
//! one dialect, and turns the frames into [`Outputs`].

mod failure;
mod framing;
mod mask;
mod outputs;
mod text;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, future::LocalBoxFuture};
use reqwest::RequestBuilder;
use tokio::time::{Sleep, sleep, timeout};
use url::Url;

use self::framing::Framer;
pub(super) use self::mask::secrets_in;
pub use self::{
    failure::{malformed, reported},
    framing::{Format, Frame},
    mask::{for_users, is_name},
    outputs::Outputs,
    text::JsonText,
};
use super::{ErrorKind, Output, OutputStream, ProducerError};
use crate::outbound;

/// How long a whole answer waits for what may follow it, such as its usage.
const TRAILER_WAIT: Duration = Duration::from_secs(2);
/// How long a body may take to end after its closing event, before its connection is given up.
const REUSE_WAIT: Duration = Duration::from_secs(1);

/// Reads one response in one dialect.
pub trait Decoder: Unpin + 'static {
    /// How the body is framed.
    const FORMAT: Format;

    /// Takes the next frame. The stream ends with an error, or after [`Outputs::finish`].
    fn frame(&mut self, frame: Frame<'_>, out: &mut Outputs) -> Result<(), ProducerError>;

    /// Whether the answer is whole, so that its closing event is waited for only briefly.
    fn is_whole(&self) -> bool {
        false
    }

    /// Ends a whole answer whose closing event never came.
    fn close(&mut self, out: &mut Outputs) -> Result<(), ProducerError> {
        out.finish(None);
        Ok(())
    }
}

/// A server that answers with a stream of events.
#[derive(Clone)]
pub struct Upstream {
    event_bytes: usize,
    secrets: Arc<[String]>,
}

impl Upstream {
    /// `event_bytes` bounds one event. The `secrets` are taken out of whatever the server quotes back.
    pub fn new(event_bytes: usize, secrets: impl IntoIterator<Item = String>) -> Self {
        Self { event_bytes, secrets: secrets.into_iter().collect() }
    }

    /// Sends the request when the stream is first polled. Dropping the stream closes the connection.
    pub fn stream<D: Decoder>(&self, request: RequestBuilder, decoder: D) -> OutputStream {
        let upstream = self.clone();
        let connect = async move {
            let response =
                outbound::stream(request).await.map_err(|error| upstream.scrub(failure::unreachable(error)))?;
            if !response.status().is_success() {
                let response = response.map(reqwest::Body::wrap_stream).into();
                return Err(upstream.scrub(Box::pin(failure::refused(response)).await));
            }
            Ok(response.into_body())
        };
        Box::pin(Reader {
            connecting: Some(connect.boxed_local()),
            body: None,
            chunk: Bytes::new(),
            framer: Framer::new(D::FORMAT, self.event_bytes),
            decoder,
            out: Outputs::new(self.event_bytes),
            trailer_wait: None,
            failure: None,
            upstream: self.clone(),
        })
    }

    /// Sends a request. Any answer but a 2xx is an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<reqwest::Response, ProducerError> {
        match request.send().await {
            Ok(response) if response.status().is_success() => Ok(response),
            Ok(response) => Err(self.scrub(failure::refused(response).await)),
            Err(error) => Err(self.scrub(failure::unreachable(error.without_url().into()))),
        }
    }

    fn scrub(&self, mut error: ProducerError) -> ProducerError {
        error.detail = error.detail.map(|detail| mask::for_operators(&detail, &self.secrets));
        error
    }
}

/// Refuses a URL that cannot be called, by the name of its setting. The URL may hold a password, so it is not shown.
pub fn check_url(setting: &str, url: &Url) -> Result<()> {
    ensure!(matches!(url.scheme(), "http" | "https"), "{setting} must begin with http:// or https://");
    Ok(())
}

/// The outputs of one response. It decodes a frame only when asked for an output, so nothing piles up in it.
struct Reader<D> {
    connecting: Option<LocalBoxFuture<'static, Result<outbound::Body, ProducerError>>>,
    /// Also `None` once the attempt is over, and only `out` and `failure` are left to yield.
    body: Option<outbound::Body>,
    /// What the framer has not yet seen of the last read.
    chunk: Bytes,
    framer: Framer,
    decoder: D,
    out: Outputs,
    trailer_wait: Option<Pin<Box<Sleep>>>,
    failure: Option<ProducerError>,
    upstream: Upstream,
}

impl<D: Decoder> Stream for Reader<D> {
    type Item = Result<Output, ProducerError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if let Some(connecting) = &mut this.connecting {
            match ready!(connecting.poll_unpin(cx)) {
                Ok(body) => this.body = Some(body),
                Err(error) => this.failure = Some(error),
            }
            this.connecting = None;
        }
        loop {
            if let Some(output) = this.out.pop() {
                this.trailer_wait = None;
                return Poll::Ready(Some(Ok(output)));
            }
            if this.body.is_none() {
                return Poll::Ready(this.failure.take().map(Err));
            }
            match ready!(this.poll_step(cx)) {
                Ok(()) if this.out.is_finished() => this.release_connection(),
                Ok(()) => {}
                Err(error) => {
                    this.body = None;
                    this.out.fail(error.kind);
                    this.failure = Some(this.upstream.scrub(error));
                }
            }
        }
    }
}

impl<D: Decoder> Reader<D> {
    /// Decodes one frame, or reads once.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ProducerError>> {
        if !self.chunk.is_empty() {
            return Poll::Ready(self.framer.read(&mut self.chunk, |frame| self.decoder.frame(frame, &mut self.out)));
        }
        // Even an empty slice keeps the connection's read buffer from being used again.
        self.chunk = Bytes::new();
        if self.decoder.is_whole() {
            let wait = self.trailer_wait.get_or_insert_with(|| Box::pin(sleep(TRAILER_WAIT)));
            if wait.as_mut().poll(cx).is_ready() {
                self.body = None;
            }
        }
        let read = match &mut self.body {
            Some(body) => ready!(body.poll_next_unpin(cx)),
            None => None,
        };
        Poll::Ready(match read {
            Some(Ok(chunk)) => {
                self.chunk = chunk;
                Ok(())
            }
            Some(Err(error)) => self.end(format!("{:#}", anyhow::Error::new(error))),
            None => self.end("the body ended without a closing event".into()),
        })
    }

    fn end(&mut self, why: String) -> Result<(), ProducerError> {
        self.body = None;
        let why = match self.framer.finish(|frame| self.decoder.frame(frame, &mut self.out)) {
            Ok(()) => why,
            // A last frame that cannot be read was cut in two.
            Err(ProducerError { kind: ErrorKind::Malformed, detail: Some(detail), .. }) => format!("{why}; {detail}"),
            Err(error) => return Err(error),
        };
        if self.out.is_finished() {
            Ok(())
        } else if self.decoder.is_whole() {
            self.decoder.close(&mut self.out)
        } else {
            Err(ProducerError::truncated().with_detail(why))
        }
    }

    /// An HTTP/1 connection is used again only if its body was read to the end.
    fn release_connection(&mut self) {
        if let Some(body) = self.body.take().filter(|body| body.size_hint().1 != Some(0)) {
            tokio::spawn(timeout(REUSE_WAIT, body.take(16).count()));
        }
    }
}
