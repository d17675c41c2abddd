//! Turns the events of a binary log into changes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use cacheguard_follow::file::as_uuid;
use cacheguard_follow::source::{Event, Place};
use mysql::BinlogStream;
use mysql::binlog::events::{self, EventData};

use super::connection::explain;
use super::rows;
use super::schema::{Followed, Name};
use super::statements::{self, Meaning};
use crate::follow::events::Events;

const MARIADB_GTID: u8 = 162;
/// MySQL's second heartbeat, and MariaDB's notes on statements, checkpoints, GTIDs and encryption.
const HARMLESS_EVENTS: [u8; 5] = [41, 160, 161, 163, 164];
/// Past these, the commit of an XA transaction is a gap.
const MOST_PREPARED: usize = 1_000;
const MOST_PREPARED_CHANGES: usize = 200;

/// A file's number, and an offset in it.
pub fn position(file: &str, offset: u64) -> Result<u64> {
    let number = file.rsplit_once('.').and_then(|(_, number)| number.parse::<u64>().ok());
    Ok(number.context("a binary log's name has no number")? << 32 | offset.min(u32::MAX.into()))
}

pub struct Reader {
    pub tables: Vec<Option<Followed>>,
    /// Set when a definition may have changed.
    pub has_seen_definition: Arc<AtomicBool>,
    /// Of the last event. Its check is when its file was begun.
    pub place: Place,
}

#[derive(Default)]
struct Transactions {
    /// The current one's changes, up to one more than can be kept.
    changes: Vec<Event>,
    prepared: VecDeque<(String, Vec<Event>)>,
}

fn gap(cause: &'static str) -> Vec<Event> {
    vec![Event::Gap { table: None, cause }]
}

impl Reader {
    fn of_definition(&self, words: &[String]) -> Vec<Event> {
        self.has_seen_definition.store(true, Relaxed);
        let has = |name: &str| {
            let wanted = statements::words(name);
            wanted.is_empty() || words.windows(wanted.len()).any(|each| each == wanted)
        };
        let is_of_a_database = words.iter().take(4).any(|word| word == "database" || word == "schema");
        let is_named = |Name { database, table }: &Name| has(table) || is_of_a_database && has(database);
        let named =
            self.tables.iter().enumerate().filter(|(_, it)| it.as_ref().is_some_and(|it| is_named(&it.name)));
        named
            .map(|(table, _)| Event::Gap {
                table: Some(table),
                cause: "a statement has changed it as a whole",
            })
            .collect()
    }

    fn of_statement(&self, statement: &str, transactions: &mut Transactions) -> Vec<Event> {
        let Transactions { changes, prepared } = transactions;
        match statements::meaning(statement) {
            Meaning::Nothing => Vec::new(),
            Meaning::Ends => vec![self.reached()],
            Meaning::Defines(words) => self.of_definition(&words),
            Meaning::Prepares(id) => {
                prepared.retain(|(earlier, _)| *earlier != id);
                prepared.truncate(MOST_PREPARED);
                if changes.len() <= MOST_PREPARED_CHANGES {
                    prepared.push_front((id, std::mem::take(changes)));
                }
                Vec::new()
            }
            Meaning::CommitsPrepared(id) => {
                let found =
                    prepared.iter().position(|(own, _)| *own == id).and_then(|index| prepared.remove(index));
                found.map_or_else(
                    || gap("an XA transaction was committed, whose rows are no longer known"),
                    |(_, all)| all,
                )
            }
            Meaning::ChangesAnything => {
                self.has_seen_definition.store(true, Relaxed);
                gap("the log has a statement in place of its rows")
            }
        }
    }

    fn reached(&self) -> Event {
        Event::Reached(self.place.clone())
    }

    fn translate(
        &mut self,
        event: &events::Event,
        stream: &BinlogStream,
        transactions: &mut Transactions,
    ) -> Vec<Event> {
        let (header, before) = (event.header(), self.reached());
        let data = event.read_data();
        // These two speak of another place than their own. An offset is 0 in some, and wraps in a file of over 4 GB.
        if !matches!(data, Ok(Some(EventData::RotateEvent(_) | EventData::HeartbeatEvent))) {
            self.place.position =
                self.place.position.max(self.place.position >> 32 << 32 | u64::from(header.log_pos()));
        }
        let mut begin = |transaction: Option<String>| {
            transactions.changes.clear();
            [before.clone()].into_iter().chain(transaction.map(Event::Began)).collect()
        };
        match data {
            Ok(Some(EventData::GtidEvent(gtid))) => {
                let tag = gtid.tag().map_or(String::new(), |tag| format!("{}:", tag.as_str()));
                begin(Some(format!("{}:{tag}{}", String::from_utf8_lossy(&as_uuid(&gtid.sid())), gtid.gno())))
            }
            Ok(Some(EventData::AnonymousGtidEvent(_))) => begin(None),
            Ok(None) if header.event_type_raw() == MARIADB_GTID => {
                begin(Some(self.place.position.to_string()))
            }
            Ok(None) if HARMLESS_EVENTS.contains(&header.event_type_raw()) => Vec::new(),
            Ok(Some(EventData::RowsEvent(rows))) => {
                let Some(map) = stream.get_tme(rows.table_id()) else {
                    return gap("the log has rows of an unknown table");
                };
                let changes = rows::events(&self.tables, map, &rows);
                let room = (MOST_PREPARED_CHANGES + 1).saturating_sub(transactions.changes.len());
                transactions.changes.extend(changes.iter().take(room).cloned());
                changes
            }
            Ok(Some(EventData::QueryEvent(query))) => self.of_statement(&query.query(), transactions),
            // A heartbeat comes only at the log's end.
            Ok(Some(EventData::XidEvent(_) | EventData::HeartbeatEvent)) => vec![self.reached()],
            Ok(Some(EventData::RotateEvent(rotation))) => {
                let next = position(&rotation.name(), rotation.position());
                self.place.position =
                    next.unwrap_or(((self.place.position >> 32) + 1) << 32).max(self.place.position);
                Vec::new()
            }
            Ok(Some(EventData::FormatDescriptionEvent(_))) => {
                self.place.check = header.timestamp().into();
                Vec::new()
            }
            Ok(Some(EventData::IncidentEvent(_) | EventData::ExecuteLoadQueryEvent(_))) => {
                gap("the log lacks some rows")
            }
            Ok(Some(EventData::TransactionPayloadEvent(_)) | None) | Err(_) => {
                self.has_seen_definition.store(true, Relaxed);
                gap("the log has an event that is compressed, or unknown")
            }
            Ok(Some(_)) => Vec::new(),
        }
    }

    pub fn read(mut self, mut stream: BinlogStream, events: &Events) -> Result<()> {
        let mut transactions = Transactions::default();
        loop {
            let event = stream.next().context("the database has ended its stream")?.map_err(explain)?;
            self.translate(&event, &stream, &mut transactions)
                .into_iter()
                .try_for_each(|it| events.send(it))?;
        }
    }
}
