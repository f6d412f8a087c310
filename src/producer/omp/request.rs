//! What a sandbox may ask of a provider. The agent's shell can call the gateway too, and providers and routers have
//! keys that choose another model, read other callers' stored data, or reach the network on the caller's behalf.

use serde_json::Value;

use crate::model::Object;

/// The keys of both dialects that only shape one reply.
const KEYS: [&str; 20] = [
    "model",
    "system",
    "messages",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "stop",
    "stop_sequences",
    "response_format",
    "output_config",
    "reasoning_effort",
    "thinking",
    "context_management",
];

/// Drops every other key. An error is a sentence for the caller.
pub fn confine(body: &mut Object) -> Result<(), &'static str> {
    body.retain(|key, _| KEYS.contains(&&**key));
    let list = |key| body.get(key).and_then(Value::as_array).into_iter().flatten();
    if list("tools").any(|tool| !matches!(tool["type"].as_str(), None | Some("function" | "custom"))) {
        return Err("An agent may not use the provider's own tools.");
    }
    if list("messages").chain(list("system")).any(points_outside) {
        return Err("An agent must send its files inline.");
    }
    Ok(())
}

/// Whether the provider would have to fetch a part of this message.
fn points_outside(value: &Value) -> bool {
    match value {
        Value::Array(all) => all.iter().any(points_outside),
        Value::Object(keys) => keys.iter().any(|(key, inner)| match (&**key, inner) {
            // A tool's arguments, which the provider only shows to the model.
            ("input", _) => false,
            ("file_id", _) => true,
            (key, Value::String(url)) => (key.ends_with("url") || key == "file_data") && !url.starts_with("data:"),
            _ => points_outside(inner),
        }),
        _ => false,
    }
}

/// The size of a request's text. A picture costs far fewer tokens than its base64 would.
pub fn prompt_bytes(body: &Object) -> usize {
    const PICTURE: usize = 6000;
    fn size(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Array(all) => all.iter().map(size).sum(),
            Value::Object(_) if value["type"] == "image_url" || value["type"] == "image" => PICTURE,
            Value::Object(all) => prompt_bytes(all),
            _ => 0,
        }
    }
    body.iter().map(|(key, value)| key.len() + size(value)).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn confined(body: Value) -> Result<Value, &'static str> {
        let mut body = serde_json::from_value(body).unwrap();
        confine(&mut body).map(|()| body.into())
    }

    fn with_part(part: Value) -> Value {
        json!({ "messages": [{ "role": "user", "content": [part] }] })
    }

    #[test]
    fn keys_that_do_more_than_shape_a_reply_are_dropped() {
        let body = json!({ "model": "m", "models": ["n"], "n": 99, "mcp_servers": [], "web_search_options": {} });
        assert_eq!(confined(body), Ok(json!({ "model": "m" })));
    }

    #[test]
    fn the_provider_is_made_to_fetch_nothing() {
        let link = "https://example.com/a.png";
        let linked = json!({ "type": "image", "source": { "type": "url", "url": link } });
        for part in [
            json!({ "type": "image_url", "image_url": { "url": link } }),
            json!({ "type": "image_url", "image_url": link }),
            json!({ "type": "file", "file": { "file_id": "f" } }),
            json!({ "type": "tool_result", "content": [linked] }),
        ] {
            assert_eq!(confined(with_part(part)), Err("An agent must send its files inline."));
        }
        assert!(confined(json!({ "tools": [{ "type": "web_fetch_20250910", "name": "web_fetch" }] })).is_err());

        for body in [
            with_part(json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AA==" } })),
            with_part(json!({ "type": "tool_use", "input": { "url": link } })),
            json!({ "tools": [{ "type": "function" }, { "name": "bash" }] }),
        ] {
            assert_eq!(confined(body.clone()), Ok(body));
        }
    }
}
