//! A way to a provider for requests that another program wrote in the provider's own dialect.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{Anthropic, OpenAi, anthropic, endpoint::Endpoint, openai};
use crate::{
    config::{Config, MaxTokensKey, ProducerConfig},
    model::{Object, json},
    producer::{
        ErrorKind, OutputStream, ProducerError,
        upstream::{Decoder, Format, Frame, Outputs},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    OpenAi(MaxTokensKey),
    Anthropic,
}

pub struct Passage {
    endpoint: Arc<Endpoint>,
    pub dialect: Dialect,
}

/// The provider's events as SSE, each added before the outputs that come of it. An error is never among them, since
/// it may quote the key.
pub type Transcript = Rc<RefCell<Vec<u8>>>;

impl Passage {
    /// `None` unless `[producers.<name>]` is a provider.
    pub fn to(name: &str, all: &Config) -> Result<Option<Self>> {
        let table = format!("producers.{name}");
        Ok(match all.producers.get(name) {
            Some(ProducerConfig::Openai(config)) => {
                let OpenAi { endpoint, max_tokens_key, .. } = OpenAi::new(&table, config, all)?;
                Some(Self { endpoint, dialect: Dialect::OpenAi(max_tokens_key) })
            }
            Some(ProducerConfig::Anthropic(config)) => {
                Some(Self { endpoint: Anthropic::new(&table, config, all)?.0, dialect: Dialect::Anthropic })
            }
            _ => None,
        })
    }

    /// Sends `body` with the key, as a stream that reports its usage. `beta` is the caller's `anthropic-beta` header.
    pub fn send(&self, mut body: Object, beta: Option<&str>) -> (OutputStream, Transcript) {
        let (transcript, dialect) = (Transcript::default(), self.dialect);
        body.insert("stream".into(), true.into());
        let outputs = match dialect {
            Dialect::OpenAi(key) => {
                body.insert("stream_options".into(), json!({ "include_usage": true }));
                if key == MaxTokensKey::MaxTokens
                    && let Some(limit) = body.shift_remove("max_completion_tokens")
                {
                    body.insert("max_tokens".into(), limit);
                }
                let decoder = openai::Chunks::new(false);
                self.endpoint.forward(body, None, Tee { decoder, dialect, transcript: transcript.clone() })
            }
            Dialect::Anthropic => {
                let decoder = anthropic::Events::default();
                self.endpoint.forward(body, beta, Tee { decoder, dialect, transcript: transcript.clone() })
            }
        };
        (outputs, transcript)
    }
}

struct Tee<D> {
    decoder: D,
    dialect: Dialect,
    transcript: Transcript,
}

/// An empty answer, or a tool call that is not JSON, is for the program that asked to deal with.
fn whole(closed: Result<(), ProducerError>, out: &mut Outputs) -> Result<(), ProducerError> {
    match closed {
        Err(error) if error.kind == ErrorKind::Malformed => out.finish(None),
        other => other?,
    }
    Ok(())
}

impl<D: Decoder> Decoder for Tee<D> {
    const FORMAT: Format = Format::Sse;

    fn frame(&mut self, frame: Frame<'_>, out: &mut Outputs) -> Result<(), ProducerError> {
        #[derive(Deserialize)]
        struct Named {
            r#type: String,
        }
        let named = (self.dialect == Dialect::Anthropic).then(|| json::parse::<Named>(frame.data).ok()).flatten();
        let decoded = self.decoder.frame(frame, out);
        let closes = frame.data == b"[DONE]" || named.as_ref().is_some_and(|it| it.r#type == "message_stop");
        if closes { whole(decoded, out) } else { decoded }?;

        let mut transcript = self.transcript.borrow_mut();
        if let Some(Named { r#type }) = named {
            transcript.extend(format!("event: {}\n", r#type.escape_debug()).bytes());
        }
        transcript.extend(b"data: ".iter().chain(frame.data.iter().filter(|byte| **byte != b'\n')).chain(b"\n\n"));
        Ok(())
    }

    fn is_whole(&self) -> bool {
        self.decoder.is_whole()
    }

    fn close(&mut self, out: &mut Outputs) -> Result<(), ProducerError> {
        whole(self.decoder.close(out), out)
    }
}
