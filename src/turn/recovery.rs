//! Rebuilding a turn from the database: to take it over, to settle it after a crash, or to look at it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    Engine, Feed, Reading, Turns,
    actor::{Begin, TurnActor},
    admission::turn_info,
    conclude::Account,
    machine::{Plan, Turn},
    patiently,
    registry::Seat,
    trace,
};
use crate::{
    model::{Failure, Object, Refusal, Scope, TurnId, TurnInfo},
    store::{StoreError, journal::Change, log::LogCursor, messages::Position, turns::Lock},
    telemetry::trace::Carrier,
};

pub struct Rebuilt {
    pub info: Arc<TurnInfo>,
    pub machine: Turn,
    pub history: Option<Position>,
    adoptions: usize,
    cancel: bool,
    trace: Carrier,
}

/// `None` if the turn is not running. A `feed` of it spares the search of the journal, at the price of progress that
/// is as old as the last segment. An `orphan` has all its lines in segments.
async fn rebuild(
    engine: &Engine,
    scope: &Scope,
    turn: TurnId,
    mut feed: Option<Feed>,
    orphan: bool,
) -> Result<Option<Rebuilt>, StoreError> {
    // The readers who wait for an orphan ask the database too, and must not keep it waiting.
    let store = if orphan { engine.store.ahead_of_tenants() } else { engine.store.clone() };
    let Some(lock) = store.lock(scope, turn).await? else { return Ok(None) };
    let Lock { slot, placement, ticket, progress, adoptions, cancel } = lock;
    let (mut cursor, mut log) = (LogCursor::new(scope, turn, 0), Vec::new());
    cursor.journaled = !orphan;
    loop {
        let lines = match feed.as_mut().map(|feed| feed.try_read(cursor.seq)) {
            Some(Some(Reading::Lines(lines))) => Some(lines),
            Some(Some(Reading::Behind)) | None => cursor.next(&store).await?,
            Some(_) => None,
        };
        let Some(lines) = lines else { break };
        cursor.seq = lines.last;
        log.push(lines);
        // The journal is the end of the log. Going on would chase a running turn for ever.
        if feed.is_none() && cursor.seq > cursor.segmented {
            break;
        }
    }

    let trace = ticket.trace.clone();
    let info = turn_info(&slot, &placement, ticket);
    let route = engine.catalog.route(info.request.model.as_deref());
    let plan = route.map_or_else(|_| Plan::without_models(&engine.config).into(), |route| route.plan.clone());
    let age = Duration::try_from(Timestamp::now().duration_since(info.started_at)).unwrap_or_default();
    let now = Instant::now();
    let mut machine = Turn::new(info.clone(), plan, engine.seams.rules.clone(), now.checked_sub(age).unwrap_or(now));
    machine.restore(cursor.progress.or(progress).as_deref(), log, cursor.segmented, now);
    Ok(Some(Rebuilt { info, machine, history: placement.history, adoptions, cancel, trace }))
}

/// Adopts an orphan or, with a `crash`, settles one of this node's own turns. `claimed` is dropped once it is known
/// whose the turn is.
pub async fn take_over(engine: Arc<Engine>, mut seat: Seat, crash: Option<Failure>, claimed: Option<mpsc::Sender<()>>) {
    let held = seat.journal.change(&seat.slot, Change::Adopt).await;
    drop(claimed);
    if !matches!(held, Ok(Some(_))) {
        return seat.vacate();
    }
    let (scope, turn) = (Scope::authenticated(seat.slot.tenant.clone(), None), seat.slot.turn);
    let rebuilt = match patiently(async || rebuild(&engine, &scope, turn, None, crash.is_none()).await).await {
        Ok(Some(rebuilt)) => rebuilt,
        Ok(None) => return seat.vacate(),
        Err(error) => return tracing::error!(%turn, %error, "a turn cannot be rebuilt"),
    };
    seat.span = trace::take_over(&seat.slot, &rebuilt.trace, crash.is_some());
    let most = engine.config.node.max_adoptions;
    let begin = match crash {
        Some(cause) => Begin::Fail(cause),
        None if rebuilt.cancel => Begin::Cancel,
        None if !rebuilt.machine.is_resumable() => Begin::Fail(Failure::new(
            "NODE_LOST",
            "The node that ran this turn was lost before the answer was finished.",
        )),
        None if rebuilt.adoptions > most => Begin::Fail(Failure::new(
            "NODE_LOST",
            format!("The turn lost its node too often to be resumed again (node.max_adoptions is {most})."),
        )),
        None => Begin::Resume,
    };
    TurnActor::rebuilt(engine, seat, rebuilt, begin);
}

/// The drafts that may be shown again, with the time until which they may.
#[derive(Default)]
pub struct Drafts(Mutex<HashMap<TurnId, (Instant, Account)>>);

impl Turns {
    /// The receipt and the draft so far of a turn on any node. `None` if it is not running.
    pub async fn draft(&self, scope: &Scope, turn: TurnId) -> Result<Option<Account>, Refusal> {
        let engine = self.engine();
        let (cadence, now) = (engine.seams.rules.draft_cadence(), Instant::now());
        let recent = engine.drafts.0.lock().get(&turn).filter(|(until, _)| now < *until).map(|it| it.1.clone());
        if let Some(account) = recent.filter(|it| scope.covers(&it.receipt.tenant_id, it.receipt.user_id.as_ref()))
            && engine.store.running(scope, &account.receipt.thread_id).await? == Some(turn)
        {
            return Ok(Some(account));
        }

        let Some(rebuilt) = rebuild(engine, scope, turn, self.feed(scope, turn), false).await? else { return Ok(None) };
        let mut outcome = rebuilt.machine.snapshot();
        if cadence.is_none() {
            outcome.parts.clear();
        }
        let account = engine.account(&rebuilt.info, outcome).await;
        if let Some(cadence) = cadence.filter(|cadence| !cadence.is_zero()) {
            let mut drafts = engine.drafts.0.lock();
            drafts.retain(|_, (until, _)| now < *until);
            drafts.insert(turn, (now + cadence, account.clone()));
        }
        Ok(Some(account))
    }

    /// The asks of a turn on any node that wait for an answer.
    pub async fn open_asks(&self, scope: &Scope, turn: TurnId) -> Result<Vec<Object>, Refusal> {
        let rebuilt = rebuild(self.engine(), scope, turn, self.feed(scope, turn), false).await?;
        Ok(rebuilt.iter().flat_map(|rebuilt| rebuilt.machine.open_asks()).cloned().collect())
    }
}
