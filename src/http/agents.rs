//! What agents add to the API: session events, compaction and goals.

use std::num::NonZeroU32;

use actix_web::HttpRequest;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::{
    Answer,
    access::{Access, Subject, app_of},
    chat::{self, Cursor},
    extract::{Body, Id, Query},
    reply::{Json, Typed},
    stream_tokens::Reading,
    wire,
};
use crate::{
    model::{
        AgentCommand, ClientKey, Code, IfBusy, Object, Refusal, Scope, ThreadId, TurnId, TurnRequest, json, latest_goal,
    },
    seam::Intent,
};

#[derive(Deserialize, IntoParams)]
pub struct Filter {
    /// The types to pass, with commas between them. Without it, all do.
    events: Option<String>,
}

pub async fn events(
    http: HttpRequest,
    Reading(admitted): Reading<TurnId>,
    Query(cursor): Query<Cursor>,
    Query(Filter { events }): Query<Filter>,
) -> Answer {
    let after = cursor.seq(&http);
    let wanted = events.map(|types| types.split(',').map(|kind| kind.trim().into()).collect());
    let open = async {
        let (scope, turn) = admitted?;
        app_of(&http).cluster.subscribe(&scope, turn, after).await
    };
    wire::session_events(&http, open.await, after, wanted)
}

/// The keys that a command shares with any other turn.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandTurn {
    model: Option<String>,
    turn_id: Option<ClientKey>,
    if_busy: Option<IfBusy>,
}

#[derive(Deserialize, ToSchema)]
pub struct Compaction {
    /// What the summary must keep.
    instructions: Option<String>,
    #[serde(flatten)]
    turn: CommandTurn,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewGoal {
    objective: String,
    /// The tokens after which the agent is told to wrap up.
    #[schema(value_type = Option<u32>, minimum = 1)]
    token_budget: Option<NonZeroU32>,
    #[serde(flatten)]
    turn: CommandTurn,
}

#[derive(Serialize, ToSchema)]
pub struct LatestGoal {
    #[schema(value_type = Option<Object>)]
    goal: Option<Object>,
}

pub async fn compact(http: HttpRequest, access: Access, Id(thread): Id<ThreadId>, body: Body<Compaction>) -> Answer {
    existing(&access, &thread).await?;
    let Compaction { instructions, turn } = body.read().await?;
    run(&http, &access, thread, AgentCommand::Compact { instructions }, "", turn).await
}

pub async fn set_goal(http: HttpRequest, access: Access, Id(thread): Id<ThreadId>, body: Body<NewGoal>) -> Answer {
    let NewGoal { objective, token_budget, turn } = body.read().await?;
    if objective.trim().is_empty() {
        return Err(Code::InvalidRequest.because("A goal needs an objective."));
    }
    run(&http, &access, thread, AgentCommand::SetGoal { token_budget }, &objective, turn).await
}

pub async fn resume_goal(
    http: HttpRequest,
    access: Access,
    Id(thread): Id<ThreadId>,
    body: Body<CommandTurn>,
) -> Answer {
    existing(&access, &thread).await?;
    run(&http, &access, thread, AgentCommand::ResumeGoal, "", body.read().await?).await
}

pub async fn drop_goal(http: HttpRequest, access: Access, Id(thread): Id<ThreadId>, body: Body<CommandTurn>) -> Answer {
    existing(&access, &thread).await?;
    run(&http, &access, thread, AgentCommand::DropGoal, "", body.read().await?).await
}

pub async fn goal(access: Access, Id(thread): Id<ThreadId>) -> Typed<LatestGoal> {
    let scope = existing(&access, &thread).await?;
    Ok(Json(LatestGoal { goal: latest_goal(&access.app.cluster.messages(&scope, &thread).await?.messages) }))
}

/// Refuses a thread that is missing, since a turn would make it.
async fn existing(access: &Access, thread: &ThreadId) -> Result<Scope, Refusal> {
    let scope = access.scope(Intent::Threads, Subject::Thread(thread)).await?;
    access.app.cluster.store().thread(&scope, thread).await?.ok_or_else(|| Refusal::not_found("thread"))?;
    Ok(scope)
}

/// Runs a command as a turn, and answers as `POST /api/chat` does.
async fn run(
    http: &HttpRequest,
    access: &Access,
    thread: ThreadId,
    command: AgentCommand,
    content: &str,
    CommandTurn { model, turn_id, if_busy }: CommandTurn,
) -> Answer {
    let request = json!({
        "threadId": thread,
        "content": content,
        "model": model,
        "turnId": turn_id,
        "ifBusy": if_busy,
        AgentCommand::KEY: command,
    });
    chat::run(http, access, TurnRequest::parse(&json::to_vec(&request), &access.app.engine().config.limits)?).await
}
