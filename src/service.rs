//! A running node: what it starts, and the order in which that stops.

use std::{net::TcpListener, num::NonZeroUsize, sync::Arc, time::Duration};

use actix::{Arbiter, ArbiterHandle};
use actix_web::{
    HttpServer,
    web::{self, Data, ServiceConfig},
};
use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Builder,
    builder::Parts,
    cluster::{Cluster, Lease, clean_up, dispatch, expire_logs},
    config::Config,
    http::{self, App},
    model::TenantId,
    seam::{observers::Observers, outbox},
    store::{
        Store, Target,
        audit::Author,
        embedded::{self, Embedded},
        files::Files,
    },
    telemetry::metrics::METRICS,
    tenant::{Directory, Issuers, Tokens},
    turn::{Engine, Turns},
};

/// How long each step of a stop may take once the turns are gone.
const PARTING: Duration = Duration::from_secs(1);

/// A running node. Clones share it.
#[derive(Clone)]
pub struct Turnd {
    app: Data<App>,
    machinery: Arc<Machinery>,
}

struct Machinery {
    threads: Vec<ArbiterHandle>,
    embedded: Mutex<Option<Embedded>>,
    stop_outbox: CancellationToken,
    stop_lease: CancellationToken,
    lease: TaskTracker,
}

impl Turnd {
    /// Begins a turnd with these settings.
    pub fn builder(config: Config) -> Builder {
        Builder::new(config)
    }

    pub(crate) async fn start(Parts { config, catalog, seams, redactor, bucket }: Parts) -> Result<Self> {
        let (target, embedded) = match &config.database_url {
            Some(url) => (Target::parse(url)?, None),
            None => {
                let embedded = Embedded::start(&embedded::data_dir(&config)).await?;
                (Target::parse(embedded.url())?, Some(embedded))
            }
        };
        // One thread commits and supervises, one does the chores, and the others run adopted turns.
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads: Vec<_> = (0..2 + cores).map(|_| Arbiter::new().handle()).collect();
        let (core, chores, adopted) = (&threads[0], &threads[1], threads[2..].to_vec());

        let (database, connections) =
            (format!("cannot use the database at {target}"), config.node.database_connections);
        let store = on(chores, async move || Store::new(target, connections)).await;
        store.migrate().await.context(database)?;
        let tokens = Tokens::new(&store.cluster_secret().await?)?;

        let followed = store.clone();
        let tenants = on(chores, async move || Directory::open(followed).await).await?;

        let errands = TaskTracker::new();
        let engine = Arc::new(Engine {
            observers: Observers::start(&seams.observers, config.hooks.timeout, errands.clone()),
            store: store.clone(),
            files: Files { store: store.clone(), bucket, unused_for: config.files.unused_for },
            settled: Arc::default(),
            drafts: Default::default(),
            draining: false.into(),
            queues_wait: false.into(),
            dispatch: Default::default(),
            errands,
            tenants,
            config,
            catalog,
            seams,
            redactor,
        });
        let (stop_outbox, stop_lease, lease) = (CancellationToken::new(), CancellationToken::new(), TaskTracker::new());
        let (shared, stop) = (engine.clone(), stop_outbox.clone());
        on(chores, async move || start_chores(&shared, stop)).await;

        let (stop, tracker) = (stop_lease.clone(), lease.clone());
        let app = on(core, async move || {
            let node = &engine.config.node;
            let lease = Lease::take(store.clone(), node.advertise, node.lease).await?;
            let turns = Turns::start(engine, lease.journal(), adopted);
            let cluster = Cluster::new(turns.clone(), tokens, &lease);
            let app = App {
                cluster,
                issuers: Issuers::new(&turns.engine().config.issuers),
                renewed: lease.renewed.subscribe(),
            };
            actix::spawn(dispatch(turns.clone()));
            tracker.spawn_local(lease.keep(turns, stop));
            anyhow::Ok(Data::new(app))
        });
        let app = app.await?;
        let cluster = Arc::downgrade(&app.cluster);
        chores.spawn_fn(|| drop(actix::spawn(clean_up(cluster))));
        Ok(Self {
            app,
            machinery: Arc::new(Machinery { threads, embedded: embedded.into(), stop_outbox, stop_lease, lease }),
        })
    }

