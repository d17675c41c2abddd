//! Whether the server logs what a follower needs.

use std::collections::HashMap;

use anyhow::Result;
use mysql::Conn;
use mysql::prelude::Queryable;

use super::connection::explain;

/// A server that lacks one of these needs nothing for it.
const NEEDED: [(&str, &str); 6] = [
    ("binlog_row_value_options", ""),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_transaction_compression", "OFF"),
    ("log_bin_compress", "OFF"),
];
const OTHERS: [&str; 10] = [
    "hostname",
    "port",
    "version",
    "server_id",
    "server_uuid",
    "log_bin",
    "gtid_mode",
    "read_only",
    "log_slave_updates",
    "innodb_native_foreign_keys",
];

pub struct Settings(HashMap<String, String>);

impl Settings {
    pub fn read(sql: &mut Conn) -> Result<Self> {
        let names = NEEDED.iter().map(|(name, _)| *name).chain(OTHERS).collect::<Vec<_>>().join("', '");
        let pairs = sql
            .query(format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{names}')"))
            .map_err(explain)?;
        Ok(Self(pairs.into_iter().collect()))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn is_mariadb(&self) -> bool {
        self.get("version").contains("MariaDB")
    }

    /// Positions mean nothing on another server.
    pub fn server(&self) -> String {
        format!("{}/{}", self.get("server_id"), self.get("server_uuid"))
    }

    /// MariaDB has no UUID, and many of its servers have the same id.
    pub fn identity(&self) -> String {
        format!("{}/{}:{}", self.server(), self.get("hostname"), self.get("port"))
    }

    pub fn has_log(&self) -> bool {
        self.get("log_bin") == "ON"
    }

    /// MySQL does from 9.6 on, unless it is told to leave them to InnoDB.
    pub fn logs_cascades(&self) -> bool {
        self.get("innodb_native_foreign_keys") == "OFF"
    }

    pub fn problem(&self) -> Option<String> {
        let scope = if self.is_mariadb() { "GLOBAL" } else { "PERSIST" };
        let wrong = NEEDED.iter().filter(|(name, value)| self.0.get(*name).is_some_and(|own| own != value));
        let mut cures: Vec<_> =
            wrong.map(|(name, value)| format!("SET {scope} {name} = '{value}';")).collect();
        if self.is_mariadb() && !cures.is_empty() {
            cures.push("-- Put the same in its option file, so that it lasts.".into());
        }
        if self.0.get("gtid_mode").is_some_and(|mode| mode != "ON") {
            cures.push("SET PERSIST enforce_gtid_consistency = ON;".into());
            let steps = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"].into_iter();
            let left = steps.skip_while(|step| *step != self.get("gtid_mode")).skip(1);
            cures.extend(left.map(|step| format!("SET PERSIST gtid_mode = {step};")));
        }
        if !self.has_log() {
            cures.push("-- Put log_bin in its option file, and restart it.".into());
        }
        if self.get("read_only") == "ON" && self.get("log_slave_updates") == "OFF" {
            cures.push(
                "-- It is a replica: name the primary, or put log_slave_updates in its option file.".into(),
            );
        }
        (!cures.is_empty())
            .then(|| format!("the database needs other settings. Run:\n  {}", cures.join("\n  ")))
    }
}
