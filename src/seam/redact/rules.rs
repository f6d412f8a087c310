//! What counts as a sensitive value: a pattern finds candidates, and a check keeps the real ones.
//!
//! Word boundaries here are ASCII ones, because Chinese, Japanese and Thai put no space before a number.

use std::{ops::Range, sync::LazyLock};

use regex::{Captures, Regex};

/// The names of the built-in kinds.
pub const KINDS: [&str; 6] = ["email", "phone", "card", "ssn", "ein", "key"];

/// Says which bytes of the text to mask for a candidate, if any. An empty range skips the text before it.
type Check = fn(&str, &Captures) -> Option<Range<usize>>;

/// One way to write one kind of value.
pub struct Rule {
    pub kind: String,
    pattern: Regex,
    check: Check,
}

impl Rule {
    /// An operator's rule, which masks all that it matches.
    pub fn custom(kind: &str, pattern: Regex) -> Self {
        Self { kind: kind.into(), pattern, check: |_, found| Some(found.get_match().range()) }
    }

    /// The ranges to mask, in order.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        let mut at = 0;
        while at < text.len()
            && let Some(found) = self.pattern.captures_at(text, at)
        {
            // A value may begin inside a candidate that was turned down. Those are short, so the search stays linear.
            at = text.ceil_char_boundary(found.get_match().start() + 1);
            if let Some(range) = (self.check)(text, &found) {
                at = at.max(range.end);
                ranges.extend(Some(range).filter(|range| !range.is_empty()));
            }
        }
        ranges
    }
}

/// The pieces that the patterns below share, by the names that they have there.
const PIECES: [(&str, &str); 7] = [
    ("<gap>", "(?:<space>|<dash>|[.])"),
    (
        "<is>",
        r#"(?:<space>|["'*:=#._()：是为はです은는-]|(?i:number|num|no|is|me|us|at|on|ist|est?|[ée]fono|[ée]phone|号码?|番号|번호)){0,10}"#,
    ),
    ("<space>", r"[ \t\x{a0}\x{2009}\x{202f}\x{3000}]"),
    ("<dash>", r"[\-\x{2010}-\x{2015}\x{2212}\x{ff0d}]"),
    ("<letter>", r"\p{Latin}\p{Greek}\p{Cyrillic}\x{300}-\x{36f}"),
    (r"\d", "[0-9０-９٠-٩۰-۹]"),
    (r"\b", r"(?-u:\b)"),
];

