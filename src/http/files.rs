//! Uploading, downloading and deleting files.

use actix_multipart::{Field, Multipart, MultipartError};
use actix_web::{
    HttpResponse,
    http::header::{self, ContentDisposition},
};
use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Answer,
    access::{Access, Subject},
    extract::{BODY_DEADLINE, Id},
    reply::{DONE, Done, Json, Typed},
};
use crate::{
    model::{Code, Part, Refusal, Scope, TurnRequest, Upload},
    seam::Intent,
    turn::Engine,
};

const LARGEST_INLINE: usize = 700 * 1024;
/// The types that a download keeps. No browser runs anything in them.
const INERT_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UploadedFile {
    id: Uuid,
    name: String,
    size: usize,
    media_type: String,
    inline: bool,
    /// What to put into the `parts` of a turn.
    #[schema(value_type = Object)]
    part: Part,
}

#[derive(Serialize, ToSchema)]
pub struct Uploaded {
    files: Vec<UploadedFile>,
}

pub async fn upload(access: Access, form: Multipart) -> Typed<Uploaded> {
    let scope = access.scope(Intent::Files, Subject::Any).await?;
    let engine = access.app.engine();
    let mut stored = Vec::new();
    let taken = take_all(engine, &scope, form, &mut stored).await;
    if taken.is_err() && !stored.is_empty() {
        // If this fails too, nobody knows their ids, and they expire.
        drop(engine.files.delete(&scope, stored).await);
    }
    Ok(Json(Uploaded { files: taken? }))
}

/// Stores each file before it reads the next, so that a request holds one of them in memory.
async fn take_all(
    engine: &Engine,
    scope: &Scope,
    mut form: Multipart,
    stored: &mut Vec<Uuid>,
) -> Result<Vec<UploadedFile>, Refusal> {
    let limits = &engine.config.limits;
    // A file is only inlined if it fits into a turn beside the others and the longest text.
    let mut room = limits.request_bytes.saturating_sub(limits.text_bytes + 2 * limits.metadata_bytes);
    let mut entries = Vec::new();
    while let Some((file, bytes)) = next_file(engine, &mut form).await? {
        if entries.len() == limits.files {
            return Err(Refusal::over_limit(Code::FileTooLarge, "The number of files", "files", limits.files));
        }
        let inline = file.size <= LARGEST_INLINE && file.data_url_length() <= room.min(limits.inline_url_bytes);
        let part = file.part(inline.then(|| file.data_url(&bytes)));
        if inline {
            room -= file.data_url_length();
        } else {
            stored.push(file.id);
            engine.files.put(scope, &file, bytes).await?;
        }
        let Upload { id, name, media_type, size } = file;
        entries.push(UploadedFile { id, name, size, media_type, inline, part });
    }
    if entries.is_empty() {
        return Err(Code::InvalidUpload.because("The form has no file: no field of it has a filename."));
    }
    Ok(entries)
}

async fn next_file(engine: &Engine, form: &mut Multipart) -> Result<Option<(Upload, Bytes)>, Refusal> {
    let next = async {
        while let Some(mut field) = form.try_next().await.map_err(unreadable)? {
            let bytes = read(&mut field, engine.config.limits.file_bytes).await?;
            let name = field.content_disposition().and_then(|disposition| match disposition.get_filename_ext() {
                Some(name) => Some(String::from_utf8_lossy(&name.value).into_owned()),
                None => disposition.get_filename().map(String::from),
            });
            // A browser sends a nameless, empty file for an input on which none was chosen.
            if let Some(mut name) = name.filter(|name| !name.is_empty() || !bytes.is_empty()) {
                engine.redactor.text(&mut name);
                let media_type = field.content_type().map(|kind| kind.essence_str());
                return Ok(Some((Upload::new(&name, media_type, bytes.len()), bytes)));
            }
        }
        Ok(None)
    };
    let late = |_| Code::InvalidUpload.because(format!("A file took more than {BODY_DEADLINE:?} to arrive."));
    tokio::time::timeout(BODY_DEADLINE, next).await.map_err(late)?
}

async fn read(field: &mut Field, limit: usize) -> Result<Bytes, Refusal> {
    let mut bytes = BytesMut::new();
    while let Some(piece) = field.try_next().await.map_err(unreadable)? {
        if bytes.len() + piece.len() > limit {
            return Err(Refusal::over_limit(Code::FileTooLarge, "The size of a file", "file_bytes", limit));
        }
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes.freeze())
}

fn unreadable(error: MultipartError) -> Refusal {
    Code::InvalidUpload.because(format!("The body must be whole multipart/form-data: {error}."))
}

pub async fn download(access: Access, Id(id): Id<Uuid>) -> Answer {
    let scope = access.scope(Intent::Files, Subject::Any).await?;
    let (files, missing) = (&access.app.engine().files, || Refusal::not_found("file"));
    let file = files.find(&scope, id).await?.ok_or_else(missing)?;
    let bytes = files.read(&scope, &file).await?.ok_or_else(missing)?;
    Ok(HttpResponse::Ok()
        .content_type(INERT_TYPES.into_iter().find(|kind| *kind == file.media_type).unwrap_or(Upload::ANY_TYPE))
        .insert_header(ContentDisposition::attachment(file.name))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(bytes))
}

pub async fn remove(access: Access, Id(id): Id<Uuid>) -> Typed<Done> {
    let scope = access.scope(Intent::Files, Subject::Any).await?;
    let files = &access.app.engine().files;
    files.find(&scope, id).await?.ok_or_else(|| Refusal::not_found("file"))?;
    files.delete(&scope, vec![id]).await?;
    Ok(DONE)
}

/// Gives a request's thread the uploads that it names, each of which must be the caller's.
pub async fn attach(engine: &Engine, scope: &Scope, request: &TurnRequest) -> Result<(), Refusal> {
    let ids = request.parts.iter().filter_map(Part::upload).collect();
    let own = engine.files.attach(scope, &request.thread_id, ids).await?;
    // The whole path must match, since a producer may write the file to it.
    let is_foreign = |path: &String| own.iter().all(|file| file.path() != *path);
    match request.parts.iter().position(|part| part.file().and_then(|file| file.path.as_ref()).is_some_and(is_foreign))
    {
        Some(at) => Err(Code::InvalidChatTurn
            .because(format!("parts[{at}].path is not that of one of your uploads, or the upload has expired."))),
        None => Ok(()),
    }
}
