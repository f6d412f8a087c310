//! The HTTP client for every call that turnd makes.

mod plain;

use std::{io, sync::LazyLock, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Client, ClientBuilder, RequestBuilder, redirect::Policy};
use ureq_proto::http::Response;

const AGENT: &str = concat!("turnd/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the 5 s after which Node.js and uvicorn close an idle connection, so that none closes under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A response's body, as it arrives.
pub(crate) type Body = BoxStream<'static, io::Result<Bytes>>;

/// Sends a request whose answer is a long stream. No error holds the URL.
pub(crate) async fn stream(request: RequestBuilder) -> anyhow::Result<Response<Body>> {
    let (client, request) = request.build_split();
    let request = request.map_err(reqwest::Error::without_url)?;
    if let Some(uri) = plain::target(&request) {
        return Ok(plain::send(request, uri).await?.map(StreamExt::boxed));
    }
    let mut answer = Box::pin(client.execute(request)).await.map_err(reqwest::Error::without_url)?;
    let mut head = Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (answer.status(), std::mem::take(answer.headers_mut()));
    Ok(head.map(|()| answer.bytes_stream().map_err(|error| io::Error::other(error.without_url())).boxed()))
}

/// The same as reqwest's.
fn keepalive() -> socket2::TcpKeepalive {
    socket2::TcpKeepalive::new()
        .with_time(Duration::from_secs(15))
        .with_interval(Duration::from_secs(15))
        .with_retries(3)
}

/// This thread's client. Its connections are driven by this thread, so a token never crosses to another one.
///
/// It follows no redirect, which would carry keys to another host, and has no deadline beyond connecting.
pub fn client() -> Client {
    thread_local!(static CLIENT: Client = builder().build().expect("the settings are fixed"));
    CLIENT.with(Client::clone)
}

/// As [`client`], for other nodes, which a proxy of the environment must not stand before.
pub(crate) fn peer_client() -> Client {
    thread_local!(static CLIENT: Client = builder().no_proxy().build().expect("the settings are fixed"));
    CLIENT.with(Client::clone)
}

fn builder() -> ClientBuilder {
    Client::builder()
        .user_agent(AGENT)
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .tls_backend_preconfigured(TLS.clone())
}

/// Reading the system's certificates takes a while, so it is done once for all threads.
static TLS: LazyLock<rustls::ClientConfig> = LazyLock::new(|| {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let mut tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    tls
});
