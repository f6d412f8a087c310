//! Turns a file part into something that a model can read. Nothing is ever fetched.

use base64::{Engine, engine::general_purpose::STANDARD};
use data_url::DataUrl;

use crate::{
    config::FileKind,
    model::{FilePart, Part},
};

const PDF: &str = "application/pdf";
/// The pictures that every provider takes.
const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// A piece of what the user said.
pub enum Block {
    Text(String),
    File { kind: FileKind, name: String, source: Source },
}

pub enum Source {
    Inline {
        media_type: &'static str,
        base64: String,
    },
    /// An `https:` URL, for the provider to fetch.
    Link(String),
}

impl Block {
    /// A file that the provider would refuse becomes a note, or every later turn of its thread would fail too.
    pub fn of_file(part: &Part, file: &FilePart, accepts: &[FileKind]) -> Self {
        let name = name_of(file);
        let declared = file.media_type.as_deref().unwrap_or_default().split(';').next().unwrap_or_default();
        let declared = declared.trim().to_ascii_lowercase();
        let url = file.url.as_deref().unwrap_or_default();
        let found = if url.starts_with("https://") {
            let is_image = matches!(part, Part::Image(_)) && declared.is_empty();
            kind_of(&declared).or(is_image.then_some(FileKind::Image)).map(|kind| (kind, Source::Link(url.into())))
        } else if let Some((bytes, _)) = DataUrl::process(url).ok().and_then(|url| url.decode_to_vec().ok()) {
            // Providers go by the bytes, and refuse a file whose declared type is another.
            let media_type = infer::get(&bytes).map_or("", |found| found.mime_type());
            let source = || Source::Inline { media_type, base64: STANDARD.encode(&bytes) };
            match kind_of(media_type) {
                Some(kind) => Some((kind, source())),
                None => {
                    let text = text_of(bytes, declared.starts_with("text/") || url.starts_with("data:text/"));
                    let quote = |text| format!("<file name={name:?}>\n{text}\n</file>");
                    return Self::Text(text.map_or_else(|| note(&name), quote));
                }
            }
        } else {
            None
        };
        match found {
            Some((kind, source)) if accepts.contains(&kind) => Self::File { kind, name, source },
            _ => Self::Text(note(&name)),
        }
    }
}

pub fn name_of(file: &FilePart) -> String {
    file.filename.as_deref().or(file.path.as_deref()).unwrap_or("unnamed").chars().take(256).collect()
}

/// Stands in for a file that the model cannot be given.
pub fn note(name: &str) -> String {
    format!("[The file {name:?} was attached, but this model cannot read it.]")
}

fn kind_of(media_type: &str) -> Option<FileKind> {
    (media_type == PDF).then_some(FileKind::Pdf).or(IMAGES.contains(&media_type).then_some(FileKind::Image))
}

fn text_of(bytes: Vec<u8>, is_declared_text: bool) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ if is_declared_text => String::from_utf8_lossy(&bytes).into_owned(),
        _ => String::from_utf8(bytes).ok()?,
    };
    (!text.contains('\0')).then(|| text.trim_start_matches('\u{feff}').into())
}
