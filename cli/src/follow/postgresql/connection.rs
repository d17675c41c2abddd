//! Connections to PostgreSQL. One for replication runs SQL too, so both kinds log in alike.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cacheguard_follow::file::File;
use cacheguard_follow::file::database::SslMode;
use pgwire_replication::{self as wire, ReplicationClient, ReplicationConfig};
use tokio::runtime::{Builder, Runtime};

pub const APPLICATION: &str = "cacheguard";
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The first two fix how values are spelled. Compiling the catalog's query would take far longer than running it.
const SETTINGS: &str = "-c DateStyle=ISO -c bytea_output=hex -c jit=off";
/// With a full replica identity, one message can hold a large row twice.
const MESSAGES_READ_AHEAD: usize = 64;

/// Of its slot, and of its publication.
pub fn object_name(file: &File) -> String {
    format!("cacheguard_{}", file.name)
}

pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub fn config(file: &File) -> ReplicationConfig {
    let (database, name) = (&file.database, object_name(file));
    let (certificate, key) = database.certificate_and_key.clone().unzip();
    let tls = wire::TlsConfig {
        mode: match database.ssl_mode {
            SslMode::Disable => wire::SslMode::Disable,
            SslMode::Prefer => wire::SslMode::Prefer,
            SslMode::Require => wire::SslMode::Require,
            SslMode::VerifyCa => wire::SslMode::VerifyCa,
            SslMode::VerifyFull => wire::SslMode::VerifyFull,
        },
        ca_pem_path: database.authority.clone(),
        // Without it the library won't check a certificate for an IP address.
        sni_hostname: Some(database.host.clone()),
        client_cert_pem_path: certificate,
        client_key_pem_path: key,
    };
    let password = database.password.as_deref().unwrap_or_default();
    ReplicationConfig::new(&database.host, &database.user, password, &database.name, &name, &*name)
        .with_port(database.port)
        .with_tls(tls)
        .with_options(SETTINGS)
        .with_application_name(APPLICATION)
        .with_buffer_size(MESSAGES_READ_AHEAD)
        .with_status_interval(Duration::from_secs(1))
}

pub fn explain(error: wire::PgWireError) -> anyhow::Error {
    match error {
        wire::PgWireError::Server(message) => anyhow!("PostgreSQL says: {message}"),
        error => anyhow!("PostgreSQL: {error}"),
    }
}

pub struct Sql {
    client: ReplicationClient,
    runtime: Runtime,
    /// Its system identifier and timeline.
    pub log: String,
}

impl Sql {
    pub fn connect(config: ReplicationConfig) -> Result<Self> {
        let (runtime, place) = (runtime()?, format!("{}:{}", config.host, config.port));
        let user = config.user.replace('"', "\"\"");
        let client = runtime.block_on(ReplicationClient::connect_gated(config))?;
        let mut sql = Self { client, runtime, log: String::new() };
        let system = sql.row_within(PATIENCE, "IDENTIFY_SYSTEM").map_err(|error| {
            let said = error.to_string();
            if said.contains("max_wal_senders") {
                anyhow!("{said}. Raise it, as with this, and restart PostgreSQL:\n  ALTER SYSTEM SET max_wal_senders = 20;")
            } else if said.contains("to start walsender") || said.contains("to start WAL sender") {
                anyhow!("{said}. Run:\n  ALTER ROLE \"{user}\" REPLICATION;")
            } else {
                error.context(format!("can't connect to {place}"))
            }
        })?;
        sql.log = system[..system.len().min(2)].join("/");
        Ok(sql)
    }

    /// The last row, if there is one. A null is empty.
    pub fn row_within(&mut self, patience: Duration, statements: &str) -> Result<Vec<String>> {
        let query = async { tokio::time::timeout(patience, self.client.simple_query(statements)).await };
        let mut rows = self
            .runtime
            .block_on(query)
            .ok()
            .context("PostgreSQL did not answer in time")?
            .map_err(explain)?;
        let text = |value: Option<bytes::Bytes>| String::from_utf8_lossy(&value.unwrap_or_default()).into();
        Ok(rows.pop().unwrap_or_default().into_iter().map(text).collect())
    }

    /// The first value of that row. Several statements are one transaction.
    pub fn run(&mut self, statements: &str) -> Result<String> {
        Ok(self.row_within(PATIENCE, statements)?.into_iter().next().unwrap_or_default())
    }
}
