//! Turns a PostgreSQL URL into connection settings and a TLS policy.
//!
//! tokio-postgres knows only part of libpq's parameters and leaves certificate checks to its caller. This module reads
//! the URL, keeps what concerns TLS for rustls, and passes the rest on.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

/// Parameters that tokio-postgres reads as they are.
const PASSED_ON: &[&str] = &[
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];

/// Parameters that this module acts on.
const HANDLED: &[&str] =
    &["gssencmode", "keepalives_count", "schema", "ssl", "sslaccept", "sslcert", "sslkey", "sslmode", "sslrootcert"];

/// Hints for other drivers and their pools. None affects security or where the data goes.
const IGNORED: &[&str] = &[
    "client_encoding",
    "connection_limit",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    "pgbouncer",
    "pool_mode",
    "pool_timeout",
    "socket_timeout",
    "sslcompression",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
];

/// With these, a peer that has vanished is noticed in half a minute, where the kernel would take two hours.
const DEFAULTS: &[(&str, &str)] = &[
    ("application_name", "turnd"),
    ("connect_timeout", "10"),
    ("keepalives_idle", "15"),
    ("keepalives_interval", "5"),
    ("keepalives_retries", "3"),
    ("tcp_user_timeout", "30000"),
];

const AMBIGUOUS: &str = "the database URL is ambiguous: percent-encode the special characters in its password \
                         (@ as %40, / as %2F, ? as %3F, & as %26)";

/// Decoded settings under libpq's names.
type Params = BTreeMap<String, String>;

/// A PostgreSQL server and how to reach it. Neither `Display` nor `Debug` shows the password.
#[derive(Clone)]
pub struct Target {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Target {
    /// Reads a `postgres://` or `postgresql://` URL, and the certificate files that it names.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, has an unknown parameter or names an unusable file. No error holds the password.
    pub fn parse(url: &str) -> Result<Self> {
        let mut params = split(unwrap_pasted(url))?;
        normalise(&mut params)?;
        let tls = tls_config(&mut params)?;
        let settings: String = params
            .iter()
            .filter(|(key, _)| PASSED_ON.contains(&key.as_str()) || *key == "sslmode")
            .map(|(key, value)| format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'")))
            .collect();
        let config = settings.parse().context("the database URL is not valid")?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    /// The settings to connect with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The connector that enforces the URL's `sslmode`. Cheap to call.
    pub fn tls(&self) -> MakeRustlsConnect {
        self.tls.clone()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("postgres://")?;
        if let Some(user) = self.config.get_user() {
            write!(f, "{user}@")?;
        }
        let ports = self.config.get_ports();
        for (index, host) in self.config.get_hosts().iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) if name.contains(':') => write!(f, "{comma}[{name}]:{port}")?,
                Host::Tcp(name) => write!(f, "{comma}{name}:{port}")?,
                Host::Unix(dir) => write!(f, "{comma}[{}]:{port}", dir.display())?,
            }
        }
        self.config.get_dbname().map_or(Ok(()), |name| write!(f, "/{name}"))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({self})")
    }
}

/// Removes what gets copied along with a URL: white space, quotes, `psql ` or `DATABASE_URL=`.
fn unwrap_pasted(text: &str) -> &str {
    let text = text.trim();
    let unquoted = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')]
        .iter()
        .find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    let assigned = || {
        let (name, value) = text.split_once('=')?;
        name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_').then_some(value)
    };
    unquoted.or_else(|| text.strip_prefix("psql ")).or_else(assigned).map_or(text, unwrap_pasted)
}

fn is_known(key: &str) -> bool {
    [PASSED_ON, HANDLED, IGNORED].iter().any(|keys| keys.contains(&key))
}

/// Percent-decodes. As in libpq, `+` is not a space.
fn decode(text: &str) -> String {
    let field = format!("={}", text.replace('+', "%2B").replace('&', "%26"));
    url::form_urlencoded::parse(field.as_bytes()).map(|(_, value)| value).collect()
}

