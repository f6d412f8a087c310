//! What each provider is sent: settings, history and files.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use turnd::{model::TurnInput, producer::Call};

use super::{KEY, KEY_ENV, call, call_with, request};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
const PDF: &[u8] = b"%PDF-1.7";

fn turn(history: Value, prompt: Value, params: Value) -> Call {
    let input = TurnInput {
        prompt: serde_json::from_value(prompt).unwrap(),
        prior_messages: serde_json::from_value(history).unwrap(),
        system: Some("Be brief.".into()),
        params: serde_json::from_value(params).unwrap(),
        context: Value::Null,
    };
    call_with(json!({ "threadId": "t" }), input)
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

#[tokio::test]
async fn params_get_each_providers_names() {
    let format = json!({ "type": "json_schema", "json_schema": { "name": "n", "schema": { "type": "object" } } });
    let params =
        json!({ "temperature": 1.5, "topP": 0.5, "maxTokens": 9, "stop": ["END", "\n"], "responseFormat": format });
    let call = turn(json!([]), json!("hi"), params);

    let openai = request("openai", KEY_ENV, call.clone()).await;
    assert_eq!(openai.headers["authorization"], format!("Bearer {KEY}"));
    let expected = json!({
        "model": "m", "stream": true, "stream_options": { "include_usage": true },
        "temperature": 1.5, "top_p": 0.5, "max_tokens": 9, "stop": ["END", "\n"], "response_format": format,
        "messages": [{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "hi" }],
    });
    assert_eq!(openai.body, expected);

    let anthropic = request("anthropic", KEY_ENV, call).await;
    assert_eq!((&*anthropic.headers["x-api-key"], &*anthropic.headers["anthropic-version"]), (KEY, "2023-06-01"));
    let expected = json!({
        "model": "m", "stream": true, "temperature": 1.0, "top_p": 0.5, "max_tokens": 9, "stop_sequences": ["END"],
        "output_config": { "format": { "type": "json_schema", "schema": { "type": "object" } } },
        "system": "Be brief.", "messages": [{ "role": "user", "content": [text("hi")] }],
    });
    assert_eq!(anthropic.body, expected);
}

#[tokio::test]
async fn the_operator_can_adapt_the_request() {
    let settings = format!(
        "{KEY_ENV}\napi_key_header = 'api-key'\nheaders = {{ X-Team = 'a' }}\nmax_tokens_key = 'max_completion_tokens'
        extra_body = {{ reasoning_effort = 'low', stream = false }}"
    );
    let sent = request("openai", &settings, turn(json!([]), json!("hi"), json!({ "maxTokens": 9 }))).await;
    assert_eq!(
        (&*sent.headers["api-key"], &*sent.headers["x-team"], sent.headers.get("authorization")),
        (KEY, "a", None)
    );
    let keys = ["max_completion_tokens", "max_tokens", "reasoning_effort", "stream"].map(|key| &sent.body[key]);
    assert_eq!(json!(keys), json!([9, null, "low", true]));
    assert_eq!(request("anthropic", "", call("hi")).await.body["max_tokens"], 8192);
}

#[tokio::test]
async fn a_rough_history_becomes_a_valid_conversation() {
    let tool = |id: &str, state: Value| json!({ "type": "tool", "id": id, "tool": "fs.read", "state": state });
    let history = json!([
        { "role": "assistant", "content": "Welcome." },
        { "role": "system", "content": "Speak French." },
        { "role": "user", "content": "one" },
        { "role": "assistant", "parts": [{ "type": "reasoning", "text": "hm" }, text(" \n")] },
        { "role": "user", "content": "two" },
        { "role": "assistant", "parts": [
            text("Look"), { "type": "notice", "text": "!" }, text("ing."),
            tool("a:1", json!({ "status": "completed", "input": { "x": 1 }, "output": { "y": 2 } })),
            text("Again."),
            tool("a:1", json!({ "status": "running", "input": "raw" })),
        ] },
    ]);
    let call = turn(history, json!("three"), json!({}));
    let unknown = "The tool did not finish, so its outcome is unknown.";

    let calls = |id: &str, arguments: &str| json!([{ "id": id, "type": "function", "function": { "name": "fs_read", "arguments": arguments } }]);
    let expected = json!([
        { "role": "system", "content": "Be brief.\n\nSpeak French." },
        { "role": "assistant", "content": "Welcome." },
        { "role": "user", "content": "one\n\ntwo" },
        { "role": "assistant", "content": "Looking.", "tool_calls": calls("a_1", r#"{"x":1}"#) },
        { "role": "tool", "tool_call_id": "a_1", "content": r#"{"y":2}"# },
        { "role": "assistant", "content": "Again.", "tool_calls": calls("call_1", r#"{"input":"raw"}"#) },
        { "role": "tool", "tool_call_id": "call_1", "content": format!("Error: {unknown}") },
        { "role": "user", "content": "three" },
    ]);
    assert_eq!(request("openai", "", call.clone()).await.body["messages"], expected);

    let used = |id: &str, input: Value| json!({ "type": "tool_use", "id": id, "name": "fs_read", "input": input });
    let result = |id: &str, content: &str, failed: bool| json!({ "type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed });
    let expected = json!([
        { "role": "user", "content": [text("[The conversation begins.]")] },
        { "role": "assistant", "content": [text("Welcome.")] },
        { "role": "user", "content": [text("one"), text("two")] },
        { "role": "assistant", "content": [text("Looking."), used("a_1", json!({ "x": 1 }))] },
        { "role": "user", "content": [result("a_1", r#"{"y":2}"#, false)] },
        { "role": "assistant", "content": [text("Again."), used("call_1", json!({ "input": "raw" }))] },
        { "role": "user", "content": [result("call_1", unknown, true), text("three")] },
    ]);
    let body = request("anthropic", "", call.clone()).await.body;
    assert_eq!((&body["messages"], &body["system"]), (&expected, &json!("Be brief.\n\nSpeak French.")));
    assert_eq!((&body["tools"][0]["name"], &body["tool_choice"]["type"]), (&json!("fs_read"), &json!("none")));

    let mut call = call;
    call.model = Some("deepseek-reasoner".into());
    assert_eq!(request("openai", "", call).await.body["messages"][3]["reasoning_content"], "");
}

#[tokio::test]
async fn a_conversation_never_ends_with_the_assistant() {
    let call = turn(json!([{ "role": "assistant", "content": "Hello." }]), json!(" "), json!({}));
    assert_eq!(request("openai", "", call).await.body["messages"][2]["role"], "user");
}

fn data_url(media_type: &str, bytes: &[u8]) -> String {
    format!("data:{media_type};base64,{}", STANDARD.encode(bytes))
}

/// What the model gets of a message with this file alone.
async fn sent(kind: &str, settings: &str, media_type: &str, url: &str) -> Value {
    let part = json!({ "type": "file", "filename": "f", "mediaType": media_type, "url": url });
    let body = request(kind, settings, turn(json!([]), json!([part]), json!({}))).await.body;
    let content = &body["messages"].as_array().unwrap().last().unwrap()["content"];
    content.as_str().map_or_else(|| content[0].clone(), text)
}

#[tokio::test]
async fn pictures_and_documents_go_by_their_bytes() {
    let (mislabelled, pdf) = (data_url("image/jpeg", PNG), data_url("application/pdf", PDF));
    assert_eq!(sent("openai", "", "image/jpeg", &mislabelled).await["image_url"]["url"], data_url("image/png", PNG));
    assert_eq!(sent("openai", "", "", &pdf).await["file"], json!({ "filename": "f", "file_data": pdf }));
    let source =
        |media_type, bytes| json!({ "type": "base64", "media_type": media_type, "data": STANDARD.encode(bytes) });
    assert_eq!(
        sent("anthropic", "", "", &mislabelled).await,
        json!({ "type": "image", "source": source("image/png", PNG) })
    );
    let document = json!({ "type": "document", "title": "f", "source": source("application/pdf", PDF) });
    assert_eq!(sent("anthropic", "", "", &pdf).await, document);

    let link = "https://files.invalid/f";
    assert_eq!(sent("openai", "", "image/png", link).await["image_url"]["url"], link);
    assert_eq!(sent("anthropic", "", "application/pdf", link).await["source"], json!({ "type": "url", "url": link }));
}

#[tokio::test]
async fn text_files_become_text_and_the_rest_a_note() {
    let note = text("[The file \"f\" was attached, but this model cannot read it.]");
    for kind in ["openai", "anthropic"] {
        for url in
            ["data:,a%C3%B1".into(), data_url("application/json", "añ".as_bytes()), data_url("", b"\xff\xfea\0\xf1\0")]
        {
            assert_eq!(sent(kind, "", "", &url).await, text("<file name=\"f\">\nañ\n</file>"), "{url}");
        }
        for url in [&data_url("application/zip", b"PK\x03\x04\0\xff"), "data:;base64,!", "https://files.invalid/f", ""]
        {
            assert_eq!(sent(kind, "", "", url).await, note, "{url}");
        }
        assert_eq!(sent(kind, "accepts = []", "", &data_url("image/png", PNG)).await, note);
    }
    assert_eq!(sent("openai", "", "application/pdf", "https://files.invalid/f").await, note);
    assert_eq!(sent("anthropic", "", "", &data_url("image/png", &[PNG, &vec![0; 4 << 20]].concat())).await, note);
}
