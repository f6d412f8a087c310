//! Reading a log: its segments, and then what its owner's journal holds beyond them.

use bytes::Bytes;

use super::{Store, StoreError, journal::frame};
use crate::model::{Chunk, Scope, Seq, TenantId, TurnId};

/// About how much one read brings, which is what a slow reader holds in memory.
const PAGE_BYTES: i64 = 256 * 1024;

/// A place in a log.
pub struct LogCursor {
    tenant: TenantId,
    turn: TurnId,
    /// The last line that was read.
    pub seq: Seq,
    /// The last line that was read from a segment.
    pub segmented: Seq,
    /// The newest progress among the journal's frames that were read.
    pub progress: Option<String>,
    /// The node and the number of the last journal row that was searched.
    searched: (i64, i64),
    /// Whether the journal may hold lines that no segment does. Searching it costs as much as its owner is busy.
    pub journaled: bool,
}

impl LogCursor {
    /// For a turn that was found in `scope`.
    pub fn new(scope: &Scope, turn: TurnId, seq: Seq) -> Self {
        Self {
            tenant: scope.tenant().clone(),
            turn,
            seq,
            segmented: 0,
            progress: None,
            searched: (0, 0),
            journaled: true,
        }
    }

    /// The next lines, or `None` if the database has no more for now.
    pub async fn next(&mut self, store: &Store) -> Result<Option<Chunk>, StoreError> {
        let mut chunks = self.segments(store).await?;
        match chunks.last() {
            Some(segment) => self.segmented = segment.last,
            None if self.journaled => chunks = self.journal(store).await?,
            None => {}
        }
        let chunk = contiguous(self.seq, chunks);
        self.seq = chunk.as_ref().map_or(self.seq, |chunk| chunk.last);
        Ok(chunk)
    }

    async fn segments(&self, store: &Store) -> Result<Vec<Chunk>, StoreError> {
        let sql = "SELECT after_seq, last_seq, lines FROM (
                       SELECT *, sum(octet_length(lines)) OVER (ORDER BY last_seq) - octet_length(lines) AS before
                       FROM segments WHERE tenant = $1 AND turn_id = $2 AND last_seq > $3 ORDER BY last_seq LIMIT 256
                   ) page WHERE before < $4";
        let after = i32::try_from(self.seq).unwrap_or(i32::MAX);
        let rows = store.query(sql, &[&self.tenant, &self.turn, &after, &PAGE_BYTES]).await?;
        let chunk = |row: &tokio_postgres::Row| Chunk {
            after: row.get::<_, i32>(0) as Seq,
            last: row.get::<_, i32>(1) as Seq,
            bytes: Bytes::copy_from_slice(row.get(2)),
        };
        Ok(rows.iter().map(chunk).collect())
    }

    async fn journal(&mut self, store: &Store) -> Result<Vec<Chunk>, StoreError> {
        // Only this turn's frame leaves the database. An id begins with a control character, which JSON cannot hold,
        // so no content is taken for one. The newest row always comes, so that the next read starts after it.
        let sql = "SELECT j.node, j.number, CASE WHEN at = 0 THEN '' ELSE substring(j.frames FROM at FOR 32
                       + ('x' || encode(substring(j.frames FROM at + 24 FOR 4), 'hex'))::bit(32)::int
                       + ('x' || encode(substring(j.frames FROM at + 28 FOR 4), 'hex'))::bit(32)::int
                   ) END
                   FROM locks l JOIN journal j ON j.node = l.node,
                       LATERAL (SELECT position(uuid_send($2) IN j.frames) OFFSET 0) found (at)
                   WHERE l.tenant = $1 AND l.turn_id = $2 AND j.number > CASE WHEN l.node = $3 THEN $4 ELSE 0 END
                       AND (at > 0 OR j.number = (
                           SELECT max(number) FROM journal WHERE node = (SELECT node FROM locks WHERE tenant = $1 AND turn_id = $2)
                       ))
                   ORDER BY j.number";
        let rows = store.query(sql, &[&self.tenant, &self.turn, &self.searched.0, &self.searched.1]).await?;
        let frames = rows.iter().flat_map(|row| frame::decode(row.get(2))).filter(|frame| frame.turn == self.turn);
        let mut chunks = Vec::new();
        for frame in frames {
            if frame.is_after(self.seq) {
                self.progress = frame.progress.or(self.progress.take());
                chunks.push(frame.chunk);
            }
        }
        // After a gap, which a new segment has just filled, these rows are needed once more.
        let gap = chunks.iter().try_fold(self.seq, |seq, chunk| (chunk.after <= seq).then_some(chunk.last)).is_none();
        if let Some(row) = rows.last().filter(|_| !gap) {
            self.searched = (row.get(0), row.get(1));
        }
        Ok(chunks)
    }
}

/// The lines after `seq`, up to the first gap.
pub fn contiguous(mut seq: Seq, chunks: Vec<Chunk>) -> Option<Chunk> {
    let mut run = Vec::new();
    for chunk in chunks {
        if chunk.after > seq {
            break;
        } else if chunk.last > seq {
            let rest = chunk.since(seq);
            seq = rest.last;
            run.push(rest);
        }
    }
    Chunk::join(&run)
}
