//! The `[models]` tables, resolved to producers, and what this node knows of each model's health.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{
    machine::{Link, Plan},
    trace::Callee,
};
use crate::{
    config::{Config, DEFAULT_MODEL},
    model::{Code, Params, Refusal},
    producer::{self, ErrorKind, Producer, ProducerError},
};

/// Every chain that a request may name.
pub struct Catalog {
    routes: IndexMap<String, Arc<Route>>,
    pub producers: IndexMap<String, Arc<dyn Producer>>,
}

/// One `[models]` table.
pub struct Route {
    pub plan: Arc<Plan>,
    /// One for each link of the plan.
    pub targets: Vec<Target>,
    pub system: Option<String>,
    pub params: Params,
}

impl Route {
    pub fn takes_commands(&self) -> bool {
        self.targets.iter().any(|target| target.producer.takes_commands())
    }

    pub fn callee(&self, entry: &str) -> Option<&Callee> {
        Some(&self.targets[self.plan.links.iter().position(|link| link.entry == entry)?].callee)
    }

    /// The entries that are cooling down.
    pub fn cooling(&self, now: Instant, cool_down: Duration) -> impl Iterator<Item = String> {
        let mut is_first_choice = true;
        self.plan.links.iter().zip(&self.targets).filter_map(move |(link, target)| {
            let cooling = target.health.is_cooling(now, is_first_choice.then_some(cool_down));
            is_first_choice &= cooling;
            cooling.then(|| link.entry.clone())
        })
    }
}

pub struct Target {
    pub producer: Arc<dyn Producer>,
    pub health: Arc<Health>,
    pub callee: Arc<Callee>,
}

impl Catalog {
    /// `producers` are those that the product brings in code.
    pub fn new(config: &Config, mut producers: IndexMap<String, Arc<dyn Producer>>) -> Result<Self> {
        for (name, settings) in &config.producers {
            ensure!(!name.contains('/'), "the name of [producers.{name:?}] must not hold a slash");
            let producer = producer::from_config(name, settings, config)?;
            ensure!(producers.insert(name.clone(), producer).is_none(), "there are two producers named {name}");
        }
        let mut models = config.models.clone();
        if models.is_empty() {
            let only = producers.keys().next().filter(|_| producers.len() == 1);
            let only = only.context("add [models.default] with a chain that names a producer")?;
            models
                .insert(DEFAULT_MODEL.into(), crate::config::Model { chain: vec![only.clone()], ..Default::default() });
        }

        let mut health = HashMap::<String, Arc<Health>>::new();
        let mut routes = IndexMap::new();
        for (name, model) in models {
            let entries: indexmap::IndexSet<_> = model.chain.iter().map(|entry| entry.trim()).collect();
            ensure!(!entries.is_empty(), "models.{name}.chain is empty; name a producer in it");
            model.params.check().map_err(|why| anyhow!("models.{name}.params.{why}"))?;
            let (mut links, mut targets) = (Vec::new(), Vec::new());
            for entry in entries {
                let (provider, model) =
                    entry.split_once('/').map_or((entry, None), |(name, model)| (name, Some(model)));
                let producer = producers.get(provider).with_context(|| {
                    let known = producers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                    format!("models.{name}.chain names the producer {provider:?}, but there are only: {known}")
                })?;
                ensure!(
                    model.is_some_and(|model| !model.is_empty()) || !producer.needs_model(),
                    "models.{name}.chain must name a model of {provider}, as in \"{provider}/MODEL\""
                );
                links.push(Link {
                    entry: entry.into(),
                    provider: provider.into(),
                    model: model.map(Into::into),
                    resumable: producer.resumable(),
                    price: config.prices.get(entry).copied(),
                });
                targets.push(Target {
                    producer: producer.clone(),
                    health: health.entry(entry.into()).or_default().clone(),
                    callee: Callee::new(config, provider, model).into(),
                });
            }
            let plan = Plan {
                links,
                context_tokens: model.context_tokens,
                first_event_timeout: model.first_event_timeout.unwrap_or(config.turns.first_event_timeout),
                idle_timeout: model.idle_timeout.unwrap_or(config.turns.idle_timeout),
                ..Plan::without_models(config)
            };
            routes.insert(
                name,
                Arc::new(Route { plan: plan.into(), targets, system: model.system, params: model.params }),
            );
        }
        let is_used = |entry: &str| health.contains_key(entry) || producers.values().any(|it| it.uses_price(entry));
        if let Some(entry) = config.prices.keys().find(|entry| !is_used(entry)) {
            tracing::warn!("[prices.{entry:?}] matches no entry of any chain, so it prices nothing");
        }
        Ok(Self { routes, producers })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.routes.keys().map(String::as_str)
    }

    /// The table that a request's `model` names.
    pub fn route(&self, model: Option<&str>) -> Result<&Arc<Route>, Refusal> {
        self.routes.get(model.map_or(DEFAULT_MODEL, str::trim)).ok_or_else(|| {
            let known = self.names().collect::<Vec<_>>().join(", ");
            Code::UnknownModel.because(format!("model must be one of: {known}."))
        })
    }
}

/// Whether a model is worth trying first.
#[derive(Default)]
pub struct Health(Mutex<Standing>);

#[derive(Default)]
struct Standing {
    /// Failures since its last success.
    failures: u32,
    cooling_until: Option<Instant>,
}

impl Health {
    /// One turn's failure and its retry may be that turn's own fault. A third is not.
    const PATIENCE: u32 = 3;

    /// When the cool-down is over, one turn tries the model while the others go on passing it over, for `trial`.
    /// A turn that may never get to the model must not use that try up, and gives no `trial`.
    fn is_cooling(&self, now: Instant, trial: Option<Duration>) -> bool {
        let mut standing = self.0.lock();
        let Some(until) = &mut standing.cooling_until else { return false };
        let cooling = now < *until;
        if let Some(trial) = trial.filter(|_| !cooling) {
            *until = now + trial;
        }
        cooling
    }

    pub fn answered(&self) {
        *self.0.lock() = Standing::default();
    }

    pub fn failed(&self, error: &ProducerError, now: Instant, cool_down: Duration) {
        let weight = match error.kind {
            ErrorKind::Timeout | ErrorKind::Denied => Self::PATIENCE,
            ErrorKind::RateLimited if error.retry_after.is_some() => Self::PATIENCE,
            ErrorKind::Unavailable | ErrorKind::Truncated | ErrorKind::Malformed | ErrorKind::RateLimited => 1,
            ErrorKind::ContextTooLong
            | ErrorKind::BadRequest
            | ErrorKind::Filtered
            | ErrorKind::TooLarge
            | ErrorKind::Retryable
            | ErrorKind::Fatal => return,
        };
        let mut standing = self.0.lock();
        standing.failures = standing.failures.saturating_add(weight);
        if standing.failures >= Self::PATIENCE {
            standing.cooling_until = Some(now + error.retry_after.map_or(cool_down, |wait| wait.min(10 * cool_down)));
        }
    }
}
