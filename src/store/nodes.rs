//! Leases, and what becomes of the turns of a node that has lost its own.

use std::{collections::HashMap, fmt, net::SocketAddr, time::Duration};

use super::{
    Store, StoreError,
    journal::{Slot, frame},
    log::contiguous,
};
use crate::model::{Chunk, Seq, TenantId, TurnId};

/// One life of a process in the cluster. A process that was declared dead comes back under a new id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct NodeId(pub(super) i64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a node learns each time it renews its lease.
pub struct News {
    pub peers: Vec<Peer>,
    /// The number of the last flush that the database has from this node.
    pub written: i64,
    /// Its own turns that were cancelled on another node.
    pub cancelled: Vec<TurnId>,
    /// Whether a turn waits to be adopted.
    pub orphans: bool,
    /// Whether a turn waits for its thread.
    pub queues: bool,
}

/// Another node.
pub struct Peer {
    pub node: NodeId,
    /// In seconds, by the database's clock.
    pub expires_at: f64,
    /// Its lease has run out, or its burial was begun.
    pub expired: bool,
}

/// How many journal rows are read at a time.
const PAGE_ROWS: i64 = 256;

impl Store {
    pub(crate) async fn join(&self, address: Option<SocketAddr>, lease: Duration) -> Result<NodeId, StoreError> {
        // Random, since a sequence can hand a number out again after a failover. JavaScript reads 53 bits exactly.
        let id = fastrand::i64(1..1 << 53);
        let sql =
            "INSERT INTO nodes (id, address, version, expires_at) VALUES ($1, $2, $3, now() + $4 * interval '1s')";
        let address = address.map(|address| address.to_string());
        self.execute(sql, &[&id, &address, &env!("CARGO_PKG_VERSION"), &lease.as_secs_f64()]).await?;
        Ok(NodeId(id))
    }

