//! Calls to the node that owns a turn. `http/internal.rs` answers them.

use std::time::Duration;

use bytes::BytesMut;
use reqwest::{Method, RequestBuilder, Response};
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::{
    model::{Answer, Chunk, Code, Refusal, Reply, Scope, Seq, TenantId, TurnId},
    store::{nodes::NodeId, turns::Owner},
    turn::Steering,
};

pub const RELAY_AUDIENCE: &str = "turnd:relay";
/// An owner with nothing to send sends an empty line this often, so that a frozen one is noticed.
pub const RELAY_KEEPALIVE: Duration = Duration::from_millis(750);
const SILENCE: Duration = Duration::from_secs(2);

/// What a call between nodes may do: reach one turn on one node. The caller has checked whose the turn is.
#[derive(Serialize, Deserialize)]
pub struct RelayPass {
    pub node: NodeId,
    pub tenant: TenantId,
    pub turn: TurnId,
}

/// One turn on its owner.
pub struct Relay {
    /// `None` if the owner has no address.
    base: Option<String>,
    pass: String,
    deadline: Duration,
}

impl Cluster {
    pub(super) fn relay(&self, scope: &Scope, turn: TurnId, Owner { node, address }: Owner) -> Relay {
        let pass = RelayPass { node, tenant: scope.tenant().clone(), turn };
        Relay {
            base: address.map(|address| format!("http://{address}/internal/turn")),
            // Long enough for clocks that disagree.
            pass: self.tokens.issue(RELAY_AUDIENCE, pass, Duration::from_mins(5)).0,
            deadline: self.turns.engine().config.hooks.timeout + SILENCE,
        }
    }
}

impl Relay {
    fn request(&self, method: Method, path: &str) -> Option<RequestBuilder> {
        Some(
            crate::outbound::peer_client()
                .request(method, format!("{}{path}", self.base.as_ref()?))
                .bearer_auth(&self.pass),
        )
    }

    /// Tells the owner of something that is in the database already.
    pub async fn poke(self, path: &str) -> Option<()> {
        self.request(Method::POST, path)?.timeout(SILENCE).send().await.ok().map(drop)
    }

    pub async fn answer(&self, answer: &Answer) -> Result<(), Refusal> {
        let request = self.request(Method::POST, "/answer").ok_or_else(Refusal::turn_is_moving)?;
        let response =
            request.timeout(self.deadline).json(answer).send().await.map_err(|_| Refusal::turn_is_moving())?;
        if response.status().is_success() {
            return Ok(());
        }
        match response.json::<Refusal>().await {
            Ok(Refusal { code: Code::NotFound | Code::Unauthenticated, .. }) | Err(_) => Err(Refusal::turn_is_moving()),
            Ok(Refusal { code, error, .. }) => Err(code.because(error)),
        }
    }

    /// Whether the turn took the message. An owner that is not there has not.
    pub async fn steer(&self, steering: &Steering) -> Result<bool, Refusal> {
        let Some(request) = self.request(Method::POST, "/steer") else { return Ok(false) };
        let in_doubt = |_| {
            Code::InteractionUpstreamFailed
                .because("The turn's node did not answer. Send the message again, with the same turnId.")
        };
        let response = match request.timeout(3 * self.deadline).json(steering).send().await {
            Err(error) if error.is_connect() => return Ok(false),
            response => response.map_err(in_doubt)?,
        };
        match response.status().is_success() {
            true => Ok(response.json::<Result<bool, Reply>>().await.map_err(in_doubt)??),
            false => Ok(false),
        }
    }

    /// The lines after `seq`.
    pub async fn lines(&self, seq: Seq) -> Option<Lines> {
        let request = self.request(Method::GET, &format!("/log?fromSeq={seq}"))?;
        let response = tokio::time::timeout(SILENCE, request.send()).await.ok()?.ok()?;
        response.status().is_success().then(|| Lines { response, seq, torn: BytesMut::new() })
    }
}

pub struct Lines {
    response: Response,
    seq: Seq,
    /// The start of a line whose end has not come.
    torn: BytesMut,
}

impl Lines {
    /// `None` once the owner has ended the stream, broken it or fallen silent.
    pub async fn next(&mut self) -> Option<Chunk> {
        loop {
            let piece = tokio::time::timeout(SILENCE, self.response.chunk()).await.ok()?.ok()??;
            let whole = memchr::memrchr(b'\n', &piece).map_or(0, |end| end + 1);
            if whole == 0 {
                self.torn.extend_from_slice(&piece);
                continue;
            }
            let mut lines = std::mem::replace(&mut self.torn, piece[whole..].into());
            lines.extend_from_slice(&piece[..whole]);
            let mut bytes = lines.freeze();
            if bytes.starts_with(b"\n") || memchr::memmem::find(&bytes, b"\n\n").is_some() {
                bytes = bytes
                    .split_inclusive(|byte| *byte == b'\n')
                    .filter(|line| line.len() > 1)
                    .flatten()
                    .copied()
                    .collect();
            }
            let after = self.seq;
            self.seq += memchr::memchr_iter(b'\n', &bytes).count() as Seq;
            if self.seq > after {
                return Some(Chunk { after, last: self.seq, bytes });
            }
        }
    }
}