/// Takes a URL apart. `url::Url` cannot: libpq allows several hosts or none, and people leave passwords unescaped.
fn split(url: &str) -> Result<Params> {
    let rest = ["postgres://", "postgresql://"]
        .iter()
        .find_map(|scheme| url.strip_prefix(scheme))
        .context("the database URL must look like postgres://user:password@host:5432/database")?;
    let (credentials, rest) = split_credentials(rest);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));

    // A stray `@` means that the password may reach this far, so nothing before it can be used or shown.
    let stray = pairs.clone().any(|(key, value)| !is_known(key) && (key.contains('@') || value.contains('@')));
    ensure!(!stray && !dbname.contains('@'), AMBIGUOUS);

    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let (host, port) = (hosts.join(","), ports.join(","));
    let parts = [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];
    let mut params: Params = parts.into_iter().map(|(key, value)| (key.to_owned(), decode(value))).collect();

    let mut previous = "";
    for (key, value) in pairs {
        if !is_known(key) {
            ensure!(previous != "password", "the parameter after `password` is unknown, or else {AMBIGUOUS}");
            bail!("the database URL has an unknown parameter, `{key}`");
        }
        params.insert(key.to_owned(), decode(value));
        previous = key;
    }
    params.retain(|_, value| !value.is_empty());
    Ok(params)
}

/// Splits `user:password` from what follows. Either side may hold an unescaped `@`.
fn split_credentials(text: &str) -> (&str, &str) {
    let Some(first) = text.find('@') else { return ("", text) };
    let before = &text[..first];
    let user = before.split_once(':').map_or(before, |(user, _)| user);
    let in_query = before.split_once('?').is_some_and(|(_, query)| {
        query.split('&').filter_map(|pair| pair.split_once('=')).any(|(key, _)| is_known(key))
    });
    if in_query || user.contains(['/', '?']) {
        return ("", text);
    }
    let end = text[first..].find(['/', '?']).map_or(text.len(), |offset| first + offset);
    let last = text[..end].rfind('@').unwrap_or(first);
    (&text[..last], &text[last + 1..])
}

/// Resolves other spellings, refuses what turnd cannot honour, and fills in the defaults.
fn normalise(params: &mut Params) -> Result<()> {
    let get = |key: &str| params.get(key).map(String::as_str);
    ensure!(get("password") != Some("[YOUR-PASSWORD]"), "the database URL still has a placeholder for its password");
    ensure!(get("gssencmode") != Some("require"), "`gssencmode=require` is not supported: use `sslmode`");
    ensure!(
        matches!(get("schema"), None | Some("public")),
        "the `schema` parameter cannot choose turnd's schema: remove it from the database URL"
    );
    let host = get("host").or(get("hostaddr")).context("the database URL names no host")?.to_owned();
    let strict = match get("sslaccept") {
        None | Some("accept_invalid_certs") => false,
        Some("strict") => true,
        Some(_) => bail!("`sslaccept` must be strict or accept_invalid_certs"),
    };
    let mode = match (get("sslmode"), get("ssl")) {
        (None | Some("prefer" | "require"), _) if strict => "verify-full",
        (Some(mode), _) => mode,
        (None, _) if get("sslrootcert") == Some("system") => "verify-full",
        (None, Some("true" | "1" | "require")) => "require",
        (None, Some("false" | "0")) => "disable",
        (None, Some(_)) => bail!("`ssl` must be true or false"),
        (None, None) => "prefer",
    };
    params.insert("sslmode".to_owned(), mode.to_owned());
    params.insert("host".to_owned(), host);
    if let Some(count) = params.remove("keepalives_count") {
        params.insert("keepalives_retries".to_owned(), count);
    }
    for &(key, value) in DEFAULTS {
        params.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }
    Ok(())
}

/// Builds the TLS policy, and reduces `sslmode` to one of the three values that tokio-postgres knows.
fn tls_config(params: &mut Params) -> Result<ClientConfig> {
    let mode = params.remove("sslmode").unwrap_or_default();
    let transport = match mode.as_str() {
        "disable" => "disable",
        "allow" | "prefer" => "prefer",
        "require" | "no-verify" | "verify-ca" | "verify-full" => "require",
        _ => bail!("`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full"),
    };
    // No server offers TLS on a Unix socket, and libpq does not ask for it there.
    let plain = transport == "disable" || params["host"].split(',').all(|host| host.starts_with('/'));
    params.insert("sslmode".to_owned(), if plain { "disable" } else { transport }.to_owned());

    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        trust: if plain { None } else { Trust::choose(&mode, params.get("sslrootcert").map(String::as_str))? },
        check_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (params.get("sslcert"), params.get("sslkey")) {
        _ if plain => builder.with_no_client_auth(),
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => {
            let chain = read_certificates("sslcert", Path::new(cert))?;
            let key = PrivateKeyDer::from_pem_file(key)
                .with_context(|| format!("cannot read an unencrypted PEM key from `sslkey` {key}"))?;
            builder.with_client_auth_cert(chain, key).context("cannot use `sslcert` with `sslkey`")?
        }
        _ => bail!("`sslcert` and `sslkey` go together; the server's certificate authority goes in `sslrootcert`"),
    };
    // `sslnegotiation=direct` needs this, and servers that predate it take no notice.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn read_certificates(param: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| anyhow!("cannot read `{param}` {}: {error}", path.display()))?;
    ensure!(!certificates.is_empty(), "`{param}` {} holds no PEM certificate", path.display());
    Ok(certificates)
}

