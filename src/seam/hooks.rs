//! The seams as signed HTTP calls, for products in other languages.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::{
    AccessRequest, Authorize, BeforeTurn, ContextGate, Gate, Grant, Redactor, Seams, Signer, TransformFinalText,
    TurnComplete,
};
use crate::{
    config::Config,
    model::{
        Code, Message, Object, Params, Part, Prompt, Receipt, Reply, Status, TurnInfo, TurnInput, TurnRequest, json,
    },
};

/// Fills each seam that `[hooks]` names.
pub(crate) fn install(seams: &mut Seams, config: &Config, redactor: &Redactor) -> Result<()> {
    let hooks = &config.hooks;
    let signer = Signer::from_config(hooks)?;
    let mut any = false;
    let mut hook = |name, url: &Option<Url>, filled: bool| {
        let Some(url) = url.clone() else { return Ok(None) };
        ensure!(matches!(url.scheme(), "http" | "https"), "hooks.{name} must begin with http:// or https://");
        ensure!(!filled, "hooks.{name} is set, but the program fills that seam itself; remove one of the two");
        any = true;
        let limit = config.limits.request_bytes;
        Ok(Some(Arc::new(Hook { name, url, signer: signer.clone(), redactor: redactor.clone(), limit })))
    };
    if let Some(hook) = hook("authorize", &hooks.authorize, seams.authorize.is_some())? {
        seams.authorize = Some(hook);
    }
    if let Some(hook) = hook("context_gate", &hooks.context_gate, seams.context_gate.is_some())? {
        seams.context_gate = Some(hook);
    }
    if let Some(hook) = hook("before_turn", &hooks.before_turn, seams.before_turn.is_some())? {
        seams.before_turn = Some(hook);
    }
    if let Some(hook) = hook("transform_final_text", &hooks.transform_final_text, seams.transform.is_some())? {
        seams.transform = Some(hook);
    }
    if let Some(hook) = hook("turn_complete", &hooks.turn_complete, seams.turn_complete.is_some())? {
        seams.turn_complete = Some(hook);
    }
    if any && hooks.secret_env.is_none() {
        tracing::warn!("hooks are not signed, so their receiver cannot tell who calls it; set hooks.secret_env");
    }
    Ok(())
}

struct Hook {
    /// Its key under `[hooks]`, and the `type` of its calls.
    name: &'static str,
    url: Url,
    signer: Signer,
    redactor: Redactor,
    limit: usize,
}

impl Hook {
    /// Errors name the setting and never the URL, which may hold a credential.
    async fn send(&self, id: Uuid, timestamp: Timestamp, data: &Value) -> Result<reqwest::Response> {
        let body = json::to_vec(&json!({ "type": self.name, "timestamp": timestamp, "data": data }));
        let sent = self.signer.post(&self.url, &format!("msg_{}", id.simple()), body).send().await;
        let response =
            sent.map_err(reqwest::Error::without_url).with_context(|| format!("cannot reach hooks.{}", self.name))?;
        ensure!(response.status().is_success(), "hooks.{} answered {}", self.name, response.status());
        Ok(response)
    }

