//! The embedded PostgreSQL: its life cycle, its files, and where its programs come from.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use aws_lc_rs::digest::{SHA256, digest};
use nix::unistd::{Pid, geteuid, getpgid};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_postgres::Client;
use tokio_postgres::config::Host;
use turnd::store::Target;
use turnd::store::embedded::{Embedded, Sources, binaries, default_data_dir, running_url};

/// A private directory whose parents any user can pass through, which those of `TMPDIR` need not be.
fn data_dir() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in("/tmp").unwrap()
}

async fn connect(url: &str) -> Client {
    let target = Target::parse(url).unwrap();
    let (client, connection) = target.config().connect(target.tls()).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn ask(url: &str, sql: &str) -> String {
    connect(url).await.query_one(sql, &[]).await.unwrap().get(0)
}

fn socket_dir(url: &str) -> PathBuf {
    match Target::parse(url).unwrap().config().get_hosts() {
        [Host::Unix(dir)] => dir.clone(),
        hosts => panic!("not one socket: {hosts:?}"),
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: anyhow::Result<T>, causes: &[&str]) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(causes.iter().all(|cause| message.contains(cause)), "expected {causes:?} in: {message}");
}

/// Writes `initdb` and `postgres` as shell scripts, in which `NAME` is the program's name.
fn write_programs(bin: &Path, script: &str) -> PathBuf {
    fs::create_dir_all(bin).unwrap();
    for name in ["initdb", "postgres"] {
        // Written by another process: a file that this one has open while a test forks cannot be executed.
        let text = format!("#!/bin/sh\n{}", script.replace("NAME", name));
        let write = r#"printf '%s\n' "$1" > "$0" && chmod 755 "$0""#;
        assert!(Command::new("sh").args(["-c", write]).arg(bin.join(name)).arg(text).status().unwrap().success());
    }
    bin.canonicalize().unwrap()
}

/// A script that stands for the machine's real programs.
async fn real_programs() -> String {
    format!(r#"exec '{}/NAME' "$@""#, binaries(data_dir().path()).await.unwrap().display())
}

/// A release archive of programs that run `script`, and its checksum file.
fn release(script: &str) -> (Vec<u8>, String) {
    let dir = data_dir();
    write_programs(&dir.path().join("release/bin"), script);
    let output = Command::new("tar").args(["-czf", "-", "release"]).current_dir(&dir).output().unwrap();
    assert!(output.status.success());
    let checksum = format!("{}  release.tar.gz\n", hex::encode(digest(&SHA256, &output.stdout)));
    (output.stdout, checksum)
}

/// A machine without PostgreSQL, whose mirror on loopback has these files.
async fn mirror(archive: Vec<u8>, checksum: Option<String>) -> Sources {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mirror = format!("http://{}/pg/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") && stream.read_line(&mut request).await.unwrap() > 0 {}
            let body = match request.split(' ').nth(1).and_then(|path| path.strip_prefix("/pg/18.")) {
                Some(path) if path.ends_with(".tar.gz") => Some(archive.as_slice()),
                Some(path) if path.ends_with(".tar.gz.sha256") => checksum.as_ref().map(String::as_bytes),
                _ => None,
            };
            let (status, body) = body.map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
            let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
        }
    });
    Sources { explicit: None, search: Vec::new(), mirror }
}

async fn empty_mirror() -> Sources {
    mirror(Vec::new(), None).await
}

#[tokio::test]
async fn data_and_url_survive_a_restart() {
    let dir = data_dir();
    assert_eq!(running_url(dir.path()).await, None);
    let first = Embedded::start(dir.path()).await.unwrap();
    let url = first.url().to_owned();
    assert_eq!(running_url(dir.path()).await.as_ref(), Some(&url));

    // This client stays connected, and must not hold up the stop.
    let client = connect(&url).await;
    client.batch_execute("CREATE TABLE note AS SELECT 'grüße' AS text").await.unwrap();
    first.stop().await;
    assert!(!dir.path().join("postgres/postmaster.pid").exists());
    assert_eq!(running_url(dir.path()).await, None);

    let second = Embedded::start(dir.path()).await.unwrap();
    assert_eq!(second.url(), url);
    assert_eq!(ask(&url, "SELECT text FROM note").await, "grüße");
    second.stop().await;
}

