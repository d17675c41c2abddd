//! MySQL and MariaDB as a source of changes, through the binary log.

mod connection;
mod log;
mod rows;
mod schema;
mod settings;
mod spelling;
mod statements;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cacheguard_follow::file::File;
use cacheguard_follow::fingerprint;
use cacheguard_follow::source::{Place, Source, Stream, Survey};
use mysql::binlog::EventType;
use mysql::prelude::Queryable;
use mysql::{BinlogRequest, BinlogStream, Conn, Error, Row};

use super::events::read_ahead;
use connection::{connect, explain};
use log::{Reader, position};
use schema::Followed;
use settings::Settings;

const NEEDS_PRIVILEGE: u16 = 1227;
const ACCESS_DENIED: u16 = 1045;
const LOCK_TIMEOUT: u16 = 1205;
const CANNOT_READ_LOG: u16 = 1236;
/// A grant can mend a table without any statement in the log.
const LOOK_AT_TABLES_EVERY: Duration = Duration::from_secs(30);
/// The heartbeat is in nanoseconds. Without the capability, MariaDB leaves out its GTIDs.
const AS_A_REPLICA: &str = "SET @master_heartbeat_period = 200000000, @source_heartbeat_period = 200000000, @mariadb_slave_capability = 4";

pub struct MySql<'a> {
    file: &'a File,
    sql: Conn,
    settings: Settings,
    tables: Vec<Result<Followed, String>>,
    looked_at: Instant,
    has_seen_definition: Arc<AtomicBool>,
}

fn has_code(error: &Error, code: u16) -> bool {
    matches!(error, Error::MySqlError(error) if error.code == code)
}

impl<'a> MySql<'a> {
    pub fn connect(file: &'a File) -> Result<Self> {
        let mut sql = connect(&file.database)?;
        let (settings, has_seen_definition) = (Settings::read(&mut sql)?, Arc::new(AtomicBool::new(true)));
        Ok(Self { file, sql, settings, tables: Vec::new(), looked_at: Instant::now(), has_seen_definition })
    }

    fn explain_privilege(&self, error: Error) -> anyhow::Error {
        match has_code(&error, NEEDS_PRIVILEGE) || has_code(&error, ACCESS_DENIED) {
            true => anyhow!(
                "this user may not read the log. Run:\n  GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{}';",
                self.file.database.user
            ),
            false => explain(error),
        }
    }

