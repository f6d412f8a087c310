//! The body of a Messages request.

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::{
    config::FileKind,
    producer::provider::{
        endpoint::Request,
        files::{self, Block, Source},
        history::{Entry, ToolUse},
    },
};

/// The API has no default of its own.
const MAX_TOKENS: u32 = 8192;
/// The API refuses a picture whose base64 is longer.
const IMAGE_BYTES: usize = 5 << 20;

pub fn body(Request { model, params, mut conversation, mut body }: Request<'_>) -> Value {
    let format = json!(params.response_format);
    let schema = &format["json_schema"]["schema"];
    if schema.is_object() {
        let mut output = body.get("output_config").and_then(Value::as_object).cloned().unwrap_or_default();
        output.insert("format".into(), json!({ "type": "json_schema", "schema": schema }));
        body.insert("output_config".into(), output.into());
    } else if format["type"] == "json_object" || format["type"] == "json_schema" {
        conversation.instruct("Answer with one JSON object and nothing else.");
    }

    // Some servers refuse a history that calls tools which the request does not declare.
    let called = tools_called(&conversation.entries);
    if !called.is_empty() && !body.contains_key("tools") {
        let declare = |name| json!({ "name": name, "input_schema": { "type": "object" } });
        body.insert("tools".into(), called.into_iter().map(declare).collect());
        body.insert("tool_choice".into(), json!({ "type": "none" }));
    }

    body.entry("max_tokens").or_insert(MAX_TOKENS.into());
    let stops: Vec<_> = params.stop.iter().flatten().filter(|stop| !stop.trim().is_empty()).collect();
    let keys = [
        ("model", json!(model)),
        ("stream", json!(true)),
        ("max_tokens", json!(params.max_tokens)),
        ("temperature", json!(params.temperature.map(|temperature| temperature.min(1.0)))),
        ("top_p", json!(params.top_p)),
        ("stop_sequences", json!(Some(stops).filter(|stops| !stops.is_empty()))),
        ("system", conversation.system.into()),
        ("messages", messages(conversation.entries)),
    ];
    body.extend(keys.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)));
    body.into()
}

fn tools_called(entries: &[Entry]) -> IndexSet<&str> {
    let steps = entries.iter().filter_map(|entry| match entry {
        Entry::Assistant { tools, .. } => Some(tools),
        Entry::User(_) => None,
    });
    steps.flatten().map(|tool| &*tool.name).collect()
}

fn messages(entries: Vec<Entry>) -> Value {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    let mut add = |role, blocks: Vec<Value>| match messages.last_mut() {
        Some((last, earlier)) if *last == role => earlier.extend(blocks),
        _ if blocks.is_empty() => {}
        _ => messages.push((role, blocks)),
    };
    if !matches!(entries.first(), Some(Entry::User(_))) {
        add("user", vec![text("[The conversation begins.]".into())]);
    }
    for entry in entries {
        match entry {
            Entry::User(blocks) => add("user", blocks.into_iter().map(block).collect()),
            Entry::Assistant { text: said, tools } => {
                add("assistant", said.map(text).into_iter().chain(tools.iter().map(tool_use)).collect());
                add("user", tools.iter().map(tool_result).collect());
            }
        }
    }
    let message = |(role, content): (&str, Vec<Value>)| {
        Value::from_iter([("role", role.into()), ("content", Value::from(content))])
    };
    messages.into_iter().map(message).collect()
}

fn text(text: String) -> Value {
    json!({ "type": "text", "text": text })
}

fn tool_use(ToolUse { id, name, input, .. }: &ToolUse) -> Value {
    json!({ "type": "tool_use", "id": id, "name": name, "input": input })
}

fn tool_result(ToolUse { id, result, failed, .. }: &ToolUse) -> Value {
    json!({ "type": "tool_result", "tool_use_id": id, "content": result, "is_error": failed })
}

fn block(block: Block) -> Value {
    let source_of = |source| match source {
        Source::Inline { media_type, base64 } => json!({ "type": "base64", "media_type": media_type, "data": base64 }),
        Source::Link(url) => json!({ "type": "url", "url": url }),
    };
    match block {
        Block::Text(said) => text(said),
        Block::File { kind: FileKind::Image, name, source: Source::Inline { base64, .. } }
            if base64.len() > IMAGE_BYTES =>
        {
            text(files::note(&name))
        }
        Block::File { kind: FileKind::Image, source, .. } => json!({ "type": "image", "source": source_of(source) }),
        Block::File { kind: FileKind::Pdf, name, source } => {
            json!({ "type": "document", "title": name, "source": source_of(source) })
        }
    }
}
