//! What each `sslmode` accepts and refuses, in handshakes with a real PostgreSQL.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use turnd::store::Target;
use turnd::store::embedded::{Embedded, binaries};

/// `app` logs in by password, with or without TLS, and `holder` by client certificate.
const HBA: &str = "hostssl all holder 127.0.0.1/32 cert\nhost all app 127.0.0.1/32 scram-sha-256\n";
const FOR_LOCALHOST: &str = "-addext subjectAltName=DNS:localhost";
const ISSUED: &str = "-addext basicConstraints=CA:FALSE -CA ca.crt -CAkey ca.key";

/// A server on loopback, with its certificates beside it.
struct Server {
    dir: TempDir,
    port: u16,
    child: Child,
}

impl Server {
    /// Presents the certificate of this name: `issued`, `self-signed` or `version-1`.
    async fn start(certificate: &str, settings: &[&str]) -> Self {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        make_certificates(&dir);
        let embedded = Embedded::start(dir.path()).await.unwrap();
        let client = connect(embedded.url()).await.unwrap();
        client.batch_execute("CREATE USER app PASSWORD 'p@ss'; CREATE USER holder").await.unwrap();
        embedded.stop().await;

        let cluster = dir.path().join("postgres");
        let owner = fs::metadata(&cluster).unwrap();
        fs::write(cluster.join("pg_hba.conf"), HBA).unwrap();
        for (from, to) in [(certificate, "server"), ("ca", "clients")] {
            for extension in ["crt", "key"] {
                let copy = cluster.join(to).with_extension(extension);
                fs::copy(dir.path().join(from).with_extension(extension), &copy).unwrap();
                chown(copy, Some(owner.uid()), None).unwrap();
            }
        }

        let program = binaries(dir.path()).await.unwrap().join("postgres");
        let log = dir.path().join("tls.log");
        let spawn = || {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut command = Command::new(&program);
            command.args(["-D", ".", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
            command.args(["--ssl=on", "--ssl_ca_file=clients.crt"]).args(settings).env("LC_ALL", "C");
            command.current_dir(&cluster).uid(owner.uid()).gid(owner.gid()).stderr(File::create(&log).unwrap());
            (port, command.spawn().unwrap())
        };
        let (port, child) = spawn();
        let mut server = Self { dir, port, child };
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut ticks = tokio::time::interval(Duration::from_millis(10));
        loop {
            let exited = server.child.try_wait().unwrap().is_some();
            let output = fs::read_to_string(&log).unwrap();
            if output.contains("ready to accept connections") {
                return server;
            }
            assert!(Instant::now() < deadline, "{output}");
            if exited {
                // Another test may have taken the port since it was found free.
                assert!(output.contains("could not bind"), "{output}");
                (server.port, server.child) = spawn();
            }
            ticks.tick().await;
        }
    }

    /// Whether the session is encrypted. In `query`, `DIR` is the folder of certificates.
    async fn login(&self, host: &str, query: &str) -> Result<bool> {
        let query = query.replace("DIR", self.dir.path().to_str().unwrap());
        let url = format!("postgres://app:p@ss@{host}:{}/postgres?hostaddr=127.0.0.1&{query}", self.port);
        let client = connect(&url).await?;
        Ok(client.query_one("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &[]).await?.get(0))
    }

    async fn encrypts(&self, host: &str, query: &str) {
        let outcome = self.login(host, query).await;
        assert!(matches!(outcome, Ok(true)), "{host} with {query}: {outcome:?}");
    }

    async fn refuses(&self, host: &str, query: &str, cause: &str) {
        let message = format!("{:#}", self.login(host, query).await.expect_err(query));
        assert!(message.contains(cause), "{host} with {query}: {message}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGINT);
            let _ = self.child.wait();
        }
    }
}

fn make_certificates(dir: &TempDir) {
    let openssl = |args: String| {
        let output = Command::new("openssl").args(args.split_whitespace()).current_dir(dir).output().unwrap();
        assert!(output.status.success(), "openssl {args}: {}", String::from_utf8_lossy(&output.stderr));
    };
    let curve = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for (name, options) in [
        ("ca", String::new()),
        ("stranger", String::new()),
        ("self-signed", FOR_LOCALHOST.to_owned()),
        ("issued", format!("{ISSUED} {FOR_LOCALHOST}")),
        ("holder", ISSUED.to_owned()),
    ] {
        openssl(format!("req -x509 -nodes {curve} -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"));
    }
    // Signed without extensions, which makes it X.509 version 1 up to OpenSSL 3.1.
    openssl("req -nodes -newkey rsa:2048 -subj /CN=localhost -keyout version-1.key -out request".to_owned());
    openssl("x509 -req -in request -CA ca.crt -CAkey ca.key -set_serial 1 -out version-1.crt".to_owned());
}

async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let target = Target::parse(url)?;
    let (client, connection) = target.config().connect(target.tls()).await?;
    tokio::spawn(connection);
    Ok(client)
}

#[tokio::test]
async fn each_mode_checks_what_libpq_checks() {
    let server = Server::start("issued", &[]).await;
    assert!(!server.login("localhost", "sslmode=disable").await.unwrap());

    // The certificate is for `localhost`, and both hosts lead to it.
    for query in [
        "",
        "sslmode=allow",
        "sslmode=require",
        "sslmode=require&channel_binding=require",
        "sslmode=require&sslrootcert=DIR/ca.crt",
        "sslmode=no-verify&sslrootcert=DIR/stranger.crt",
        "sslmode=verify-ca&sslrootcert=DIR/ca.crt",
    ] {
        server.encrypts("127.0.0.1", query).await;
    }
    server.encrypts("localhost", "sslmode=verify-full&sslrootcert=DIR/ca.crt").await;
    server.refuses("127.0.0.1", "sslmode=verify-full&sslrootcert=DIR/ca.crt", "not valid for name").await;

    for query in [
        "sslmode=require&sslrootcert=DIR/stranger.crt",
        "sslmode=verify-ca&sslrootcert=DIR/stranger.crt",
        "sslmode=verify-full&sslrootcert=DIR/stranger.crt",
        "sslmode=verify-full",
        "sslrootcert=system",
    ] {
        server.refuses("localhost", query, "UnknownIssuer").await;
    }
}

#[tokio::test]
async fn a_client_certificate_logs_in_over_tls_1_2() {
    let server = Server::start("issued", &["--ssl_max_protocol_version=TLSv1.2"]).await;
    let query = "user=holder&sslmode=verify-full&sslrootcert=DIR/ca.crt";
    server.encrypts("localhost", &format!("{query}&sslcert=DIR/holder.crt&sslkey=DIR/holder.key")).await;
    server.refuses("localhost", query, "client certificate").await;
    server.refuses("localhost", &format!("{query}&sslcert=DIR/holder.crt&sslkey=DIR/ca.key"), "`sslkey`").await;
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_root() {
    let server = Server::start("self-signed", &[]).await;
    let query = "sslmode=verify-full&sslrootcert=DIR/self-signed.crt";
    server.encrypts("localhost", query).await;
    server.refuses("127.0.0.1", query, "not valid for name").await;
    server.refuses("localhost", "sslmode=verify-ca&sslrootcert=DIR/ca.crt", "invalid peer certificate").await;
}

#[tokio::test]
async fn a_version_1_certificate_still_encrypts() {
    Server::start("version-1", &[]).await.encrypts("localhost", "sslmode=require").await;
}

#[tokio::test]
async fn only_the_weak_modes_go_on_without_tls() {
    let server = Server::start("issued", &["--ssl=off"]).await;
    assert!(!server.login("localhost", "sslmode=prefer").await.unwrap());
    for query in ["sslmode=require", "sslmode=verify-ca&sslrootcert=DIR/ca.crt", "sslmode=verify-full"] {
        server.refuses("localhost", query, "does not support TLS").await;
    }
    server.refuses("localhost", "channel_binding=require", "channel binding").await;
}
