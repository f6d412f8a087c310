//! The format of a journal row: for each turn, its id, four big-endian `u32` (the line before its first, its last
//! line, the length of the lines, the length of the progress), the lines, and the progress.

use bytes::{Buf, BufMut, Bytes};

use crate::model::{Chunk, Seq, TurnId};

/// One turn's share of a row.
pub struct Frame {
    pub turn: TurnId,
    pub chunk: Chunk,
    pub progress: Option<String>,
}

impl Frame {
    /// Whether it has lines after `seq`, or is progress alone that was written after that line. The progress of an
    /// earlier frame is older than the one that came with the segment.
    pub fn is_after(&self, seq: Seq) -> bool {
        self.chunk.last > seq || self.chunk.after == seq
    }
}

pub fn encode(turn: TurnId, chunk: &Chunk, progress: Option<&str>, out: &mut Vec<u8>) {
    let progress = progress.unwrap_or_default();
    out.put_u128(turn.0.as_u128());
    for number in [chunk.after, chunk.last, chunk.bytes.len() as u32, progress.len() as u32] {
        out.put_u32(number);
    }
    out.put_slice(&chunk.bytes);
    out.put_slice(progress.as_bytes());
}

pub fn decode(mut row: &[u8]) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || {
        let turn = TurnId(uuid::Uuid::from_u128(row.try_get_u128().ok()?));
        let mut number = || row.try_get_u32().ok();
        let (after, last, lines, progress) = (number()?, number()?, number()?, number()?);
        let bytes = Bytes::copy_from_slice(row.split_off(..lines as usize)?);
        let progress = str::from_utf8(row.split_off(..progress as usize)?).ok().filter(|text| !text.is_empty());
        Some(Frame { turn, chunk: Chunk { after, last, bytes }, progress: progress.map(String::from) })
    })
}
