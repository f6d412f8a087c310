//! Redaction: masks sensitive values in text, JSON, messages and receipts as `[REDACTED:<kind>]`.

mod rules;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, mem, ops::Range, sync::Arc};

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use self::rules::{KINDS, Rule};
use crate::{
    config,
    model::{Attribution, Message, Object, Part, Receipt},
};

/// A mask can set its neighbour free, as when a number was glued to an address, so masked text is read again.
const PASSES: usize = 4;

/// How many characters a draft holds back for the operator's patterns, of which it cannot tell a beginning.
const CUSTOM_TAIL: usize = 64;

/// Masks what `[redaction]` names. The default masks nothing. Masking again changes nothing.
#[derive(Clone, Default)]
pub struct Redactor(Option<Arc<Rules>>);

struct Rules {
    all: Vec<Rule>,
    /// Finds the masks that are already there.
    masks: Regex,
    has_custom: bool,
}

impl Redactor {
    /// Compiles the patterns of `[redaction]`, if there is such a table.
    pub fn from_config(config: Option<&config::Redaction>) -> Result<Self> {
        let Some(config) = config else { return Ok(Self::default()) };
        let mut all = Vec::new();
        for kind in config.builtin.clone().unwrap_or_else(|| KINDS.map(String::from).into()) {
            ensure!(
                KINDS.contains(&&*kind),
                "redaction.builtin names `{kind}`, which is not one of {}",
                KINDS.join(", ")
            );
            all.extend(rules::builtin(&kind));
        }
        for (name, pattern) in &config.patterns {
            let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            ensure!(plain, "the name {name:?} in redaction.patterns must consist of A-Z a-z 0-9 _ -");
            let pattern = Regex::new(pattern)
                .with_context(|| format!("redaction.patterns.{name} is not a valid regular expression"))?;
            ensure!(!pattern.is_match(""), "redaction.patterns.{name} matches empty text; use + in place of *");
            all.push(Rule::custom(name, pattern));
        }
        let kinds: Vec<_> = KINDS.into_iter().chain(config.patterns.keys().map(String::as_str)).collect();
        let masks = Regex::new(&format!(r"\[REDACTED:(?:{})\]", kinds.join("|")))?;
        Ok(Self(Some(Arc::new(Rules { all, masks, has_custom: !config.patterns.is_empty() }))))
    }

    /// Whether there is a `[redaction]` table.
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Masks text.
    pub fn text(&self, text: &mut String) {
        if let Some(rules) = &self.0 {
            rules.text(text);
        }
    }

    /// Masks strings, keys, card numbers, and whatever sits under a key such as `password`.
    pub fn value(&self, value: &mut Value) {
        if let Some(rules) = &self.0 {
            rules.value(value, None);
        }
    }

    /// As [`Redactor::value`].
    pub fn object(&self, object: &mut Object) {
        if let Some(rules) = &self.0 {
            rules.object(object, None);
        }
    }

    /// Masks parts, also where a value is split over several of them. Ids, `data:` URLs and upload paths stay.
    pub fn parts(&self, parts: &mut Vec<Part>) {
        if let Some(rules) = &self.0 {
            rules.parts(parts, false);
        }
    }

    /// Masks a message's content, its parts and its attempts' reasons.
    pub fn message(&self, message: &mut Message) {
        if let Some(rules) = &self.0 {
            rules.message(message, false);
        }
    }

    /// As [`Redactor::message`], and holds back the end of the text where it may be the beginning of a value.
    pub fn draft(&self, message: &mut Message) {
        if let Some(rules) = &self.0 {
            rules.message(message, true);
        }
    }

    /// Masks a receipt's text, error, attempts' reasons and metadata.
    pub fn receipt(&self, receipt: &mut Receipt) {
        let Some(rules) = &self.0 else { return };
        rules.text(&mut receipt.final_text);
        receipt.error.iter_mut().for_each(|error| rules.text(&mut error.message));
        receipt.metadata.iter_mut().for_each(|metadata| rules.object(metadata, None));
        rules.attribution(&mut receipt.attribution);
    }
}

fn mask(kind: &str) -> String {
    format!("[REDACTED:{kind}]")
}

impl Rules {
    fn has(&self, kind: &str) -> bool {
        self.all.iter().any(|rule| rule.kind == kind)
    }

    fn text(&self, text: &mut String) {
        self.pieces(&mut [text]);
    }