#[tokio::test]
async fn the_server_is_durable_private_and_out_of_reach_of_ctrl_c() {
    let dir = data_dir();
    let server = Embedded::start(dir.path()).await.unwrap();
    for (setting, value) in
        [("fsync", "on"), ("synchronous_commit", "on"), ("listen_addresses", ""), ("server_encoding", "UTF8")]
    {
        assert_eq!(ask(server.url(), &format!("SHOW {setting}")).await, value, "{setting}");
    }
    assert_eq!(fs::metadata(socket_dir(server.url())).unwrap().mode() & 0o777, 0o700);
    assert_eq!(fs::metadata(&dir).unwrap().mode() & 0o067, 0);

    let pid_file = fs::read_to_string(dir.path().join("postgres/postmaster.pid")).unwrap();
    let pid = Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap());
    assert_ne!(getpgid(Some(pid)).unwrap(), getpgid(None).unwrap());
    server.stop().await;
}

#[tokio::test]
async fn a_second_turnd_is_refused_and_the_first_carries_on() {
    let (dir, elsewhere) = (data_dir(), data_dir());
    let first = Embedded::start(dir.path()).await.unwrap();
    let alias = elsewhere.path().join("alias");
    symlink(&dir, &alias).unwrap();
    assert_fails(Embedded::start(&alias).await, &["another turnd", dir.path().to_str().unwrap()]);
    assert_eq!(running_url(&alias).await.as_deref(), Some(first.url()));
    first.stop().await;
}

#[tokio::test]
async fn a_start_waits_for_a_server_that_is_still_shutting_down() {
    let dir = data_dir();
    let first = Embedded::start(dir.path()).await.unwrap();
    // Leaves work for the shutdown checkpoint.
    connect(first.url()).await.batch_execute("CREATE TABLE n AS SELECT generate_series(1, 300000)").await.unwrap();
    drop(first);
    let second = Embedded::start(dir.path()).await.unwrap();
    assert_eq!(ask(second.url(), "SELECT count(*)::text FROM n").await, "300000");
    second.stop().await;
}

#[tokio::test]
async fn the_server_outlives_the_runtime_that_started_it() {
    let dir = data_dir();
    let path = dir.path().to_owned();
    let start =
        move || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(Embedded::start(&path));
    let server = std::thread::spawn(start).join().unwrap().unwrap();
    assert_eq!(ask(server.url(), "SELECT 'up'").await, "up");
    server.stop().await;
}

#[tokio::test]
async fn long_and_odd_paths_work() {
    for name in ["long".repeat(30).as_str(), "a,b", "a b+c&d'é%41@?"] {
        let parent = data_dir();
        fs::set_permissions(&parent, Permissions::from_mode(0o755)).unwrap();
        let dir = parent.path().join(name);
        let server = Embedded::start(&dir).await.unwrap();
        assert_eq!(running_url(&dir).await.as_deref(), Some(server.url()), "{name}");
        let socket_dir = socket_dir(server.url());
        server.stop().await;
        fs::remove_dir(socket_dir).unwrap();
    }
}

