//! Puts an ask to the person at the terminal.

use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::terminal::{Keyboard, Screen};
use crate::model::{Answer, Ask, AskOutcome, Object};

/// Prompts until the answer fits the ask. With nobody to ask, or at the end of the input, it declines.
pub async fn answer(request: &Object, keyboard: &mut Keyboard, screen: &Screen) -> Result<Answer> {
    let ask = Ask::parse(request).map_err(|why| anyhow!("cannot read an ask: {why}"))?;
    let request = Value::from(request.clone());
    screen.remark(&format!("[{}] {}", plain(&request["kind"]), plain(&request["title"])));
    let declined = Answer { id: ask.id.clone(), outcome: AskOutcome::Declined, data: Object::new() };
    if !io::stdin().is_terminal() {
        screen.remark("[declined] stdin is not a terminal, so nobody can answer");
        return Ok(declined);
    }
    for detail in [&request["body"], &request["subject"]].into_iter().filter(|detail| !detail.is_null()) {
        screen.remark(&plain(detail));
    }
    keyboard.forget();
    let fields = request["answerSpec"]["fields"].as_array().map_or(&[][..], Vec::as_slice);
    if fields.is_empty() {
        screen.prompt("Accept? [y/N] ");
        let accepted = keyboard.line().await?.is_some_and(|line| yes_or_no(&line) == Some(true));
        return Ok(if accepted { Answer { outcome: AskOutcome::Accepted, ..declined } } else { declined });
    }
    screen.remark("(Ctrl-D declines)");
    loop {
        let mut answer = Answer { outcome: AskOutcome::Accepted, ..declined.clone() };
        for field in fields {
            let prompt = || screen.prompt(&label(field));
            let line = if field["type"] == "secret" {
                keyboard.secret(prompt).await?
            } else {
                prompt();
                keyboard.line().await?
            };
            let Some(line) = line else {
                screen.remark("");
                return Ok(declined);
            };
            answer.data.extend(value(field, &line).map(|value| (plain(&field["name"]), value)));
        }
        match ask.check_answer(&answer) {
            Ok(()) => return Ok(answer),
            Err(why) => screen.remark(&format!("[try again] {why}")),
        }
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn options(field: &Value) -> impl Iterator<Item = &Value> {
    field["options"].as_array().into_iter().flatten()
}

fn label(field: &Value) -> String {
    let option = |(number, option): (usize, &Value)| {
        let description = option["description"].as_str().map_or(String::new(), |text| format!(": {text}"));
        format!("  {number}. {}{description}\n", plain(&option["label"]))
    };
    let menu: String = (1..).zip(options(field)).map(option).collect();
    let hint = match field {
        field if field["type"] == "boolean" => " (y/n)",
        field if field["multi"] == true => " (one or more, with commas)",
        field if field["required"] == false => " (optional)",
        _ => "",
    };
    let default = field.get("default").map_or(String::new(), |default| format!(" [{}]", plain(default)));
    format!("{menu}{}{hint}{default}: ", plain(&field["label"]))
}

fn yes_or_no(line: &str) -> Option<bool> {
    match &*line.trim().to_lowercase() {
        "y" | "yes" | "true" => Some(true),
        "n" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// What a typed line means for a field. One that does not fit stays text, for the check to turn down.
fn value(field: &Value, line: &str) -> Option<Value> {
    if line.trim().is_empty() {
        return field.get("default").cloned();
    }
    let pick = |typed: &str| {
        let typed = typed.trim();
        // The number in the menu comes first, because that is what the person saw.
        let numbered = typed.parse::<usize>().ok().and_then(|number| options(field).nth(number.checked_sub(1)?));
        let named = || options(field).find(|option| plain(&option["label"]).eq_ignore_ascii_case(typed));
        numbered.or_else(named).map_or_else(|| typed.into(), |option| option["value"].clone())
    };
    let typed = match field["type"].as_str() {
        Some("number") => line.trim().parse().ok().map(Value::Number),
        Some("boolean") => yes_or_no(line).map(Value::Bool),
        Some("select") if field["multi"] == true => Some(line.split(',').map(pick).collect()),
        Some("select") => Some([pick(line)].into()),
        _ => None,
    };
    typed.or_else(|| Some(line.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_typed_line_takes_the_type_of_its_field() {
        let options = json!([{ "value": "eu", "label": "Europe" }, { "value": "us", "label": "America" }]);
        for (field, line, expected) in [
            (json!({ "type": "number" }), " 2.5", json!(2.5)),
            (json!({ "type": "number", "default": 3 }), "", json!(3)),
            (json!({ "type": "boolean" }), "No", json!(false)),
            (json!({ "type": "secret" }), " a ", json!(" a ")),
            (json!({ "type": "select", "options": options }), "2", json!(["us"])),
            (json!({ "type": "select", "options": options, "multi": true }), "europe, us,0", json!(["eu", "us", "0"])),
        ] {
            assert_eq!(value(&field, line), Some(expected));
        }
    }
}
