//! Regenerating and editing: finding the place in a thread at which a request adds a branch.

use super::Cluster;
use crate::{
    model::{Mention, Message, Part, Refusal, Role, Scope, TurnRequest},
    store::{messages::Stored, turns::Fork},
};

impl Cluster {
    /// `None` if the request goes on at the thread's end. One that regenerates is given its question's content.
    pub async fn fork(&self, scope: &Scope, request: &mut TurnRequest) -> Result<Option<Fork>, Refusal> {
        let (store, thread) = (self.store(), &request.thread_id);
        let missing = || Refusal::not_found("message");
        if let Some(id) = &request.regenerate {
            let mut stored = store.message(scope, thread, id).await?.ok_or_else(missing)?;
            while stored.message.role != Role::User {
                let parent = stored.parent.ok_or_else(missing)?;
                stored = store.message_at(scope, thread, parent).await?.ok_or_else(missing)?;
            }
            let Stored { position, message, .. } = stored;
            request.parts = message.parts.iter().filter(|part| part.file().is_some()).cloned().collect();
            request.mentions = message.parts.into_iter().filter_map(mention).collect();
            request.content = message.content;
            return Ok(Some(Fork { parent: Some(position), question: Some(message.id) }));
        }
        let Some(id) = &request.edit else { return Ok(None) };
        // A client that names its own messages cannot know whether its first try to send this one arrived.
        let keeps_id = request.message_id.as_ref() == Some(id);
        match store.message(scope, thread, id).await? {
            None if keeps_id => Ok(None),
            Some(Stored { position, message, .. }) if keeps_id && self.repeats(request, &message) => {
                Ok(Some(Fork { parent: Some(position), question: Some(message.id) }))
            }
            Some(Stored { parent, message, .. }) if message.role == Role::User => {
                Ok(Some(Fork { parent, question: None }))
            }
            _ => Err(Refusal::not_found("message of the user's")),
        }
    }

    /// Whether the request says what a stored question does.
    pub fn repeats(&self, request: &TurnRequest, stored: &Message) -> bool {
        let mut asked =
            Message { content: request.content.clone(), parts: request.parts.clone(), ..Message::default() };
        self.turns.engine().redactor.message(&mut asked);
        let files = |message: &Message| -> Vec<_> {
            message.parts.iter().filter_map(Part::file).map(|file| (file.url.clone(), file.path.clone())).collect()
        };
        stored.role == Role::User && asked.content == stored.content.trim() && files(&asked) == files(stored)
    }
}

fn mention(part: Part) -> Option<Mention> {
    if let Part::Mention { path, name, size, .. } = part { Some(Mention { path, name, size }) } else { None }
}
