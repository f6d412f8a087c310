//! Wherever a stream is cut into deltas, into reads or off, its text stays the same.

use fastrand::Rng;
use turnd::producer::{ErrorKind, Output};

use super::{DONE, run, run_with};
use crate::support::upstream::{End, Script};

const ROUNDS: u64 = 100;
const CHARS: [char; 12] = ['a', ' ', 'ñ', '語', '😀', '🙂', '\0', '\n', '\r', '"', '\\', '\u{2028}'];

/// Random text, and its deltas as JSON strings. They are cut between UTF-16 units, as JavaScript cuts.
fn deltas(rng: &mut Rng) -> (String, Vec<String>) {
    let text: String = (0..rng.usize(1..30)).map(|_| rng.choice(CHARS).unwrap()).collect();
    let units: Vec<u16> = text.encode_utf16().collect();
    let json = |units: &[u16]| {
        let spell = |unit: Result<char, std::char::DecodeUtf16Error>| match unit {
            Ok(c) if c < ' ' || c == '"' || c == '\\' => format!("\\u{:04x}", c as u32),
            Ok(c) => c.into(),
            Err(half) => format!("\\u{:04x}", half.unpaired_surrogate()),
        };
        format!("\"{}\"", char::decode_utf16(units.iter().copied()).map(spell).collect::<String>())
    };
    (text, units.chunk_by(|_, _| rng.bool()).map(json).collect())
}

/// A whole body in one of the spellings that the formats allow.
fn body(rng: &mut Rng, is_sse: bool, events: impl Iterator<Item = String>) -> Vec<u8> {
    let end = rng.choice(["\n", "\r\n", "\r"]).unwrap();
    let mut body = String::from(if rng.bool() { "\u{feff}" } else { "" });
    for event in events {
        body += &match (is_sse, rng.u8(..3)) {
            (false, 0) => format!("{end}{event}{end}"),
            (false, _) => format!("{event}{end}"),
            (true, 0) => format!(": wait{end}{end}id: 1{end}data:{event}{end}{end}"),
            (true, 1) => format!("data: {}{end}{end}", event.replacen('{', &format!("{{{end}data: "), 1)),
            (true, _) => format!("event: x{end}data: {event}{end}{end}data:{end}{end}"),
        };
    }
    body.into()
}

fn in_pieces(rng: &mut Rng, body: &[u8]) -> Script {
    let length = rng.u8(1..80);
    Script::pieces(body.chunk_by(|_, _| rng.u8(..length) > 0))
}

#[tokio::test]
async fn every_producer_reads_the_same_text_or_says_that_it_was_cut_off() {
    let dialects = [
        ("http", r#"{"type":"text","text":TEXT}"#, DONE),
        ("openai", r#"{"choices":[{"delta":{"content":TEXT}}]}"#, "[DONE]"),
        (
            "anthropic",
            r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":TEXT}}"#,
            r#"{"type":"message_stop"}"#,
        ),
    ];
    for seed in 0..ROUNDS {
        for (kind, delta, last) in dialects {
            let rng = &mut Rng::with_seed(seed);
            let (text, deltas) = deltas(rng);
            let is_sse = kind != "http" || rng.bool();
            let body = body(rng, is_sse, deltas.iter().map(|text| delta.replace("TEXT", text)).chain([last.into()]));
            let whole = run(kind, in_pieces(rng, &body)).await;
            assert_eq!((whole.text(), whole.finish_reason()), (text.clone(), None), "{kind}, seed {seed}");

            let kept = rng.usize(..body.iter().rposition(|byte| b"}]".contains(byte)).unwrap());
            let end = if rng.bool() { End::Clean } else { End::Reset };
            let cut = run(kind, in_pieces(rng, &body[..kept]).end(end)).await;
            assert_eq!(cut.kind(), ErrorKind::Truncated, "{kind}, seed {seed}");
            assert!(text.starts_with(cut.text().trim_end_matches('\u{fffd}')), "{kind}, seed {seed}");
        }
    }
}

#[tokio::test]
async fn going_on_from_the_last_cursor_loses_and_repeats_nothing() {
    for seed in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        let (text, deltas) = deltas(rng);
        let (mut read, mut sent) = (String::new(), 0);
        loop {
            let line = |(at, text)| format!(r#"{{"type":"text","text":{text},"cursor":"{at}"}}"#);
            let body = body(rng, false, (1..).zip(&deltas).skip(sent).map(line).chain([DONE.into()]));
            let kept = rng.usize(..2 * body.len()).min(body.len());
            let run = run_with("http", "resumable = true", in_pieces(rng, &body[..kept]).end(End::Reset)).await;
            read += &run.text();
            if let Some(Output::Resumable(_, cursor)) = run.outputs.last() {
                sent = cursor.parse().unwrap();
            }
            if run.end.is_ok() {
                break;
            }
        }
        assert_eq!(read, text, "seed {seed}");
    }
}