    /// `None` if the node was declared dead.
    pub(crate) async fn renew(&self, node: NodeId, lease: Duration) -> Result<Option<News>, StoreError> {
        // A renewal that hangs, as for a standby that is away, must not collect a backend for each later one.
        let sql = "WITH renewed AS (
                       UPDATE nodes SET expires_at = now() + $2 * interval '1s'
                       WHERE id = (SELECT id FROM nodes WHERE id = $1 AND NOT fenced FOR UPDATE NOWAIT) RETURNING id
                   )
                   SELECT peers.*, coalesce((SELECT max(number) FROM journal WHERE node = $1), 0),
                       ARRAY(SELECT turn_id FROM locks WHERE node = $1 AND cancel),
                       (SELECT turn_id FROM locks WHERE node IS NULL ORDER BY turn_id LIMIT 1) IS NOT NULL,
                       EXISTS (SELECT FROM queue)
                   FROM renewed, (
                       SELECT array_agg(id), array_agg(date_part('epoch', expires_at)), array_agg(fenced OR expires_at < now())
                       FROM nodes WHERE id <> $1
                   ) peers (ids, ends, expired)";
        let Some(row) = self.query_opt(sql, &[&node.0, &lease.as_secs_f64()]).await? else { return Ok(None) };
        let ids = row.get::<_, Option<Vec<_>>>(0).into_iter().flatten();
        let ends = row.get::<_, Option<Vec<_>>>(1).into_iter().flatten();
        let expired = row.get::<_, Option<Vec<_>>>(2).into_iter().flatten();
        let peer = |((id, expires_at), expired)| Peer { node: NodeId(id), expires_at, expired };
        let peers = ids.zip(ends).zip(expired).map(peer).collect();
        Ok(Some(News { peers, written: row.get(3), cancelled: row.get(4), orphans: row.get(5), queues: row.get(6) }))
    }

    /// Declares a node dead if its lease has run out, or if it asks for that itself, and makes orphans of its
    /// turns. Each counts `strikes` more dead owners. Several nodes may do this at once.
    pub(crate) async fn bury(&self, node: NodeId, resigned: bool, strikes: i32) -> Result<(), StoreError> {
        // A renewal or an earlier burial holds the row for good if its connection went silent before the commit.
        let unblock = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE backend_xid = (SELECT xmax FROM nodes WHERE id = $1) AND usename = current_user
                           AND wait_event_type = 'Client' AND xact_start < now() - interval '1s'";
        self.execute(unblock, &[&node.0]).await?;
        let fence = "UPDATE nodes SET fenced = true WHERE id = $1 AND ($2 OR fenced OR expires_at < now())
                     RETURNING turnd_await_flush(id) IS NULL";
        if self.query_opt(fence, &[&node.0, &resigned]).await?.is_none() {
            return Ok(());
        }
        // The fence has committed, so these later statements see all that the node ever will have written.
        let tails = self.tails(node).await?;
        let sql = "WITH orphaned AS (
                       UPDATE locks l SET node = NULL, adoptions = adoptions + $2, progress = coalesce(t.progress, l.progress)
                       FROM unnest($3, $4, $5, $6, $7, $8) t (tenant, turn, progress, after_seq, last_seq, lines)
                       WHERE l.tenant = t.tenant AND l.turn_id = t.turn AND l.node = $1
                           AND (SELECT id FROM nodes WHERE id = $1 FOR UPDATE) IS NOT NULL
                       RETURNING t.*
                   ), kept AS (
                       INSERT INTO segments
                       SELECT tenant, turn, last_seq, after_seq, lines FROM orphaned WHERE last_seq > after_seq
                   )
                   SELECT count(*) FROM orphaned";
        for tails in tails.chunks(500) {
            let tenants: Vec<_> = tails.iter().map(|tail| &tail.tenant).collect();
            let turns: Vec<_> = tails.iter().map(|tail| tail.turn).collect();
            let progress: Vec<_> = tails.iter().map(|tail| &tail.progress).collect();
            let after: Vec<_> = tails.iter().map(|tail| tail.lines.after as i32).collect();
            let last: Vec<_> = tails.iter().map(|tail| tail.lines.last as i32).collect();
            let lines: Vec<_> = tails.iter().map(|tail| &*tail.lines.bytes).collect();
            self.execute(sql, &[&node.0, &strikes, &tenants, &turns, &progress, &after, &last, &lines]).await?;
        }
        let forget = "WITH gone AS (DELETE FROM nodes WHERE id = $1 RETURNING id)
                      DELETE FROM journal WHERE node = (SELECT id FROM gone)";
        self.execute(forget, &[&node.0]).await
    }

    /// For each turn of a fenced node, what its journal holds beyond the turn's segments.
    async fn tails(&self, node: NodeId) -> Result<Vec<Tail>, StoreError> {
        let sql = "SELECT tenant, turn_id,
                       coalesce((SELECT max(last_seq) FROM segments s WHERE s.tenant = l.tenant AND s.turn_id = l.turn_id), 0)
                   FROM locks l WHERE node = $1";
        let locks = self.query(sql, &[&node.0]).await?;
        let mut found: HashMap<TurnId, (Seq, Vec<Chunk>, Option<String>)> =
            locks.iter().map(|lock| (lock.get(1), (lock.get::<_, i32>(2) as Seq, Vec::new(), None))).collect();

        let page = "SELECT number, frames FROM journal WHERE node = $1 AND number > $2 ORDER BY number LIMIT $3";
        let mut number = 0_i64;
        while let rows @ [.., last] = &*self.query(page, &[&node.0, &number, &PAGE_ROWS]).await? {
            number = last.get(0);
            for frame in rows.iter().flat_map(|row| frame::decode(row.get(1))) {
                if let Some((segmented, chunks, progress)) = found.get_mut(&frame.turn)
                    && frame.is_after(*segmented)
                {
                    chunks.push(frame.chunk);
                    *progress = frame.progress.or(progress.take());
                }
            }
        }
        let tail = |lock: &tokio_postgres::Row| {
            let (segmented, chunks, progress) = found.remove(&lock.get(1)).unwrap_or_default();
            let lines = contiguous(segmented, chunks).unwrap_or_default();
            Tail { tenant: lock.get(0), turn: lock.get(1), lines, progress }
        };
        Ok(locks.iter().map(tail).collect())
    }

    /// Turns that wait to be adopted, the oldest first.
    pub(crate) async fn orphans(&self, limit: usize) -> Result<Vec<Slot>, StoreError> {
        let sql = "SELECT tenant, thread_id, turn_id FROM locks WHERE node IS NULL ORDER BY turn_id LIMIT $1";
        let rows = self.query(sql, &[&(limit as i64)]).await?;
        Ok(rows.iter().map(|row| Slot { tenant: row.get(0), thread: row.get(1), turn: row.get(2) }).collect())
    }
}

struct Tail {
    tenant: TenantId,
    turn: TurnId,
    lines: Chunk,
    progress: Option<String>,
}
