//! Gives a producer the stored files that its input names, as `data:` URLs.

use super::{Engine, patiently};
use crate::{
    model::{Failure, Part, Prompt, TurnInfo, TurnInput, Upload},
    store::files::FileError,
};

/// The prompt gets all of its files. The history gets its newest ones, up to `limits.history_bytes`.
pub async fn fill_in(engine: &Engine, turn: &TurnInfo, input: &mut TurnInput) -> Result<(), Failure> {
    let prompt = if let Prompt::Parts(parts) = &mut input.prompt { &mut parts[..] } else { &mut [] };
    let history = input.prior_messages.iter_mut().flat_map(|message| &mut message.parts);
    let history = history.flat_map(with_steered_files).rev();
    let parts = prompt.iter_mut().map(|part| (part, true)).chain(history.map(|part| (part, false)));
    let wanted: Vec<(&mut Part, bool)> = parts.filter(|(part, _)| part.upload().is_some()).collect();
    if wanted.is_empty() {
        return Ok(());
    }

    let scope = turn.scope();
    let attached = patiently(async || engine.files.attached(&scope, &turn.thread_id).await).await;
    let attached = attached.map_err(|error| unavailable(&error.into()))?;
    let mut room = engine.config.limits.history_bytes;
    for (part, in_prompt) in wanted {
        let file = attached.iter().find(|file| Some(file.id) == part.upload());
        let url = match file.filter(|file| in_prompt || file.data_url_length() <= room) {
            Some(file) => data_url(engine, turn, file).await.map_err(|error| unavailable(&error))?,
            None => None,
        };
        match &url {
            None if in_prompt => return Err(Failure::new("FILE_MISSING", "A file of the message has been deleted.")),
            Some(url) if !in_prompt => room = room.saturating_sub(url.len()),
            _ => {}
        }
        part.file_mut().expect("an upload is a file").url = url;
    }
    Ok(())
}

/// A message that steered a turn is a part of its answer, and has its files inside.
fn with_steered_files(part: &mut Part) -> &mut [Part] {
    if let Part::Steer(steer) = part { &mut steer.files } else { std::slice::from_mut(part) }
}

async fn data_url(engine: &Engine, turn: &TurnInfo, file: &Upload) -> Result<Option<String>, FileError> {
    let read = patiently(async || match engine.files.read(&turn.scope(), file).await {
        Err(FileError::Database(error)) => Err(error),
        other => Ok(other),
    });
    let (Some(bytes), file) = (read.await??, file.clone()) else { return Ok(None) };
    // Megabytes take milliseconds, and other turns stream on this thread.
    Ok(tokio::task::spawn_blocking(move || file.data_url(&bytes)).await.ok())
}

fn unavailable(error: &FileError) -> Failure {
    tracing::warn!(%error, "a turn's file cannot be read");
    Failure::new("STORAGE_UNAVAILABLE", "A file of the thread could not be read from its storage.")
}
