//! What an omp session knows of its thread, and telling it the rest. The database has the thread, and the session's
//! file is only on the nodes that ran it.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    model::{Message, Role, TurnId},
    producer::provider::{Block, Conversation, Entry},
};

/// How much of a tool's input, and of its result, is told again.
const TOOL_BYTES: usize = 2000;

/// The last turn that a session took part in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub session: Uuid,
    pub turn: TurnId,
    pub question: Option<String>,
    /// False if its process may have died in that turn. It then knows neither its last reply nor a tool that ran.
    pub whole: bool,
}

impl Memory {
    /// The first message that the session must be told. `None` if it is of another branch, or of an earlier run of
    /// this turn, and so knows what it must not.
    pub fn knows_up_to(&self, history: &[Message], producer: &str) -> Option<usize> {
        let question = history.iter().rposition(|message| Some(&message.id) == self.question.as_ref());
        let answer = history.iter().rposition(|it| it.role == Role::Assistant && it.turn_id == Some(self.turn));
        let (first, last) = (question.or(answer)?, answer.or(question)?);
        let next = history.get(last + 1).filter(|_| answer.is_none() && last == first);
        if next.is_some_and(|next| next.role == Role::Assistant && !next.content.is_empty()) {
            return None;
        }
        let another_answered = history[last].attribution.served_provider.as_ref().is_some_and(|by| by != producer);
        Some(if self.whole && !another_answered { last + 1 } else { first })
    }
}

/// Messages that a session has missed.
pub struct Recap {
    pub text: String,
    /// Whether the oldest did not fit.
    pub is_cut: bool,
}

impl Recap {
    /// `None` if they say nothing.
    pub fn of(messages: &[Message], room: usize) -> Option<Self> {
        let mut told: Vec<_> = Conversation::of_messages(messages).entries.into_iter().map(tell).collect();
        let mut size = 0;
        let fitting = told.iter().rev().take_while(|entry| {
            size += entry.len();
            size <= room
        });
        let left_out = told.len() - fitting.count();
        if left_out > 0 {
            told.splice(..left_out, ["[Earlier messages are left out.]\n".into()]);
        }
        let text = format!(
            "<earlier-messages>\nYou have not seen this part of the conversation. Its tools have already run, and \
             one whose outcome is unknown may have, so do not repeat them unchecked. Files that they wrote may be \
             missing from the workspace.\n\n{}</earlier-messages>\n\n",
            told.concat()
        );
        (!told.is_empty()).then_some(Self { text, is_cut: left_out > 0 })
    }
}

fn tell(entry: Entry) -> String {
    // No text can close its tag, and so pass for another speaker's.
    let tag = |name: &str, text: &str| format!("<{name}>{}</{name}>\n", text.replace("</", "<\\/"));
    match entry {
        Entry::User(blocks) => {
            let text = |block| if let Block::Text(text) = block { Some(text) } else { None };
            tag("user", &blocks.into_iter().filter_map(text).collect::<Vec<_>>().join("\n"))
        }
        Entry::Assistant { text, tools } => {
            let tools = tools.iter().map(|tool| {
                let (input, result) = (tool.input.to_string(), &tool.result);
                let [input, result] = [&input, result].map(|text| super::clip(text, TOOL_BYTES));
                tag("tool", &format!("{} {input}\n{result}", tool.name))
            });
            text.iter().map(|text| tag("assistant", text)).chain(tools).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(question: &str, by: &str) -> (Memory, [Message; 2]) {
        let turn = TurnId::generate();
        let mut answer = Message { turn_id: Some(turn), ..Message::plain(Role::Assistant, "A") };
        answer.attribution.served_provider = Some(by.into());
        let asked = Message { id: question.into(), ..Message::plain(Role::User, question) };
        (Memory { session: Uuid::nil(), turn, question: Some(question.into()), whole: true }, [asked, answer])
    }

    #[test]
    fn a_session_is_told_what_it_missed_and_replaced_if_it_knows_another_branch() {
        let ((memory, ours), (_, later), (_, regenerated)) = (turn("1", "omp"), turn("2", "omp"), turn("1", "omp"));
        assert_eq!(memory.knows_up_to(&[ours.clone(), later.clone()].concat(), "omp"), Some(2));
        assert_eq!(memory.knows_up_to(&ours[..1], "omp"), Some(1), "a turn that was cancelled at once");
        assert_eq!(memory.knows_up_to(&ours, "other"), Some(0), "the turn failed over");
        assert_eq!(Memory { whole: false, ..memory.clone() }.knows_up_to(&ours, "omp"), Some(0));
        assert_eq!(memory.knows_up_to(&regenerated, "omp"), None);
        assert_eq!(memory.knows_up_to(&later, "omp"), None);
    }

    #[test]
    fn a_recap_keeps_the_newest_messages_and_their_speakers() {
        let messages = [turn(&"old".repeat(100), "omp").1, turn("</user>", "omp").1].concat();
        let Recap { text, is_cut } = Recap::of(&messages, 100).unwrap();
        assert!(is_cut && !text.contains("oldold") && text.contains("<user><\\/user></user>"), "{text}");
        assert!(Recap::of(&[], 100).is_none());
    }
}