    /// Masks a text that comes in pieces. A mask goes into the piece in which its value begins.
    fn pieces(&self, pieces: &mut [&mut String]) {
        for _ in 0..PASSES {
            let found = self.find(pieces);
            if found.is_empty() {
                return;
            }
            let mut found = found.into_iter().peekable();
            let mut start = 0;
            for piece in &mut *pieces {
                let old = mem::take(*piece);
                let end = start + old.len();
                let mut copied = 0;
                while let Some((range, kind)) = found.peek().filter(|(range, _)| range.start < end) {
                    if range.start >= start {
                        piece.push_str(&old[copied..range.start - start]);
                        piece.push_str(&mask(kind));
                    }
                    copied = range.end.min(end) - start;
                    if range.end > end {
                        break;
                    }
                    found.next();
                }
                piece.push_str(&old[copied..]);
                start = end;
            }
        }
    }

    /// What is yet to be masked, as ranges of the joined pieces. Those that overlap are one, of the first's kind.
    fn find(&self, pieces: &[&mut String]) -> Vec<(Range<usize>, &str)> {
        let mut found = Vec::new();
        let mut search = |text: &str, offset: usize| {
            for rule in &self.all {
                found.extend(rule.find(text).into_iter().map(|at| (offset + at.start..offset + at.end, &*rule.kind)));
            }
        };
        let joined: String = pieces.iter().map(|piece| piece.as_str()).collect();
        search(&joined, 0);
        if pieces.len() > 1 {
            // Joining can also hide a value, by gluing the next piece's first word to it.
            pieces.iter().fold(0, |offset, piece| {
                search(piece, offset);
                offset + piece.len()
            });
        }
        if found.is_empty() {
            return found;
        }
        let masks: Vec<_> = self.masks.find_iter(&joined).map(|mask| mask.range()).collect();
        found.retain_mut(|(range, _)| {
            // A match that reaches into a mask is cut back to the text beside it.
            let around =
                |at: usize| masks.get(masks.partition_point(|mask| mask.end <= at)).filter(|mask| mask.start <= at);
            let start = around(range.start).map_or(range.start, |mask| mask.end);
            *range = start..around(range.end - 1).map_or(range.end, |mask| mask.start);
            range.start < range.end
        });
        found.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        found.dedup_by(|(later, _), (earlier, _)| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        found
    }

    /// `under` is the kind that the value's key gives away.
    fn value(&self, value: &mut Value, under: Option<&str>) {
        match (&mut *value, under) {
            (Value::String(text), _) if text.is_empty() || is_inline_file(text) => {}
            (Value::String(_) | Value::Number(_), Some(kind)) => *value = mask(kind).into(),
            (Value::String(text), None) => self.text(text),
            (Value::Number(number), None) => {
                if !number.is_f64() && rules::is_card(&number.to_string()) && self.has("card") {
                    *value = mask("card").into();
                }
            }
            (Value::Array(all), _) => all.iter_mut().for_each(|value| self.value(value, under)),
            // All of `credentials` is secret, but an object under `email` is a letter and not an address.
            (Value::Object(object), _) => self.object(object, under.filter(|kind| *kind == "key")),
            (Value::Null | Value::Bool(_), _) => {}
        }
    }

    fn object(&self, object: &mut Object, under: Option<&str>) {
        let mut repeats = 1;
        for (mut key, mut value) in mem::take(object) {
            self.text(&mut key);
            self.value(
                &mut value,
                rules::kind_under(&key).filter(|kind| self.has(kind) && !self.masks.is_match(&key)).or(under),
            );
            // Two keys may have become the same mask, and neither value may be lost.
            let mut unique = key.clone();
            while object.contains_key(&unique) {
                repeats += 1;
                unique = format!("{key}#{repeats}");
            }
            object.insert(unique, value);
        }
    }

    fn message(&self, message: &mut Message, draft: bool) {
        let mirrored = message.content == Part::text_of(&message.parts);
        self.parts(&mut message.parts, draft);
        if mirrored {
            message.content = Part::text_of(&message.parts);
        } else {
            self.text(&mut message.content);
            if draft {
                self.hold_back(&mut [&mut message.content], true);
            }
        }
        self.attribution(&mut message.attribution);
    }

    fn parts(&self, parts: &mut Vec<Part>, draft: bool) {
        let blank = |part: &Part| matches!(part, Part::Text { text, turn_id: None } | Part::Reasoning { text } if text.is_empty());
        let were_blank: Vec<_> = parts.iter().map(blank).collect();
        let growing =
            [matches!(parts.last(), Some(Part::Text { .. })), matches!(parts.last(), Some(Part::Reasoning { .. }))];
        let (mut texts, mut thoughts) = (Vec::new(), Vec::new());
        for part in &mut *parts {
            match part {
                Part::Text { text, .. } => texts.push(text),
                Part::Reasoning { text } => thoughts.push(text),
                Part::Tool(call) => {
                    let state = &mut call.state;
                    let values = [&mut state.input].into_iter().chain(&mut state.output).chain(&mut state.metadata);
                    values.for_each(|value| self.value(value, None));
                    state.error.iter_mut().chain(&mut state.title).for_each(|text| self.text(text));
                }
                Part::Image(file) | Part::File(file) => {
                    file.filename.iter_mut().for_each(|name| self.text(name));
                    // A masked link leads nowhere, and a provider would refuse every later turn over it.
                    file.url.take_if(|url| url.starts_with("https:") && !self.find(&[url]).is_empty());
                }
                Part::Mention { path, name, .. } => [path, name].into_iter().for_each(|text| self.text(text)),
                Part::Notice(notice) => {
                    self.text(&mut notice.text);
                    self.record(&mut notice.extra);
                }
                Part::Interaction { title, body, answer_spec, answers, cancel_reason, .. } => {
                    [title].into_iter().chain(body).chain(cancel_reason).for_each(|text| self.text(text));
                    self.value(answer_spec, None);
                    answers.iter_mut().for_each(|answers| self.object(answers, None));
                }
                Part::Steer(steer) => {
                    self.text(&mut steer.text);
                    self.parts(&mut steer.files, false);
                }
                Part::Plan(record) | Part::Other(record) => self.record(record),
            }
        }
        for (mut pieces, growing) in [texts, thoughts].into_iter().zip(growing) {
            self.pieces(&mut pieces);
            if draft {
                self.hold_back(&mut pieces, growing);
            }
        }
        let mut were_blank = were_blank.into_iter();
        parts.retain(|part| were_blank.next() == Some(true) || !blank(part));
    }

    /// Masks a part of unknown shape, but not the keys that identify it.
    fn record(&self, record: &mut Object) {
        let identifies =
            |key: &str| matches!(key, "type" | "id" | "path") || key.ends_with("Id") || key.ends_with("ID");
        let ids = record.iter().filter(|(key, value)| identifies(key) && !value.is_object() && !value.is_array());
        let ids: Vec<_> = ids.map(|(key, value)| (key.clone(), value.clone())).collect();
        self.object(record, None);
        for (key, id) in ids {
            record.entry(key).and_modify(|masked| *masked = id);
        }
    }

    fn attribution(&self, attribution: &mut Attribution) {
        let attempts = attribution.model_failover.iter_mut().flat_map(|failover| &mut failover.attempts);
        attempts.filter_map(|attempt| attempt.reason.as_mut()).for_each(|reason| self.text(reason));
    }

    /// Cuts the last word, and the last groups of digits, off masked text. Text that has paused for a tool or an
    /// ask keeps a last word that is only a word.
    fn hold_back(&self, pieces: &mut [&mut String], growing: bool) {
        let joined: String = pieces.iter().map(|piece| piece.as_str()).collect();
        // The scripts from Thai on are written without spaces, and no address or key is written in them.
        let in_word = |c: char| {
            !c.is_whitespace() && (c < '\u{e00}' || matches!(c, '\u{1e00}'..='\u{2019}' | '０'..='９' | '＠'))
        };
        let in_number = |c: char| {
            rules::is_digit(c)
                || c.is_whitespace() && c != '\n'
                || matches!(c, '.' | '(' | ')' | '+' | '-' | '\u{2010}'..='\u{2015}' | '−' | '－' | '＋')
        };
        let number = joined.trim_end_matches(in_number).len();
        let mut keep = joined[number..].find(rules::is_digit).map_or(joined.len(), |digit| number + digit);
        if self.has_custom && growing {
            keep = keep.min(joined.char_indices().rev().nth(CUSTOM_TAIL - 1).map_or(0, |(at, _)| at));
        }
        keep = joined[..keep].trim_end_matches(in_word).len();
        if !growing && !joined[keep..].contains(|c| rules::is_digit(c) || "@_-".contains(c)) {
            return;
        }
        for piece in pieces {
            piece.truncate(keep.min(piece.len()));
            keep -= piece.len();
        }
    }
}

/// Whether this is a file as a base64 `data:` URL, which a mask would corrupt.
fn is_inline_file(text: &str) -> bool {
    text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")).is_some_and(|(media_type, bytes)| {
        !media_type.contains([' ', '@'])
            && bytes.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
    })
}
