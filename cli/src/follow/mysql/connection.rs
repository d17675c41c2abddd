//! Connections to MySQL or MariaDB.

use std::time::Duration;

use anyhow::{Result, anyhow};
use cacheguard_follow::file::database::{Database, SslMode};
use mysql::{ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts};

/// An update's event holds the row twice, so the server's own limit is too low.
const LARGEST_EVENT: usize = 1 << 30;
const PATIENCE: Duration = Duration::from_secs(30);

pub fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::MySqlError(error) => anyhow!("the database says: {}", error.message),
        Error::IoError(error) => anyhow!("the database: {error}"),
        Error::DriverError(error) => anyhow!("the database: {error}"),
        error => anyhow!("the database: {error}"),
    }
}

pub fn connect(database: &Database) -> Result<Conn> {
    let Database { host, port, ssl_mode, .. } = database;
    let tls = SslOpts::default()
        .with_root_cert_path(database.authority.clone())
        .with_client_identity(
            database
                .certificate_and_key
                .clone()
                .map(|(certificate, key)| ClientIdentity::new(certificate, key)),
        )
        .with_danger_accept_invalid_certs(*ssl_mode < SslMode::VerifyCa)
        .with_danger_skip_domain_validation(*ssl_mode < SslMode::VerifyFull);
    let is_socket = host.starts_with('/');
    let plain = OptsBuilder::new()
        .ip_or_hostname(Some(host).filter(|_| !is_socket))
        .socket(Some(host).filter(|_| is_socket))
        .prefer_socket(false)
        .tcp_port(*port)
        .max_allowed_packet(Some(LARGEST_EVENT))
        .user(Some(&database.user))
        .pass(database.password.as_ref())
        .db_name(Some(&database.name))
        .tcp_connect_timeout(Some(PATIENCE))
        .read_timeout(Some(PATIENCE))
        .write_timeout(Some(PATIENCE))
        // The mode decides how `SHOW CREATE TABLE` quotes names. A statement that waits for a lock holds up all tables.
        .init(vec!["SET sql_mode = '', sql_quote_show_create = 1, autocommit = 1, lock_wait_timeout = 1"]);
    let connected =
        match Conn::new(plain.clone().ssl_opts(Some(tls).filter(|_| *ssl_mode > SslMode::Disable))) {
            Err(Error::DriverError(DriverError::TlsNotSupported)) if *ssl_mode == SslMode::Prefer => {
                Conn::new(plain)
            }
            connected => connected,
        };
    connected.map_err(|error| explain(error).context(format!("can't connect to {host}:{port}")))
}
