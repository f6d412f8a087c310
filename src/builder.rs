//! Putting a product's producers and seams together with the configuration.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;

use crate::{
    Turnd,
    config::Config,
    producer::Producer,
    seam::{
        Authorize, BeforeTurn, ContextGate, Observer, Redactor, Seams, StreamRules, TransformFinalText, TurnComplete,
        TurnLock, hooks,
    },
    store::bucket::Bucket,
    turn::Catalog,
};

/// A turnd that has not started. Every seam that is not set does nothing.
#[must_use]
pub struct Builder {
    config: Config,
    producers: IndexMap<String, Arc<dyn Producer>>,
    seams: Seams,
}

/// All that can be made, and so checked, without the database.
pub(crate) struct Parts {
    pub config: Config,
    pub catalog: Catalog,
    pub seams: Seams,
    pub redactor: Redactor,
    pub bucket: Option<Bucket>,
}

impl Builder {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, producers: IndexMap::new(), seams: Seams::default() }
    }

    /// Adds a producer that chains can name. If it is the only one, it needs no `[models]` table.
    pub fn producer(mut self, name: &str, producer: impl Producer) -> Self {
        self.producers.insert(name.into(), Arc::new(producer));
        self
    }

    /// Sets the seam that decides who may do what.
    pub fn authorize(mut self, seam: impl Authorize) -> Self {
        self.seams.authorize = Some(Arc::new(seam));
        self
    }

    /// Sets a lock that a turn must take beside its thread's.
    pub fn turn_lock(mut self, seam: impl TurnLock) -> Self {
        self.seams.turn_lock = Some(Arc::new(seam));
        self
    }

    /// Sets the seam that decides whether a turn runs.
    pub fn context_gate(mut self, seam: impl ContextGate) -> Self {
        self.seams.context_gate = Some(Arc::new(seam));
        self
    }

    /// Sets the seam that changes what the producer is given.
    pub fn before_turn(mut self, seam: impl BeforeTurn) -> Self {
        self.seams.before_turn = Some(Arc::new(seam));
        self
    }

    /// Sets the seam that rewrites an answer's text before it is stored.
    pub fn transform_final_text(mut self, seam: impl TransformFinalText) -> Self {
        self.seams.transform = Some(Arc::new(seam));
        self
    }

    /// Sets the seam that hears of every settled turn.
    pub fn turn_complete(mut self, seam: impl TurnComplete) -> Self {
        self.seams.turn_complete = Some(Arc::new(seam));
        self
    }

    /// Adds an observer. There may be several.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.seams.observers.push(Arc::new(observer));
        self
    }

    /// Sets the heartbeat's line, the rule for merging deltas, and the draft's id and cadence.
    pub fn stream_rules(mut self, rules: impl StreamRules) -> Self {
        self.seams.rules = Arc::new(rules);
        self
    }

    /// Migrates the database and joins the cluster. It must run within an actix system, as under `#[actix_web::main]`.
    pub async fn start(self) -> Result<Turnd> {
        Turnd::start(self.assemble()?).await
    }

    pub(crate) fn assemble(self) -> Result<Parts> {
        let Self { mut config, producers, mut seams } = self;
        if producers.is_empty() {
            config.ensure_a_producer()?;
        }
        config.check()?;
        let redactor = Redactor::from_config(config.redaction.as_ref())?;
        hooks::install(&mut seams, &config, &redactor)?;
        let bucket = config.files.s3_url.as_ref().map(Bucket::open).transpose()?;
        Ok(Parts { catalog: Catalog::new(&config, producers)?, config, seams, redactor, bucket })
    }
}
