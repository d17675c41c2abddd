//! How to reach a node, and keeping the password out of what is printed.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use redis::{Client, ClientTlsConfig, Connection, ConnectionAddr, IntoConnectionInfo};
use redis::{RedisConnectionInfo, RedisResult, TlsCertificates};

use crate::address::Address;
use crate::text;

const HIDDEN: &str = "***";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// Any node, or a Sentinel: redis://[user:password@]host:port, or rediss:// for TLS.
    /// The password can be in CACHEGUARD_PASSWORD instead, and a Sentinel's own in CACHEGUARD_SENTINEL_PASSWORD
    #[arg(long, global = true, env = "CACHEGUARD_URL", hide_env_values = true)]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    url: String,
    /// The ACL user, if the URL names none
    #[arg(long, global = true, env = "CACHEGUARD_USER")]
    user: Option<String>,
    /// The primary's name, if the Sentinel watches several
    #[arg(long, global = true, value_name = "NAME")]
    primary: Option<String>,
    /// The certificates to trust, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// How long a node may be silent before it counts as down
    #[arg(long, global = true, value_name = "SECONDS", default_value = "2", value_parser = text::seconds)]
    timeout: Duration,
}

#[derive(Clone)]
pub struct Credentials {
    pub user: Option<String>,
    pub password: String,
}

#[derive(Clone)]
pub struct Login {
    pub seed: Address,
    /// Only `follow` is for one database.
    pub database: i64,
    pub primary: Option<String>,
    pub credentials: Option<Credentials>,
    pub sentinel_credentials: Option<Credentials>,
    tls: Option<TlsCertificates>,
    timeout: Duration,
}

/// A file or a secret's mount often leaves a line's end in it.
pub fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
}

fn read(path: &PathBuf) -> Result<Vec<u8>> {
    let pem = fs::read(path).with_context(|| format!("can't read {path:?}"))?;
    ensure!(String::from_utf8_lossy(&pem).contains("-----BEGIN"), "{path:?} is not in PEM form");
    Ok(pem)
}

impl Login {
    pub fn new(options: Options) -> Result<Self> {
        let url = options.url.trim();
        let url = if url.contains("://") { url.to_owned() } else { format!("redis://{url}") };
        // The library's own message could quote a part of the password.
        let Ok(info) = url.as_str().into_connection_info() else {
            bail!(
                "--url is not like redis://user:password@host:6379. In a password, write / ? # as %2F %3F %23"
            );
        };
        let (host, port, is_tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (host, port, false),
            ConnectionAddr::TcpTls { host, port, insecure: false, .. } => (host, port, true),
            ConnectionAddr::TcpTls { .. } => {
                bail!("certificates are always checked: name yours with --cacert")
            }
            _ => bail!("--url must have a host and a port, since the other nodes are found by theirs"),
        };
        let (_, rest) = url.split_once("://").unwrap_or_default();
        let after_host = rest.find(['/', '?', '#']).map_or("", |at| &rest[at..]);
        ensure!(!after_host.contains('@'), "in the password of --url, write / ? # as %2F %3F %23");
        let has_files = options.cacert.is_some() || options.cert.is_some();
        ensure!(is_tls || !has_files, "certificates are for TLS, so --url must start with rediss://");

        let client_tls = match (&options.cert, &options.key) {
            (Some(cert), Some(key)) => {
                Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? })
            }
            _ => None,
        };
        let root_cert = options.cacert.as_ref().map(read).transpose()?;
        let user = info.redis_settings().username().map(str::to_owned).or(options.user);
        let password = info.redis_settings().password().map(str::to_owned);
        let password =
            password.or_else(|| variable("CACHEGUARD_PASSWORD").or_else(|| variable("REDISCLI_AUTH")));
        // A user with `nopass` takes any password.
        let password = password.or(user.as_ref().map(|_| String::new()));
        Ok(Self {
            seed: Address { host: host.clone(), port: *port },
            database: info.redis_settings().db(),
            primary: options.primary,
            credentials: password.map(|password| Credentials { user, password }),
            sentinel_credentials: variable("CACHEGUARD_SENTINEL_PASSWORD")
                .map(|password| Credentials { user: variable("CACHEGUARD_SENTINEL_USER"), password }),
            tls: is_tls.then_some(TlsCertificates { client_tls, root_cert }),
            timeout: options.timeout,
        })
    }

    /// Not yet logged in.
    pub fn connect(&self, Address { host, port }: &Address) -> RedisResult<Connection> {
        let (host, port) = (host.clone(), *port);
        let address = match self.tls {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        let settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        let info = address.into_connection_info()?.set_redis_settings(settings);
        let client = match &self.tls {
            Some(certificates) => Client::build_with_tls(info, certificates.clone())?,
            None => Client::open(info)?,
        };
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }
}

/// For a message that may quote the command line, where a URL can stand in the wrong place.
pub fn without_passwords(message: &str) -> String {
    let arguments = env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    arguments.fold(message.to_owned(), |message, argument| {
        let after_scheme = argument.split_once("://").map_or(&*argument, |(_, rest)| rest);
        match after_scheme.rsplit_once('@').and_then(|(login, _)| login.split_once(':')) {
            Some((_, password)) => {
                let (plain, hidden) = (format!(":{password}@"), format!(":{HIDDEN}@"));
                message.replace(&plain, &hidden).replace(format!("{plain:?}").trim_matches('"'), &hidden)
            }
            None => message,
        }
    })
}
