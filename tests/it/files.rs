//! Uploads: what is inlined, what is stored, whose it is, and when it goes.

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Database, Node, Product, World, api::Reply, assert_has, eventually};

/// Makes every file of more than a few bytes a stored one.
pub const STORE_ALL: &str = "[limits]\ninline_url_bytes = 40\n";
const NOTES: &[u8] = b"Notes that are too long to be inlined.";

/// Each file is a name, a type and its bytes.
async fn upload(api: &Api, files: &[(&str, &str, &[u8])]) -> Reply {
    let mut form = b"--cut\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nnot a file\r\n".to_vec();
    for (name, kind, bytes) in files {
        let head = format!("Content-Disposition: form-data; name=\"f\"; filename=\"{name}\"\r\nContent-Type: {kind}");
        form.extend([b"--cut\r\n", head.as_bytes(), b"\r\n\r\n", bytes, b"\r\n"].concat());
    }
    form.extend(b"--cut--\r\n");
    send(api, form).await
}

async fn send(api: &Api, form: Vec<u8>) -> Reply {
    let request =
        api.request(Method::POST, "/api/chat/upload").header("content-type", "multipart/form-data; boundary=cut");
    Reply::read(request.body(form).send().await.unwrap()).await
}

pub async fn notes(api: &Api) -> Value {
    upload(api, &[("notes.txt", "text/plain", NOTES)]).await.expect(200)["files"][0].take()
}

fn address(file: &Value) -> String {
    format!("/api/files/{}", file["id"].as_str().unwrap())
}

pub fn turn_with(thread: &str, file: &Value) -> Value {
    json!({ "threadId": thread, "content": "Read this", "parts": [file["part"]] })
}

fn data_url(kind: &str, bytes: &[u8]) -> String {
    format!("data:{kind};base64,{}", STANDARD.encode(bytes))
}

#[actix_web::test]
async fn whatever_an_upload_accepts_a_turn_accepts() {
    let World { api, product, database, .. } = &World::with("[limits]\nrequest_bytes = \"6 MiB\"").await;
    product.echo();
    let (largest, larger) = (vec![7; 716_800], vec![8; 716_801]);
    let png = ("a.png", "image/png", &largest[..]);
    let files = upload(api, &[("b.png", "image/png", &larger), png, png, png]).await.expect(200)["files"].take();
    // The third of that size would leave no room for the longest text.
    assert_has(&files, json!([{ "inline": false }, { "inline": true }, { "inline": true }, { "inline": false }]));
    assert_has(&files[1], json!({ "name": "a.png", "size": 716_800, "part": { "type": "image", "path": null } }));
    assert_eq!(database.count("files").await, 2);

    let parts: Vec<_> = files.as_array().unwrap().iter().map(|file| &file["part"]).collect();
    assert_eq!(api.chat(json!({ "threadId": "t", "parts": parts })).await.finish().await, "complete");
    let prompt = product.calls("/turn")[0]["prompt"].take();
    for (at, bytes) in [&larger, &largest, &largest, &largest].into_iter().enumerate() {
        assert!(prompt[at]["url"] == data_url("image/png", bytes), "file {at} differs");
    }
    assert_eq!(api.messages("t").await[0]["parts"][1], files[0]["part"]);
}

#[actix_web::test]
async fn names_are_made_plain_and_a_download_is_never_a_page() {
    let World { api, .. } = &World::with(STORE_ALL).await;
    let long = "n".repeat(200);
    let names = [
        ("../../a.txt", "a.txt"),
        ("C:\\\\docs\\\\b.txt", "b.txt"),
        ("..env", "_env"),
        ("résumé final.pdf", "r_sum_final.pdf"),
        ("folder/", "file"),
        (&long, &long[..120]),
    ];
    let page = b"<script>alert('a page')</script>";
    let files = upload(api, &names.map(|(name, _)| (name, "text/html; charset=utf-8", &page[..]))).await.expect(200);
    for (file, (_, name)) in files["files"].as_array().unwrap().iter().zip(names) {
        let path = format!("/uploads/{}-{name}", file["id"].as_str().unwrap());
        assert_eq!(file["part"], json!({ "type": "file", "filename": name, "mediaType": "text/html", "path": path }));
    }

    let download = api.get(&address(&files["files"][0])).await;
    assert_eq!(download.headers["content-type"], "application/octet-stream");
    assert_eq!(download.headers["content-disposition"], "attachment; filename=\"a.txt\"");
    assert_eq!(download.headers["x-content-type-options"], "nosniff");
    assert_eq!(download.expect(200).as_str().unwrap().as_bytes(), page);
}

