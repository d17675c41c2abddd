//! How to reach a node, and keeping the password out of what is printed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Result, bail, ensure};
use redis::{ConnectionAddr, IntoConnectionInfo};
use rustls::ClientConfig;

use crate::address::Address;
use crate::connection::Connection;
use crate::{text, tls};

const HIDDEN: &str = "***";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// Any node, or a Sentinel: redis://[user:password@]host:port, rediss:// for TLS, or the path of a socket.
    /// The password can be in CACHEGUARD_PASSWORD instead, and a Sentinel's own in CACHEGUARD_SENTINEL_PASSWORD
    #[arg(long, global = true, env = "CACHEGUARD_URL", hide_env_values = true)]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    url: String,
    /// Keep to that one node, as a sidecar does. A socket implies it
    #[arg(long, global = true)]
    alone: bool,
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
    pub is_alone: bool,
    pub primary: Option<String>,
    pub credentials: Option<Credentials>,
    pub sentinel_credentials: Option<Credentials>,
    tls: Option<Arc<ClientConfig>>,
    timeout: Duration,
}

/// A file or a secret's mount often leaves a line's end in it.
pub fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
}

impl Login {
    pub fn new(options: Options) -> Result<Self> {
        let url = options.url.trim();
        let scheme = if url.starts_with('/') { "unix" } else { "redis" };
        let url = if url.contains("://") { url.to_owned() } else { format!("{scheme}://{url}") };
        // The library's own message could quote a part of the password.
        let Ok(info) = url.as_str().into_connection_info() else {
            bail!(
                "--url is not like redis://user:password@host:6379. In a password, write / ? # as %2F %3F %23"
            );
        };
        let at = |host: &String, port: &u16| Address { host: host.clone(), port: *port };
        let (seed, is_tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (at(host, port), false),
            ConnectionAddr::TcpTls { host, port, insecure: false, .. } => (at(host, port), true),
            ConnectionAddr::Unix(path) => (Address::socket(path), false),
            ConnectionAddr::TcpTls { .. } => {
                bail!("certificates are always checked: name yours with --cacert")
            }
            _ => bail!("--url must have a host and a port, or be the path of a socket"),
        };
        let (_, rest) = url.split_once("://").unwrap_or_default();
        let after_host = rest.find(['/', '?', '#']).map_or("", |at| &rest[at..]);
        ensure!(
            seed.is_socket() || !after_host.contains('@'),
            "in the password of --url, write / ? # as %2F %3F %23"
        );
        let has_files = options.cacert.is_some() || options.cert.is_some();
        ensure!(is_tls || !has_files, "certificates are for TLS, so --url must start with rediss://");

        let certificate_and_key = options.cert.as_deref().zip(options.key.as_deref());
        let tls = is_tls.then(|| tls::config(options.cacert.as_deref(), certificate_and_key)).transpose()?;
        let user = info.redis_settings().username().map(str::to_owned).or(options.user);
        let password = info.redis_settings().password().map(str::to_owned);
        let password =
            password.or_else(|| variable("CACHEGUARD_PASSWORD").or_else(|| variable("REDISCLI_AUTH")));
        // A user with `nopass` takes any password.
        let password = password.or(user.as_ref().map(|_| String::new()));
        Ok(Self {
            is_alone: options.alone || seed.is_socket(),
            seed,
            database: info.redis_settings().db(),
            primary: options.primary,
            credentials: password.map(|password| Credentials { user, password }),
            sentinel_credentials: variable("CACHEGUARD_SENTINEL_PASSWORD")
                .map(|password| Credentials { user: variable("CACHEGUARD_SENTINEL_USER"), password }),
            tls,
            timeout: options.timeout,
        })
    }

    /// Not yet logged in.
    pub fn connect(&self, address: &Address) -> io::Result<Connection> {
        Connection::open(address, self.tls.as_ref(), self.timeout)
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
