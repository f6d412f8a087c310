//! A user's message to a turn that is running. It passes the same gate and before-turn seam as any other.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Engine, catalog::Route, prepare::Preparation};
use crate::{
    model::{Code, Failure, Prompt, Refusal, Steer, TurnInfo, TurnRequest},
    seam::Gate,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Steering {
    /// The client's key, if it sent one, so that the turn knows a repeat.
    pub id: String,
    request: TurnRequest,
    context: Value,
}

impl Steering {
    pub fn new(request: TurnRequest, context: Value) -> Self {
        let id =
            request.turn_id.as_ref().map_or_else(|| uuid::Uuid::now_v7().simple().to_string(), ToString::to_string);
        Self { id, request, context }
    }

    /// What the log and the stored answer keep of it.
    pub(super) fn record(&self) -> Steer {
        Steer { id: self.id.clone(), text: self.request.content.clone(), files: self.request.parts.clone() }
    }

    /// What the producer is to hear.
    pub(super) async fn prompt(self, engine: &Engine, route: &Route, turn: &TurnInfo) -> Result<Prompt, Refusal> {
        let failed = |failure: Failure| Code::HookFailed.because(failure.message);
        let turn = TurnInfo { request: self.request, context: self.context, ..turn.clone() };
        let preparation = Preparation::load(engine, route, &turn, None).await.map_err(failed)?;
        match preparation.gate(engine, &turn).await.map_err(failed)? {
            Gate::Proceed => Ok(preparation.finish(engine, &turn).await.map_err(failed)?.0.prompt),
            Gate::Stop(reply) | Gate::Handoff(reply) => Err(reply.into()),
        }
    }
}
