//! The fold from a log to a message. Drafts, stored answers and recovered turns all come from it.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{
    AskOutcome, AskStatus, Event, Object, Part, RawEvent, Seq, ToolOutcome, ToolPart, ToolResult, ToolState, ToolStatus,
};

/// The `code` of a result that turnd wrote for a tool that never ended.
const UNFINISHED_TOOL: &str = "missing-tool-terminal";

/// The parts of an answer, built one event at a time.
#[derive(Clone, Debug, Default)]
pub struct Fold {
    parts: Vec<Part>,
    /// How to undo each piece of text, reasoning and tool call, should it be retracted.
    pieces: Vec<Piece>,
    /// Where the parts that later events update are.
    index: HashMap<(Keyed, String), usize>,
}

#[derive(Clone, Copy, Debug)]
struct Piece {
    seq: Seq,
    part: u32,
    /// The length of the part's text before this piece. Zero if the piece began the part.
    offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Keyed {
    Tool,
    Ask,
    Plan,
}

impl Fold {
    /// Takes the next line of the log in.
    pub fn apply(&mut self, seq: Seq, event: &Event) {
        match event {
            Event::Text(delta) | Event::Reasoning(delta) => self.extend(seq, event, &delta.text),
            Event::ToolCall { call } => self.tool(seq, &call.tool_call_id, &call.tool_name).input = call.args.clone(),
            Event::ToolResult(result) => self.finish_tool(seq, result),
            Event::Notice(notice) => self.parts.push(Part::Notice((**notice).clone())),
            Event::Interaction { request } => self.ask(request),
            Event::InteractionCancel { data } => {
                let expired = data.reason.as_deref() == Some("timeout");
                let status = if expired { AskStatus::Expired } else { AskStatus::Cancelled };
                self.close_ask(&data.id, status, None, data.reason.clone());
            }
            Event::InteractionAnswered { data } => {
                let status =
                    if data.outcome == AskOutcome::Accepted { AskStatus::Answered } else { AskStatus::Declined };
                self.close_ask(&data.id, status, Some(data.answers.clone()), None);
            }
            Event::Steer(steer) => self.parts.push(Part::Steer(steer.clone())),
            Event::Retract { to_seq } => self.retract(*to_seq),
            Event::Other(raw) if raw.kind().starts_with("plan.") => self.plan(raw),
            Event::Turn { .. }
            | Event::Usage { .. }
            | Event::Error { .. }
            | Event::TurnStatus { .. }
            | Event::Other(_) => {}
        }
    }

    /// The parts so far.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The parts, for good.
    pub fn into_parts(self) -> Vec<Part> {
        self.parts
    }

    /// The `toSeq` that voids the text and reasoning after `mark`, but none from before a tool call. `None` if there
    /// is none to void.
    pub fn retraction_to(&self, mark: Seq) -> Option<Seq> {
        let is_void = |piece: &&Piece| piece.seq > mark && !matches!(self.parts[piece.part as usize], Part::Tool(_));
        self.pieces.iter().rev().take_while(is_void).last().map(|first| first.seq - 1)
    }

    /// The events that close each tool and ask that is still open, for a turn that is ending.
    pub fn loose_ends(&self) -> Vec<Event> {
        let close = |part: &Part| match part {
            Part::Tool(call) if call.state.status == ToolStatus::Running => {
                Some(Event::ToolResult(Box::new(ToolResult {
                    tool_call_id: call.id.clone(),
                    tool_name: call.tool.clone(),
                    outcome: ToolOutcome {
                        message: Some("The turn ended before the tool did, so its outcome is unknown.".into()),
                        extra: Object::from_iter([("code".into(), UNFINISHED_TOOL.into())]),
                        ..ToolOutcome::default()
                    },
                    extra: Object::new(),
                })))
            }
            Part::Interaction { id, status: AskStatus::Pending, .. } => Some(Event::withdraw(id, "turn_ended")),
            _ => None,
        };
        self.parts.iter().filter_map(close).collect()
    }

    fn extend(&mut self, seq: Seq, event: &Event, more: &str) {
        let offset = match (event, self.parts.last_mut()) {
            _ if more.is_empty() => return,
            (Event::Text(_), Some(Part::Text { text, .. })) | (Event::Reasoning(_), Some(Part::Reasoning { text })) => {
                text.push_str(more);
                text.len() - more.len()
            }
            (Event::Text(_), _) => {
                self.parts.push(Part::text(more));
                0
            }
            _ => {
                self.parts.push(Part::Reasoning { text: more.into() });
                0
            }
        };
        self.pieces.push(Piece { seq, part: self.parts.len() as u32 - 1, offset: offset as u32 });
    }

    fn tool(&mut self, seq: Seq, id: &str, name: &str) -> &mut ToolState {
        let at = *self.index.entry((Keyed::Tool, id.into())).or_insert_with(|| {
            self.pieces.push(Piece { seq, part: self.parts.len() as u32, offset: 0 });
            self.parts.push(Part::Tool(ToolPart { id: id.into(), tool: name.into(), state: ToolState::default() }));
            self.parts.len() - 1
        });
        let Part::Tool(call) = &mut self.parts[at] else { unreachable!("the index of a tool leads to a tool") };
        &mut call.state
    }

