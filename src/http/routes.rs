//! Every route of the API. What is listed here is both served and put into the OpenAPI document.
//!
//! A handler's signature supplies its credential, query, body and response: see `Describe`. One that makes its own
//! `HttpResponse` has that described here.

use std::sync::LazyLock;

use actix_web::{HttpResponse, http::Method};

use super::{
    account, admin, ag_ui, agents, ai_sdk, chat, files, interactions, keys,
    openapi::{self, Route},
    probes, queue, stream_tokens, tenants, threads, tokens, turns, usage,
};
use crate::model::Receipt;

const GET: Method = Method::GET;
const POST: Method = Method::POST;
const PATCH: Method = Method::PATCH;
const DELETE: Method = Method::DELETE;
const SSE: &[&str] = &["text/event-stream"];

/// The OpenAPI document.
pub static DOCUMENT: LazyLock<String> =
    LazyLock::new(|| openapi::document(api().into_iter().chain(polled()).collect()));

#[rustfmt::skip]
pub fn api() -> Vec<Route> {
    vec![
        runs_turn(Route::new(POST, "/api/chat", chat::start, "Run a turn")),
        Route::new(GET, "/api/chat/replay/{turn}", chat::replay, "Read a turn's log, and follow it to its end")
            .header("Last-Event-ID", "Takes the place of `fromSeq`.")
            .streams()
            .sends(204, &[], "A reader of server-sent events has had the last line."),
        Route::new(GET, "/api/chat/running", chat::running, "Find a thread's running turn"),
        Route::new(GET, "/api/chat/interactions", interactions::list, "List the asks that wait for a person"),
        Route::new(POST, "/api/chat/interactions", interactions::answer, "Answer an ask"),

        Route::new(POST, "/api/chat/upload", files::upload, "Upload files"),
        Route::new(GET, "/api/files/{file}", files::download, "Download a file").sends(200, &["*/*"], "Its bytes."),
        Route::new(DELETE, "/api/files/{file}", files::remove, "Delete a file"),

        Route::new(GET, "/api/turns/{turn}", turns::receipt, "Get a turn's receipt")
            .header("Prefer", "With `wait=N`, it waits up to N seconds for the turn's end."),
        Route::new(POST, "/api/turns/{turn}/cancel", turns::cancel, "Stop a turn, and keep its partial answer")
            .answers::<Receipt>(200, "The turn has settled.")
            .answers::<Receipt>(202, "The turn has yet to settle."),

        Route::new(GET, "/api/threads", threads::list, "List threads"),
        Route::new(POST, "/api/threads", threads::create, "Make or import a thread"),
        Route::new(GET, "/api/threads/{thread}", threads::show, "Get a thread"),
        Route::new(PATCH, "/api/threads/{thread}", threads::label, "Change a thread's title or metadata"),
        Route::new(DELETE, "/api/threads/{thread}", threads::remove, "Delete a thread"),
        Route::new(GET, "/api/threads/{thread}/messages", threads::messages, "List a thread's messages"),
        Route::new(GET, "/api/threads/{thread}/queue", queue::list, "List a thread's queued turns"),
        Route::new(GET, "/api/threads/{thread}/stream", queue::stream, "Follow each turn of a thread").streams(),

        Route::new(GET, "/api/turns/{turn}/events", agents::events, "Read an agent's session events")
            .header("Last-Event-ID", "Takes the place of `fromSeq`.")
            .streams()
            .sends(204, &[], "A reader of server-sent events has had the last line."),
        runs_turn(Route::new(POST, "/api/threads/{thread}/compact", agents::compact, "Compact an agent's context")),
        Route::new(GET, "/api/threads/{thread}/goal", agents::goal, "Get a thread's latest goal"),
        runs_turn(Route::new(POST, "/api/threads/{thread}/goal", agents::set_goal, "Set a goal, and work on it")),
        runs_turn(Route::new(POST, "/api/threads/{thread}/goal/resume", agents::resume_goal, "Go on with a goal")),
        runs_turn(Route::new(POST, "/api/threads/{thread}/goal/drop", agents::drop_goal, "Give a goal up")),

        Route::new(POST, "/api/tokens", tokens::issue, "Issue a user token"),
        Route::new(POST, "/api/stream-tokens", stream_tokens::issue, "Issue a token for the URL of one stream"),
        Route::new(GET, "/api/me", account::me, "Ask who the caller is"),
        Route::new(GET, "/api/models", account::models, "List the models that the caller may use"),
        reports(Route::new(GET, "/api/usage", usage::own, "Sum the caller's ledger")),
        deletes(Route::new(DELETE, "/api/users/{user}", account::delete_user, "Delete a user's threads and files")),

        Route::new(POST, "/ai-sdk/chat", ai_sdk::post, "Run a turn for the Vercel AI SDK")
            .header("X-Reset-Step", "`true` if the client is of version 7, and so can take text back.")
            .sends(200, SSE, "A UI message stream."),
        Route::new(GET, "/ai-sdk/chat/{thread}/stream", ai_sdk::resume, "Replay a thread's last turn for the Vercel AI SDK")
            .header("X-Reset-Step", "As when a turn is run.")
            .sends(200, SSE, "A UI message stream.")
            .sends(204, &[], "There is nothing to replay."),
        Route::new(GET, "/ai-sdk/chat/{thread}/messages", ai_sdk::messages, "List a thread's messages for the Vercel AI SDK"),
        Route::new(POST, "/ag-ui", ag_ui::run, "Run or follow a turn for AG-UI").sends(200, SSE, "AG-UI's events."),

        Route::new(POST, "/admin/tenants", tenants::create, "Make a tenant"),
        Route::new(GET, "/admin/tenants", tenants::list, "List tenants"),
        Route::new(GET, "/admin/tenants/{tenant}", tenants::show, "Get a tenant"),
        Route::new(PATCH, "/admin/tenants/{tenant}", tenants::change, "Change a tenant's settings"),
        deletes(Route::new(DELETE, "/admin/tenants/{tenant}", tenants::remove, "Delete a tenant")),
        Route::new(POST, "/admin/tenants/{tenant}/suspend", tenants::suspend, "Suspend a tenant"),
        Route::new(POST, "/admin/tenants/{tenant}/resume", tenants::resume, "End a suspension"),
        Route::new(GET, "/admin/tenants/{tenant}/export", tenants::export, "Export a tenant")
            .sends(200, &["application/x-ndjson"], "Its threads, messages, receipts and ledger."),
        Route::new(POST, "/admin/tenants/{tenant}/keys", keys::create, "Make an API key"),
        Route::new(GET, "/admin/tenants/{tenant}/keys", keys::list, "List a tenant's API keys"),
        Route::new(POST, "/admin/tenants/{tenant}/keys/{key}/rotate", keys::rotate, "Replace an API key"),
        Route::new(DELETE, "/admin/tenants/{tenant}/keys/{key}", keys::revoke, "Revoke an API key"),
        reports(Route::new(GET, "/admin/usage", usage::all, "Sum the ledger across tenants")),
        Route::new(GET, "/admin/audit", admin::audit, "Read the audit log"),
        Route::new(GET, "/admin/nodes", admin::nodes, "List the nodes"),
        Route::new(GET, "/admin/turns", admin::turns, "List running turns"),
        Route::new(GET, "/admin/outbox", admin::undelivered, "List undelivered receipts"),
        Route::new(POST, "/admin/outbox/retry", admin::redeliver, "Send undelivered receipts again"),

        Route::new(GET, "/openapi.json", describe, "Get this document").sends(200, &["application/json"], "OpenAPI 3.1."),
    ]
}

fn reports(route: Route) -> Route {
    route.sends(200, &["text/csv"], "").answers::<usage::UsageReport>(200, "The sums, as JSON or CSV.")
}

fn deletes(route: Route) -> Route {
    route.answers::<account::Deletion>(200, "It is deleted.").answers::<account::Deletion>(202, "The deletion goes on.")
}

/// These are asked all day, and would bury the real requests in traces and metrics.
pub fn polled() -> Vec<Route> {
    vec![
        Route::new(GET, "/healthz", probes::live, "Ask whether the process answers"),
        Route::new(GET, "/readyz", probes::ready, "Ask whether the node takes new turns"),
        Route::new(GET, "/metrics", probes::metrics, "Get the metrics").sends(200, &["text/plain"], "For Prometheus."),
    ]
}

async fn describe() -> HttpResponse {
    HttpResponse::Ok().content_type("application/json").body(DOCUMENT.as_str())
}

fn runs_turn(route: Route) -> Route {
    route
        .header("Prefer", "With `respond-async`, the answer is a 202 as soon as the turn is admitted.")
        .streams()
        .answers::<chat::Admitted>(202, "The turn runs, or is queued.")
}