    /// Adds turnd's routes to an actix-web app: `App::new().configure(|routes| turnd.mount(routes))`.
    pub fn mount(&self, routes: &mut ServiceConfig) {
        http::routes(self.app.clone(), routes);
    }

    /// Makes a tenant, and returns its first API key.
    pub async fn create_tenant(&self, id: &TenantId) -> Result<String> {
        let tenants = &self.app.cluster.turns.engine().tenants;
        Ok(tenants.create(&Author::named("turnd"), id, &Default::default()).await?)
    }

    /// Serves turnd's routes and the console until `stop` ends, and then shuts down.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
        let this = self.clone();
        let app = move || {
            actix_web::App::new()
                .configure(|routes| this.mount(routes))
                .configure(http::console::routes)
                .default_service(web::to(http::unknown_route))
        };
        let server = HttpServer::new(app)
            .on_connect(http::on_connect)
            .tcp_nodelay(true)
            .h1_allow_half_closed(false)
            .h1_write_buffer_size(16 * 1024)
            // Longer than the idle timeout of common load balancers, so that they are the ones to close.
            .keep_alive(Duration::from_secs(75))
            .shutdown_timeout(PARTING.as_secs())
            .disable_signals()
            .listen(listener)?
            .run();
        let handle = server.handle();
        let mut server = actix::spawn(server);
        let failure = tokio::select! {
            () = stop => None,
            ended = &mut server => Some(ended),
        };
        // The workers run the turns, so they stop after them.
        self.drain().await;
        handle.stop(true).await;
        self.stop().await;
        failure.transpose()?.transpose()?;
        Ok(())
    }

    /// Drains and stops. A product that runs its own server calls this first, and stops that server afterwards.
    pub async fn shutdown(&self) {
        self.drain().await;
        self.stop().await;
    }

    async fn drain(&self) {
        let cluster = &self.app.cluster;
        let engine = cluster.turns.engine();
        tracing::info!(turns = cluster.turns.count(), "draining");
        cluster.turns.drain(engine.config.node.drain).await;
        cluster.closing.cancel();
        self.machinery.stop_outbox.cancel();
        engine.errands.close();
        drop(timeout(PARTING, engine.errands.wait()).await);
    }

    async fn stop(&self) {
        let Machinery { threads, embedded, stop_lease, lease, .. } = &*self.machinery;
        stop_lease.cancel();
        lease.close();
        lease.wait().await;
        self.app.cluster.turns.engine().observers.stop();
        threads.iter().for_each(|thread| _ = thread.stop());
        let embedded = embedded.lock().take();
        if let Some(embedded) = embedded {
            embedded.stop().await;
        }
    }
}

fn start_chores(engine: &Arc<Engine>, stop: CancellationToken) {
    if engine.has_storage() {
        actix::spawn(engine.clone().keep_sweeping());
    }
    METRICS.capacity.record(engine.config.node.max_turns as u64, &[]);
    METRICS.running.add(0, &[]);
    let store = engine.store.clone();
    actix::spawn(expire_logs(store.clone(), engine.config.replay_window()));
    actix::spawn(engine.files.clone().sweep());
    if let Some(seam) = engine.seams.turn_complete.clone() {
        actix::spawn(outbox::measure(store.clone()));
        let sender =
            outbox::Sender { store, seam, deadline: engine.config.hooks.timeout, settled: engine.settled.clone() };
        engine.errands.spawn_local(sender.run(stop));
    }
}

/// Runs `work` on another thread, so that what it spawns lives there.
async fn on<T: Send + 'static>(thread: &ArbiterHandle, work: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    let (done, result) = oneshot::channel();
    thread.spawn_fn(|| drop(actix::spawn(async { done.send(work().await).ok() })));
    result.await.expect("the thread has only just started")
}