/// The certificates that a server's chain must lead to.
#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    /// The same, as they were read, to recognise a server that presents one of them as its own.
    listed: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// `None` if this mode, with this `sslrootcert`, takes any certificate.
    fn choose(mode: &str, root: Option<&str>) -> Result<Option<Self>> {
        let in_home =
            || std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists());
        let file = match (mode, root) {
            ("verify-full", Some("system")) => None,
            // Anyone can get a certificate from a public authority, so without the name it proves nothing.
            (_, Some("system")) => bail!("`sslrootcert=system` needs `sslmode=verify-full`"),
            ("no-verify", _) | ("allow" | "prefer", None) => return Ok(None),
            (_, Some(path)) => Some(PathBuf::from(path)),
            (_, None) => in_home(),
        };
        let listed = match (file, mode) {
            (Some(path), _) => read_certificates("sslrootcert", &path)?,
            (None, "verify-full") => rustls_native_certs::load_native_certs().certs,
            (None, "verify-ca") => bail!("`sslmode=verify-ca` needs `sslrootcert`, the path of the server's CA file"),
            (None, _) => return Ok(None),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        ensure!(!roots.is_empty(), "no usable root certificate: install ca-certificates, or correct `sslrootcert`");
        Ok(Some(Self { roots, listed }))
    }
}

