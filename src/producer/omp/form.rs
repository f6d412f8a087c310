//! A form that the model wrote in HTML, as the fields of an ask. Only its text and its controls are kept.

use std::collections::HashMap;

use html5gum::{DefaultEmitter, Token, Tokenizer};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::model::{Object, is_answer_key};

#[derive(Default)]
pub struct Form {
    /// The text that labels no control.
    pub text: String,
    controls: IndexMap<String, Control>,
    /// The labels that name their control by its id.
    labels: HashMap<String, String>,
}

#[derive(Default)]
struct Control {
    /// The input's `type`, or else its tag.
    kind: String,
    legend: String,
    multiple: bool,
    /// The options of a group or a list. Any other control has one.
    entries: Vec<Entry>,
}

#[derive(Default)]
struct Entry {
    id: Option<String>,
    value: Option<String>,
    label: String,
    checked: bool,
}

/// Where the parser is.
#[derive(Default)]
struct Cursor {
    legend: String,
    /// The elements that take their text for themselves, innermost last, each with that text and its `for`.
    open: Vec<(String, String, Option<String>)>,
    /// The control that was met last, and whether that was within the open label.
    control: Option<usize>,
    is_labelled: bool,
}

impl Form {
    pub fn parse(html: &str) -> Self {
        let (mut form, mut at) = (Self::default(), Cursor::default());
        let mut emitter = DefaultEmitter::default();
        emitter.naively_switch_states(true);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
            match token {
                Token::StartTag(tag) => {
                    let attributes = tag.attributes.iter().map(|(name, value)| (text(name), text(&value.value)));
                    form.start(&text(&tag.name), attributes.collect(), &mut at);
                }
                Token::EndTag(tag) => form.end(&text(&tag.name), &mut at),
                Token::String(more) => {
                    *at.open.last_mut().map_or(&mut form.text, |open| &mut open.1) += &text(&more.value)
                }
                _ => {}
            }
        }
        form.text =
            form.text.lines().filter(|line| !line.trim().is_empty()).collect::<Vec<_>>().join("\n").trim().into();
        form
    }

    fn start(&mut self, tag: &str, mut attributes: HashMap<String, String>, at: &mut Cursor) {
        let checked = ["checked", "selected"].iter().any(|key| attributes.contains_key(*key));
        let entry =
            Entry { id: attributes.remove("id"), value: attributes.remove("value"), checked, ..Entry::default() };
        match (tag, attributes.remove("name")) {
            ("input" | "select" | "textarea" | "card", Some(name)) => {
                let kind = attributes.remove("type").unwrap_or_else(|| tag.into()).to_ascii_lowercase();
                if matches!(&*kind, "hidden" | "submit" | "button" | "reset") {
                    return;
                }
                let (legend, multiple) = (at.legend.clone(), attributes.contains_key("multiple"));
                let slot = self.controls.entry(name);
                (at.control, at.is_labelled) = (Some(slot.index()), true);
                let control = slot.or_insert(Control { kind, legend, multiple, entries: Vec::new() });
                control.entries.extend((tag != "select").then_some(entry));
            }
            ("option", _) => {
                self.end("option", at);
                if let Some(control) = self.control(at) {
                    control.entries.push(entry);
                }
            }
            ("label", _) => at.is_labelled = false,
            ("p" | "br" | "li" | "tr" | "div" | "pre" | "h1" | "h2" | "h3", _) => self.text.push('\n'),
            ("td" | "th", _) => self.text.push(' '),
            _ => {}
        }
        if matches!(tag, "label" | "legend" | "option" | "textarea" | "card" | "script" | "style" | "svg") {
            at.open.push((tag.into(), String::new(), attributes.remove("for")));
        }
    }

    fn end(&mut self, tag: &str, at: &mut Cursor) {
        match tag {
            "select" => self.end("option", at),
            "fieldset" => at.legend.clear(),
            _ => {}
        }
        let Some((_, raw, target)) = at.open.pop_if(|open| open.0 == tag) else { return };
        let text = raw.split_whitespace().collect::<Vec<_>>().join(" ");
        match (tag, target, self.control(at)) {
            ("legend", ..) => at.legend = text,
            ("label", Some(id), _) if !at.is_labelled => drop(self.labels.insert(id, text)),
            ("label", _, Some(control)) if at.is_labelled && control.kind == "select" => control.legend = text,
            ("label", ..) if !at.is_labelled => self.text += &format!("\n{text}"),
            ("label" | "option" | "card" | "textarea", _, Some(control)) => match control.entries.last_mut() {
                Some(entry) if tag == "textarea" => entry.value = Some(raw),
                Some(entry) => entry.label = text,
                None => {}
            },
            _ => {}
        }
    }

    fn control(&mut self, at: &Cursor) -> Option<&mut Control> {
        Some(self.controls.get_index_mut(at.control?)?.1)
    }

    /// Each control with omp's name for it, and its field's.
    fn named(&self) -> impl Iterator<Item = (&String, String, &Control)> {
        let field = |at, name: &String| if is_answer_key(name) { name.clone() } else { format!("field-{at}") };
        self.controls.iter().enumerate().map(move |(at, (name, control))| (name, field(at, name), control))
    }

    fn label<'a>(&'a self, entry: &'a Entry) -> &'a str {
        entry.id.as_ref().and_then(|id| self.labels.get(id)).unwrap_or(&entry.label)
    }

    pub fn fields(&self) -> Vec<Value> {
        let first = |texts: &[&str]| texts.iter().find(|text| !text.is_empty()).map(ToString::to_string);
        let field = |(name, key, control): (&String, String, &Control)| {
            let none = Entry::default();
            let (only, entries) = (control.entries.first().unwrap_or(&none), &control.entries);
            let mut label = first(&[self.label(only), &control.legend, name]);
            let mut field = if control.is_choice() {
                label = first(&[&control.legend, name]);
                let offered = entries.iter().filter(|entry| !entry.value().is_empty());
                let option = |it: &Entry| json!({ "value": it.value(), "label": first(&[self.label(it), it.value()]) });
                json!({
                    "type": "select",
                    "options": offered.clone().map(option).collect::<Vec<_>>(),
                    "default": offered.filter(|entry| entry.checked).map(Entry::value).collect::<Vec<_>>(),
                    "multi": control.is_multiple(),
                    "allowCustom": control.kind != "select",
                })
            } else {
                match &*control.kind {
                    "checkbox" | "card" => json!({ "type": "boolean", "default": only.checked }),
                    "number" | "range" => json!({ "type": "number", "default": only.value().parse::<f64>().ok() }),
                    "password" => json!({ "type": "secret" }),
                    kind => json!({ "type": "text", "multiline": kind == "textarea", "default": only.value }),
                }
            };
            // omp flags an answer that is missing, and never refuses it.
            (field["name"], field["label"], field["required"]) = (key.into(), label.into(), false.into());
            field
        };
        self.named().map(field).collect()
    }

    /// An answer's values, as the form would have submitted them.
    pub fn data(&self, given: &Object) -> Object {
        let value = |(name, key, control): (&String, String, &Control)| {
            let value = match given.get(&key)? {
                Value::Array(picks) if !control.is_multiple() => picks.first()?.clone(),
                Value::Bool(checked) if control.kind == "checkbox" => {
                    checked.then(|| control.entries[0].value.as_deref().unwrap_or("on"))?.into()
                }
                other => other.clone(),
            };
            Some((name.clone(), value))
        };
        self.named().filter_map(value).collect()
    }
}

impl Control {
    fn is_choice(&self) -> bool {
        matches!(&*self.kind, "radio" | "select") || self.is_multiple()
    }

    fn is_multiple(&self) -> bool {
        (self.kind == "select" && self.multiple) || (self.kind == "checkbox" && self.entries.len() > 1)
    }
}

impl Entry {
    fn value(&self) -> &str {
        self.value.as_deref().unwrap_or(&self.label).trim()
    }
}