/// Where a pattern has a group, that is the value, and the rest is its label.
const BUILTIN: &[(&str, &str, Check)] = &[
    (
        "email",
        r"[<letter>0-9_](?:[<letter>0-9_.%+-]|['’][<letter>])*(?:[@＠]|%40)(?:[<letter>0-9-]+\.)+(?:xn--[a-z0-9-]+|[A-Za-z]{2,}|\p{Cyrillic}{2,})",
        email,
    ),
    ("card", r"\d{13,19}", card),
    ("card", r"\d{4}(?:<gap>{1,3}\d{4}){3}", card),
    ("card", r"\d{4}(?:<gap>\d{4}){3}<gap>\d{3}", card),
    ("card", r"\d{4}<gap>(?:\d{6}<gap>\d{4,5}|\d{4}<gap>\d{4}<gap>\d{1,3})", card),
    ("ssn", r"\d{3}<gap>\d{2}<gap>\d{4}", evenly_spaced),
    ("ssn", r"(?i:ssn|social.security)<is>(\d{9})", number),
    ("ein", r"\d{2}<dash>\d{7}", number),
    ("ein", r"(?i:(?:\b|_)f?ein|tax.?id|employer.id(?:entification)?)<is>(\d{2}<space>?\d{7})", number),
    ("phone", r"[+＋][1-9１-９](?:(?:<gap>|[()]){0,2}\d){8,14}(?:\b|[０-９])", international),
    (
        "phone",
        r"(?:\+?1<gap>?)?(?:\(\d{3}\)<gap>?\d{3}<gap>?|[2-9]\d{2}<gap>\d{3}<gap>|\d{3}<dash>\d{3}<dash>)\d{4}",
        number,
    ),
    (
        "phone",
        r"(?:\(0\d{1,4}\)<space>?|[0０]\d{1,4}(?:<space>|<dash>))(?:\d{3,4}(?:<space>|<dash>)\d{3,4}|\d{6,8})",
        national,
    ),
    ("phone", r"0[1-9](?:<gap>\d{2}){4}|1[3-9]\d(?:<space>|<dash>)\d{4}(?:<space>|<dash>)\d{4}", evenly_spaced),
    (
        "phone",
        r"(?i:phone|\b(?:tel(?:efon)?|tél|mobile?|cell|call|fax|whatsapp)|тел(?:ефон)?|电话|手机|電話|携帯|전화|هاتف)<is>(\d(?:(?:<gap>|[()]){0,2}\d){6,14})",
        labelled_phone,
    ),
    ("key", r"(?:sk|pk|rk|tc|gsk|xai|hf|npm|whsec|gh[pousr]|github_pat|glpat|xox[a-z]|xapp)[-_]", prefixed_key),
    ("key", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[A-Za-z0-9_-]{35}|SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}", always),
    ("key", r"eyJ[A-Za-z0-9_-]{8,}(?:\.[A-Za-z0-9_-]+|\.\.[A-Za-z0-9_-]+){1,4}", always),
    (
        "key",
        r"\b(?i:bearer|authorization[\x22']?: *[\x22']?(?:basic|token)) +([A-Za-z0-9._~+/-]{7,}[A-Za-z0-9_~+/-]=*)",
        bearer,
    ),
    ("key", r"(?i:\bcookie): *([A-Za-z0-9_.-]+=[^\r\n\x22']+)", always),
    ("key", r"://[^\s:/@]*:([^\s/@$<{][^\s/@]*)@", always),
    // A key that was cut off has no last line, and ends with its base64.
    (
        "key",
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:(?:[^-]|-[^-])*-----END [A-Z ]+-----|(?:(?:\s|\\[rn])*(?:[A-Za-z0-9+/=]{16,}|[A-Za-z-]+: [A-Z0-9,-]+))*)",
        always,
    ),
    (
        "key",
        r#"(?i:(pass(?:word|wd|phrase)|pwd|пароль|密码|パスワード)|secret|token|credentials?|(?:api|access|secret|private|account)[_ -]?key)(?:\\?["']|\*\*)?( *(?:=>|:=|[=:：])(?:\*\*)? *| is:? +)"#,
        pair,
    ),
];

/// The rules of one built-in kind.
pub fn builtin(kind: &str) -> impl Iterator<Item = Rule> {
    BUILTIN.iter().filter(move |rule| rule.0 == kind).map(|&(kind, pattern, check)| {
        let pattern = PIECES.iter().fold(pattern.to_owned(), |pattern, (name, piece)| pattern.replace(name, piece));
        Rule { kind: kind.into(), pattern: Regex::new(&pattern).expect("the built-in patterns are tested"), check }
    })
}

/// The built-in kind of whatever a JSON object holds under this key.
pub fn kind_under(key: &str) -> Option<&'static str> {
    const ENDINGS: [(&str, &str); 5] = [
        ("key", "password passwd passphrase secret token authorization cookie credential credentials"),
        ("key", "apikey accesskey secretkey privatekey"),
        ("email", "email emailaddress"),
        ("phone", "phone phonenumber"),
        ("card", "cardnumber cvv cvc"),
    ];
    let name: String = key.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect();
    match &*name {
        "ssn" | "socialsecuritynumber" => Some("ssn"),
        "ein" | "taxid" => Some("ein"),
        _ if ["pagetoken", "nexttoken", "microphone", "headphone", "iphone"].iter().any(|end| name.ends_with(end)) => {
            None
        }
        _ => ENDINGS.iter().find(|(_, ends)| ends.split(' ').any(|end| name.ends_with(end))).map(|(kind, _)| *kind),
    }
}

/// Whether a character is one of the digits that the patterns know. The low four bits of each are its value.
pub fn is_digit(c: char) -> bool {
    matches!(c, '0'..='9' | '０'..='９' | '٠'..='٩' | '۰'..='۹')
}

