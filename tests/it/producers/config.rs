//! The `[producers]` tables, as people type them.

use std::time::Duration;

use super::{KEY_ENV, Run, call, producer, try_producer};
use crate::support::upstream::{Script, Upstream};

#[tokio::test]
async fn a_base_url_may_be_typed_in_several_ways() {
    let azure = "/openai/deployments/d/chat/completions?api-version=2024-10-21";
    for (kind, typed, target) in [
        ("openai", "", "/chat/completions"),
        ("openai", "/v1/", "/v1/chat/completions"),
        ("openai", "/v1/chat/completions/", "/v1/chat/completions"),
        ("openai", "/openai/deployments/d?api-version=2024-10-21", azure),
        ("openai", azure, azure),
        ("anthropic", "/", "/v1/messages"),
        ("anthropic", "/v1", "/v1/messages"),
        ("anthropic", "/proxy/v1/messages", "/proxy/v1/messages"),
    ] {
        let upstream = Upstream::start([Script::default()]).await;
        let producer = producer(&format!("kind = '{kind}'\nbase_url = '{}{typed}'", upstream.url()));
        assert!(producer.needs_model());
        Run::of(producer.produce(call("hi"))).await;
        let request = upstream.requests().remove(0);
        assert_eq!(request.target, target);
        assert!(!request.headers.contains_key("authorization") && !request.headers.contains_key("x-api-key"));
    }
}

#[test]
fn a_mistake_names_its_key() {
    let local = "kind = 'anthropic'\nbase_url = 'http://127.0.0.1'";
    for (table, expected) in [
        ("kind = 'http'\nurl = 'localhost:9000/turn'".into(), "producers.p.url must begin with http://"),
        ("kind = 'openai'\nbase_url = 'localhost:11434'".into(), "producers.p.base_url must begin with http://"),
        (format!("{local}\napi_key_env = 'TURND_UNSET'"), "producers.p.api_key_env names the environment variable"),
        (format!("{local}\napi_key_env = 'sk-hunter2'"), "producers.p.api_key_env takes the name"),
        (format!("{local}\n{KEY_ENV}\napi_key_header = 'a b'"), "producers.p.api_key_header is not"),
        (format!("{local}\nheaders = {{ 'a b' = 'hunter2' }}"), "producers.p.headers: \"a b\" is not"),
        (format!("{local}\nheaders = {{ a = \"hunter2\\n\" }}"), "producers.p.headers.a must be one line"),
        (format!("{local}\nmax_tokens_key = 'max_tokens'"), "producers.p.max_tokens_key is only for"),
    ] {
        let error = format!("{:#}", try_producer(&table).err().unwrap());
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn check_finds_a_wrong_key_without_running_a_model() {
    let upstream = Upstream::start([Script::status(404, ""), Script::status(401, "")]).await;
    let producer = producer(&upstream.table("anthropic"));
    producer.check(Duration::from_secs(30)).await.unwrap();
    let error = producer.check(Duration::from_secs(30)).await.unwrap_err();
    assert!(error.to_string().contains("producers.p.api_key_env"), "{error}");
    assert_eq!(upstream.requests()[0].target, "/v1/models");
}
