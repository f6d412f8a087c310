//! Every route of the OpenAPI document, with no credential, another tenant's and another user's.

use reqwest::Method;
use serde_json::{Value, json};

use super::key_id;
use crate::{
    files::{STORE_ALL, notes},
    support::{Api, World, api::Reply},
};

const SECRET: &str = "Ann's secret";

enum Rule {
    /// It shows no tenant's data.
    Public,
    /// Only the admin key gets past 401.
    Admin,
    /// With this query or body, the status for another tenant's key and another user's token. The owner's is a success.
    Tenant(&'static str, Value, [u16; 2]),
}

fn rule(operation: &str) -> Rule {
    use Rule::{Admin, Public, Tenant};
    let hidden = |query, body| Tenant(query, body, [404, 404]);
    // Another tenant gets a thread of its own under that id.
    let makes_thread = |body| Tenant("", body, [200, 404]);
    match operation {
        "GET /healthz" | "GET /readyz" | "GET /metrics" | "GET /openapi.json" => Public,
        _ if operation.contains(" /admin/") => Admin,
        "GET /api/chat/replay/{turn}"
        | "GET /api/files/{file}"
        | "DELETE /api/files/{file}"
        | "GET /api/turns/{turn}"
        | "GET /api/turns/{turn}/events"
        | "GET /api/threads/{thread}/goal"
        | "POST /api/turns/{turn}/cancel"
        | "GET /api/threads/{thread}"
        | "DELETE /api/threads/{thread}"
        | "GET /api/threads/{thread}/messages"
        | "GET /api/threads/{thread}/queue"
        | "GET /api/threads/{thread}/stream" => hidden("", Value::Null),
        "GET /api/chat/running" | "GET /api/chat/interactions" => hidden("?threadId={thread}", Value::Null),
        "POST /api/chat/interactions" => {
            hidden("", json!({ "threadId": "{thread}", "id": "a", "outcome": "declined" }))
        }
        "POST /api/threads/{thread}/compact"
        | "POST /api/threads/{thread}/goal/resume"
        | "POST /api/threads/{thread}/goal/drop" => hidden("", json!({})),
        "POST /api/threads/{thread}/goal" => Tenant("", json!({ "objective": "Hi" }), [400, 400]),
        "PATCH /api/threads/{thread}" => hidden("", json!({ "title": "Mine" })),
        "POST /api/chat" => makes_thread(json!({ "threadId": "{thread}", "content": "Hi", "ifBusy": "interrupt" })),
        "POST /ai-sdk/chat" => {
            let message = json!({ "id": "m", "role": "user", "parts": [{ "type": "text", "text": "Hi" }] });
            makes_thread(json!({ "id": "{thread}", "messages": [message], "ifBusy": "interrupt" }))
        }
        "POST /ag-ui" => {
            let (message, options) =
                (json!({ "id": "m", "role": "user", "content": "Hi" }), json!({ "ifBusy": "interrupt" }));
            makes_thread(
                json!({ "threadId": "{thread}", "runId": "r", "messages": [message], "forwardedProps": options }),
            )
        }
        "GET /ai-sdk/chat/{thread}/stream" => Tenant("", Value::Null, [204, 204]),
        "GET /ai-sdk/chat/{thread}/messages" => Tenant("", Value::Null, [200, 200]),
        "POST /api/stream-tokens" => hidden("", json!({ "turnId": "{turn}" })),
        "POST /api/threads" => makes_thread(json!({ "id": "{thread}" })),
        "GET /api/threads" | "GET /api/me" | "GET /api/models" | "GET /api/usage" | "POST /api/chat/upload" => {
            Tenant("", Value::Null, [200, 200])
        }
        "POST /api/tokens" => Tenant("", json!({ "userId": "{user}" }), [200, 403]),
        "DELETE /api/users/{user}" => Tenant("", Value::Null, [200, 403]),
        _ => panic!("{operation} has no rule. Add one that names Ann's thread, turn or file if the route can."),
    }
}

/// What stands for each `{name}` in a path or a body.
type Ids = [(&'static str, String); 6];

async fn send(api: &Api, method: &Method, target: &str, body: &Value, ids: &Ids) -> reqwest::Response {
    let fill = |text: &str| ids.iter().fold(text.to_owned(), |text, (name, id)| text.replace(name, id));
    let request = api.request(method.clone(), &fill(target));
    let request = match body {
        _ if target.ends_with("/upload") => request
            .header("content-type", "multipart/form-data; boundary=cut")
            .body("--cut\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a.txt\"\r\n\r\nA\r\n--cut--\r\n"),
        Value::Null => request,
        body => request.header("content-type", "application/json").body(fill(&body.to_string())),
    };
    request.send().await.unwrap()
}

/// Gives Ann a thread with a settled turn, and a running one that waits for her answer. She also has a file.
async fn furnish(world: &World, tenant: &str) -> (Api, Ids) {
    let key = world.node.tenant(tenant).await;
    let ann = key.with_header("x-user-id", "ann");
    ann.say("t", "Hi").await.finish().await;
    let mut running = ann.say("t", SECRET).await;
    running.until("interaction").await;
    let file = notes(&ann).await["id"].as_str().unwrap().to_owned();
    let ids = [
        ("{thread}", "t".into()),
        ("{turn}", running.turn),
        ("{file}", file),
        ("{user}", "ann".into()),
        ("{tenant}", tenant.into()),
        ("{key}", key_id(&key).into()),
    ];
    (key, ids)
}

#[actix_web::test]
async fn no_route_shows_or_changes_what_is_someone_elses() {
    let world @ World { node, product, .. } = &World::with(STORE_ALL).await;
    product.always("/control", json!({}));
    product.on("/turn", async |call| {
        if call.body["prompt"] != SECRET {
            return call.text("Hello").done();
        }
        let ask = json!({ "id": "a", "title": SECRET, "answerSpec": { "fields": [{ "type": "text", "name": "n", "label": "N" }] } });
        call.text(SECRET).send(json!({ "type": "interaction", "data": { "request": ask } }));
        std::future::pending().await
    });
    let (nobody, admin) = (Api::new(&node.url, ""), node.admin());
    let document = nobody.get("/openapi.json").await.expect(200);
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, item)| item.as_object().unwrap().keys().map(move |method| (method, path)));

    for (n, (method, path)) in operations.enumerate() {
        let method: Method = method.to_uppercase().parse().unwrap();
        let operation = format!("{method} {path}");
        let (query, body, statuses) = match rule(&operation) {
            Rule::Public => continue,
            Rule::Admin => ("", Value::Null, [401, 401]),
            Rule::Tenant(query, body, statuses) => (query, body, statuses),
        };
        let (target, is_admins) = (format!("{path}{query}"), statuses == [401, 401]);
        let (key, ids) = furnish(world, &format!("owner-{n}")).await;
        let ask = async |api: &Api, ids: &Ids| Reply::read(send(api, &method, &target, &body, ids).await).await;
        let state = async || {
            let file = key.get(&format!("/api/files/{}", ids[2].1)).await.expect(200);
            let queue = key.get("/api/threads/t/queue").await.expect(200);
            (key.get("/api/threads/t/messages").await.expect(200), queue, file)
        };
        let before = state().await;

        let forged = Api::new(&node.url, &format!("turnd_{}_{}", key_id(&key), "0".repeat(48)));
        for stranger in [&nobody, &forged, if is_admins { &key } else { &admin }] {
            assert_eq!(ask(stranger, &ids).await.status, 401, "{operation}");
        }
        let strangers = [node.tenant(&format!("other-{n}")).await, key.token_for("bob").await];
        for (stranger, status) in strangers.iter().zip(statuses) {
            let reply = ask(stranger, &ids).await;
            let text = reply.body.to_string();
            assert_eq!(reply.status, status, "{operation}: {text}");
            assert!([SECRET, "\"ann\"", &ids[1].1].iter().all(|hers| !text.contains(hers)), "{operation}: {text}");
            if statuses[0] == statuses[1] && (status != 200 || target.contains('{')) {
                let unknown = ids.clone().map(|(name, _)| (name, uuid::Uuid::now_v7().to_string()));
                assert_eq!(reply.body, ask(stranger, &unknown).await.body, "{operation} tells that it exists");
            }
        }
        assert_eq!(state().await, before, "{operation} let a stranger make a change");

        // The request itself was sound.
        let status = send(if is_admins { &admin } else { &key }, &method, &target, &body, &ids).await.status();
        // This node has no agent, so the omp suite sends the commands that succeed.
        let is_command = method == Method::POST && (path.contains("/goal") || path.ends_with("/compact"));
        assert!(status.is_success() || ((is_admins || is_command) && status == 400), "{operation}: {status}");
    }
}
