//! What the routes of other people's protocols share. Their clients post the whole conversation. Only its last
//! question and the answers to asks are taken from it: the history is the one that turnd has stored.

use serde_json::{Value, json};

use super::{
    access::{Access, Subject},
    interactions,
    wire::{AskHandle, Outline, Reader},
};
use crate::{
    cluster::Subscription,
    model::{
        Answer, AskOutcome, ClientKey, Code, FilePart, Object, Part, Refusal, Scope, Seq, ThreadId, TurnId, TurnRequest,
    },
    seam::Intent,
    turn::Started,
};

pub fn invalid(why: impl Into<String>) -> Refusal {
    Code::InvalidChatTurn.because(why)
}

/// A user's message.
#[derive(Clone)]
pub struct Question {
    pub id: String,
    texts: Vec<String>,
    files: Vec<Part>,
}

impl Question {
    pub fn new(id: String) -> Self {
        Self { id, texts: Vec::new(), files: Vec::new() }
    }

    pub fn add_text(&mut self, text: String) {
        self.texts.push(text);
    }

    pub fn add_file(&mut self, is_image: bool, mut file: FilePart) {
        if !is_image {
            file.filename.get_or_insert_with(|| "file".into());
        }
        self.files.push(if is_image { Part::Image(file) } else { Part::File(file) });
    }

    /// `options` are further keys of the native request. With `replaces`, the thread may have a message of this id.
    pub fn into_request(
        self,
        access: &Access,
        thread: &ThreadId,
        mut options: Object,
        replaces: bool,
    ) -> Result<TurnRequest, Refusal> {
        options.retain(|key, _| !matches!(&**key, "content" | "message" | "regenerate"));
        options.insert("threadId".into(), json!(thread));
        let request = serde_path_to_error::deserialize(Value::Object(options));
        let mut request: TurnRequest =
            request.map_err(|why| invalid(format!("The body is not a valid turn: {why}.")))?;
        request.content = self.texts.join("\n\n");
        request.parts.extend(self.files);
        if replaces {
            request.edit = Some(self.id.clone());
        } else if request.turn_id.is_none() {
            request.turn_id = Some(key_of(&self.id));
        }
        request.message_id = Some(self.id);
        request.checked(&access.app.engine().config.limits)
    }
}

/// A message's id is its idempotency key, so that a request which is sent twice runs once.
fn key_of(id: &str) -> ClientKey {
    id.parse().unwrap_or_else(|_| {
        let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, id.as_bytes());
        hex::encode(hash).parse().expect("hex digits are a valid key")
    })
}

/// A turn, ready to be encoded from its first line.
pub struct Opened {
    pub subscription: Subscription,
    pub reader: Reader,
}

pub async fn open_started(access: &Access, scope: Scope, started: Started) -> Result<Opened, Refusal> {
    let turn = match started {
        Started::New(turn, _) => turn,
        Started::Existing(turn) => return Box::pin(open(access, &scope, turn)).await,
    };
    let reader = Reader::new(turn, access.app.cluster.answer_id(&scope, turn).await?, Outline::default());
    Ok(Opened { reader, subscription: super::chat::subscribe(access, scope, started).await? })
}

pub async fn open(access: &Access, scope: &Scope, turn: TurnId) -> Result<Opened, Refusal> {
    let cluster = &access.app.cluster;
    let subscription = cluster.subscribe(scope, turn, 0).await?;
    let outline = Outline::read(cluster, scope, turn).await?;
    Ok(Opened { subscription, reader: Reader::new(turn, cluster.answer_id(scope, turn).await?, outline) })
}

/// A client's answer to an ask.
pub struct Response {
    pub handle: String,
    pub accepted: bool,
    pub data: Object,
}

/// Hands the answers over, and returns their turn with the line of the last ask among them.
///
/// An ask that is over is passed by. A client whose response was cut off sends the same answers again.
pub async fn answer(access: &Access, thread: &ThreadId, responses: Vec<Response>) -> Result<(Opened, Seq), Refusal> {
    let unknown = || Code::InvalidInteractionAnswer.because("An answer names no ask that turnd made in this thread.");
    let handles: Result<Vec<AskHandle>, ()> = responses.iter().map(|response| response.handle.parse()).collect();
    let handles = handles.map_err(|()| unknown())?;
    let last = *handles.iter().max_by_key(|handle| handle.seq).ok_or_else(unknown)?;
    let scope = access.scope(Intent::Interactions, Subject::Thread(thread)).await?;
    let cluster = &access.app.cluster;
    if handles.iter().any(|handle| handle.turn != last.turn) {
        return Err(unknown());
    }
    if cluster.store().latest_turn(&scope, thread).await?.is_none_or(|latest| latest.turn != last.turn) {
        return Err(Refusal::ask_is_over());
    }
    let outline = Outline::read(cluster, &scope, last.turn).await?;
    for (handle, Response { accepted, mut data, .. }) in handles.into_iter().zip(responses) {
        let ask = outline.ask(handle.seq).ok_or_else(unknown)?;
        // Clients of both protocols say yes and no with this key, unless the ask has a field of that name.
        let verdict =
            if ask.fields.iter().any(|name| name == "approved") { None } else { data.shift_remove("approved") };
        let accepted = accepted && verdict.is_none_or(|verdict| verdict == true);
        let outcome = if accepted { AskOutcome::Accepted } else { AskOutcome::Declined };
        if ask.is_open {
            match interactions::deliver(access, &scope, thread, Answer { id: ask.id.clone(), outcome, data }).await {
                Ok(()) | Err(Refusal { code: Code::InteractionExpired, .. }) => {}
                Err(refusal) => return Err(refusal),
            }
        }
    }
    Ok((open(access, &scope, last.turn).await?, last.seq))
}