    /// The log's last file and its length.
    fn log_end(&mut self) -> Result<(String, u64)> {
        let is_new = !self.settings.is_mariadb() && self.sql.server_version() >= (8, 2, 0);
        let status =
            self.sql.query_first(if is_new { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" });
        let status: Row =
            status.map_err(|error| self.explain_privilege(error))?.context("the database has no log")?;
        let text = |index| status.get::<String, _>(index).unwrap_or_default();
        for Followed { name, .. } in self.tables.iter().flatten() {
            let has = |index| text(index).split(',').any(|listed| listed == name.database);
            ensure!(
                (text(2).is_empty() || has(2)) && !has(3),
                "the log leaves out {}. Take binlog_do_db and binlog_ignore_db from the option file, and restart",
                name.database
            );
        }
        Ok((text(0), text(1).parse()?))
    }

    fn committed_in_mariadb(&mut self) -> Result<u64> {
        let pairs: Vec<(String, String)> =
            self.sql.query("SHOW STATUS LIKE 'binlog_snapshot_%'").map_err(explain)?;
        let [(_, file), (_, offset)] = &pairs[..] else { bail!("MariaDB doesn't say what it has committed") };
        position(file, offset.parse()?)
    }

    fn has_executed(&mut self, gtids: &str, seconds: f64) -> Result<bool> {
        let timed_out =
            self.sql.exec_first::<i64, _, _>("SELECT WAIT_FOR_EXECUTED_GTID_SET(?, ?)", (gtids, seconds));
        Ok(timed_out.map_err(explain)? == Some(0))
    }

    /// A position near the log's end, before which readers see every change.
    fn visible_end(&mut self) -> Result<u64> {
        if self.settings.is_mariadb() {
            return self.committed_in_mariadb();
        }
        let (file, offset) = self.log_end()?;
        let owned: Option<String> = self.sql.query_first("SELECT @@global.gtid_owned").map_err(explain)?;
        // It is like `uuid:7#thread:8#thread,uuid:...`.
        let committing = regex::Regex::new(r"#\d+")?.replace_all(&owned.unwrap_or_default(), "").into_owned();
        ensure!(self.has_executed(&committing, 3.0)?, "a commit has been under way for seconds");
        position(&file, offset)
    }

    /// Gives the stream, and when its first file was begun. `None` if the log doesn't have that position.
    fn open(&mut self, at: u64) -> Result<Option<(BinlogStream, u64)>> {
        let (last_file, length) = self.log_end()?;
        if at > position(&last_file, length)? {
            return Ok(None);
        }
        let name = format!("{}.{:06}", last_file.rsplit_once('.').unwrap_or_default().0, at >> 32);
        let mut connection = connect(&self.file.database)?;
        connection.query_drop(AS_A_REPLICA).map_err(explain)?;
        // A replica with the same id would be thrown out.
        let request = BinlogRequest::new(rand::random::<u32>() | 1 << 31)
            .with_filename(name.as_bytes())
            .with_pos(at as u32);
        let mut stream =
            connection.get_binlog_stream(request).map_err(|error| self.explain_privilege(error))?;
        loop {
            match stream.next().context("the database has ended its stream")?.map(|event| event.header()) {
                Ok(header) if header.event_type() == Ok(EventType::FORMAT_DESCRIPTION_EVENT) => {
                    return Ok(Some((stream, header.timestamp().into())));
                }
                Ok(_) => {}
                Err(error) if has_code(&error, CANNOT_READ_LOG) => return Ok(None),
                Err(error) => return Err(self.explain_privilege(error)),
            }
        }
    }

    fn look_at_tables(&mut self) -> Result<()> {
        let logs_cascades = self.settings.logs_cascades();
        let found = self
            .file
            .tables
            .iter()
            .map(|table| Followed::find(&mut self.sql, self.file, table, logs_cascades));
        match found.collect() {
            Ok(tables) => (self.tables, self.looked_at) = (tables, Instant::now()),
            Err(error) if has_code(&error, LOCK_TIMEOUT) && !self.tables.is_empty() => {
                self.has_seen_definition.store(true, Relaxed);
            }
            Err(error) => return Err(explain(error)),
        }
        Ok(())
    }
}

impl Source for MySql<'_> {
    fn survey(&mut self) -> Result<Survey> {
        self.settings = Settings::read(&mut self.sql)?;
        let (problem, is_first) = (self.settings.problem(), self.tables.is_empty());
        ensure!(self.settings.has_log(), problem.unwrap_or_default());
        if self.has_seen_definition.swap(false, Relaxed) || self.looked_at.elapsed() > LOOK_AT_TABLES_EVERY {
            self.look_at_tables()?;
        }
        if is_first {
            // So that a missing privilege shows before anything has begun.
            let (file, offset) = self.log_end()?;
            self.open(position(&file, offset)?)?;
        }
        let shape = |found: &Result<_, String>| {
            Ok(fingerprint(&format!("{:?}", found.as_ref().map_err(Clone::clone)?)))
        };
        let (shapes, (file, offset)) = (self.tables.iter().map(shape).collect(), self.log_end()?);
        Ok(Survey {
            server: self.settings.identity(),
            shapes,
            problem,
            end: position(&file, offset)?,
            slot: None,
        })
    }

    fn stream(&mut self, from: Option<&Place>) -> Result<Stream> {
        let log = self.settings.server();
        let resumed = match from.filter(|place| place.log == log) {
            Some(place) => self
                .open(place.position)?
                .filter(|(_, check)| *check == place.check)
                .zip(Some(place.position)),
            None => None,
        };
        let is_resumed = resumed.is_some();
        let ((stream, check), position) = match resumed {
            Some(resumed) => resumed,
            None => {
                let end = self.visible_end()?;
                (self.open(end)?.context("the database can't read the end of its own log")?, end)
            }
        };
        let start = Place { log, position, check };
        let reader = Reader {
            tables: self.tables.iter().cloned().map(Result::ok).collect(),
            has_seen_definition: self.has_seen_definition.clone(),
            place: start.clone(),
        };
        Ok(Stream { events: read_ahead(|events| reader.read(stream, events)), start, is_resumed })
    }

    fn is_visible(&mut self, transactions: &[String]) -> Result<bool> {
        if !self.settings.is_mariadb() {
            return self.has_executed(&transactions.join(","), 0.1);
        }
        // MariaDB commits in the order of its log.
        let last = transactions.last().map_or(Ok(0), |position| position.parse())?;
        Ok(self.committed_in_mariadb()? >= last)
    }

    fn give_up_log(&mut self) -> Result<()> {
        Ok(())
    }

    /// The server drops its log by age alone.
    fn confirm(&mut self, _: u64) {}
}
