//! Starting a turn, and reading one.

use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Answer,
    access::{Access, Caller, Subject, app_of},
    extract::{Body, Query, header, preference},
    reply::{Json, Typed},
    stream_tokens::Reading,
    wire,
};
use crate::{
    cluster::Subscription,
    model::{Code, Refusal, Scope, Seq, ThreadId, TurnId, TurnRequest},
    seam::Intent,
    telemetry::trace::Carrier,
    turn::{Proposal, Started},
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Admitted {
    turn_id: TurnId,
}

pub async fn start(http: HttpRequest, access: Access, body: Body<TurnRequest>) -> Answer {
    let request = TurnRequest::parse(&body.bytes().await?, &access.app.engine().config.limits)?;
    run(&http, &access, request).await
}

/// Starts a turn, and streams it unless the client prefers not to wait.
pub async fn run(http: &HttpRequest, access: &Access, request: TurnRequest) -> Answer {
    let (scope, started) = propose(access, request).await?;
    if preference(http, "respond-async").is_some() {
        let turn = started.turn();
        let mut response = HttpResponse::Accepted();
        response
            .insert_header((wire::TURN_ID, turn.to_string()))
            .insert_header(("preference-applied", "respond-async"));
        return Ok(response.json(Admitted { turn_id: turn }));
    }
    Ok(wire::native(http, subscribe(access, scope, started).await?))
}

/// Checks that the caller may make this request, and hands it to the supervisor.
pub async fn propose(access: &Access, mut request: TurnRequest) -> Result<(Scope, Started), Refusal> {
    let Caller { scope, context, skip_user_message } = access.allow(Intent::Turn, Subject::Request(&request)).await?;
    if request.system.is_some() || request.params.is_some() {
        access.api_key("A turn's own system or params")?;
    }
    let files = || request.parts.iter().filter_map(|part| part.file());
    // turnd never fetches it, but a producer may, from inside the operator's network.
    if files().any(|file| file.url.as_ref().is_some_and(|url| url.starts_with("https:"))) {
        access.api_key("A part with an https: URL")?;
    }
    access.app.engine().check_model(scope.tenant(), request.model.as_deref())?;
    let is_command = request.command().is_some();
    if is_command && !access.app.engine().catalog.route(request.model.as_deref())?.takes_commands() {
        return Err(Code::InvalidChatTurn.because("Compaction and goals need a `model` whose chain has an agent."));
    }
    let skip_user_message = skip_user_message || (is_command && request.is_blank());
    if files().any(|file| file.path.is_some()) {
        Box::pin(super::files::attach(access.app.engine(), &scope, &request)).await?;
    }
    let mut fork = None;
    if request.edit.is_some() || request.regenerate.is_some() {
        fork = Box::pin(access.app.cluster.fork(&scope, &mut request)).await?;
    }
    let proposal =
        Proposal { scope: scope.clone(), request, context, skip_user_message, fork, trace: Carrier::current() };
    Ok((scope, access.app.cluster.submit(proposal).await?))
}

/// A started turn's log, from its first line.
pub async fn subscribe(access: &Access, scope: Scope, started: Started) -> Result<Subscription, Refusal> {
    let cluster = &access.app.cluster;
    match started {
        Started::New(turn, feed) => Ok(Subscription::new(cluster.clone(), scope, turn, 0, feed)),
        Started::Existing(turn) => Box::pin(cluster.subscribe(&scope, turn, 0)).await,
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    /// The last line that the client has.
    #[param(value_type = Option<u32>)]
    from_seq: Option<String>,
}

impl Cursor {
    /// Anything but a line's number means the start. A browser's header wins over the URL that it first opened.
    pub fn seq(&self, http: &HttpRequest) -> Seq {
        let given = header::<u64>(http, "last-event-id").or_else(|| self.from_seq.as_ref()?.trim().parse().ok());
        given.map_or(0, |seq| seq.try_into().unwrap_or(Seq::MAX))
    }
}

pub async fn replay(http: HttpRequest, Reading(admitted): Reading<TurnId>, Query(cursor): Query<Cursor>) -> Answer {
    let open = async {
        let (scope, turn) = admitted?;
        app_of(&http).cluster.subscribe(&scope, turn, cursor.seq(&http)).await
    };
    wire::reconnectable(&http, open.await)
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct OfThread {
    #[param(value_type = String)]
    pub thread_id: ThreadId,
}

#[derive(Serialize, ToSchema)]
pub struct Running {
    /// At most one.
    running: Vec<TurnId>,
}

pub async fn running(access: Access, Query(OfThread { thread_id }): Query<OfThread>) -> Typed<Running> {
    let scope = access.scope(Intent::Running, Subject::Thread(&thread_id)).await?;
    let turn = access.app.cluster.running(&scope, &thread_id).await?;
    Ok(Json(Running { running: turn.into_iter().collect() }))
}