fn digits(text: &str) -> Vec<u32> {
    text.chars().filter(|&c| is_digit(c)).map(|c| u32::from(c) & 0xf).collect()
}

/// Whether the digits have the prefix and length of a card network, and pass the Luhn check.
pub fn is_card(text: &str) -> bool {
    let digits = digits(text);
    let issued = matches!(
        (&digits[..], digits.len()),
        ([4, ..], 13 | 16 | 19)
            | ([2, 2..=7, ..] | [5, ..], 16)
            | ([3, 4 | 7, ..], 15)
            | ([3, 0 | 5 | 6 | 8 | 9, ..], 14 | 16)
            | ([6, ..], 16)
            | ([6, 2, ..], 17..=19)
    );
    let weigh = |(at, digit): (usize, &u32)| if at % 2 == 0 { *digit } else { digit * 2 % 10 + digit / 5 };
    issued && digits.iter().rev().enumerate().map(weigh).sum::<u32>().is_multiple_of(10)
}

fn always(_: &str, found: &Captures) -> Option<Range<usize>> {
    Some(found.get(1).unwrap_or(found.get_match()).range())
}

/// Whether a word may begin after this text. An escaped line break, as in JSON within a string, ends a word.
fn ends_a_word(before: &str) -> bool {
    !before.ends_with(|c: char| c.is_ascii_alphanumeric() || is_digit(c))
        || [r"\n", r"\r", r"\t"].iter().any(|escape| before.ends_with(escape))
}

/// A number that is no piece of a longer one, such as a fraction, a version or a UUID.
fn number(text: &str, found: &Captures) -> Option<Range<usize>> {
    let range = always(text, found)?;
    let (before, after) = (&text[..range.start], &text[range.end..]);
    let begins = ends_a_word(before) && !before.strip_suffix(['.', '-']).is_some_and(|rest| rest.ends_with(is_digit));
    let extension = after.strip_prefix('x').is_some_and(|rest| rest.starts_with(is_digit));
    let goes_on = after.starts_with(|c: char| c.is_ascii_alphabetic()) && !extension
        || after.strip_prefix(['.', '-']).unwrap_or(after).starts_with(is_digit);
    (begins && !goes_on).then_some(range)
}

fn card(text: &str, found: &Captures) -> Option<Range<usize>> {
    number(text, found).filter(|_| is_card(&found[0]))
}

/// A number with the same separator throughout, unlike `100 25.1234`.
fn evenly_spaced(text: &str, found: &Captures) -> Option<Range<usize>> {
    let mut separators = found[0].chars().filter(|&c| !is_digit(c));
    let first = separators.next();
    number(text, found).filter(|_| separators.all(|c| Some(c) == first))
}

fn is_date_or_decimal(number: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        let date = r"(?:19|20)[0-9]{2}[.-][01][0-9][.-][0-3][0-9]|[0-3]?[0-9][.-][0-3]?[0-9][.-](?:19|20)[0-9]{2}";
        Regex::new(&format!(r"^\+?(?:(?:{date})(?: |$)|[0-9]+\.[0-9]+(?: |$))")).expect("the pattern is tested")
    });
    SHAPE.is_match(number)
}

fn international(text: &str, found: &Captures) -> Option<Range<usize>> {
    let plausible = match &digits(&found[0])[..] {
        [1, area, rest @ ..] => *area >= 2 && rest.len() == 9,
        all => all.len() >= 10 && !all.ends_with(&[0; 6]),
    };
    number(text, found).filter(|_| plausible && !is_date_or_decimal(&found[0]))
}

fn national(text: &str, found: &Captures) -> Option<Range<usize>> {
    let digits = digits(&found[0]);
    number(text, found).filter(|_| digits[1] != 0 && (10..=12).contains(&digits.len()))
}

fn labelled_phone(text: &str, found: &Captures) -> Option<Range<usize>> {
    let range = number(text, found).filter(|_| !is_date_or_decimal(&found[1]))?;
    let bracketed = text[..range.start].ends_with('(') && found[1].contains(')');
    Some(range.start - usize::from(bracketed)..range.end)
}

