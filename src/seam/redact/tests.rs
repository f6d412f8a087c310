use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::Redactor;
use crate::{
    config::Config,
    model::{Message, Part, Receipt, Role},
};

fn configured(table: &str) -> anyhow::Result<Redactor> {
    Redactor::from_config(Config::parse(&format!("[redaction]\n{table}"))?.redaction.as_ref())
}

fn masked(redactor: &Redactor, text: &str) -> String {
    let mut text = text.to_owned();
    redactor.text(&mut text);
    text
}

/// Keys are put together here, so that no scanner takes this file for a leak.
fn values() -> Vec<(&'static str, String)> {
    let written = [
        ("email", "ana@example.com|Ana.O'Neil+tag@mail.example.co.uk|josé@bücher.de|иван@пример.рф|a%40example.com"),
        (
            "phone",
            "(415) 555-2671|415-555-2671|415.555.2671|415 555 2671|1-800-555-0199|+14155552671|+1 (415) 555-2671",
        ),
        ("phone", "+44 20 7946 0958|+44 (0)20 7946 0958|020 7946 0958|07700 900123|06 12 34 56 78|+91 98765 43210"),
        ("phone", "090-1234-5678|138 0013 8000|+8613800138000|０９０－１２３４－５６７８|415‑555‑2671"),
        ("card", "4111111111111111|4111 1111 1111 1111|5500-0000-0000-0004|3782 822463 10005|378282246310005"),
        (
            "card",
            "6011 1111 1111 1117|2223003122003222|４１１１ １１１１ １１１１ １１１１|4111\u{a0}1111\u{a0}1111\u{a0}1111",
        ),
        ("ssn", "123-45-6789|123 45 6789|123–45–6789"),
        ("ein", "12-3456789"),
    ];
    let body = "a1B2c3D4e5F6g7H8i9J0";
    let keys =
        ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "xoxb-12-", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0."];
    let pem = format!("-----BEGIN RSA {0} KEY-----\n{body}\n{body}\nab==\n-----END RSA {0} KEY-----", "PRIVATE");
    let keys = keys.map(|prefix| format!("{prefix}{body}")).into_iter().chain([format!("AKIA{}", "A1".repeat(8)), pem]);
    let written = written.into_iter().flat_map(|(kind, all)| all.split('|').map(move |value| (kind, value.into())));
    written.chain(keys.map(|key| ("key", key))).collect()
}

#[test]
fn values_are_masked_however_they_are_written_and_whatever_is_around_them() {
    let redactor = configured("").unwrap();
    let around = [
        ("", ""),
        ("It is ", "."),
        ("我的是", "，谢谢"),
        ("これは", "です"),
        ("\"", "\","),
        ("**", "**"),
        ("a\\n", "\\n"),
    ];
    for (kind, value) in values() {
        for (before, after) in around {
            let text = format!("{before}{value}{after}");
            assert_eq!(masked(&redactor, &text), format!("{before}[REDACTED:{kind}]{after}"), "{text}");
        }
    }
}

