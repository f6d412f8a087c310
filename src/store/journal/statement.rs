//! A batch of writes as the arguments of one statement. `migrations/V2__flush.sql` is the other half.

use std::{collections::HashMap, ops::Range};

use serde::Serialize;

use super::{Admission, Change, Entry, Placement, Settlement, Slot, Write, frame};
use crate::{
    model::{Chunk, Receipt, TenantId, TurnId, Usage, UserId},
    store::{Store, StoreError, nodes::NodeId, params::Param},
};

const APPEND: &str = "SELECT turnd_append($1, $2, $3, $4, $5)";
const FLUSH: &str = "SELECT * FROM turnd_flush($1, $2, $3, $4, $5,
    $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20,
    $21, $22, $23, $24, $25,
    $26, $27, $28, $29, $30,
    $31, $32, $33, $34, $35, $36, $37, $38, $39::json)";

/// Commits `batch` as the row `number`, and deletes the rows in `trim`. Returns the locks that it took.
pub(super) async fn flush(
    store: &Store,
    node: NodeId,
    number: i64,
    trim: &Range<i64>,
    batch: &[Entry],
) -> Result<HashMap<TurnId, Placement>, StoreError> {
    let mut frames = Vec::with_capacity(128 * batch.len());
    let mut admit: Vec<(&Slot, &Admission)> = Vec::new();
    let mut segment: Vec<(&Slot, &Chunk)> = Vec::new();
    let mut lock: Vec<(&Slot, (&str, Option<&String>))> = Vec::new();
    let mut settle: Vec<(&Slot, (&Settlement, i32))> = Vec::new();
    for entry in batch {
        match &entry.write {
            Write::Append { turn, lines, progress } => frame::encode(*turn, lines, progress.as_deref(), &mut frames),
            Write::Change(slot, change) => match &**change {
                Change::Admit(admission) => admit.push((slot, admission)),
                Change::Adopt => lock.push((slot, ("adopt", None))),
                Change::Checkpoint { lines, progress, release } => {
                    segment.extend((!lines.is_empty()).then_some((slot, lines)));
                    if *release || progress.is_some() {
                        lock.push((slot, (if *release { "release" } else { "keep" }, progress.as_ref())));
                    }
                }
                Change::Settle { lines, settlement } => {
                    segment.push((slot, lines));
                    settle.push((slot, (settlement, lines.last as i32)));
                }
            },
        }
    }

    let row: [&dyn Param; 5] = [&node.0, &number, &&*frames, &trim.start, &trim.end];
    if admit.is_empty() && segment.is_empty() && lock.is_empty() {
        return store.execute(APPEND, &row).await.map(|()| HashMap::new());
    }
    let ledger = Settlement::ledger_of(settle.iter().map(|(_, (settlement, _))| *settlement));

    /// The arrays that stand for a table: one for each expression.
    macro_rules! columns {
        ($rows:ident, |$slot:ident, $row:pat_param| $($value:expr),+) => {
            [$(&$rows.iter().map(|#[allow(unused_variables)] &($slot, $row)| $value).collect::<Vec<_>>() as &dyn Param),+]
        };
    }
    #[rustfmt::skip]
    let rows = store.query(FLUSH, &[
        &row[..],
        &columns!(admit, |slot, a|
            &slot.tenant, &slot.thread, slot.turn, &a.user, &a.title, &a.ticket,
            a.key.as_ref().map(|key| &key.0), a.key.as_ref().map(|key| &*key.1),
            a.again.map(|again| again.0), a.again.map(|again| again.1 as i32), a.branch.is_some(), a.branch.flatten(),
            a.message.as_ref().map(|message| &message.0), a.message.as_ref().map(|message| &message.1), a.queued
        ),
        &columns!(segment, |slot, lines| &slot.tenant, slot.turn, lines.after as i32, lines.last as i32, &*lines.bytes),
        &columns!(lock, |slot, (action, progress)| &slot.tenant, &slot.thread, slot.turn, action, progress),
        &columns!(settle, |slot, (s, last_seq)|
            &slot.tenant, slot.turn, s.status, last_seq, &s.receipt,
            s.message.as_ref().map(|message| &message.0), s.message.as_ref().map(|message| &message.1), &s.outbox
        ),
        &[&ledger as &dyn Param],
    ].concat()).await?;
    Ok(rows.iter().map(|row| (row.get(0), Placement::from_row(row))).collect())
}

/// The ledger's rows for a receipt. A turn that failed before any attempt still gets one, and a gated turn none.
pub(super) fn ledger_rows(receipt: &Receipt) -> Vec<u8> {
    #[derive(Serialize)]
    struct Row<'a> {
        tenant: &'a TenantId,
        turn_id: TurnId,
        attempt: usize,
        user_id: &'a Option<UserId>,
        model: &'a str,
        served: bool,
        input_tokens: u32,
        output_tokens: u32,
        reasoning_tokens: u32,
        cache_read_tokens: u32,
        cache_write_tokens: u32,
        /// As text, so that it reaches the `numeric` column without having been a float.
        cost_usd: Option<String>,
        estimated: bool,
    }

    let attribution = &receipt.attribution;
    let attempts = attribution.model_failover.iter().flat_map(|failover| &failover.attempts);
    let mut attempts: Vec<(&str, Usage)> = attempts.map(|attempt| (&*attempt.model, attempt.usage)).collect();
    if attempts.is_empty() && !receipt.gated {
        attempts.push((attribution.requested_model.as_deref().unwrap_or_default(), Usage::default()));
    }
    let mut rows = Vec::new();
    for (attempt, (model, usage)) in (1..).zip(&attempts) {
        let row = Row {
            tenant: &receipt.tenant_id,
            turn_id: receipt.turn_id,
            attempt,
            user_id: &receipt.user_id,
            model,
            served: attempt == attempts.len(),
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            reasoning_tokens: usage.reasoning_tokens,
            cache_read_tokens: usage.cache_read_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            cost_usd: usage.cost_usd.map(|cost| cost.0.to_string()),
            estimated: usage.estimated,
        };
        serde_json::to_writer(&mut rows, &row).expect("every key is a string");
        rows.push(b',');
    }
    rows
}
