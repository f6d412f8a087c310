//! omp's approvals and dialogs as asks, and people's answers as its replies.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{clip, form::Form};
use crate::model::{Answer, Ask, AskOutcome, Event};

/// Under the longest string that an ask may have.
pub const TEXT_BYTES: usize = 16_000;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Request {
    id: String,
    method: String,
    title: String,
    message: String,
    options: Vec<String>,
    approval: bool,
    placeholder: Option<String>,
    prefill: Option<String>,
    html: String,
    target_id: String,
}

/// How an answer is put to omp.
enum Reply {
    /// The options that allow the tool and that refuse it.
    Approval(String, String),
    Choice(Vec<String>),
    Confirmation,
    Text,
    Form(Form),
}

#[derive(Default)]
pub struct Dialogs(HashMap<String, Reply>);

/// What follows from a request.
#[derive(Debug, PartialEq)]
pub enum Step {
    Show(Event),
    /// No client could show it, and omp would wait for ever.
    Decline(Value),
    Ignore,
}

impl Dialogs {
    pub fn request(&mut self, frame: &Value) -> Step {
        let decline =
            || Step::Decline(json!({ "type": "extension_ui_response", "id": frame["id"], "cancelled": true }));
        let Ok(request) = Request::deserialize(frame) else { return decline() };
        let Request { id, method, title, message, options, approval, placeholder, prefill, html, target_id } = request;
        let (title, details) = title.split_once('\n').unwrap_or((&title, &message));
        let (mut title, mut body) = (title.to_owned(), details.to_owned());
        let (kind, fields, reply) = match (&*method, &options[..]) {
            ("cancel", _) if self.0.remove(&target_id).is_some() => {
                return Step::Show(Event::withdraw(target_id, "withdrawn"));
            }
            ("select", [allow, .., deny]) if approval => {
                ("permission", vec![], Reply::Approval(allow.clone(), deny.clone()))
            }
            ("select", _) => {
                let labels = options.iter().map(|label| label.trim());
                let choices: Vec<_> = labels.map(|label| json!({ "value": label, "label": label })).collect();
                let field = json!({ "type": "select", "name": "value", "label": "Choice", "options": choices });
                ("question", vec![field], Reply::Choice(options))
            }
            ("confirm", _) => {
                let field = json!({ "type": "boolean", "name": "value", "label": "Confirm" });
                ("question", vec![field], Reply::Confirmation)
            }
            ("input" | "editor", _) => {
                let field = json!({ "type": "text", "name": "value", "label": "Answer", "required": false,
                                    "multiline": method == "editor", "placeholder": placeholder, "default": prefill });
                ("question", vec![field], Reply::Text)
            }
            ("form", _) => {
                let form = Form::parse(&html);
                (title, body) = ("The agent has a question".into(), form.text.clone());
                ("question", form.fields(), Reply::Form(form))
            }
            ("cancel" | "notify" | "setStatus" | "setWidget" | "setTitle" | "set_editor_text" | "open_url", _) => {
                return Step::Ignore;
            }
            _ => return decline(),
        };
        let ask = json!({
            "id": id,
            "kind": kind,
            "title": clip(&title, TEXT_BYTES),
            "body": (!body.is_empty()).then(|| clip(&body, TEXT_BYTES)),
            "answerSpec": { "fields": fields },
        });
        let Value::Object(request) = ask else { unreachable!("an ask is an object") };
        if Ask::parse(&request).is_err() {
            return decline();
        }
        self.0.insert(id, reply);
        Step::Show(Event::Interaction { request })
    }

