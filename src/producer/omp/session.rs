//! A thread's omp process with its gateway, from its start until it is ready for prompts.

use std::{fs::File, os::fd::AsRawFd, rc::Rc, sync::Arc};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::OwnedSemaphorePermit,
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{
    Setup,
    folders::{Folder, blocking},
    gateway::Gateway,
    memory::Memory,
    process::Process,
    sandbox::{ETC, GATEWAY_PORT, SETTINGS, SOCKET},
};
use crate::{config::Approval, model::json, producer::provider::Dialect};

/// The name under which omp knows the gateway. All models are under one, or it would not fall back.
pub const PROVIDER: &str = "gateway";
const TOKEN_VARIABLE: &str = "TURND_MODEL_TOKEN";
const SYSTEM_PROMPT: &str = "system.md";

/// What a process is started with. A turn that needs another gets a new process.
#[derive(Clone, PartialEq)]
pub struct Spec {
    pub session: Uuid,
    /// The chain's model, and then its fallbacks.
    pub models: Vec<String>,
    pub system: Option<String>,
    pub max_tokens: u32,
    pub reasons: bool,
}

pub struct Session {
    pub process: Process,
    pub gateway: Rc<Gateway>,
    pub spec: Spec,
    /// What it knows of its thread. `None` while it has no earlier messages.
    pub memory: Option<Memory>,
    /// The thinking level that it was last given with its first model. `None` once it has left that model.
    pub level: Option<String>,
    _server: AbortOnDropHandle<()>,
    _seat: OwnedSemaphorePermit,
}

impl Session {
    /// `memory` is what the session's file holds, should that still be there.
    pub async fn start(
        setup: &Arc<Setup>,
        folder: &Folder,
        spec: Spec,
        memory: Option<Memory>,
        seat: OwnedSemaphorePermit,
    ) -> Result<Self> {
        let gateway = Gateway::new(setup.clone(), spec.models.clone());
        let (own, is_sandboxed) = (folder.clone(), setup.is_sandboxed());
        // The agent may have left settings in its last home.
        blocking(move || own.renew("run").and_then(|()| if is_sandboxed { Ok(()) } else { own.renew("home") })).await?;
        let (server, port) = if is_sandboxed {
            // A socket's path may have only 107 bytes.
            let run = File::open(folder.path.join("run"))?;
            let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", run.as_raw_fd()))?;
            folder.give(&format!("run/{SOCKET}"))?;
            (actix::spawn(gateway.clone().serve(async move || listener.accept().await)), GATEWAY_PORT)
        } else {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
            let port = listener.local_addr()?.port();
            (actix::spawn(gateway.clone().serve(async move || listener.accept().await)), port)
        };
        let server = AbortOnDropHandle::new(server);

        let settings = if is_sandboxed { "run" } else { "home/.omp/agent" };
        std::fs::create_dir_all(folder.path.join(settings))?;
        for (name, content) in SETTINGS.into_iter().zip([config(setup, &spec), models(setup, &spec, port)]) {
            // JSON is YAML, and needs no rules of its own for quoting.
            folder.write(&format!("{settings}/{name}"), &json::to_vec(&content))?;
        }
        ETC.iter().try_for_each(|(name, content)| folder.write(&format!("run/{name}"), content.as_bytes()))?;
        let sessions = setup.seen(folder, "sessions");
        let approval = match setup.config.approval {
            Approval::Never => "yolo",
            Approval::Commands => "write",
            Approval::Always => "always-ask",
        };
        let mut command = setup.command(folder);
        command.env(TOKEN_VARIABLE, &gateway.token);
        command.args(["--mode", "rpc-ui", "--model", &selector(&spec.models[0]), "--approval-mode", approval]);
        command.arg("--cwd").arg(setup.seen(folder, "workspace")).arg("--session-dir").arg(&sessions);
        command.args(["--untrusted-project", "--offline", "--no-extensions", "--no-skills", "--no-lsp"]);
        if let Some(system) = &spec.system {
            folder.write(&format!("run/{SYSTEM_PROMPT}"), system.as_bytes())?;
            command.arg("--append-system-prompt").arg(setup.seen(folder, "run").join(SYSTEM_PROMPT));
        }

        let mut process = Process::spawn(command)?;
        let ready = process.frame().await?;
        ensure!(ready["type"] == "ready", "omp did not start: {ready}");
        process.request(json!({ "type": "negotiate_protocol", "protocolVersion": 2 })).await?;
        process.request(json!({ "type": "set_event_filter", "messageUpdates": "delta", "events": null })).await?;
        let open = json!({
            "type": "open_session",
            "sessionDir": sessions.to_string_lossy(),
            "sessionId": spec.session,
            "provider": PROVIDER,
            "modelId": spec.models[0],
        });
        let resumed = process.request(open).await?["resumed"] == true;
        let memory = memory.filter(|_| resumed);
        Ok(Self { process, gateway, spec, memory, level: None, _server: server, _seat: seat })
    }

