//! The `omp` producer: an oh-my-pi agent for each thread, in a sandbox.
//!
//! All sessions of a producer live on one thread of their own, since they outlast turns. An `attempt` takes a
//! `session` from the `pool` and tells it what its `memory` lacks. A `run` then exchanges `frames` with the `process`:
//! the `mapping` makes the chat stream of its [`events`], and `record` keeps those for the readers that want them.
//! Model calls leave the `sandbox` through the `gateway`, which confines each `request` and feeds the
//! turn's `meter`.

mod attempt;
mod dialogs;
pub mod events;
mod folders;
mod form;
mod frames;
mod gateway;
mod mapping;
mod memory;
mod meter;
mod pool;
mod process;
mod prompt;
mod record;
mod request;
mod run;
mod sandbox;
mod session;
mod watch;

use std::{borrow::Cow, path::Path, rc::Rc, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use dashmap::DashMap;
use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use tokio::sync::{mpsc, oneshot};
use tracing::{Instrument, Span};

use self::{
    folders::{Folders, blocking},
    pool::Pool,
};
use super::{
    Call, Control, ControlError, ErrorKind, Kept, Output, OutputStream, Producer, ProducerError, ThreadStorage,
    provider::Passage,
};
use crate::{
    config::{Config, FileKind, OmpProducer, Price, ProducerConfig},
    model::{TenantId, ThreadId, TurnId, TurnInfo},
};

const THINKING_LEVELS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

pub(super) struct Omp {
    setup: Arc<Setup>,
    orders: mpsc::UnboundedSender<Order>,
    running: Arc<DashMap<TurnId, mpsc::UnboundedSender<Told>>>,
}

/// The producer's settings, checked and resolved.
struct Setup {
    name: String,
    config: OmpProducer,
    passage: Passage,
    takes_images: bool,
    prices: IndexMap<String, Price>,
    event_bytes: usize,
    folders: Folders,
}

/// Work for the sessions' thread.
enum Order {
    Attempt(Job, Span),
    Remove(Kept, oneshot::Sender<Result<()>>),
}

/// An attempt, and its two lines to the turn.
struct Job {
    call: Call,
    outputs: mpsc::Sender<Result<Output, ProducerError>>,
    controls: mpsc::UnboundedReceiver<Told>,
}

impl Job {
    /// Refuses the controls that wait, and all later ones. The turn reads nothing until it knows.
    fn stop_listening(&mut self) {
        self.controls.close();
        while self.controls.try_recv().is_ok() {}
    }
}

type Told = (Control, oneshot::Sender<Result<(), ControlError>>);

impl Omp {
    /// Fails if the sandbox cannot start.
    pub fn new(name: &str, config: &OmpProducer, all: &Config) -> Result<Self> {
        let setup = Arc::new(Setup::new(name, config, all)?);
        let (orders, mut queue) = mpsc::unbounded_channel();
        let shared = setup.clone();
        std::thread::Builder::new().name("omp".into()).spawn(move || {
            actix::System::new().block_on(async {
                let pool = Pool::new(shared);
                actix::spawn(pool.clone().keep_watch());
                while let Some(order) = queue.recv().await {
                    match order {
                        Order::Attempt(job, span) => actix::spawn(attempt::run(pool.clone(), job).instrument(span)),
                        Order::Remove(kept, done) => {
                            let removal = remove(pool.clone(), kept);
                            actix::spawn(async { drop(done.send(removal.await)) })
                        }
                    };
                }
            });
        })?;
        Ok(Self { setup, orders, running: Arc::default() })
    }
}

impl Setup {
    fn new(name: &str, config: &OmpProducer, all: &Config) -> Result<Self> {
        let table = format!("producers.{name}");
        ensure!(
            config.command.first().is_some_and(|program| Path::new(program).is_absolute()),
            "{table}.command must begin with the whole path of the program that runs omp"
        );
        ensure!(config.read_only.iter().all(|path| path.is_absolute()), "{table}.read_only takes whole paths");
        ensure!(
            config.thinking.as_deref().is_none_or(|level| THINKING_LEVELS.contains(&level)),
            "{table}.thinking must be one of: {}",
            THINKING_LEVELS.join(", ")
        );
        ensure!(config.max_memory.as_u64() >= 64 << 20, "{table}.max_memory must be at least \"64 MiB\"");
        ensure!(config.max_disk.as_u64() >= 1 << 20, "{table}.max_disk must be at least \"1 MiB\"");
        let passage = Passage::to(&config.upstream, all)?
            .with_context(|| format!("{table}.upstream must name a producer of the kind openai or anthropic"))?;
        let takes_images = match &all.producers[&config.upstream] {
            ProducerConfig::Openai(it) | ProducerConfig::Anthropic(it) => {
                it.accepts.as_ref().is_none_or(|kinds| kinds.contains(&FileKind::Image))
            }
            _ => false,
        };

        let data_dir = crate::store::embedded::data_dir(all);
        let (root, parents) = match &config.state_dir {
            Some(root) => (root.clone(), vec![]),
            None => (data_dir.join("agents").join(name), vec![data_dir.clone(), data_dir.join("agents")]),
        };
        let folders = Folders::create(&root, &parents, config.sandbox)
            .with_context(|| format!("cannot use {} ({table}.state_dir)", root.display()))?;
        let (prices, event_bytes) = (all.prices.clone(), all.limits.event_bytes);
        let setup =
            Self { name: name.into(), config: config.clone(), passage, takes_images, prices, event_bytes, folders };
        setup.try_sandbox(&data_dir).map(|()| setup)
    }

    fn table(&self) -> String {
        format!("producers.{}", self.name)
    }

    /// A model's price under this producer's name, or else under its upstream's.
    fn price(&self, model: &str) -> Option<&Price> {
        [&self.name, &self.config.upstream].iter().find_map(|name| self.prices.get(&format!("{name}/{model}")))
    }
}

#[async_trait(?Send)]
impl Producer for Omp {
    fn produce(&self, call: Call) -> OutputStream {
        /// Takes the attempt off the list when its stream is dropped, unless the turn's next one has its place.
        struct Listed(Arc<DashMap<TurnId, mpsc::UnboundedSender<Told>>>, TurnId, mpsc::UnboundedSender<Told>);
        impl Drop for Listed {
            fn drop(&mut self) {
                self.0.remove_if(&self.1, |_, listed| listed.same_channel(&self.2));
            }
        }

        let ((outputs, mut received), (tell, controls)) = (mpsc::channel(64), mpsc::unbounded_channel());
        self.running.insert(call.turn.turn_id, tell.clone());
        let listed = Listed(self.running.clone(), call.turn.turn_id, tell);
        drop(self.orders.send(Order::Attempt(Job { call, outputs, controls }, Span::current())));
        stream::poll_fn(move |cx| {
            let _ = &listed;
            received.poll_recv(cx)
        })
        .boxed_local()
    }

    fn needs_model(&self) -> bool {
        true
    }

    fn takes_commands(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn ThreadStorage> {
        Some(self)
    }

    fn uses_price(&self, entry: &str) -> bool {
        entry.split_once('/').is_some_and(|(name, _)| name == self.setup.name || name == self.setup.config.upstream)
    }

    async fn control(&self, turn: &TurnInfo, message: &Control) -> Result<(), ControlError> {
        // Dropping the stream has stopped the run.
        if *message == Control::Cancel {
            return Ok(());
        }
        let (heard, outcome) = oneshot::channel();
        drop(self.running.get(&turn.turn_id).map(|run| run.send((message.clone(), heard))));
        outcome.await.map_err(|_| anyhow!("the agent's run is over"))?
    }
}

#[async_trait(?Send)]
impl ThreadStorage for Omp {
    async fn list(&self) -> Result<Vec<Kept>> {
        let folders = self.setup.folders.clone();
        blocking(move || folders.list()).await
    }

    async fn find(&self, tenant: &TenantId, thread: &ThreadId) -> Result<Option<Kept>> {
        let folder = self.setup.folders.of(tenant, thread);
        Ok(blocking(move || folder.record()).await?.map(|record| record.kept))
    }

    async fn remove(&self, kept: &Kept) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        drop(self.orders.send(Order::Remove(kept.clone(), done)));
        outcome.await?
    }
}

async fn remove(pool: Rc<Pool>, kept: Kept) -> Result<()> {
    let folder = pool.setup.folders.of(&kept.tenant, &kept.thread);
    let mut hold = pool.hold(&folder).await;
    if folder.record()?.is_some_and(|record| record.kept == kept) {
        hold.session = None;
        blocking(move || folder.remove()).await?;
    }
    Ok(())
}

fn failure(kind: ErrorKind, code: &str, message: impl Into<String>) -> ProducerError {
    ProducerError { code: Some(code.into()), ..ProducerError::new(kind, message) }
}

/// The start of a text that is longer than `bytes`, with a mark where it was cut.
fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}… [cut]", &text[..text.floor_char_boundary(bytes)]).into()
    }
}
