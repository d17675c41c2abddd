//! The database's URL. No message here quotes it, since it can hold a password.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    PostgreSql,
    /// Or MariaDB.
    MySql,
}

/// As PostgreSQL's clients have them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct Database {
    pub kind: Kind,
    /// Or the path of a socket. For PostgreSQL that is its folder.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub name: String,
    pub ssl_mode: SslMode,
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

const FORM: &str = "the database's URL is not like postgresql://user:password@host/name, or the same with mysql://. \
    In a password, write / ? # as %2F %3F %23";

fn ssl_mode(text: &str) -> Result<SslMode> {
    Ok(match &*text.to_lowercase() {
        "disable" => SslMode::Disable,
        "prefer" => SslMode::Prefer,
        "require" => SslMode::Require,
        "verify-ca" => SslMode::VerifyCa,
        "verify-full" => SslMode::VerifyFull,
        _ => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
    })
}

impl Database {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text.trim().trim_start_matches("jdbc:")).ok().context(FORM)?;
        ensure!(!url.path().contains('@') && url.fragment().is_none(), FORM);
        let (kind, port) = match url.scheme() {
            "postgresql" | "postgres" => (Kind::PostgreSql, 5432),
            "mysql" | "mariadb" => (Kind::MySql, 3306),
            _ => bail!(FORM),
        };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut database = Self {
            kind,
            host: decoded(url.host_str().unwrap_or("localhost").trim_matches(['[', ']'])),
            port: url.port().unwrap_or(port),
            user: decoded(url.username()),
            password: url.password().map(decoded),
            name: decoded(url.path().trim_matches('/')),
            ssl_mode: SslMode::Prefer,
            authority: None,
            certificate_and_key: None,
        };
        let (mut mode, mut certificate, mut key) = (None, None, None);
        for (name, value) in url.query_pairs() {
            match &*name.to_lowercase() {
                "host" => database.host = value.into(),
                "user" => database.user = value.into(),
                "password" => database.password = Some(value.into()),
                "sslmode" => mode = Some(ssl_mode(&value)?),
                "sslrootcert" => database.authority = Some(PathBuf::from(&*value)),
                "sslcert" => certificate = Some(PathBuf::from(&*value)),
                "sslkey" => key = Some(PathBuf::from(&*value)),
                _ => bail!(
                    "after its ? the database's URL may have only host, user, password, sslmode, sslrootcert, \
                     sslcert and sslkey. In a password, write ? as %3F"
                ),
            }
        }
        ensure!(!database.user.is_empty() && !database.name.is_empty(), FORM);
        ensure!(certificate.is_some() == key.is_some(), "sslcert and sslkey go together");
        database.certificate_and_key = certificate.zip(key);
        // Whoever names an authority expects it to be asked.
        database.ssl_mode = match (mode, &database.authority) {
            (None, Some(_)) => SslMode::VerifyFull,
            (Some(SslMode::Prefer | SslMode::Require), Some(_)) => SslMode::VerifyCa,
            (mode, _) => mode.unwrap_or(SslMode::Prefer),
        };
        Ok(database)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_the_forms_that_applications_have() {
        let read = |url| {
            let it = Database::parse(url).unwrap();
            format!(
                "{:?} {} {} {} {:?} {} {:?}",
                it.kind, it.host, it.port, it.user, it.password, it.name, it.ssl_mode
            )
        };
        assert_eq!(
            read(" Postgres://u:p%2Fa@s@[::1]/shop\r\n"),
            r#"PostgreSql ::1 5432 u Some("p/a@s") shop Prefer"#
        );
        assert_eq!(
            read("jdbc:mariadb://db:1/shop?user=u&sslrootcert=ca"),
            "MySql db 1 u None shop VerifyFull"
        );
        assert_eq!(
            read("postgresql:///shop?host=/run&user=u&sslMode=DISABLE"),
            "PostgreSql /run 5432 u None shop Disable"
        );
    }

    #[test]
    fn no_refusal_shows_a_password() {
        for url in [
            "mysql://u:s3cr3t/x@db/a",
            "mysql://u:1/s3cr3t@db/a",
            "mysql://u:1?s3cr3t@db/a",
            "x://u:s3cr3t@db/a",
        ] {
            let message = format!("{:#}", Database::parse(url).err().unwrap());
            assert!(message.contains("%3F") && !message.contains("s3cr3t"), "{message}");
        }
    }
}
