//! Cuts a body into events, as NDJSON or as server-sent events.

use bytes::{Buf, Bytes};

use super::failure::too_large;
use crate::producer::ProducerError;

/// A buffer that one large event has grown past this is freed, so that an idle stream stays small.
const KEPT_BYTES: usize = 4096;
/// What a line may hold beside its event: a byte-order mark and a field's name.
const LINE_OVERHEAD: usize = "\u{feff}error: ".len();

/// How a body is framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One event on each line.
    Ndjson,
    /// Server-sent events. An `error:` line and a bare JSON value are events too, as providers report errors so.
    Sse,
    /// Either one. The first line decides, since frameworks often label a stream wrongly.
    Detect,
}

/// One event's data, without outer white space and never empty.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// The data.
    pub data: &'a [u8],
    /// Whether the framing itself calls it an error.
    pub is_error: bool,
}

/// Looks at each byte once, and copies a line only if it is spread over reads.
pub struct Framer {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    after_cr: bool,
    events: Events,
}

impl Framer {
    pub fn new(format: Format, limit: usize) -> Self {
        let events = Events { format, limit, begun: false, data: Vec::new(), is_error: false, closer: None };
        Self { partial: Vec::new(), after_cr: false, events }
    }

    /// Takes at most one line off the front of `chunk`, and hands on the frame that it completes, if any.
    pub fn read(&mut self, chunk: &mut Bytes, take: impl Take) -> Result<(), ProducerError> {
        if std::mem::take(&mut self.after_cr) && chunk.first() == Some(&b'\n') {
            chunk.advance(1);
        }
        let end = memchr::memchr2(b'\n', b'\r', chunk);
        let piece = &chunk[..end.unwrap_or(chunk.len())];
        if self.partial.len() + piece.len() > self.events.limit + LINE_OVERHEAD {
            return Err(too_large(self.events.limit));
        }
        let Some(end) = end else {
            self.partial.extend_from_slice(piece);
            chunk.clear();
            return Ok(());
        };
        if self.partial.is_empty() {
            self.events.line(piece, take)?;
        } else {
            self.partial.extend_from_slice(piece);
            self.events.line(&self.partial, take)?;
            reset(&mut self.partial);
        }
        self.after_cr = chunk[end] == b'\r';
        chunk.advance(end + 1);
        Ok(())
    }

    /// Hands on what the body left unterminated.
    pub fn finish(&mut self, mut take: impl Take) -> Result<(), ProducerError> {
        self.events.line(&self.partial, &mut take)?;
        self.events.dispatch(take)
    }
}

/// Receives a frame.
pub trait Take: FnMut(Frame<'_>) -> Result<(), ProducerError> {}
impl<F: FnMut(Frame<'_>) -> Result<(), ProducerError>> Take for F {}

/// Gathers lines into events.
struct Events {
    format: Format,
    limit: usize,
    begun: bool,
    data: Vec<u8>,
    is_error: bool,
    /// The bracket that ends the bare JSON value in `data`.
    closer: Option<u8>,
}

impl Events {
    fn line(&mut self, mut line: &[u8], take: impl Take) -> Result<(), ProducerError> {
        if !std::mem::replace(&mut self.begun, true) {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if self.format == Format::Detect && !line.trim_ascii().is_empty() {
            let is_sse = ["data:", "event:", "id:", "retry:", ":"].iter().any(|name| line.starts_with(name.as_bytes()));
            self.format = if is_sse { Format::Sse } else { Format::Ndjson };
        }
        match self.format {
            Format::Sse => self.sse_line(line, take),
            Format::Ndjson | Format::Detect => self.hand_on(line, take),
        }
    }

    fn sse_line(&mut self, line: &[u8], take: impl Take) -> Result<(), ProducerError> {
        self.closer = self.closer.or(match line.first() {
            Some(b'{') => Some(b'}'),
            Some(b'[') => Some(b']'),
            _ => None,
        });
        if line.is_empty() {
            return self.dispatch(take);
        } else if let Some(closer) = self.closer {
            self.append(line)?;
            // In JSON that is spread over lines, only the outermost bracket is not indented.
            if !line[0].is_ascii_whitespace() && line.trim_ascii_end().last() == Some(&closer) {
                return self.dispatch(take);
            }
        } else if let Some(data) = line.strip_prefix(b"data:") {
            self.append(data.strip_prefix(b" ").unwrap_or(data))?;
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error = name.trim_ascii() == b"error";
        } else if let Some(error) = line.strip_prefix(b"error:") {
            self.is_error = true;
            return self.hand_on(error, take);
        }
        Ok(())
    }

    fn append(&mut self, data: &[u8]) -> Result<(), ProducerError> {
        if self.data.len() + data.len() > self.limit {
            return Err(too_large(self.limit));
        }
        self.data.extend_from_slice(data);
        self.data.push(b'\n');
        Ok(())
    }

    fn dispatch(&mut self, take: impl Take) -> Result<(), ProducerError> {
        self.hand_on(&self.data, take)?;
        reset(&mut self.data);
        (self.is_error, self.closer) = (false, None);
        Ok(())
    }

    fn hand_on(&self, data: &[u8], mut take: impl Take) -> Result<(), ProducerError> {
        match data.trim_ascii() {
            [] => Ok(()),
            data if data.len() > self.limit => Err(too_large(self.limit)),
            data => take(Frame { data, is_error: self.is_error }),
        }
    }
}

fn reset(buffer: &mut Vec<u8>) {
    if buffer.capacity() > KEPT_BYTES {
        *buffer = Vec::new();
    }
    buffer.clear();
}
