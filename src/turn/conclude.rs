//! From an outcome to the message and the receipt, transformed and redacted. Drafts take the same way.

use jiff::Timestamp;

use super::{Engine, machine::Outcome, prepare::hook_failed};
use crate::model::{Message, Part, Receipt, Role, Status, TurnInfo};

/// What is stored of a turn, or shown of a running one.
#[derive(Clone)]
pub struct Account {
    pub receipt: Receipt,
    /// `None` if the answer is blank.
    pub message: Option<Message>,
}

impl Engine {
    pub(super) async fn account(&self, turn: &TurnInfo, outcome: Outcome) -> Account {
        let Outcome { mut status, mut error, finish_reason, gated, parts, usage, attribution, omitted_messages } =
            outcome;
        let mut message = Message { content: Part::text_of(&parts), parts, ..Message::default() };
        if self.transform(turn, &mut message).await.is_err() {
            message.content.clear();
            message.parts.retain(|part| !matches!(part, Part::Text { .. }));
            if status != Status::Running {
                (status, error) = (Status::Error, error.or_else(|| Some(hook_failed("transform_final_text"))));
            }
        }

        let is_said = |part: &Part| match part {
            Part::Text { text, .. } => !text.trim().is_empty(),
            // Alone, a notice that the model was changed is no answer, and must not replace an earlier run's.
            Part::Notice(notice) => !notice.id.starts_with("model-"),
            _ => true,
        };
        let message = (!message.content.trim().is_empty() || message.parts.iter().any(is_said)).then(|| {
            let mut message = Message {
                id: self.seams.rules.message_id(turn),
                thread_id: Some(turn.thread_id.clone()),
                role: Role::Assistant,
                created_at: turn.started_at,
                turn_id: Some(turn.turn_id),
                status: Some(status),
                model: attribution.served_model.clone(),
                attribution: attribution.clone(),
                ..message
            };
            message.set_usage(&usage);
            match status {
                Status::Running => self.redactor.draft(&mut message),
                _ => self.redactor.message(&mut message),
            }
            message
        });
        let blank = turn.blank_receipt(status, Timestamp::now());
        let mut receipt = Receipt { error, finish_reason, usage, attribution, omitted_messages, gated, ..blank };
        self.redactor.receipt(&mut receipt);
        if let Some(message) = &message {
            (receipt.final_text, receipt.assistant_message_id) = (message.content.clone(), Some(message.id.clone()));
        }
        Account { receipt, message }
    }

    async fn transform(&self, turn: &TurnInfo, message: &mut Message) -> anyhow::Result<()> {
        let Some(seam) = self.seams.transform.as_ref().filter(|_| !message.content.is_empty()) else { return Ok(()) };
        let whole = std::mem::take(&mut message.content);
        let transform = async |text: &str| self.seam("transform_final_text", seam.transform(turn, text)).await;
        message.content = transform(&whole).await?;
        for part in &mut message.parts {
            if let Part::Text { text, .. } = part {
                *text = if *text == whole { message.content.clone() } else { transform(text).await? };
            }
        }
        Ok(())
    }
}