    fn finish_tool(&mut self, seq: Seq, result: &ToolResult) {
        let ToolResult { outcome, extra, .. } = result;
        let state = self.tool(seq, &result.tool_call_id, &result.tool_name);
        state.status = if outcome.ok { ToolStatus::Completed } else { ToolStatus::Error };
        state.output = outcome.result.clone();
        state.error = (!outcome.ok).then(|| outcome.message.clone().unwrap_or_else(|| "The tool failed.".into()));
        state.title = extra.get("label").and_then(Value::as_str).map(Into::into);
        if outcome.extra.get("code").is_some_and(|code| code == UNFINISHED_TOOL) {
            state.metadata = Some(json!({ "terminalized": true, "terminalReason": UNFINISHED_TOOL }));
        }
    }

    fn ask(&mut self, request: &Object) {
        let text = |key| request.get(key).and_then(Value::as_str).map(String::from);
        let id = text("id").unwrap_or_default();
        self.index.insert((Keyed::Ask, id.clone()), self.parts.len());
        self.parts.push(Part::Interaction {
            id,
            kind: text("kind").unwrap_or_default(),
            title: text("title").unwrap_or_default(),
            body: text("body"),
            answer_spec: request.get("answerSpec").cloned().unwrap_or_default(),
            status: AskStatus::Pending,
            answers: None,
            cancel_reason: None,
        });
    }

    fn close_ask(&mut self, id: &str, end: AskStatus, given: Option<Object>, reason: Option<String>) {
        if let Some(&at) = self.index.get(&(Keyed::Ask, id.into()))
            && let Part::Interaction { status: status @ AskStatus::Pending, answers, cancel_reason, .. } =
                &mut self.parts[at]
        {
            (*status, *answers, *cancel_reason) = (end, given, reason);
        }
    }

    fn plan(&mut self, raw: &RawEvent) {
        let event: Value = serde_json::from_slice(raw.json()).unwrap_or_default();
        let Some(plan) = ["data", "properties"].iter().find_map(|key| event[key]["plan"].as_object()) else { return };
        let Some(id) = plan.get("planId").or(plan.get("id")).and_then(Value::as_str) else { return };
        let mut part = plan.clone();
        part.shift_remove("type");
        part.insert("planId".into(), id.into());
        part.entry("status").or_insert("pending".into());
        let at = *self.index.entry((Keyed::Plan, id.into())).or_insert(self.parts.len());
        match self.parts.get_mut(at) {
            Some(earlier) => *earlier = Part::Plan(part),
            None => self.parts.push(Part::Plan(part)),
        }
    }

    fn retract(&mut self, to_seq: Seq) {
        // Undoing from the end keeps the positions of the earlier pieces valid.
        while let Some(Piece { part, offset, .. }) = self.pieces.pop_if(|piece| piece.seq > to_seq) {
            let part = part as usize;
            match &mut self.parts[part] {
                Part::Text { text, .. } | Part::Reasoning { text } if offset > 0 => text.truncate(offset as usize),
                _ => {
                    self.parts.remove(part);
                    self.index.retain(|_, at| *at != part);
                    self.index.values_mut().filter(|at| **at > part).for_each(|at| *at -= 1);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold(lines: &[&str]) -> Value {
        let mut fold = Fold::default();
        for (seq, line) in (1..).zip(lines) {
            fold.apply(seq, &Event::parse(line.as_bytes()).unwrap());
        }
        json!(fold.parts())
    }

    #[test]
    fn a_retraction_cuts_inside_a_part_and_spares_notices() {
        let parts = fold(&[
            r#"{"type":"text","text":"kept"}"#,
            r#"{"type":"text","text":" void"}"#,
            r#"{"type":"tool_call","id":"c","name":"ls"}"#,
            r#"{"type":"notice","id":"n","text":"!"}"#,
            r#"{"type":"reasoning","text":"void"}"#,
            r#"{"type":"retract","toSeq":1}"#,
            r#"{"type":"text","text":"new"}"#,
        ]);
        let notice = json!({ "type": "notice", "id": "n", "noticeKind": "warning", "text": "!" });
        assert_eq!(parts, json!([{ "type": "text", "text": "kept" }, notice, { "type": "text", "text": "new" }]));
    }

    #[test]
    fn a_plan_keeps_its_place_and_takes_its_latest_state() {
        let parts = fold(&[
            r#"{"type":"plan.submitted","data":{"plan":{"id":"p","revision":1}}}"#,
            r#"{"type":"text","text":"a"}"#,
            r#"{"type":"plan.updated","data":{"plan":{"planId":"p","revision":2,"status":"approved"}}}"#,
        ]);
        assert_eq!(parts[0], json!({ "type": "plan", "planId": "p", "revision": 2, "status": "approved" }));
        assert_eq!(parts.as_array().unwrap().len(), 2);
    }
}
