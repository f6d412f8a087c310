//! A user's message as omp takes it. omp runs a leading `/word` and reads the file of an `@word`, so both are guarded.

use std::{borrow::Cow, path::Path, sync::LazyLock};

use anyhow::Result;
use data_url::DataUrl;
use regex::bytes::Regex;
use serde_json::{Value, json};

use super::folders::Folder;
use crate::{
    config::FileKind,
    model::{FilePart, Mention, Prompt},
    producer::provider::{Block, Source, name_of},
};

/// Invisible, and no white space to omp. The gateway takes it out again, so the model reads what the user wrote.
const GUARD: &str = "\u{2060}\u{200b}\u{2060}";

pub fn without_guards(json: &[u8]) -> Cow<'_, [u8]> {
    static GUARDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(GUARD).expect("the pattern is fixed"));
    GUARDS.replace_all(json, &b""[..])
}

pub fn guarded(text: &str) -> String {
    format!("{GUARD}{}", text.replace('@', &format!("{GUARD}@")))
}

/// Where a thread's files are put, and where its agent sees them.
pub struct Uploads<'a> {
    pub folder: &'a Folder,
    pub seen: &'a Path,
    pub takes_images: bool,
}

/// The `prompt` command. Each file is saved for the agent's tools, and a picture also goes to the model.
pub fn command(recap: &str, prompt: &Prompt, mentions: &[Mention], uploads: &Uploads<'_>) -> Result<Value> {
    let (mut text, mut images) = (format!("{recap}{}", prompt.text()), Vec::new());
    let parts = if let Prompt::Parts(parts) = prompt { &parts[..] } else { &[] };
    for (part, file) in parts.iter().filter_map(|part| Some((part, part.file()?))) {
        text += &match save(file, uploads)? {
            Some(path) => format!("\n[The user attached the file {path:?}.]"),
            None => format!("\n[The user attached {:?} as a link, which cannot be opened from here.]", name_of(file)),
        };
        if uploads.takes_images
            && let Block::File { source: Source::Inline { media_type, base64 }, .. } =
                Block::of_file(part, file, &[FileKind::Image])
        {
            images.push(json!({ "type": "image", "mimeType": media_type, "data": base64 }));
        }
    }
    // They come first, where no quote in the user's text can swallow them.
    let message: String = mentions.iter().map(|it| mention(&it.path)).chain([guarded(&text)]).collect();
    Ok(json!({ "type": "prompt", "message": message, "images": (!images.is_empty()).then_some(images) }))
}

/// `./` keeps a path from meaning the home or one of omp's namespaces.
fn mention(path: &str) -> String {
    match ['"', '\''].into_iter().find(|quote| !path.contains(*quote)) {
        Some(quote) => format!("@{quote}./{path}{quote}\n"),
        None => guarded(&format!("[The user pointed at the workspace file {path:?}.]\n")),
    }
}

fn save(file: &FilePart, uploads: &Uploads<'_>) -> Result<Option<String>> {
    let url = DataUrl::process(file.url.as_deref().unwrap_or_default());
    let Some((bytes, _)) = url.ok().and_then(|url| url.decode_to_vec().ok()) else { return Ok(None) };
    let plain = name_of(file).replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_");
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &bytes);
    let ending = &plain[plain.ceil_char_boundary(plain.len().saturating_sub(128))..];
    let name = format!("{}-{ending}", hex::encode(&digest.as_ref()[..6]));
    uploads.folder.write(&format!("uploads/{name}"), &bytes)?;
    Ok(Some(uploads.seen.join(name).to_string_lossy().into()))
}