#[actix_web::test]
async fn a_refused_upload_names_its_cause_and_keeps_none_of_its_files() {
    let World { api, database, .. } = &World::with(&format!("{STORE_ALL}files = 2\nfile_bytes = 100")).await;
    let (good, large) = (("a", "text/plain", &[b'a'; 100][..]), ("b", "text/plain", &[b'b'; 101][..]));
    assert!(upload(api, &[good, large]).await.refused(413, "FILE_TOO_LARGE").contains("limits.file_bytes"));
    assert!(upload(api, &[good; 3]).await.refused(413, "FILE_TOO_LARGE").contains("limits.files"));
    upload(api, &[]).await.refused(400, "INVALID_UPLOAD");
    upload(api, &[("", "application/octet-stream", b"")]).await.refused(400, "INVALID_UPLOAD");
    api.post("/api/chat/upload", json!({})).await.refused(400, "INVALID_UPLOAD");
    let cut_off = b"--cut\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a\"\r\n\r\nhalf of a fi";
    send(api, cut_off.into()).await.refused(400, "INVALID_UPLOAD");
    upload(&Api::new(&api.url, ""), &[good]).await.refused(401, "auth.unauthenticated");
    assert_eq!(database.count("files").await, 0);
    upload(api, &[good; 2]).await.expect(200);
}

#[actix_web::test]
async fn a_part_names_only_the_callers_own_upload_and_no_url_to_fetch() {
    let World { api, product, node, .. } = &World::with(STORE_ALL).await;
    product.echo();
    let ann = api.token_for("ann").await;
    let file = notes(&ann).await;
    for stranger in [api.token_for("bob").await, node.tenant("other").await] {
        stranger.get(&address(&file)).await.refused(404, "NOT_FOUND");
        stranger.call(Method::DELETE, &address(&file), None).await.refused(404, "NOT_FOUND");
        stranger.post("/api/chat", turn_with("t", &file)).await.refused(400, "INVALID_CHAT_TURN");
    }
    let naming = |key: &str, value: &str| json!({ "threadId": "t", "parts": [{ "type": "image", key: value }] });
    let renamed = format!("{}/../other.txt", file["part"]["path"].as_str().unwrap());
    for (key, value) in [("path", "/srv/notes.txt"), ("path", &renamed), ("url", &product.url)] {
        ann.post("/api/chat", naming(key, value)).await.refused(400, "INVALID_CHAT_TURN");
    }
    ann.post("/api/chat", naming("url", &product.url.replace("http", "https"))).await.refused(403, "FORBIDDEN");
    assert!(product.calls("/turn").is_empty());

    api.get(&address(&file)).await.expect(200);
    assert_eq!(ann.chat(turn_with("t", &file)).await.finish().await, "complete");
    // The product may put a file of its own into a user's thread.
    assert_eq!(api.chat(turn_with("t", &notes(api).await)).await.finish().await, "complete");
    assert_eq!(product.calls("/turn")[1]["prompt"][1]["url"], data_url("text/plain", NOTES));
}

#[actix_web::test]
async fn the_history_gets_its_newest_files_and_goes_on_without_a_deleted_one() {
    let World { api, product, .. } = &World::with(&format!("{STORE_ALL}history_bytes = 20000")).await;
    product.echo();
    let (old, new) = ([b'o'; 9000], [b'n'; 9000]);
    let files =
        upload(api, &[("old", "text/plain", &old), ("new", "text/plain", &new)]).await.expect(200)["files"].take();
    for at in 0..2 {
        api.chat(turn_with("t", &files[at])).await.finish().await;
    }
    let urls_in_history = async || {
        assert_eq!(api.say("t", "And?").await.finish().await, "complete");
        let history = product.calls("/turn").pop().unwrap()["priorMessages"].take();
        [0, 2].map(|at| history[at]["parts"][1]["url"].as_str().map(String::from))
    };
    assert_eq!(urls_in_history().await, [None, Some(data_url("text/plain", &new))]);
    api.call(Method::DELETE, &address(&files[1]), None).await.expect(200);
    api.get(&address(&files[1])).await.refused(404, "NOT_FOUND");
    assert_eq!(urls_in_history().await, [Some(data_url("text/plain", &old)), None]);
}

#[actix_web::test]
async fn a_steering_message_brings_its_file_to_this_turn_and_the_next() {
    let World { api, product, .. } = &World::with(STORE_ALL).await;
    product.always("/control", json!({}));
    let (mut stream, call) = (api.say("t", "Hi").await, product.turn().await);
    let mut steer = turn_with("t", &notes(api).await);
    steer["ifBusy"] = "steer".into();
    api.with_header("prefer", "respond-async").post("/api/chat", steer).await.expect(202);
    let url = data_url("text/plain", NOTES);
    assert_eq!(product.calls("/control")[0]["prompt"][1]["url"], url);
    call.text("Read").done();
    stream.finish().await;

    api.say("t", "And?").await;
    assert_eq!(product.turn().await.body["priorMessages"][1]["parts"][0]["files"][0]["url"], url);
}

