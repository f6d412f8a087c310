//! Model providers' APIs. The endpoint, the history and the assembly of tool calls are the same for each dialect.

mod anthropic;
mod endpoint;
mod files;
mod history;
mod openai;
mod passage;
mod tool_calls;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use self::tool_calls::ToolCalls;
pub use self::{
    anthropic::Anthropic,
    files::{Block, Source, name_of},
    history::{Conversation, Entry},
    openai::OpenAi,
    passage::{Dialect, Passage, Transcript},
};
use super::{
    ErrorKind, ProducerError,
    upstream::{self, Frame, Outputs},
};
use crate::model::json;

/// Reads a frame as `T`. One that does not fit may still be an error in a shape of its own.
fn parse<'a, T: Deserialize<'a>>(Frame { data, is_error }: Frame<'a>) -> Result<T, ProducerError> {
    if is_error {
        return Err(upstream::reported(data));
    }
    // serde would also read a struct from a list.
    let parsed =
        if data[0] == b'{' { serde_json::from_slice(data) } else { Err(serde::de::Error::custom("no object")) };
    parsed.map_err(|why| match json::parse::<Value>(data) {
        Ok(value) if !value.get(0).unwrap_or(&value)["error"].is_null() => upstream::reported(data),
        _ => upstream::malformed(why, data),
    })
}

/// A value that the answer can do without, so that an odd one does not fail it.
fn lenient<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

/// Ends an answer that the provider calls whole. `reason` is in OpenAI's spelling.
fn finish(reason: Option<&str>, calls: ToolCalls, out: &mut Outputs) -> Result<(), ProducerError> {
    let cut_short = matches!(reason, Some("length" | "content_filter"));
    let calls = calls.assemble(cut_short)?;
    let reason = match reason {
        None | Some("stop" | "function_call") if !calls.is_empty() => Some("tool_calls"),
        other => other,
    };
    calls.into_iter().for_each(|call| out.event(call, None));
    if !out.has_output() && !cut_short {
        let detail = format!("no output, and the finish reason {reason:?}; the prompt may be too long for the server");
        return Err(ProducerError::new(ErrorKind::Malformed, "The model's answer was empty.").with_detail(detail));
    }
    out.finish(reason.map(Into::into));
    Ok(())
}
