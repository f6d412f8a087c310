//! The body of a chat completion request.

use serde_json::{Value, json};

use crate::{
    config::{FileKind, MaxTokensKey},
    producer::provider::{
        endpoint::Request,
        files::{self, Block, Source},
        history::{Entry, ToolUse},
    },
};

pub fn body(Request { model, params, conversation, mut body }: Request<'_>, max_tokens_key: MaxTokensKey) -> Value {
    let mut messages = Vec::from_iter(conversation.system.map(|text| json!({ "role": "system", "content": text })));
    for entry in conversation.entries {
        match entry {
            Entry::User(blocks) => messages.push(json!({ "role": "user", "content": content(blocks) })),
            Entry::Assistant { text, tools } => {
                messages.push(assistant(text, &tools, model));
                messages.extend(tools.iter().map(tool_result));
            }
        }
    }
    let max_tokens_key = match max_tokens_key {
        MaxTokensKey::MaxTokens => "max_tokens",
        MaxTokensKey::MaxCompletionTokens => "max_completion_tokens",
    };
    body.entry("stream_options").or_insert_with(|| json!({ "include_usage": true }));
    let keys = [
        ("model", json!(model)),
        ("stream", json!(true)),
        ("temperature", json!(params.temperature)),
        ("top_p", json!(params.top_p)),
        (max_tokens_key, json!(params.max_tokens)),
        ("stop", json!(params.stop.as_ref().filter(|stop| !stop.is_empty()))),
        ("response_format", json!(params.response_format)),
        ("messages", messages.into()),
    ];
    body.extend(keys.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)));
    body.into()
}

fn assistant(text: Option<String>, tools: &[ToolUse], model: &str) -> Value {
    let mut message = json!({ "role": "assistant", "content": text });
    if !tools.is_empty() {
        let call = |ToolUse { id, name, input, .. }: &ToolUse| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": input.to_string() } });
        message["tool_calls"] = tools.iter().map(call).collect();
        // DeepSeek refuses a call without this key, and strict servers refuse a message with it.
        if model.to_ascii_lowercase().contains("deepseek") {
            message["reasoning_content"] = "".into();
        }
    }
    message
}

fn tool_result(ToolUse { id, result, failed, .. }: &ToolUse) -> Value {
    let content = format!("{}{result}", if *failed { "Error: " } else { "" });
    json!({ "role": "tool", "tool_call_id": id, "content": content })
}

/// A plain string where that will do, since servers for text models often take nothing else.
fn content(blocks: Vec<Block>) -> Value {
    let parts: Vec<_> = blocks.into_iter().map(part).collect();
    let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
    texts.map(|texts| texts.join("\n\n")).map_or_else(|| parts.into(), Value::from)
}

fn part(block: Block) -> Value {
    let url = |source| match source {
        Source::Inline { media_type, base64 } => format!("data:{media_type};base64,{base64}"),
        Source::Link(url) => url,
    };
    match block {
        Block::Text(text) => json!({ "type": "text", "text": text }),
        Block::File { kind: FileKind::Image, source, .. } => {
            json!({ "type": "image_url", "image_url": { "url": url(source) } })
        }
        // This API takes a document only as bytes.
        Block::File { kind: FileKind::Pdf, name, source: Source::Link(_) } => part(Block::Text(files::note(&name))),
        Block::File { kind: FileKind::Pdf, name, source } => {
            json!({ "type": "file", "file": { "filename": name, "file_data": url(source) } })
        }
    }
}
