//! An uploaded file, and the part by which a message names it.

use base64::{Engine, engine::general_purpose::STANDARD};
use uuid::Uuid;

use super::{FilePart, Part};

const FOLDER: &str = "/uploads/";
const LONGEST_NAME: usize = 120;

/// What is known of a file beside its bytes.
#[derive(Clone, Debug)]
pub struct Upload {
    pub id: Uuid,
    /// Safe in a path, a header and a shell.
    pub name: String,
    /// Safe in a `data:` URL.
    pub media_type: String,
    pub size: usize,
}

impl Upload {
    pub const ANY_TYPE: &str = "application/octet-stream";

    /// Takes the name and the type as a client declared them.
    pub fn new(name: &str, media_type: Option<&str>, size: usize) -> Self {
        let plain = |kind: &&str| kind.len() <= 255 && kind.chars().all(|c| is_plain(c) || "/+".contains(c));
        let media_type = media_type.filter(plain).unwrap_or(Self::ANY_TYPE).into();
        Self { id: Uuid::new_v4(), name: plain_name(name), media_type, size }
    }

    pub fn path(&self) -> String {
        format!("{FOLDER}{}-{}", self.id, self.name)
    }

    /// The id in a path that [`Upload::path`] could have made.
    pub fn id_in(path: &str) -> Option<Uuid> {
        path.strip_prefix(FOLDER)?.get(..uuid::fmt::Hyphenated::LENGTH)?.parse().ok()
    }

    pub fn data_url(&self, bytes: &[u8]) -> String {
        let mut url = String::with_capacity(self.data_url_length());
        url.extend(["data:", &self.media_type, ";base64,"]);
        STANDARD.encode_string(bytes, &mut url);
        url
    }

    pub fn data_url_length(&self) -> usize {
        "data:;base64,".len() + self.media_type.len() + self.size.div_ceil(3) * 4
    }

    /// The part that holds `url`, or else names the stored file.
    pub fn part(&self, url: Option<String>) -> Part {
        let path = url.is_none().then(|| self.path());
        let file = FilePart { filename: Some(self.name.clone()), media_type: Some(self.media_type.clone()), url, path };
        if self.media_type.starts_with("image/") { Part::Image(file) } else { Part::File(file) }
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// The last segment, with `_` for leading dots and for each run of other characters.
fn plain_name(name: &str) -> String {
    let last: Vec<_> = name.rsplit(['/', '\\']).next().unwrap_or_default().chars().collect();
    let runs = last.chunk_by(|a, b| !is_plain(*a) && !is_plain(*b));
    let mut name: String = runs.map(|run| if is_plain(run[0]) { run[0] } else { '_' }).collect();
    if name.starts_with('.') {
        name = format!("_{}", name.trim_start_matches('.'));
    }
    name.truncate(LONGEST_NAME);
    if name.is_empty() { "file".into() } else { name }
}