    /// Sends `data`, and has `read` make sense of the answer. An empty body counts as `{}`.
    async fn ask<T>(&self, data: &Value, read: impl FnOnce(Answer) -> Result<T>) -> Result<T> {
        let mut response = self.send(Uuid::now_v7(), Timestamp::now(), data).await?;
        let answer = async {
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
                let limit = self.limit;
                ensure!(body.len() + chunk.len() <= limit, "it is over the limit of {limit} (limits.request_bytes)");
                body.extend_from_slice(&chunk);
            }
            let object = if body.is_empty() { Ok(Object::new()) } else { json::parse(&body) };
            read(Answer(object.map_err(|why| anyhow!("it is not a JSON object: {why}"))?))
        };
        answer.await.with_context(|| format!("cannot use the answer of hooks.{}", self.name))
    }

    /// The request without its files' bytes, and with the user's text masked.
    fn body(&self, request: &TurnRequest) -> Value {
        let mut request = request.clone();
        for file in request.parts.iter_mut().filter_map(Part::file_mut) {
            file.url.take_if(|url| !url.starts_with("https:"));
        }
        self.redactor.parts(&mut request.parts);
        let mentions = request.mentions.iter_mut().flat_map(|mention| [&mut mention.path, &mut mention.name]);
        mentions.chain([&mut request.content]).chain(&mut request.system).for_each(|text| self.redactor.text(text));
        request.metadata.iter_mut().chain([&mut request.extra]).for_each(|object| self.redactor.object(object));
        json::to_value(&request)
    }

    fn masked(&self, prompt: &Prompt) -> Prompt {
        let mut prompt = prompt.clone();
        match &mut prompt {
            Prompt::Text(text) => self.redactor.text(text),
            Prompt::Parts(parts) => self.redactor.parts(parts),
        }
        prompt
    }

    /// Puts the real prompt, or its real parts, back where the hook only echoed the masked ones.
    fn unmasked(&self, answered: Prompt, real: &Prompt) -> Prompt {
        match (answered, self.masked(real), real) {
            (answered, shown, _) if answered == shown => real.clone(),
            (Prompt::Parts(parts), Prompt::Parts(shown), Prompt::Parts(real)) if shown.len() == real.len() => {
                let restore = |part| shown.iter().position(|shown| *shown == part).map_or(part, |at| real[at].clone());
                Prompt::Parts(parts.into_iter().map(restore).collect())
            }
            (Prompt::Text(text), shown, _) if text == shown.text() => Prompt::Text(real.text()),
            (answered, ..) => answered,
        }
    }

    fn turn_data(&self, turn: &TurnInfo, input: &TurnInput) -> Value {
        let data = with(json::to_value(turn), json::to_value(input));
        with(data, json!({ "prompt": self.masked(&input.prompt), "body": self.body(&turn.request) }))
    }
}

/// One object with the keys of another laid over it.
fn with(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

/// The keys of an answer that have not been read yet.
struct Answer(Object);

impl Answer {
    /// `None` if the key is absent. To tell `null` from that, take an `Option`.
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.0.shift_remove(key).map(serde_path_to_error::deserialize);
        value.transpose().map_err(|error| anyhow!("`{key}` is not valid: {error}"))
    }

    /// `None` if the key is absent or `null`.
    fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.take(key).map(Option::flatten)
    }

    fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.with_context(|| format!("it has no `{key}`"))
    }

    /// The response that goes with a refusal.
    fn reply(&mut self) -> Result<Reply> {
        let Some(reply) = self.optional::<Reply>("response")? else {
            let refusal = Code::Forbidden.because("The product refused the request.");
            return Ok(Reply { status: refusal.code.status(), body: json::to_value(&refusal) });
        };
        ensure!((200..=599).contains(&reply.status), "`response.status` must be from 200 to 599");
        Ok(reply)
    }

    /// A misspelt key must not pass for an absent one: without `userId`, a grant reaches the whole tenant. Keys of
    /// the call's own `data` may come back.
    fn finish(self, data: &Value) -> Result<()> {
        match self.0.keys().find(|key| data.get(key).is_none()) {
            Some(key) => bail!("it has the unknown key `{key}`"),
            None => Ok(()),
        }
    }
}

#[async_trait(?Send)]
impl Authorize for Hook {
    async fn authorize(&self, request: &AccessRequest<'_>) -> Result<Result<Grant, Reply>> {
        let data = json::to_value(&AccessRequest { body: None, ..request.clone() });
        let data = with(data, json!({ "body": request.body.map(|body| self.body(body)) }));
        let read = |mut answer: Answer| {
            if !answer.required::<bool>("ok")? {
                return answer.reply().map(Err);
            }
            let grant = Grant {
                tenant_id: answer.optional("tenantId")?,
                user_id: answer.optional("userId")?,
                context: answer.take("context")?.unwrap_or_default(),
                skip_user_message: answer.optional("insertUserMessage")? == Some(false),
            };
            answer.finish(&data).map(|()| Ok(grant))
        };
        self.ask(&data, read).await
    }
}

#[async_trait(?Send)]
impl ContextGate for Hook {
    async fn gate(&self, turn: &TurnInfo, input: &TurnInput) -> Result<Gate> {
        let read = |mut answer: Answer| match answer.required("proceed")? {
            Value::Bool(true) => Ok(Gate::Proceed),
            Value::Bool(false) => answer.reply().map(Gate::Stop),
            word if word == "handoff" => answer.reply().map(Gate::Handoff),
            _ => bail!("`proceed` must be true, false or \"handoff\""),
        };
        self.ask(&self.turn_data(turn, input), read).await
    }
}

