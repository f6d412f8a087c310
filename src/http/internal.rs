//! What other nodes ask of a turn's owner. `cluster/relay.rs` makes the calls.

use actix_web::{FromRequest, HttpRequest, HttpResponse, dev::Payload, web::Data};
use bytes::Bytes;
use futures_util::{
    future::{Ready, ready},
    stream,
};
use tokio::time::timeout;

use super::{
    Answer, App,
    access::{app_of, bearer},
    chat::Cursor,
    extract::{Body, Query},
};
use crate::{
    cluster::{Item, RELAY_AUDIENCE, RELAY_KEEPALIVE, RelayPass, Subscription},
    model::{Code, Refusal, Reply, Scope, TurnId, json},
};

/// A call from another node, about one turn of this one.
pub struct Peer {
    app: Data<App>,
    scope: Scope,
    turn: TurnId,
}

impl FromRequest for Peer {
    type Error = Refusal;
    type Future = Ready<Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let app = app_of(request);
        ready(match bearer(request).and_then(|pass| app.cluster.tokens.verify(RELAY_AUDIENCE, pass)) {
            Some(RelayPass { node, tenant, turn }) if node == app.cluster.node() => {
                Ok(Self { app, scope: Scope::authenticated(tenant, None), turn })
            }
            _ => Err(Code::Unauthenticated.because("This route is for the other nodes.")),
        })
    }
}

pub async fn log(http: HttpRequest, Peer { app, scope, turn }: Peer, Query(cursor): Query<Cursor>) -> Answer {
    let feed = app.cluster.turns.feed(&scope, turn).ok_or_else(|| Refusal::not_found("turn"))?;
    let subscription = Subscription::new(app.cluster.clone(), scope, turn, cursor.seq(&http), feed).while_here();
    let lines = stream::try_unfold(subscription, async |mut subscription| {
        let bytes = match timeout(RELAY_KEEPALIVE, subscription.next()).await {
            Ok(Ok(Some(Item::Lines(lines)))) => lines.bytes,
            Ok(Ok(Some(Item::Heartbeat(_)))) | Err(_) => Bytes::from_static(b"\n"),
            // The mirror goes by the lines and not by how the body ends, so its connection can be kept.
            Ok(Ok(None) | Err(_)) => return Ok::<_, Refusal>(None),
        };
        Ok(Some((bytes, subscription)))
    });
    Ok(HttpResponse::Ok().content_type("application/x-ndjson").streaming(lines))
}

pub async fn cancel(Peer { app, turn, .. }: Peer) -> HttpResponse {
    app.cluster.turns.cancel(turn);
    HttpResponse::NoContent().finish()
}

pub async fn answer(Peer { app, scope, turn }: Peer, body: Body) -> Answer {
    app.cluster.turns.answer(&scope, turn, body.json().await?).await.ok_or_else(|| Refusal::not_found("turn"))??;
    Ok(HttpResponse::NoContent().finish())
}

pub async fn queue(Peer { app, scope, turn }: Peer) -> HttpResponse {
    app.cluster.turns.queue_changed(&scope, turn);
    HttpResponse::NoContent().finish()
}

/// A refusal travels as the response that the client is to get.
pub async fn steer(Peer { app, scope, turn }: Peer, body: Body) -> Answer {
    let taken = app.cluster.turns.steer(&scope, turn, body.json().await?).await.unwrap_or(Ok(false));
    let reply = |refusal: Refusal| match refusal.reply {
        Some(reply) => *reply,
        None => Reply { status: refusal.code.status(), body: json::to_value(&refusal) },
    };
    Ok(HttpResponse::Ok().json(taken.map_err(reply)))
}
