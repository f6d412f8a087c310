//! Takes keys and addresses out of what an upstream wrote, and bounds it.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

const MASK: &str = "[hidden]";
/// A header's or a query's value of this length may be a key. A shorter one would match ordinary words.
const SHORTEST_SECRET: usize = 8;
const SHOWN_BYTES: usize = 1000;
/// Masking comes before the cut, which could leave too little of a key to recognise it by.
const SCANNED_BYTES: usize = 16 * SHOWN_BYTES;

static KEYS: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"(?i:\bbearer\s+[\w.~+/=-]{8,})",
        r"\bBasic\s+[A-Za-z0-9+/]{14,}=*",
        r#"(?i:\w*(?:key|token|secret|password|passwd)["']?(?:=|\s*:\s*["'])[^\s"'&,;]+)"#,
        r"(?i:(?:api[_-]?key|secret|password)\s*:\s*[\w.~+/=-]{8,})",
        r"\b(?:sk|pk|rk|gsk|xai|hf|whsec|gh[opsu]|github_pat|xox[a-z])[_-][\w*+/=-]{8,}",
        r"\b(?:AKIA|ASIA|AIza)[\w-]{12,}",
        r"\beyJ[\w-]+\.[\w-]+\.[\w-]*",
        r"[\w-]*[A-Za-z0-9]{32,}[\w-]*",
    ])
});

static ADDRESSES: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r#"\b[A-Za-z][A-Za-z0-9+.-]*://[^\s"'<>]*[^\s"'<>.,;:)]"#,
        r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b",
        r"\[[[:xdigit:]]*:[[:xdigit:]]*:[[:xdigit:]:.]*\](?::\d+)?",
        r"\b(?:[[:xdigit:]]{1,4}:){7}[[:xdigit:]]{1,4}\b",
        r"(?:\b[[:xdigit:]]{1,4}(?::[[:xdigit:]]{1,4})*|\B)::[[:xdigit:]]{1,4}(?::[[:xdigit:]]{1,5})*\b",
        r"\b[A-Za-z][\w.-]*:\d{2,5}\b",
        r"\b(?:localhost|[\w.-]+\.(?:internal|local|svc|lan|corp|amazonaws\.com))\b",
        r#"\bhost=["']?[\w.-]+["']?"#,
    ])
});

fn any_of(patterns: &[&str]) -> Regex {
    // With Unicode's word boundaries, a key straight after a Chinese word would be missed.
    RegexBuilder::new(&patterns.join("|")).unicode(false).build().expect("the patterns are fixed")
}

fn hide(pattern: &Regex, text: &str) -> String {
    String::from_utf8_lossy(&pattern.replace_all(text.as_bytes(), MASK.as_bytes())).into_owned()
}

/// Whether a producer's error code or finish reason is a short, plain name, which can be shown as it is.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// A producer's own words, fit to be shown to a user.
pub fn for_users(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(SCANNED_BYTES)];
    shorten(&hide(&KEYS, &hide(&ADDRESSES, text)))
}

/// What may be a key in a URL and in the values of headers. A query counts both as it is sent and decoded.
pub fn secrets_in(url: &url::Url, headers: impl IntoIterator<Item = String>) -> Vec<String> {
    let sent = url.query().unwrap_or_default().split('&').filter_map(|pair| Some(pair.split_once('=')?.1.into()));
    let values = sent.chain(url.query_pairs().map(|(_, value)| value.into_owned())).chain(headers);
    values.filter(|value| value.len() >= SHORTEST_SECRET).chain(url.password().map(Into::into)).collect()
}

/// An upstream's words, fit for one line of the log. Addresses stay, since the operator needs them.
pub fn for_operators(text: &str, secrets: &[String]) -> String {
    let mut text = text[..text.floor_char_boundary(SCANNED_BYTES)].to_owned();
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        text = text.replace(secret, MASK);
    }
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    shorten(&hide(&KEYS, &words.join(" ")))
}

fn shorten(text: &str) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(SHOWN_BYTES));
    format!("{kept}{}", if rest.is_empty() { "" } else { "…" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_see_no_key_and_no_address() {
        for secret in [
            "sk-example-1234567890abcdef",
            "Bearer abc.def-123",
            "api_key=hunter2",
            "postgres://app:hunter2@db/app",
            "10.0.3.7:5432",
            "[fd00::1]:80",
            "fd00:1::2",
            "::1:5432",
            "redis:6379",
            "billing.prod.svc.cluster.local",
            "0123456789abcdef0123456789abcdef",
        ] {
            assert_eq!(for_users(&format!("Failed at {secret}, sorry.")), "Failed at [hidden], sorry.");
            assert_eq!(for_users(&format!("错误{secret} 。")), "错误[hidden] 。");
        }
    }

    #[test]
    fn ordinary_sentences_stay() {
        for text in [
            "Try again at 10:30:15, or ask for a basic subscription.",
            "Unexpected token: } in report.pdf (version 1.2.3)",
            "Order 3f2b8c1e-7a4d-4e0b-9c55-0d1e2f3a4b5c is in std::fs, see task-management.",
        ] {
            assert_eq!(for_users(text), text);
        }
    }

    #[test]
    fn a_key_at_the_cut_is_masked_whole() {
        let shown = for_users(&format!("{} sk-example-1234567890abcdef {}", "é".repeat(495), "x ".repeat(99)));
        assert!(shown.ends_with("é [hidden] …"), "{shown}");
    }
}