    /// The frame that answers the dialog, if it is still open.
    pub fn answer(&mut self, Answer { id, outcome, data }: &Answer) -> Option<Value> {
        let value = data.get("value").unwrap_or(&Value::Null);
        let (key, value) = match (self.0.remove(id)?, outcome) {
            (Reply::Approval(allow, _), AskOutcome::Accepted) => ("value", allow.into()),
            (Reply::Approval(_, deny), _) => ("value", deny.into()),
            (_, AskOutcome::Declined | AskOutcome::Cancelled) => ("cancelled", true.into()),
            (Reply::Choice(all), _) => ("value", all.into_iter().find(|option| value[0] == option.trim()).into()),
            (Reply::Confirmation, _) => ("confirmed", value.clone()),
            (Reply::Text, _) => ("value", value.as_str().unwrap_or_default().into()),
            (Reply::Form(form), _) => ("data", form.data(data).into()),
        };
        Some(json!({ "type": "extension_ui_response", "id": id, key: value }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ask that a request becomes, and omp's reply when it is answered so.
    fn round_trip(mut request: Value, outcome: AskOutcome, data: Value) -> (Value, Value) {
        request["id"] = "d".into();
        let mut dialogs = Dialogs::default();
        let Step::Show(Event::Interaction { request }) = dialogs.request(&request) else { panic!("no ask") };
        let answer = Answer { id: "d".into(), outcome, data: serde_json::from_value(data).unwrap() };
        Ask::parse(&request).unwrap().check_answer(&answer).unwrap();
        (request.into(), dialogs.answer(&answer).unwrap())
    }

    #[test]
    fn each_dialog_is_answered_in_its_own_form() {
        use AskOutcome::*;
        let approval =
            json!({ "method": "select", "approval": true, "title": "Run?\nls", "options": ["Y", "All", "N"] });
        let choice = json!({ "method": "select", "title": "Which?", "options": ["a", " b"] });
        let cases = [
            (approval.clone(), Accepted, json!({}), "value", json!("Y")),
            (approval, Declined, json!({}), "value", json!("N")),
            (choice.clone(), Accepted, json!({ "value": ["b"] }), "value", json!(" b")),
            (choice, Declined, json!({}), "cancelled", json!(true)),
            (
                json!({ "method": "confirm", "title": "Sure?" }),
                Accepted,
                json!({ "value": false }),
                "confirmed",
                json!(false),
            ),
            (json!({ "method": "input", "title": "Name" }), Accepted, json!({ "value": "x" }), "value", json!("x")),
            (json!({ "method": "editor", "title": "Text" }), Accepted, json!({}), "value", json!("")),
        ];
        for (request, outcome, data, key, expected) in cases {
            assert_eq!(round_trip(request, outcome, data).1[key], expected);
        }
    }

    #[test]
    fn a_form_becomes_fields_and_none_of_its_html_is_passed_on() {
        let html = r#"<form><p>Costs &lt; 5</p><script>steal()</script>
            <fieldset><legend>Store</legend><label><input type=radio name="the store" value=pg checked> Postgres</label>
              <label>SQLite <input type=radio name="the store" value=lite></label></fieldset>
            <label><input type=checkbox name=tests> Tests</label>
            <label>Zone <select name=zone multiple><option>EU<option value=us>America</select></label>
            <label for=n>Nodes</label><input id=n type=number name=nodes><textarea name=why>Because</textarea></form>"#;
        let given = json!({ "field-0": ["lite"], "tests": true, "zone": ["EU", "us"], "nodes": 3 });
        let (ask, reply) = round_trip(json!({ "method": "form", "html": html }), AskOutcome::Accepted, given);
        assert_eq!(ask["body"], "Costs < 5");
        let fields = ask["answerSpec"]["fields"].as_array().unwrap();
        let summary: Vec<_> = fields.iter().map(|it| json!([it["type"], it["label"], it["default"]])).collect();
        let expected = json!([
            ["select", "Store", ["pg"]],
            ["boolean", "Tests", false],
            ["select", "Zone", []],
            ["number", "Nodes", null],
            ["text", "why", "Because"]
        ]);
        assert_eq!(json!(summary), expected);
        assert_eq!(fields[0]["options"][1], json!({ "value": "lite", "label": "SQLite" }));
        assert_eq!(reply["data"], json!({ "the store": "lite", "tests": "on", "zone": ["EU", "us"], "nodes": 3 }));
    }

    #[test]
    fn a_dialog_that_no_client_could_show_is_declined() {
        for request in
            [json!({ "id": "d", "method": "hologram" }), json!({ "id": "d", "method": "select", "title": "?" })]
        {
            let declined = json!({ "type": "extension_ui_response", "id": "d", "cancelled": true });
            assert_eq!(Dialogs::default().request(&request), Step::Decline(declined));
        }
    }
}