    /// Returns to the first model, at this thinking level.
    pub async fn choose_model(&mut self, level: &str) -> Result<()> {
        if self.level.as_deref() != Some(level) {
            let model = &self.spec.models[0];
            let command =
                json!({ "type": "set_model", "provider": PROVIDER, "modelId": model, "thinkingLevel": level });
            self.process.request(command).await?;
            self.level = Some(level.into());
        }
        Ok(())
    }
}

fn selector(model: &str) -> String {
    format!("{PROVIDER}/{model}")
}

fn models(setup: &Setup, spec: &Spec, port: u16) -> Value {
    let model = |id: &String| {
        let mut model = json!({
            "id": id,
            "reasoning": spec.reasons,
            "input": if setup.takes_images { &["text", "image"][..] } else { &["text"] },
            "contextWindow": setup.config.context_tokens,
            "maxTokens": spec.max_tokens,
        });
        if spec.reasons {
            model["thinking"] = json!({ "mode": "effort", "efforts": super::THINKING_LEVELS[1..] });
        }
        model
    };
    let (api, path) = match setup.passage.dialect {
        Dialect::OpenAi(_) => ("openai-completions", "/v1"),
        Dialect::Anthropic => ("anthropic-messages", ""),
    };
    json!({ "providers": { PROVIDER: {
        // Without a type, omp probes the server with a dozen paid calls.
        "type": "litellm",
        "api": api,
        "baseUrl": format!("http://127.0.0.1:{port}{path}"),
        "apiKey": TOKEN_VARIABLE,
        "models": spec.models.iter().map(model).collect::<Vec<_>>(),
    } } })
}

fn config(setup: &Setup, spec: &Spec) -> Value {
    let fallbacks: Vec<_> = spec.models[1..].iter().map(|model| selector(model)).collect();
    let mut config = json!({
        "modelRoles": { "default": selector(&spec.models[0]) },
        "disabledProviders": ["ollama", "llama.cpp", "lm-studio"],
        "startup": { "checkUpdate": false },
        "marketplace": { "autoUpdate": "off" },
        "telemetry": { "otlpExportEnabled": false },
        "dev": { "autoqa": false },
        "usage": { "refreshInterval": "off" },
        "providers": { "cacheWarming": "off" },
        "magicKeywords": { "enabled": false },
        "web_search": { "enabled": false },
        "fetch": { "enabled": false },
        "retry": {
            "maxRetries": 2,
            "maxDelayMs": 60_000,
            "fallbackRevertPolicy": "never",
            "fallbackChains": { "default": fallbacks },
        },
        "compaction": { "methodOrder": ["soft"], "asyncEnabled": false },
        "goal": { "continuationModes": ["rpc"] },
    });
    if setup.config.approval != Approval::Never {
        // A subagent runs its tools without asking.
        config["tools"] = json!({ "approval": { "task": "deny" } });
    }
    merge(&mut config, setup.config.settings.clone().into());
    config
}

fn merge(base: &mut Value, over: Value) {
    match over {
        Value::Object(keys) if base.is_object() => {
            keys.into_iter().for_each(|(key, value)| merge(&mut base[key], value))
        }
        other => *base = other,
    }
}
