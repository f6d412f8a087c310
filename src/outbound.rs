//! The HTTP client for every call that turnd makes.

use std::{sync::LazyLock, time::Duration};

use reqwest::{Client, ClientBuilder, redirect::Policy};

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
        .user_agent(concat!("turnd/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // Below the 5 s after which Node.js and uvicorn close an idle connection, so none closes under a request.
        .pool_idle_timeout(Duration::from_secs(4))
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
