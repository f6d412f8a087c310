//! Reads omp's output: one JSON object on each line, or a larger one in base64 chunks.

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::prompt::without_guards;
use crate::model::json;

/// omp keeps a line to 1 MiB, and a chunked frame to 64 MiB.
const LINE_BYTES: u64 = 2 << 20;
const FRAME_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Piece {
    chunk_id: String,
    index: usize,
    count: usize,
    byte_length: usize,
    data: String,
}

/// The next frame, which is an object. An error ends the session.
pub async fn read(output: &mut (impl AsyncBufRead + Unpin)) -> Result<Value> {
    let frame = line(output).await?;
    if frame["type"] != "rpc_chunk" {
        return Ok(frame);
    }
    let first = Piece::deserialize(frame)?;
    ensure!(first.index == 0, "a chunked frame has no beginning");
    ensure!(first.byte_length <= FRAME_BYTES, "a chunked frame is larger than {FRAME_BYTES} bytes");
    let mut bytes = STANDARD.decode(&first.data)?;
    for index in 1..first.count {
        let next = Piece::deserialize(line(output).await?).context("a chunked frame was cut short")?;
        ensure!((&next.chunk_id, next.index) == (&first.chunk_id, index), "a frame's chunks are out of order");
        STANDARD.decode_vec(&next.data, &mut bytes)?;
        ensure!(bytes.len() <= first.byte_length, "a chunked frame is longer than it says");
    }
    ensure!(bytes.len() == first.byte_length, "a chunked frame is not as long as it says");
    object(&bytes).context("a chunked frame is not a JSON object")
}

/// Other lines are passed over, since a library in omp may print to its output.
async fn line(output: &mut (impl AsyncBufRead + Unpin)) -> Result<Value> {
    loop {
        let mut line = Vec::new();
        let length = (&mut *output).take(LINE_BYTES).read_until(b'\n', &mut line).await?;
        ensure!((length as u64) < LINE_BYTES, "a line is longer than {LINE_BYTES} bytes");
        ensure!(line.ends_with(b"\n"), "its output ended");
        if let Some(frame) = object(&line) {
            return Ok(frame);
        }
    }
}

fn object(bytes: &[u8]) -> Option<Value> {
    json::parse(&without_guards(bytes)).ok().filter(Value::is_object)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::json;

    use super::*;

    /// A frame in chunks of one byte, which cuts its characters in two.
    fn chunks(frame: &Value) -> Vec<Value> {
        let bytes = json::to_vec(frame);
        let chunk = |(index, byte): (usize, &u8)| {
            json!({ "type": "rpc_chunk", "chunkId": "c", "index": index, "count": bytes.len(),
                    "byteLength": bytes.len(), "data": STANDARD.encode([*byte]) })
        };
        bytes.iter().enumerate().map(chunk).collect()
    }

    fn first(lines: &[Value]) -> Result<Value, String> {
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        read(&mut text.as_bytes()).now_or_never().unwrap().map_err(|error| error.to_string())
    }

    #[test]
    fn chunks_are_joined_as_bytes_and_stray_lines_are_passed_over() {
        let frame = json!({ "type": "notice", "message": "é😀" });
        assert_eq!(first(&[vec![json!("noise")], chunks(&frame)].concat()), Ok(frame));
    }

    #[test]
    fn a_broken_frame_is_an_error_that_says_how() {
        let broken = |change: fn(&mut Vec<Value>)| {
            let mut lines = chunks(&json!({ "type": "agent_start" }));
            change(&mut lines);
            first(&lines).unwrap_err()
        };
        assert_eq!(broken(|lines| lines.swap(1, 2)), "a frame's chunks are out of order");
        assert_eq!(broken(|lines| drop(lines.remove(0))), "a chunked frame has no beginning");
        assert_eq!(broken(|lines| drop(lines.pop())), "its output ended");
        assert_eq!(broken(|lines| lines[0]["byteLength"] = 3.into()), "a chunked frame is longer than it says");
        assert_eq!(broken(|lines| lines[0] = "x".repeat(3 << 20).into()), "a line is longer than 2097152 bytes");
    }
}