#[async_trait(?Send)]
impl BeforeTurn for Hook {
    async fn before_turn(&self, turn: &TurnInfo, input: &mut TurnInput) -> Result<()> {
        let data = self.turn_data(turn, input);
        let read = |mut answer: Answer| {
            if let Some(prompt) = answer.optional("prompt")? {
                input.prompt = self.unmasked(prompt, &input.prompt);
            }
            let listed = answer.0.get("priorMessages").and_then(Value::as_array);
            if let Some(at) = listed.and_then(|all| all.iter().position(|message| message.get("role").is_none())) {
                bail!("`priorMessages[{at}]` has no `role`");
            }
            if let Some(messages) = answer.optional("priorMessages")? {
                input.prior_messages = messages;
                input.prior_messages.iter_mut().for_each(Message::complete);
            }
            if let Some(params) = answer.optional::<Params>("params")? {
                params.check().map_err(|why| anyhow!("params.{why}"))?;
                input.params = params.or(&input.params);
            }
            if let Some(system) = answer.take("system")? {
                input.system = system;
            }
            if let Some(context) = answer.take("context")? {
                input.context = context;
            }
            answer.finish(&data)
        };
        self.ask(&data, read).await
    }
}

#[async_trait(?Send)]
impl TransformFinalText for Hook {
    async fn transform(&self, turn: &TurnInfo, text: &str) -> Result<String> {
        let mut text = text.to_owned();
        self.redactor.text(&mut text);
        let data = with(json::to_value(turn), json!({ "context": turn.context, "text": text }));
        self.ask(&data, |mut answer| answer.required("text")).await
    }
}

