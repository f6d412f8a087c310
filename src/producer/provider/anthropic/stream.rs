//! The events of a streamed message.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    model::TokenCounts,
    producer::{
        ErrorKind, ProducerError,
        provider::{
            finish, lenient, parse,
            tool_calls::{Fragment, ToolCalls},
        },
        upstream::{Decoder, Format, Frame, JsonText, Outputs, malformed, reported},
    },
};

#[derive(Default)]
pub struct Events {
    usage: Usage,
    stop_reason: Option<String>,
    calls: ToolCalls,
}

impl Decoder for Events {
    const FORMAT: Format = Format::Sse;

    fn frame(&mut self, frame: Frame<'_>, out: &mut Outputs) -> Result<(), ProducerError> {
        // Gateways add it. It does not stand in for `message_stop`.
        if frame.data == b"[DONE]" {
            return Err(ProducerError::truncated().with_detail("[DONE] came without message_stop"));
        }
        let event: Event<'_> = parse(frame)?;
        // An event of a type that is new may give these keys any shape, so they are read only now.
        let part = |raw: Option<&RawValue>| {
            serde_json::from_str::<Part>(raw.map_or("{}", RawValue::get)).map_err(|why| malformed(why, frame.data))
        };
        match event.r#type {
            _ if event.error.is_some() => return Err(reported(frame.data)),
            Some(Kind::Error) => return Err(reported(frame.data)),
            Some(Kind::MessageStart) => {
                let Start { model, usage } = lenient(event.message).unwrap_or_default();
                out.model(|| lenient(model));
                // The first count of the output is a placeholder.
                self.count(lenient(usage).map(|usage| Usage { output_tokens: None, ..usage }), out);
            }
            Some(Kind::ContentBlockStart) => self.content(lenient(event.index), part(event.content_block)?, out)?,
            Some(Kind::ContentBlockDelta) => self.content(lenient(event.index), part(event.delta)?, out)?,
            Some(Kind::MessageDelta) => {
                self.stop_reason = part(event.delta)?.stop_reason.or(self.stop_reason.take());
                self.count(lenient(event.usage), out);
            }
            Some(Kind::MessageStop) => return self.close(out),
            Some(Kind::Other) | None => {}
        }
        Ok(())
    }

    fn close(&mut self, out: &mut Outputs) -> Result<(), ProducerError> {
        let reason = self.stop_reason.as_deref().map(|reason| match reason {
            "end_turn" | "stop_sequence" => "stop",
            "tool_use" => "tool_calls",
            "max_tokens" | "model_context_window_exceeded" | "pause_turn" => "length",
            "refusal" => "content_filter",
            other => other,
        });
        if reason == Some("schema_enforcement_failed") {
            return Err(ProducerError::new(ErrorKind::Malformed, "The model's answer did not follow its schema."));
        }
        finish(reason, std::mem::take(&mut self.calls), out)
    }
}

impl Events {
    fn content(&mut self, index: Option<u32>, part: Part, out: &mut Outputs) -> Result<(), ProducerError> {
        match part.r#type {
            Some(PartKind::Text) => out.text(part.text.unwrap_or_default()),
            Some(PartKind::Thinking) if let Some(text) = part.thinking.filter(|text| !text.is_empty()) => {
                out.reasoning(text)
            }
            Some(PartKind::ToolUse) => {
                let (id, name) = (part.id.unwrap_or_default(), part.name.unwrap_or_default());
                self.calls.add(Fragment { index, id, name, ..Fragment::default() }, out)
            }
            // The input of a tool that the provider runs itself has no call here.
            Some(PartKind::InputJsonDelta) if self.calls.has(index) => {
                let arguments = part.partial_json.unwrap_or_default();
                self.calls.add(Fragment { index, arguments, ..Fragment::default() }, out)
            }
            // Hidden reasoning, a signature or a search: unlike a ping, it shows that the model is at work.
            _ => {
                out.alive();
                Ok(())
            }
        }
    }

    fn count(&mut self, newer: Option<Usage>, out: &mut Outputs) {
        let Some(newer) = newer else { return };
        let known = &mut self.usage;
        known.input_tokens = newer.input_tokens.or(known.input_tokens);
        known.output_tokens = newer.output_tokens.or(known.output_tokens);
        known.cache_read_input_tokens = newer.cache_read_input_tokens.or(known.cache_read_input_tokens);
        known.cache_creation_input_tokens = newer.cache_creation_input_tokens.or(known.cache_creation_input_tokens);
        // `input_tokens` leaves the cache out, and turnd's count of the input does not.
        let input = [known.input_tokens, known.cache_read_input_tokens, known.cache_creation_input_tokens];
        out.usage(TokenCounts {
            prompt_tokens: input.into_iter().flatten().fold(0, u32::saturating_add),
            completion_tokens: known.output_tokens.unwrap_or(0),
            cache_read_tokens: known.cache_read_input_tokens,
            cache_write_tokens: known.cache_creation_input_tokens,
            ..TokenCounts::default()
        });
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: Option<Kind>,
    #[serde(borrow)]
    index: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    content_block: Option<&'a RawValue>,
    delta: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    MessageStart,
    ContentBlockStart,
    ContentBlockDelta,
    MessageDelta,
    MessageStop,
    Error,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
struct Start<'a> {
    #[serde(borrow)]
    model: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
}

/// A block's start, or a delta of a block or of the message.
#[derive(Deserialize)]
struct Part {
    r#type: Option<PartKind>,
    text: Option<JsonText>,
    thinking: Option<JsonText>,
    partial_json: Option<JsonText>,
    id: Option<String>,
    name: Option<String>,
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartKind {
    #[serde(alias = "text_delta")]
    Text,
    #[serde(alias = "thinking_delta")]
    Thinking,
    ToolUse,
    InputJsonDelta,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
struct Usage {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
}
