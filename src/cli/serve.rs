//! `turnd serve`: the socket, the signals, and a first run that needs no configuration.

use std::{
    io::{IsTerminal, stderr},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket},
    path::Path,
};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::signal::unix::{SignalKind, signal};
use tokio_postgres::config::Host;

use super::{Settings, local::Credentials};
use crate::{
    Turnd,
    config::{Config, DEFAULT_LISTEN},
    store::{Target, embedded},
    tenant::random_secret,
};

const FIRST_TENANT: &str = "default";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
    /// The address to serve on [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

pub async fn run(Args { settings, listen }: Args) -> Result<()> {
    let mut config = settings.load()?;
    let listen = listen.or(config.listen.take()).unwrap_or_else(|| DEFAULT_LISTEN.into());
    let socket =
        bind(&listen).with_context(|| format!("cannot listen on {listen}; choose an address with --listen"))?;
    let address = socket.local_addr()?.as_socket().context("the socket has no address")?;
    config.node.advertise = config.node.advertise.or_else(|| reachable(address, &config));
    // Each turn holds two sockets, and the usual soft limit is 1024.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);

    let host = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
    let url = format!("http://{}", SocketAddr::new(host, address.port()));
    let data_dir = embedded::data_dir(&config);
    let mut own = None;
    if config.admin_key.is_none() && config.database_url.is_none() {
        let (admin_key, api_key) = match Credentials::read(&data_dir)? {
            Some(stored) => (stored.admin_key, stored.api_key),
            None => (format!("turnd_admin_{}", random_secret(24)), None),
        };
        config.admin_key = Some(admin_key.clone());
        own = Some(Credentials { url: url.parse()?, admin_key, api_key });
    } else if config.admin_key.is_none() {
        tracing::warn!("TURND_ADMIN_KEY is not set, so this node cannot make tenants");
    }
    if config.producers.is_empty()
        && std::env::var_os("OPENAI_API_KEY").is_some()
        && std::env::var_os("OPENAI_MODEL").is_none()
    {
        tracing::warn!("OPENAI_API_KEY is set but OPENAI_MODEL is not, so the scripted demo answers");
    }

    let turnd = Turnd::builder(config).start().await?;
    let stop = stop_signal()?;
    let welcome = match own {
        Some(own) => welcome(&turnd, own, &data_dir).await?,
        None => String::new(),
    };
    // Only now, so that a load balancer's connections are refused rather than left waiting during the start.
    socket.listen(8192)?;
    if crate::telemetry::logs_json() {
        tracing::info!("turnd is listening on http://{address}");
    } else {
        eprint!("turnd is listening on http://{address}\n{welcome}");
    }
    turnd.serve(TcpListener::from(socket), stop).await
}

fn bind(listen: &str) -> Result<Socket> {
    // `8080` and `:8080` are common ways to write it.
    let listen = match listen.trim().trim_start_matches("http://").trim_end_matches('/') {
        port if port.parse::<u16>().is_ok() => format!("127.0.0.1:{port}"),
        port if port.starts_with(':') => format!("0.0.0.0{port}"),
        address => address.into(),
    };
    let address = listen.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).context("the name has no address")?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Where other nodes can reach a node that listens on `address`. Of all its addresses, that is most likely the one
/// from which it reaches the database.
fn reachable(address: SocketAddr, config: &Config) -> Option<SocketAddr> {
    if !address.ip().is_unspecified() {
        return Some(address);
    }
    // Connecting a UDP socket sends nothing. It only picks a route.
    let source_towards = |peer: SocketAddr| {
        let probe = UdpSocket::bind((address.ip(), 0)).ok()?;
        probe.connect(peer).ok()?;
        Some(probe.local_addr().ok()?.ip().to_canonical()).filter(|ip| !ip.is_loopback())
    };
    let target = config.database_url.as_deref().and_then(|url| Target::parse(url).ok());
    let hosts = target.iter().flat_map(|target| target.config().get_hosts());
    let mut peers = hosts
        .filter_map(|host| if let Host::Tcp(host) = host { (&**host, 1).to_socket_addrs().ok() } else { None })
        .flatten();
    // Behind a sidecar such as PgBouncer, the database seems local. A pod's own name then gives its address.
    let by_name = || {
        let name = nix::unistd::gethostname().ok()?.into_string().ok()?;
        (name, 1).to_socket_addrs().ok()?.map(|own| own.ip()).find(|ip| !ip.is_loopback())
    };
    let ip = peers.find_map(source_towards).or_else(by_name).unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST));
    Some(SocketAddr::new(ip, address.port()))
}

/// Ends at the first SIGTERM or SIGINT. A second SIGINT ends the process without waiting for the drain.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        actix::spawn(async move {
            interrupt.recv().await;
            std::process::exit(130);
        });
    })
}

/// Makes the first tenant, and says how to try it. Keys are shown to a log only the first time.
async fn welcome(turnd: &Turnd, mut own: Credentials, data_dir: &Path) -> Result<String> {
    let is_first_run = own.api_key.is_none();
    if is_first_run {
        // It exists already if the data was first used with an admin key of the operator's own.
        own.api_key = turnd.create_tenant(&FIRST_TENANT.parse().map_err(anyhow::Error::msg)?).await.ok();
    }
    own.write(data_dir)?;
    let mut text =
        format!("\nThe admin key and the first tenant's key are in {}\n", Credentials::path(data_dir).display());
    if let Some(key) = own.api_key.filter(|_| is_first_run || stderr().is_terminal()) {
        let (url, admin_key) = (own.url, own.admin_key);
        // A browser sends no fragment, so the keys reach no proxy's log.
        text += &format!("\nThe console, signed in:\n\n  {url}#key={key}&admin={admin_key}\n");
        text += &format!(
            "\nTry `turnd chat`, or:\n\n  curl -N {url}api/chat -H 'Authorization: Bearer {key}' \
             -H 'Content-Type: application/json' -d '{{\"threadId\":\"hello\",\"content\":\"Hello\"}}'\n"
        );
    }
    Ok(text + "\n")
}