#[async_trait(?Send)]
impl TurnComplete for Hook {
    async fn turn_complete(&self, receipt: &Receipt) -> Result<()> {
        let mut receipt = receipt.clone();
        self.redactor.receipt(&mut receipt);
        let reason = receipt.error.as_ref().map(|error| &error.message);
        let outcome = json!({ "failed": receipt.status == Status::Error, "failureReason": reason });
        // The time of the settlement, so that every delivery has the same body.
        let settled = receipt.started_at.checked_add(SignedDuration::from_millis(receipt.duration_ms.try_into()?))?;
        self.send(receipt.turn_id.0, settled, &with(json::to_value(&receipt), outcome)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use actix_web::{App, HttpRequest, HttpResponse, HttpServer, http::StatusCode, rt::System, web};
    use parking_lot::Mutex;

    use super::*;
    use crate::{
        model::{Role, TurnId},
        seam::Intent,
    };

    /// A product that gives the answer that it is told to, and keeps each call's `webhook-id` and body.
    #[derive(Default)]
    struct Product {
        answer: Mutex<(u16, String)>,
        calls: Mutex<Vec<(String, Value)>>,
    }

    impl Product {
        fn says(&self, answer: impl ToString) {
            *self.answer.lock() = (200, answer.to_string());
        }

        fn data(&self) -> Value {
            self.calls.lock().last().unwrap().1["data"].clone()
        }
    }

    async fn receive(product: web::Data<Product>, request: HttpRequest, body: web::Json<Value>) -> HttpResponse {
        let id = request.headers().get("webhook-id").unwrap().to_str().unwrap();
        product.calls.lock().push((id.into(), body.0));
        let (status, body) = product.answer.lock().clone();
        HttpResponse::build(StatusCode::from_u16(status).unwrap()).body(body)
    }

    fn installed(url: &str) -> Result<Seams> {
        let names = ["authorize", "context_gate", "before_turn", "transform_final_text", "turn_complete"];
        let hooks = names.map(|name| format!("{name} = '{url}'\n")).concat();
        let config = Config::parse(&format!("[limits]\nrequest_bytes = 2000\n[redaction]\n[hooks]\n{hooks}"))?;
        let mut seams = Seams::default();
        install(&mut seams, &config, &Redactor::from_config(config.redaction.as_ref())?).map(|()| seams)
    }

    fn with_product(test: impl AsyncFnOnce(Seams, &Product)) {
        System::new().block_on(async {
            let product = web::Data::new(Product::default());
            let shared = product.clone();
            let server = HttpServer::new(move || App::new().app_data(shared.clone()).default_service(web::to(receive)));
            let server = server.workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
            let seams = installed(&format!("http://me:hush@{}/?key=hush", server.addrs()[0])).unwrap();
            let server = server.run();
            let handle = server.handle();
            actix_web::rt::spawn(server);
            test(seams, &product).await;
            handle.stop(false).await;
        });
    }

    fn turn() -> (TurnInfo, TurnInput) {
        let file = json!({ "type": "file", "filename": "a.txt", "url": "data:text/plain,hello" });
        let body = json!({ "threadId": "t", "content": "I am a@example.com", "parts": [file], "metadata": { "to": "a@example.com" } });
        let request: TurnRequest = serde_json::from_value(body).unwrap();
        let input = TurnInput { prompt: request.prompt(), system: Some("Be kind.".into()), ..TurnInput::default() };
        let turn = TurnInfo {
            execution_id: "acme:t:0".into(),
            turn_id: TurnId::generate(),
            tenant_id: "acme".parse().unwrap(),
            user_id: None,
            thread_id: request.thread_id.clone(),
            turn_index: 0,
            user_message_id: None,
            started_at: Timestamp::now(),
            request,
            context: json!({ "plan": "pro" }),
        };
        (turn, input)
    }

    fn assert_fails<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
        let error = format!("{:#}", result.unwrap_err());
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }

    #[test]
    fn only_a_clear_yes_lets_a_request_in() {
        with_product(async |seams, product| {
            let (turn, _) = turn();
            let request = AccessRequest {
                intent: Intent::Turn,
                method: "POST",
                path: "/api/chat",
                headers: [("cookie", "sid=1")].into(),
                tenant_id: None,
                user_id: None,
                thread_id: None,
                turn_id: None,
                body: Some(&turn.request),
            };
            let hook = seams.authorize.unwrap();
            product.says(
                json!({ "ok": true, "tenantId": "acme", "userId": "u", "context": 1, "insertUserMessage": false }),
            );
            let grant = hook.authorize(&request).await.unwrap().unwrap();
            assert_eq!(
                (grant.user_id.unwrap().as_str(), grant.context, grant.skip_user_message),
                ("u", json!(1), true)
            );
            assert_eq!(product.data()["headers"]["cookie"], "sid=1");
            assert_eq!(product.data()["body"]["content"], "I am [REDACTED:email]");

            for (answer, status) in [(r#"{"ok":false}"#, 403), (r#"{"ok":false,"response":{"status":402}}"#, 402)] {
                product.says(answer);
                assert_eq!(hook.authorize(&request).await.unwrap().unwrap_err().status, status);
            }
            for (answer, cause) in [
                ("", "no `ok`"),
                ("[true]", "not a JSON object"),
                ("OK", "not a JSON object"),
                (r#"{"ok":"true"}"#, "`ok` is not valid"),
                (r#"{"ok":true,"user_id":"u"}"#, "unknown key `user_id`"),
                (r#"{"ok":true,"userId":""}"#, "`userId` is not valid"),
                (r#"{"ok":false,"response":{"status":101}}"#, "from 200 to 599"),
                (&" ".repeat(2001), "limits.request_bytes"),
            ] {
                product.says(answer);
                assert_fails(hook.authorize(&request).await, cause);
            }
            *product.answer.lock() = (302, r#"{"ok":true}"#.into());
            assert_fails(hook.authorize(&request).await, "hooks.authorize answered 302");
        });
    }

    #[test]
    fn the_gate_sees_a_masked_turn_and_has_three_answers() {
        with_product(async |seams, product| {
            let ((turn, input), hook) = (turn(), seams.context_gate.unwrap());
            let reply = Reply { status: 200, body: json!("later") };
            for (proceed, gate) in [
                (json!(true), Gate::Proceed),
                (json!(false), Gate::Stop(reply.clone())),
                (json!("handoff"), Gate::Handoff(reply.clone())),
            ] {
                product.says(json!({ "proceed": proceed, "response": reply }));
                assert_eq!(hook.gate(&turn, &input).await.unwrap(), gate);
            }
            let data = product.data();
            assert_eq!((&data["executionId"], &data["system"]), (&json!("acme:t:0"), &json!("Be kind.")));
            assert_eq!(data["body"]["parts"], json!([{ "type": "file", "filename": "a.txt" }]));
            assert!(!data.to_string().contains("example.com"), "{data}");
            product.says(r#"{"proceed":"yes"}"#);
            assert_fails(hook.gate(&turn, &input).await, "`proceed` must be");
        });
    }

    #[test]
    fn before_turn_changes_what_it_names_and_an_echo_changes_nothing() {
        with_product(async |seams, product| {
            let ((turn, mut input), hook) = (turn(), seams.before_turn.unwrap());
            let before = json::to_value(&input);
            product.says("");
            hook.before_turn(&turn, &mut input).await.unwrap();
            product.says(product.data());
            hook.before_turn(&turn, &mut input).await.unwrap();
            assert_eq!(json::to_value(&input), before);

            let prompt = [json!(Part::text("Facts. ")), product.data()["prompt"][0].clone()];
            let prior = json!([{ "role": "assistant", "content": "Hi" }]);
            product.says(json!({ "prompt": prompt, "system": null, "priorMessages": prior, "params": { "topP": 1 } }));
            hook.before_turn(&turn, &mut input).await.unwrap();
            assert_eq!(input.prompt.text(), "Facts. I am a@example.com");
            assert_eq!((&input.system, input.params.top_p), (&None, Some(1.0)));
            assert_eq!(input.prior_messages, [Message::plain(Role::Assistant, "Hi")]);

            for (answer, cause) in [
                (r#"{"promt":"a"}"#, "unknown key `promt`"),
                (r#"{"prompt":1}"#, "`prompt` is not valid"),
                (r#"{"priorMessages":[{"content":"a"}]}"#, "has no `role`"),
                (r#"{"params":{"temperature":3}}"#, "params.temperature"),
            ] {
                product.says(answer);
                assert_fails(hook.before_turn(&turn, &mut input).await, cause);
            }
        });
    }

    #[test]
    fn a_transform_must_give_text() {
        with_product(async |seams, product| {
            let ((turn, _), hook) = (turn(), seams.transform.unwrap());
            product.says(r#"{"text":"B"}"#);
            assert_eq!(hook.transform(&turn, "b").await.unwrap(), "B");
            assert_eq!((&product.data()["text"], &product.data()["context"]), (&json!("b"), &turn.context));
            product.says("{}");
            assert_fails(hook.transform(&turn, "b").await, "no `text`");
            let calls = product.calls.lock();
            assert_ne!(calls[0].0, calls[1].0);
        });
    }

    #[test]
    fn every_delivery_of_a_receipt_is_the_same_message() {
        with_product(async |seams, product| {
            let hook = seams.turn_complete.unwrap();
            let mut receipt = turn().0.blank_receipt(Status::Error, Timestamp::now());
            receipt.error = Some(crate::model::Failure::new("X", "No a@example.com"));
            *product.answer.lock() = (500, String::new());
            assert_fails(hook.turn_complete(&receipt).await, "answered 500");
            product.says("thanks");
            hook.turn_complete(&receipt).await.unwrap();
            let data = product.data();
            assert_eq!((&data["failed"], &data["failureReason"]), (&json!(true), &json!("No [REDACTED:email]")));
            let calls = product.calls.lock();
            assert_eq!(calls[0], calls[1]);
            assert_eq!(calls[0].1["type"], "turn_complete");
        });
    }

    #[test]
    fn a_broken_connection_does_not_give_the_url_away() {
        System::new().block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let seams = installed(&format!("http://me:hush@{}/?key=hush", listener.local_addr().unwrap())).unwrap();
            actix_web::rt::spawn(async move { listener.accept().await.map(drop) });
            assert_fails(
                seams.transform.unwrap().transform(&turn().0, "a").await,
                "cannot reach hooks.transform_final_text",
            );
        });
    }

    #[test]
    fn a_hook_needs_a_web_address_and_a_free_seam() {
        assert_fails(installed("localhost:9000/hush").map(drop), "hooks.authorize must begin with http");
        let mut seams = installed("http://127.0.0.1/").unwrap();
        let config = Config::parse("hooks.before_turn = 'http://127.0.0.1/'").unwrap();
        assert_fails(install(&mut seams, &config, &Redactor::default()), "hooks.before_turn is set, but");
    }
}