#[actix_web::test]
async fn a_turn_fails_if_its_file_is_deleted_before_it_begins() {
    let World { api, product, .. } =
        &World::with(&format!("{STORE_ALL}[hooks]\nbefore_turn = \"{{product}}/before\"")).await;
    let file = notes(api).await;
    let (mut stream, hook) = (api.chat(turn_with("t", &file)).await, product.next("/before").await);
    assert_eq!(hook.body["data"]["prompt"][1], file["part"]);
    api.call(Method::DELETE, &address(&file), None).await.expect(200);
    hook.reply(200, json!({}));
    assert_eq!(stream.until("error").await["data"]["code"], "FILE_MISSING");
}

#[actix_web::test]
async fn deleting_a_thread_deletes_the_files_that_only_it_used() {
    let World { api, product, database, .. } = &World::with(STORE_ALL).await;
    product.echo();
    let (own, shared) = (notes(api).await, notes(api).await);
    for file in [&own, &shared] {
        api.chat(turn_with("a", file)).await.finish().await;
    }
    let import = json!({ "id": "b", "messages": [{ "role": "user", "parts": [shared["part"]] }] });
    api.post("/api/threads", import).await.expect(200);

    api.call(Method::DELETE, "/api/threads/a", None).await.expect(200);
    api.get(&address(&own)).await.refused(404, "NOT_FOUND");
    api.get(&address(&shared)).await.expect(200);
    api.call(Method::DELETE, "/api/threads/b", None).await.expect(200);
    assert_eq!(database.count("files").await, 0);
}

#[actix_web::test]
async fn an_upload_that_no_message_names_expires() {
    let World { api, product, database, .. } = &World::with(&format!("{STORE_ALL}[files]\nunused_for = \"10s\"")).await;
    product.echo();
    let (used, _unused, refused) = (notes(api).await, notes(api).await, notes(api).await);
    let keyed = |file| json!({ "threadId": "t", "turnId": "key", "parts": [Value::clone(file)["part"]] });
    api.chat(keyed(&used)).await.finish().await;
    api.post("/api/chat", keyed(&refused)).await.refused(409, "TURN_ID_REUSED");

    database.sql.batch_execute("UPDATE files SET due_at = due_at - interval '10s'").await.unwrap();
    eventually("the sweeper", async || (database.count("files WHERE due_at IS NOT NULL").await == 0).then_some(()))
        .await;
    assert_eq!(database.count("files").await, 1);
    api.get(&address(&used)).await.expect(200);
}

#[actix_web::test]
async fn an_object_is_removed_by_the_next_node_if_this_one_dies_first() {
    let (database, product, bucket) = (Database::create().await, Product::start(), Product::start());
    let config = product.config(&format!("{STORE_ALL}[files]\ns3_url = \"s3://chat/kept\"\nunused_for = \"10s\""));
    let env = [
        ("AWS_ACCESS_KEY_ID", "a-test-key"),
        ("AWS_SECRET_ACCESS_KEY", "a-test-secret"),
        ("AWS_ENDPOINT", &bucket.url),
        ("AWS_ALLOW_HTTP", "true"),
    ];
    let mut node = Node::start_with(&database.url, &config, &env).await;
    let api = node.tenant("acme").await;
    let refuse_the_object = async {
        let row = async || database.sql.query_opt("SELECT id::text FROM files", &[]).await.unwrap();
        let key = format!("/chat/kept/acme/{}", eventually("the file's row", row).await.get::<_, &str>(0));
        bucket.next(&key).await.reply(403, json!("denied"));
        key
    };
    let (reply, key) = tokio::join!(upload(&api, &[("a", "text/plain", NOTES)]), refuse_the_object);
    assert!(!reply.refused(503, "STORAGE_UNAVAILABLE").contains("127.0.0.1"));

    let _unanswered = bucket.next(&key).await;
    node.kill();
    let later = "UPDATE files SET due_at = due_at - interval '5min', created_at = created_at - interval '5min'";
    database.sql.batch_execute(later).await.unwrap();
    let _node = Node::start_with(&database.url, &config, &env).await;
    let removal = bucket.next(&key).await;
    assert_eq!(database.count("files WHERE deleted").await, 1);
    removal.reply(200, json!({}));
    eventually("the row to go", async || (database.count("files").await == 0).then_some(())).await;
}