#[test]
fn a_label_gives_a_value_away_and_stays() {
    let redactor = configured("").unwrap();
    for (text, kind) in [
        ("my SSN is «123456789».", "ssn"),
        ("EIN: «123456789»", "ein"),
        ("call me at «4155552671»", "phone"),
        ("Phone: «555-2671»", "phone"),
        ("手机号是«13800138000»。", "phone"),
        ("«415-555-2671»x12", "phone"),
        ("«4111 1111 1111 1111» 123 12/29", "card"),
        ("in 2027 «4111 1111 1111 1111»", "card"),
        ("Authorization: Bearer «abc123.def456».", "key"),
        ("Authorization: Basic «dXNlcjpwYXNz0»", "key"),
        ("password=«letmein»", "key"),
        ("DB_PASSWORD=«p&ss;w0rd!» next", "key"),
        ("password: «letmein»", "key"),
        ("my password is «hunter2».", "key"),
        ("?access_token=«abc123»&page=2", "key"),
        ("Pwd=«x1»;Database=app", "key"),
        (r#"{"password": "«two \" words»", "a": 1}"#, "key"),
        (r#"{\"api_key\":\"«abcdefgh»\"}"#, "key"),
        ("aws_secret_access_key = «wJalr/K7MDENG/bPxRfiCY»", "key"),
        ("postgres://app:«s3cret»@localhost/app", "key"),
        ("Cookie: «sid=abc; theme=dark»\nHost: a", "key"),
        ("密码：«abc123»。", "key"),
    ] {
        let (before, after) = (text.split('«').next().unwrap(), text.rsplit('»').next().unwrap());
        assert_eq!(masked(&redactor, &text.replace(['«', '»'], "")), format!("{before}[REDACTED:{kind}]{after}"));
    }
}

#[test]
fn numbers_dates_versions_ids_and_code_stay() {
    let redactor = configured("").unwrap();
    let ordinary = r#"
        4111111111111112 | 1234567890 | 123456789 | 1,234,567,890.12 | 0.4111111111111111 | 1736099000004 | 2024 2025 2026 2027
        2027-01-05 | 2027-01-05T17:43:09+01:00 | 05.01.2027 17:43 | 01-05-2027 10 | call me on 2027-01-05 | +2027-01-05 12:00
        1.100.0 | 10.0.19045.3803 | 1.0.0+20130313144700 | 192.168.100.1000 | +37.774929512 | +1 000 000 000 | 100 25.1234
        41111111-1111-1111-8111-111111111111 | 550e8400-e29b-41d4-a716-446655440000 | 978-3-16-148410-0 | 02134-1234
        react@18.2.0 | @types/node | logo@2x.png | git@github.com:a/b.git | user@localhost | http://localhost:8080/a@b
        sk-learn | task-1234567890abc | pk_customer_orders | hf_hub_download | the bearer of responsibility
        password = input("Password: ") | password: string; | let token = next_token(); | max_tokens=100 | token: 5
        f(api_key=api_key) | password = os.environ["A"] | token=self.token | password=None | if password == other
        API_KEY=${API_KEY} | token=$TOKEN | api_key="<your key>" | the password is wrong | Token::Ident | password: &str
    "#;
    for text in ordinary.split(['|', '\n']).map(str::trim) {
        assert_eq!(masked(&redactor, text), text);
    }
}

#[test]
fn the_operator_chooses_the_kinds_and_hears_of_mistakes() {
    let redactor = configured("builtin = ['ssn']\npatterns = { code = '[A-Z]{8}' }").unwrap();
    let text = "123-45-6789 ABCDEFGH a@example.com";
    assert_eq!(masked(&redactor, text), "[REDACTED:ssn] [REDACTED:code] a@example.com");
    assert_eq!(masked(&Redactor::default(), text), text);
    for (table, cause) in [
        ("builtin = ['mail']", "`mail`, which is not one of email,"),
        ("patterns = { id = '(' }", "redaction.patterns.id is not a valid"),
        ("patterns = { id = 'a*' }", "redaction.patterns.id matches empty text"),
        ("patterns = { 'a]' = 'a' }", "\"a]\""),
    ] {
        let error = configured(table).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn json_keeps_its_shape() {
    let file = "data:image/png;base64,AA/4111111111111111/A";
    let mut value = json!({
        "a@example.com": 1, "b@example.com": [4_111_111_111_111_111_u64, 42], "X-Api-Key": "k", "maxTokens": 5, "file": file,
        "credentials": { "pin": 1234, "set": true }, "email": { "subject": "Hi" }, "phone": 4_155_552_671_u64,
    });
    let expected = json!({
        "[REDACTED:email]": 1, "[REDACTED:email]#2": ["[REDACTED:card]", 42], "X-Api-Key": "[REDACTED:key]",
        "maxTokens": 5, "file": file, "credentials": { "pin": "[REDACTED:key]", "set": true },
        "email": { "subject": "Hi" }, "phone": "[REDACTED:phone]",
    });
    let redactor = configured("").unwrap();
    for _ in 0..2 {
        redactor.value(&mut value);
        assert_eq!(value, expected);
    }
}

#[test]
fn every_part_and_the_receipt_are_masked_but_no_id() {
    let id = "123-45-6789";
    let failover = |s: &str| json!({ "usedFallback": true, "attempts": [{ "model": "m", "ok": false, "reason": s, "usage": {} }] });
    let message = |s: &str| -> Message {
        let state = json!({ "input": { "q": s }, "output": [s], "error": s, "title": s, "metadata": s });
        let parts = json!([
            { "type": "text", "text": s, "turnId": id },
            { "type": "reasoning", "text": s },
            { "type": "tool", "id": id, "tool": "t", "state": state },
            { "type": "file", "filename": s, "path": id },
            { "type": "image", "url": format!("data:text/plain,{id}") },
            { "type": "mention", "mentionKind": "file", "path": s, "name": s },
            { "type": "notice", "id": id, "text": s, "more": s },
            { "type": "interaction", "id": id, "kind": "question", "title": s, "body": s, "status": "answered",
              "answerSpec": { "fields": [{ "label": s }] }, "answers": { "to": s }, "cancelReason": s },
            { "type": "plan", "planId": id, "body": s },
            { "type": "source", "id": id, "quote": s },
        ]);
        serde_json::from_value(json!({ "id": id, "content": s, "parts": parts, "modelFailover": failover(s) })).unwrap()
    };
    let receipt = |s: &str| -> Receipt {
        let receipt = json!({
            "turnId": uuid::Uuid::nil(), "tenantId": "t", "threadId": id, "userId": id, "status": "error", "finalText": s,
            "error": { "code": "X", "message": s }, "usage": {}, "modelFailover": failover(s), "metadata": { "by": s },
            "omittedMessages": 0, "gated": false, "startedAt": "2027-01-05T00:00:00Z", "durationMs": 1,
        });
        serde_json::from_value(receipt).unwrap()
    };
    let redactor = configured("").unwrap();
    let mut both = (message("a@example.com"), receipt("a@example.com"));
    redactor.message(&mut both.0);
    redactor.receipt(&mut both.1);
    assert_eq!(both, (message("[REDACTED:email]"), receipt("[REDACTED:email]")));
}

#[test]
fn a_value_is_found_across_parts_and_at_their_edges() {
    let texts = ["Pay 4111 11", "11 1111", " 1111 or ring 415-555-2671", "2 days on"];
    let mut message = Message { parts: texts.map(Part::text).into(), ..Message::default() };
    message.complete();
    configured("").unwrap().message(&mut message);
    assert_eq!(message.parts, ["Pay [REDACTED:card]", " or ring [REDACTED:phone]", "2 days on"].map(Part::text));
    assert_eq!(message.content, "Pay [REDACTED:card] or ring [REDACTED:phone]2 days on");
}

fn draft(redactor: &Redactor, text: &str) -> String {
    let mut message = Message::plain(Role::Assistant, text);
    redactor.draft(&mut message);
    assert_eq!(message.content, Part::text_of(&message.parts));
    message.content
}

#[test]
fn a_draft_never_shows_the_beginning_of_a_value() {
    let redactor = configured("").unwrap();
    for (kind, value) in values().into_iter().filter(|(_, value)| !value.starts_with("-----")) {
        for (before, after) in [("It is ", " and so on"), ("我的是", "，谢谢")] {
            let (text, whole) = (format!("{before}{value}{after}"), format!("{before}[REDACTED:{kind}]{after}"));
            for (at, _) in text.char_indices() {
                let shown = draft(&redactor, &text[..at]);
                assert!(whole.starts_with(shown.trim_end()), "{:?} shows as {shown:?}", &text[..at]);
            }
            assert!(draft(&redactor, &text).contains("[REDACTED:"), "{text}");
        }
    }
    let pem = format!("Key: -----BEGIN {} KEY-----\n{}\nMIIE", "PRIVATE", "A".repeat(64));
    assert_eq!(draft(&redactor, &pem), "Key: [REDACTED:key]\n");
    let custom = configured("patterns = { project = 'Blue Falcon Nine' }").unwrap();
    assert!(!draft(&custom, &format!("{}Blue Falcon Ni", "so ".repeat(40))).contains("Blue"));
}

#[test]
fn a_draft_that_waits_for_a_tool_shows_its_last_word() {
    let parts =
        json!([{ "type": "text", "text": "Let me look." }, { "type": "tool", "id": "c", "tool": "t", "state": {} }]);
    let mut message: Message = serde_json::from_value(json!({ "content": "Let me look.", "parts": parts })).unwrap();
    configured("").unwrap().draft(&mut message);
    assert_eq!(Value::from(message.content), parts[0]["text"]);
}

#[test]
fn masking_twice_is_masking_once() {
    let redactor = configured("patterns = { code = '[A-Z]{8}' }").unwrap();
    let glue =
        [" ", "", "-", ".", "1", "é", "中", "\"", "password=", "token: ", "Bearer ", "tel ", "@", "[REDACTED:key]"];
    let piece =
        prop_oneof![select(values()).prop_map(|(_, value)| value), select(glue.to_vec()).prop_map(String::from)];
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) };
    proptest!(config, |(pieces in prop::collection::vec(piece, 0..8))| {
        let once = masked(&redactor, &pieces.concat());
        prop_assert_eq!(masked(&redactor, &once), once);
    });
}
