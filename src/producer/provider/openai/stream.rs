//! The chunks of a streamed chat completion.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{
    model::TokenCounts,
    producer::{
        ProducerError,
        provider::{
            finish, lenient, parse,
            tool_calls::{Fragment, ToolCalls},
        },
        upstream::{Decoder, Format, Frame, JsonText, Outputs, reported},
    },
};

/// Finish reasons that are failures.
const FAILED: [&str; 3] = ["error", "insufficient_system_resource", "aborted"];

pub struct Chunks {
    require_finish_reason: bool,
    finish_reason: Option<String>,
    calls: ToolCalls,
}

impl Chunks {
    pub fn new(require_finish_reason: bool) -> Self {
        Self { require_finish_reason, finish_reason: None, calls: ToolCalls::default() }
    }

    fn delta(&mut self, delta: Delta<'_>, out: &mut Outputs) -> Result<(), ProducerError> {
        let reasoning = delta.reasoning_content.filter(|text| !text.is_empty()).or_else(|| lenient(delta.reasoning));
        out.reasoning(reasoning.unwrap_or_default())?;
        out.text(delta.content.unwrap_or_default())?;
        out.text(delta.refusal.unwrap_or_default())?;
        let old_style =
            delta.function_call.map(|function| CallDelta { index: None, id: None, function: Some(function) });
        for CallDelta { index, id, function } in delta.tool_calls.into_iter().flatten().chain(old_style) {
            let Function { name, arguments } = function.unwrap_or_default();
            let (id, name) = (id.unwrap_or_default(), name.unwrap_or_default());
            let arguments = arguments.unwrap_or_default();
            if !(id.is_empty() && name.is_empty() && arguments.is_empty()) {
                self.calls.add(Fragment { index, id, name, arguments }, out)?;
            }
        }
        Ok(())
    }
}

impl Decoder for Chunks {
    const FORMAT: Format = Format::Sse;

    fn frame(&mut self, frame: Frame<'_>, out: &mut Outputs) -> Result<(), ProducerError> {
        if frame.data == b"[DONE]" {
            if self.require_finish_reason && !self.is_whole() {
                return Err(ProducerError::truncated().with_detail("[DONE] came without a finish reason"));
            }
            return self.close(out);
        }
        let chunk: Chunk<'_> = parse(frame)?;
        let choice = chunk.choices.and_then(|First(choice)| choice).unwrap_or_default();
        let reason = choice.finish_reason.filter(|reason| !reason.is_empty());
        let is_error = chunk.error.is_some() || chunk.object.is_some_and(|object| object.get() == r#""error""#);
        let failure = if is_error { Some(frame.data) } else { choice.error.map(|error| error.get().as_bytes()) };
        if failure.is_none() {
            out.model(|| lenient(chunk.model));
            self.delta(choice.delta.unwrap_or_default(), out)?;
        }
        // A failed attempt is billed too.
        if let Some(usage) = lenient(chunk.usage).and_then(Usage::counts) {
            out.usage(usage);
        }
        match (failure, reason) {
            (Some(error), _) => return Err(reported(error)),
            (None, Some(reason)) if FAILED.contains(&&*reason) => return Err(reported(frame.data)),
            (None, Some(reason)) => self.finish_reason = Some(reason),
            (None, None) => {}
        }
        Ok(())
    }

    fn is_whole(&self) -> bool {
        self.finish_reason.is_some()
    }

    fn close(&mut self, out: &mut Outputs) -> Result<(), ProducerError> {
        finish(self.finish_reason.as_deref(), std::mem::take(&mut self.calls), out)
    }
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<First<Choice<'a>>>,
    object: Option<&'a RawValue>,
    model: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    content: Option<JsonText>,
    refusal: Option<JsonText>,
    reasoning_content: Option<JsonText>,
    #[serde(borrow)]
    reasoning: Option<&'a RawValue>,
    tool_calls: Option<Vec<CallDelta>>,
    function_call: Option<Function>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<u32>,
    id: Option<String>,
    function: Option<Function>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<JsonText>,
}

#[derive(Deserialize)]
struct Usage<'a> {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    /// DeepSeek's name for cached tokens.
    prompt_cache_hit_tokens: Option<u32>,
    /// What OpenRouter charged.
    #[serde(borrow)]
    cost: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Details {
    cached_tokens: Option<u32>,
    cache_write_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
}

impl Usage<'_> {
    /// `None` for the zeros that some servers send in place of `null`.
    fn counts(self) -> Option<TokenCounts> {
        let input = self.prompt_tokens_details.unwrap_or_default();
        let counts = TokenCounts {
            prompt_tokens: self.prompt_tokens.unwrap_or(0),
            completion_tokens: self.completion_tokens.unwrap_or(0),
            reasoning_tokens: self.completion_tokens_details.and_then(|output| output.reasoning_tokens),
            cache_read_tokens: input.cached_tokens.or(self.prompt_cache_hit_tokens),
            cache_write_tokens: input.cache_write_tokens,
            provider_cost_usd: lenient(self.cost),
            ..TokenCounts::default()
        };
        (counts.prompt_tokens > 0 || counts.completion_tokens > 0).then_some(counts)
    }
}

/// The first entry of a list, which unlike a `Vec` costs no allocation for each token.
struct First<T>(Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for First<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
            type Value = First<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<First<T>, A::Error> {
                let first = list.next_element::<Option<T>>()?.flatten();
                while list.next_element::<IgnoredAny>()?.is_some() {}
                Ok(First(first))
            }
        }

        deserializer.deserialize_seq(List(PhantomData))
    }
}