fn email(text: &str, found: &Captures) -> Option<Range<usize>> {
    let (all, mut range) = (&found[0], found.get_match().range());
    let image = ["@2x.", "@3x."].iter().any(|scale| all.contains(scale));
    if image || all.starts_with("git@") && text[range.end..].starts_with(':') {
        return Some(range.end..range.end);
    }
    range.start += usize::from(text[..range.start].ends_with('\\') && all.starts_with(['n', 'r', 't']));
    Some(range)
}

/// Whether a word looks drawn at random, and not like a name in a program.
fn looks_random(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    has(u8::is_ascii_digit) || word.len() >= 16 && has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase)
}

fn prefixed_key(text: &str, found: &Captures) -> Option<Range<usize>> {
    let prefix = found.get_match().range();
    let before = &text[..prefix.start];
    let body = || text[prefix.end..].bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_-+/=".contains(byte));
    let head = &text[prefix.end..][..body().take(128).count()];
    let random = head.split(['_', '-', '/', '=']).any(|word| word.len() >= 8 && looks_random(word) || word.len() >= 20);
    (ends_a_word(before) && random).then(|| prefix.start..prefix.end + body().count())
}

fn bearer(text: &str, found: &Captures) -> Option<Range<usize>> {
    always(text, found).filter(|_| looks_random(&found[1]) || found[1].ends_with('=') || found[1].len() >= 32)
}

/// The value after a secret's name, unless it is code or a placeholder.
fn pair(text: &str, found: &Captures) -> Option<Range<usize>> {
    const WORDS: &str = "none null nil undefined true false str string optional required any text bytes await new";
    let (password, operator) = (found.get(1).is_some(), &found[2]);
    let start = found.get_match().end();
    let rest = &text[start..];
    let quote = [r#"\""#, "\"", "'", "`"].into_iter().find(|quote| rest.starts_with(quote)).unwrap_or("");
    let rest = &rest[quote.len()..];
    if rest.starts_with(['<', '{', '[']) || ["${", "$(", "***", "..."].iter().any(|blank| rest.starts_with(blank)) {
        return None;
    }
    if !quote.is_empty() {
        // In `input("Password: ")` the quote closes a string.
        let opens = !rest.starts_with([')', ',', ';', ' ']);
        let ends =
            |&at: &usize| rest[at..].starts_with('\n') || rest[at..].starts_with(quote) && !rest[..at].ends_with('\\');
        let length = opens.then(|| rest.char_indices().map(|(at, _)| at).find(ends).unwrap_or(rest.len()))?;
        return (password || length >= 6).then(|| start + quote.len()..start + quote.len() + length);
    }

    let name = rest.bytes().take(128).take_while(|byte| byte.is_ascii_alphabetic() || b"_.$".contains(byte)).count();
    let (name, after) = rest.split_at(name);
    if rest.starts_with(['=', ':', '&', '(']) || after.starts_with(['(', '[', '<']) || after.starts_with("::") {
        return None;
    }
    let value = bare_value(rest);
    let secret = if value.len() > name.len() {
        password && operator.trim() != "is" || value.len() >= 6 && looks_random(value)
    } else {
        let argument = after.starts_with([',', ')']);
        let code =
            argument || value.contains(['.', '$']) || WORDS.split(' ').any(|word| value.eq_ignore_ascii_case(word));
        !code && (operator == "=" || password && operator.starts_with([':', '：']) || looks_random(value))
    };
    // What is turned down must be short, because the search goes on inside it.
    (secret || value.len() > 128).then_some(start..start + value.len())
}

/// A value without quotes ends at a space, at the next pair of a query or connection string, or before the
/// punctuation of the sentence around it.
fn bare_value(text: &str) -> &str {
    let starts_a_pair = |rest: &str| {
        rest.bytes().take(64).find(|byte| !byte.is_ascii_alphanumeric() && !b"_- ".contains(byte)) == Some(b'=')
    };
    let ends = |&(at, c): &(usize, char)| {
        c.is_whitespace()
            || "\"'`\\".contains(c)
            || c >= '\u{2000}'
            || "&;,".contains(c) && starts_a_pair(&text[at + 1..])
    };
    text[..text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)].trim_end_matches(['.', ',', ';', ')', '}'])
}
