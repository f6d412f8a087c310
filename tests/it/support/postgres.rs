//! Throwaway PostgreSQL servers, which end with the test process however that ends.

use std::{
    io::Write,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use nix::unistd::{User, geteuid};
use tokio::sync::OnceCell;
use tokio_postgres::{Client, NoTls};

use super::eventually;

/// Stops the server with the signal that it is told. If its input ends instead, it also removes the folder.
const KEEPER: &str =
    r#""$@" </dev/null & read -r signal || gone=$PWD; kill -"${signal:-QUIT}" $!; wait; rm -rf "${gone:-}""#;

pub struct Postgres {
    pub dir: tempfile::TempDir,
    pub port: u16,
    binaries: PathBuf,
    keeper: Option<Child>,
}

impl Postgres {
    pub async fn start() -> Self {
        let mut server = Self::empty().await;
        server.run("initdb", &["-D", "data", "-U", "turnd", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]);
        server.resume().await;
        server
    }

    /// A folder and a port, with no cluster yet.
    pub async fn empty() -> Self {
        let dir = tempfile::Builder::new().prefix("turnd-pg-").tempdir().unwrap();
        if let Some(user) = server_user() {
            chown(&dir, Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap();
        }
        let binaries = turnd::store::embedded::binaries(&turnd::store::embedded::default_data_dir()).await.unwrap();
        Self { dir, port: fixed_port(), binaries, keeper: None }
    }

    /// Runs one of PostgreSQL's programs in the server's folder.
    pub fn run(&self, program: &str, args: &[&str]) {
        let output = self.command(self.binaries.join(program)).args(args).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        if let Some(user) = server_user() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command.current_dir(&self.dir).process_group(0);
        command
    }

    pub async fn resume(&mut self) {
        let mut command = self.command("sh");
        command.args(["-c", KEEPER, "sh"]).arg(self.binaries.join("postgres"));
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string(), "-F", "-N", "500"]);
        self.keeper = Some(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("PostgreSQL", async || try_connect(&self.url("postgres")).await).await;
    }

    /// `INT` shuts it down, and `QUIT` crashes it.
    pub fn stop(&mut self, signal: &str) {
        if let Some(mut keeper) = self.keeper.take() {
            writeln!(keeper.stdin.as_mut().unwrap(), "{signal}").unwrap();
            keeper.wait().unwrap();
        }
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://turnd@127.0.0.1:{}/{database}", self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop("QUIT");
    }
}

/// PostgreSQL refuses to run as root.
fn server_user() -> Option<User> {
    geteuid().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}

/// A free port below those that the system hands to clients, so that it is still free after a restart.
pub fn fixed_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub async fn try_connect(url: &str) -> Option<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.ok()?;
    tokio::spawn(connection);
    Some(client)
}

/// An empty database on the server that tests share.
pub struct Database {
    pub url: String,
    pub sql: Client,
}

impl Database {
    pub async fn create() -> Self {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        let server = SHARED.get_or_init(Postgres::start).await;
        let name = format!("test_{}", fastrand::u64(..));
        let admin = try_connect(&server.url("postgres")).await.unwrap();
        admin.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE template0")).await.unwrap();
        Self::at(server.url(&name)).await
    }

    pub async fn at(url: String) -> Self {
        Self { sql: try_connect(&url).await.unwrap(), url }
    }

    /// `from` is a table, and perhaps a condition.
    pub async fn count(&self, from: &str) -> i64 {
        self.sql.query_one(&format!("SELECT count(*) FROM {from}"), &[]).await.unwrap().get(0)
    }

    /// The tables that hold this text anywhere.
    pub async fn tables_holding(&self, text: &str) -> Vec<String> {
        let mut holding = Vec::new();
        for table in
            self.sql.query("SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'", &[]).await.unwrap()
        {
            let table: String = table.get(0);
            let sql = format!("SELECT 1 FROM {table} t WHERE strpos(t::text, $1) + strpos(t::text, $2) > 0 LIMIT 1");
            if self.sql.query_opt(&sql, &[&text, &hex::encode(text)]).await.unwrap().is_some() {
                holding.push(table);
            }
        }
        holding
    }
}