#[tokio::test]
async fn a_closed_parent_stops_only_root_and_is_named() {
    let home = data_dir();
    let outcome = Embedded::start(&home.path().join("turnd")).await;
    if geteuid().is_root() {
        assert_fails(outcome, &["root", &format!("chmod o+x {}`", home.path().display())]);
        assert_eq!(default_data_dir(), Path::new("/var/lib/turnd"));
    } else {
        outcome.unwrap().stop().await;
    }
    assert_eq!(fs::metadata(&home).unwrap().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn a_socket_directory_that_others_can_enter_is_refused() {
    let dir = data_dir();
    let socket_dir = dir.path().join("postgres-socket");
    fs::create_dir(&socket_dir).unwrap();
    fs::set_permissions(&socket_dir, Permissions::from_mode(0o755)).unwrap();
    assert_fails(Embedded::start(dir.path()).await, &["postgres-socket", "remove it"]);
}

#[tokio::test]
async fn an_existing_cluster_is_never_initialised_again() {
    let dir = data_dir();
    let cluster = dir.path().join("postgres");
    fs::create_dir(&cluster).unwrap();
    fs::write(cluster.join("precious"), "data").unwrap();
    assert_fails(Embedded::start(dir.path()).await, &["no PG_VERSION"]);

    fs::write(cluster.join("PG_VERSION"), "99\n").unwrap();
    assert_fails(Embedded::start(dir.path()).await, &["made by PostgreSQL 99", "TURND_POSTGRES_BIN"]);
    assert_eq!(fs::read_dir(cluster).unwrap().count(), 2);
}

#[tokio::test]
async fn failures_show_the_log_and_leave_no_half_cluster() {
    let dir = data_dir();
    let script = r#"[ "$1" = --version ] && echo 17.1 && exit; touch "$2/PG_VERSION"; echo disk full; exit 1"#;
    let broken = Sources { explicit: Some(write_programs(&dir.path().join("bin"), script)), ..empty_mirror().await };
    assert_fails(Embedded::start_with(dir.path(), &broken).await, &["initdb failed", "disk full"]);
    assert!(!dir.path().join("postgres").exists());

    let interrupted = dir.path().join("postgres-staging-old");
    fs::create_dir(&interrupted).unwrap();
    Embedded::start(dir.path()).await.unwrap().stop().await;
    assert!(!interrupted.exists());

    fs::write(dir.path().join("postgres/postgresql.conf"), "no_such_setting = 1").unwrap();
    assert_fails(Embedded::start(dir.path()).await, &["did not start", "no_such_setting"]);
}

#[tokio::test]
async fn the_cluster_chooses_the_version_and_a_new_one_gets_the_newest() {
    let dir = data_dir();
    let install = |version| write_programs(&dir.path().join(version), &format!("echo 'NAME (PostgreSQL) {version}'"));
    let [old, middle, new] = ["9.6.24", "16.4", "100beta1"].map(install);
    let mut sources = Sources { search: vec![old.clone(), new.clone(), middle.clone()], ..empty_mirror().await };
    assert_eq!(sources.binaries(dir.path()).await.unwrap(), new);
    sources.explicit = Some(old);
    assert_fails(sources.binaries(dir.path()).await, &["15 or later", "version 9"]);

    fs::create_dir(dir.path().join("postgres")).unwrap();
    fs::write(dir.path().join("postgres/PG_VERSION"), "16\n").unwrap();
    sources.explicit = None;
    assert_eq!(sources.binaries(dir.path()).await.unwrap(), middle);
    sources.explicit = Some(new);
    assert_fails(sources.binaries(dir.path()).await, &["made by PostgreSQL 16", "version 100"]);
    sources.explicit = Some(dir.path().join("missing"));
    assert_fails(sources.binaries(dir.path()).await, &["TURND_POSTGRES_BIN", "has no initdb"]);
}

#[tokio::test]
async fn a_missing_postgresql_is_downloaded_once() {
    let dir = data_dir();
    let (archive, checksum) = release(&real_programs().await);
    for sources in [mirror(archive, Some(checksum)).await, empty_mirror().await] {
        let server = Embedded::start_with(dir.path(), &sources).await.unwrap();
        assert_eq!(ask(server.url(), "SELECT 'up'").await, "up");
        server.stop().await;
    }
    assert!(dir.path().join("postgres-install/bin/postgres").exists());
}

#[tokio::test]
async fn a_bad_download_installs_nothing_and_names_the_install_command() {
    let (archive, _) = release("echo 18.0");
    let (unusable, its_checksum) = release("echo 'libxml2.so.2: not found' >&2; exit 127");
    for (sources, cause) in [
        (mirror(archive.clone(), Some(its_checksum.clone())).await, "does not match its SHA-256"),
        (mirror(archive.clone(), Some(String::new())).await, "does not match its SHA-256"),
        (mirror(archive, None).await, "404"),
        (mirror(unusable, Some(its_checksum)).await, "libxml2"),
    ] {
        let dir = data_dir();
        assert_fails(sources.binaries(dir.path()).await, &[cause, "Run `", " postgresql"]);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0, "{cause}");
    }
}