/// Checks as much of the server's certificate as `sslmode` asks for. The handshake's signature is checked in every
/// mode, since channel binding rests on it.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &trust.roots, intermediates, now, algorithms) {
            // `openssl req -x509` marks its output as an authority, which rustls refuses from a server and libpq takes
            // if it is itself trusted. Dates are checked first and fail with variants of their own.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if trust.listed.iter().any(|listed| listed == certificate) => {}
            result => result?,
        }
        if self.check_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// A certificate's key. Home-made server certificates are often X.509 version 1, which rustls reads only as a root.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    let mut store = RootCertStore::empty();
    store.add(certificate.clone())?;
    let contents = &store.roots[0].subject_public_key_info;
    // A root holds its key without the enclosing DER sequence.
    let header = match u16::try_from(contents.len()).map_err(|_| CertificateError::BadEncoding)?.to_be_bytes() {
        [0, length @ ..0x80] => vec![0x30, length],
        [0, length] => vec![0x30, 0x81, length],
        [high, low] => vec![0x30, 0x82, high, low],
    };
    Ok([&header, contents.as_ref()].concat().into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio_postgres::config::{ChannelBinding, SslMode};

    use super::*;

    fn parse(url: &str) -> Target {
        Target::parse(url).unwrap_or_else(|error| panic!("{url}: {error:#}"))
    }

    fn refusal(url: &str) -> String {
        format!("{:#}", Target::parse(url).expect_err(url))
    }

    #[test]
    fn takes_the_urls_of_hosted_services() {
        for (query, mode) in [
            ("", SslMode::Prefer),
            ("?", SslMode::Prefer),
            ("?sslmode=require&channel_binding=require", SslMode::Require),
            ("?sslmode=require&supa=base-pooler.x", SslMode::Require),
            ("?pgbouncer=true&connection_limit=1&pool_timeout=0&schema=public", SslMode::Prefer),
            ("?sslmode=verify-full", SslMode::Require),
            ("?sslrootcert=system", SslMode::Require),
            ("?sslaccept=strict", SslMode::Require),
            ("?sslmode=no-verify", SslMode::Require),
            ("?ssl=true", SslMode::Require),
            ("?sslmode=allow", SslMode::Prefer),
            ("?sslmode=disable&sslrootcert=/missing.pem", SslMode::Disable),
        ] {
            let target = parse(&format!("postgresql://app.ref:secret@db.example:6543/main{query}"));
            assert_eq!(target.config().get_ssl_mode(), mode, "{query}");
            assert_eq!(target.config().get_options(), None, "{query}");
            assert_eq!(target.to_string(), "postgres://app.ref@db.example:6543/main");
        }
    }

    #[test]
    fn drops_what_is_pasted_around_a_url() {
        for pasted in [" *\r\n", "\"*\"", " ' * ' ", "“*”", "psql '*'", "DATABASE_URL=\"*\""] {
            let target = parse(&pasted.replace('*', "postgres://u:p@h/d?ssl=true"));
            assert_eq!(target.to_string(), "postgres://u@h:5432/d", "{pasted}");
        }
    }

    #[test]
    fn reads_passwords_escaped_or_not() {
        for password in ["a@b", "a/b", "a?b", "a#b", "a:b", "a+b&c=d", "a'b\\c d", "100%", "pä[ß]", "a?b=c"] {
            let escaped: String = password.bytes().map(|byte| format!("%{byte:02X}")).collect();
            for written in [password, &escaped] {
                let target = parse(&format!("postgres://me%40server:{written}@h/d?application_name=x@y"));
                assert_eq!(target.config().get_password(), Some(password.as_bytes()), "{written}");
                assert_eq!(format!("{target:?}"), "Target(postgres://me@server@h:5432/d)");
            }
        }
    }

    #[test]
    fn reads_every_form_of_host() {
        for (url, shown) in [
            ("postgres://[::1]/d", "postgres://[::1]:5432/d"),
            ("postgres://a:1,[::1]:2,c/d", "postgres://a:1,[::1]:2,c:5432/d"),
            ("postgres://me@server:p@h/d", "postgres://me@server@h:5432/d"),
            ("postgres://h:1/d?user=me@server&password=p&port=2", "postgres://me@server@h:2/d"),
            ("postgres://u:p@/d?host=/cloudsql/a:b:c", "postgres://u@[/cloudsql/a:b:c]:5432/d"),
            ("postgres://u:p@localhost/d?host=/run/pg", "postgres://u@[/run/pg]:5432/d"),
            ("postgres://%2Frun%2Fpg/d", "postgres://[/run/pg]:5432/d"),
            ("postgres://?hostaddr=127.0.0.1", "postgres://127.0.0.1:5432"),
        ] {
            assert_eq!(parse(url).to_string(), shown);
        }
    }

    #[test]
    fn asks_for_no_tls_on_a_socket() {
        assert_eq!(parse("postgres:///d?host=/run/pg&sslmode=require").config().get_ssl_mode(), SslMode::Disable);
    }

    #[test]
    fn defaults_yield_to_the_url() {
        let Target { config, .. } = parse("postgres://h/d");
        assert_eq!(config.get_application_name(), Some("turnd"));
        assert_eq!(config.get_connect_timeout(), Some(&Duration::from_secs(10)));
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_secs(30)));
        assert_eq!((config.get_keepalives(), config.get_keepalives_idle()), (true, Duration::from_secs(15)));

        let Target { config, .. } = parse(
            "postgres://h/d?application_name=a%20b&connect_timeout=0&tcp_user_timeout=1500&keepalives=0\
             &keepalives_count=9&options=endpoint%3Dx&channel_binding=require",
        );
        assert_eq!(config.get_application_name(), Some("a b"));
        assert_eq!(config.get_connect_timeout(), None);
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(1500)));
        assert_eq!((config.get_keepalives(), config.get_keepalives_retries()), (false, Some(9)));
        assert_eq!(config.get_options(), Some("endpoint=x"));
        assert_eq!(config.get_channel_binding(), ChannelBinding::Require);
    }

    #[test]
    fn errors_name_the_cause_and_never_the_password() {
        for (url, cause) in [
            ("postgres://u:hunter2@h/d?sslmod=require", "`sslmod`"),
            ("postgres://u:hunter2@h/d?sslmode=always", "verify-full"),
            ("postgres://u:hunter2@h/d?sslmode=require&sslrootcert=system", "verify-full"),
            ("postgres://u:hunter2@h/d?sslmode=verify-ca&sslrootcert=/missing.pem", "/missing.pem"),
            ("postgres://u:hunter2@h/d?sslcert=ca.pem", "`sslkey`"),
            ("postgres://u:hunter2@h/d?schema=other", "`schema`"),
            ("postgres://u:hunter2@h/d?connect_timeout=soon", "`connect_timeout`"),
            ("postgres://u:hunter2@/d", "no host"),
            ("postgres://u:hunter2/d", "`port`"),
            ("postgres://u:a@b/hunter2@h/d", "percent-encode"),
            ("postgres://u:a@b?hunter2=c&d@h/d", "percent-encode"),
            ("postgres://h/d?password=a&hunter2", "percent-encode"),
            ("postgres://u:[YOUR-PASSWORD]@h/d", "placeholder"),
            ("mysql://u:hunter2@h/d", "postgres://"),
            ("host=h password=hunter2", "postgres://"),
            ("", "postgres://"),
        ] {
            let message = refusal(url);
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
