//! PostgreSQL as a source of changes, through a publication and a slot.

mod catalog;
mod connection;
mod rows;
mod setup;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cacheguard_follow::file::File;
use cacheguard_follow::source::{Event, Place, SlotSize, Source, Stream, Survey};
use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig, ReplicationEvent};

use super::events::{Events, read_ahead};
use catalog::{Catalog, RUN_SETUP, Relation};
use connection::{PATIENCE, Sql, explain, object_name};
use rows::{Decoder, Followed};
pub use setup::{remove, set_up};

/// How soon a reader notices that it is no longer wanted.
const LOOK_UP_EVERY: Duration = Duration::from_millis(50);
/// For the slot's last user to let go of it.
const HANDOVER: Duration = Duration::from_secs(2);
/// A database without an encoding can hold text that isn't UTF-8, which it would refuse to send as that.
const TAKE_ANY_BYTES: &str = "SELECT set_config('client_encoding', 'SQL_ASCII', false) WHERE current_setting('server_encoding') = 'SQL_ASCII'";

pub struct PostgreSql<'a> {
    file: &'a File,
    sql: Sql,
    /// By a relation's id, as of the last survey.
    followed: HashMap<u32, Vec<Followed>>,
    /// The position to confirm, and since when it is read. Its reader ends when this is dropped.
    stream: Option<(Arc<AtomicU64>, Instant)>,
}

fn read(
    config: ReplicationConfig,
    mut decoder: Decoder,
    start: Place,
    confirmed: &Weak<AtomicU64>,
    events: &Events,
) -> Result<()> {
    connection::runtime()?.block_on(async {
        let (mut client, mut is_in_transaction) = (ReplicationClient::connect_gated(config).await?, false);
        client.simple_query(TAKE_ANY_BYTES).await.map_err(explain)?;
        client.start().await?;
        // The server reads from further back than it was asked to, and says how far it has come.
        let reached =
            |lsn: Lsn| Event::Reached(Place { position: lsn.as_u64().max(start.position), ..start.clone() });
        while let Some(position) = confirmed.upgrade().map(|it| it.load(Relaxed)) {
            client.update_applied_lsn(Lsn(position));
            let Ok(event) = tokio::time::timeout(LOOK_UP_EVERY, client.recv()).await else { continue };
            match event.map_err(explain)?.context("PostgreSQL has ended its stream")? {
                ReplicationEvent::Begin { xid, .. } => {
                    is_in_transaction = true;
                    events.send(Event::Began(xid.to_string()))?;
                }
                ReplicationEvent::XLogData { data, .. } => {
                    decoder.events(data)?.into_iter().try_for_each(|it| events.send(it))?
                }
                ReplicationEvent::Commit { end_lsn, .. } => {
                    is_in_transaction = false;
                    events.send(reached(end_lsn))?;
                }
                ReplicationEvent::KeepAlive { wal_end, .. } if !is_in_transaction => {
                    events.send(reached(wal_end))?
                }
                _ => {}
            }
        }
        Ok(())
    })
}

/// A snapshot is `oldest:next:running,...`. The log has only the low 32 bits of an id, and they wrap.
fn has_committed(snapshot: &str, transactions: &[String]) -> Result<bool> {
    let ids = snapshot
        .split([':', ','])
        .filter(|id| !id.is_empty())
        .map(|id| id.parse::<u64>().map(|id| id as u32));
    let [_, next, running @ ..] = &ids.collect::<Result<Vec<_>, _>>()?[..] else {
        bail!("a snapshot is malformed")
    };
    let is_over = |id: u32| (id.wrapping_sub(*next) as i32) < 0 && !running.contains(&id);
    transactions.iter().try_fold(true, |are_over, id| Ok(are_over && is_over(id.parse()?)))
}

impl<'a> PostgreSql<'a> {
    pub fn connect(file: &'a File) -> Result<Self> {
        Ok(Self {
            file,
            sql: Sql::connect(connection::config(file))?,
            followed: HashMap::new(),
            stream: None,
        })
    }

    fn note_followed(&mut self, catalog: &Catalog) {
        self.followed.clear();
        for (index, (table, found)) in self.file.tables.iter().zip(&catalog.tables).enumerate() {
            let Ok((relation, attributes)) = Relation::check(found.as_ref(), table) else { continue };
            let columns =
                attributes.into_iter().cloned().zip(table.columns.iter().map(|it| it.needs_old_value));
            let followed = Followed { table: index, columns: columns.collect() };
            relation
                .parts
                .iter()
                .for_each(|part| self.followed.entry(part.id).or_default().push(followed.clone()));
        }
    }

    /// Ends its own stream, and gives where the slot is once it is free. One that is lost is dropped.
    fn free_slot(&mut self) -> Result<Option<u64>> {
        self.stream = None;
        let (since, name) = (Instant::now(), object_name(self.file));
        loop {
            match Catalog::read(&mut self.sql, self.file)?.slot {
                Some(slot) if slot.is_active => {
                    ensure!(
                        since.elapsed() < HANDOVER,
                        "the slot {name} is in use. Followers of other caches need other names"
                    );
                    sleep(LOOK_UP_EVERY);
                }
                Some(slot) if slot.kept_from.is_some() => return Ok(slot.confirmed),
                _ => return setup::drop_slot(&mut self.sql, &name).map(|()| None),
            }
        }
    }
}

impl Source for PostgreSql<'_> {
    fn survey(&mut self) -> Result<Survey> {
        let catalog = Catalog::read(&mut self.sql, self.file)?;
        let (problem, end) = (catalog.wrong_settings(), catalog.end.unwrap_or_default());
        let shapes: Vec<_> =
            self.file.tables.iter().enumerate().map(|(index, it)| catalog.shape(index, it)).collect();
        if catalog.publication.is_none() || catalog.would_be_synchronous() {
            let checks = self
                .file
                .tables
                .iter()
                .zip(&catalog.tables)
                .map(|(table, it)| Relation::check(it.as_ref(), table));
            let mistake = checks.filter_map(Result::err).next();
            bail!(
                mistake
                    .or(problem)
                    .unwrap_or(format!("the database is not set up for {}. {RUN_SETUP}", self.file.name))
            );
        }
        // A connection that has died on the way would otherwise look like a quiet database.
        let is_read = catalog.slot.as_ref().is_some_and(|slot| slot.is_active);
        ensure!(
            is_read || self.stream.as_ref().is_none_or(|(_, since)| since.elapsed() < PATIENCE),
            "the stream has died"
        );
        self.note_followed(&catalog);
        let kept_from = catalog.slot.as_ref().and_then(|slot| slot.kept_from);
        let slot =
            kept_from.map(|from| SlotSize { bytes: end.saturating_sub(from), limit: catalog.slot_limit() });
        Ok(Survey { server: self.sql.log.clone(), shapes, problem, end, slot })
    }

    fn stream(&mut self, from: Option<&Place>) -> Result<Stream> {
        let slot = self.free_slot()?;
        let confirmed = slot.unwrap_or(0);
        let end = self.sql.run("SELECT pg_current_wal_flush_lsn() - '0/0'")?.parse()?;
        let from = from.filter(|it| {
            slot.is_some() && it.log == self.sql.log && (confirmed..=end).contains(&it.position)
        });
        let start =
            from.cloned().unwrap_or(Place { log: self.sql.log.clone(), position: confirmed, check: 0 });
        let config =
            connection::config(self.file).with_start_lsn(Lsn(start.position)).with_ack_lsn(Lsn(confirmed));
        let (confirmed, decoder) = (Arc::new(AtomicU64::new(confirmed)), Decoder::new(self.followed.clone()));
        let (wanted, place) = (Arc::downgrade(&confirmed), start.clone());
        self.stream = Some((confirmed, Instant::now()));
        let events = read_ahead(move |events| {
            // That waits for every open transaction, and the tables must be cleared meanwhile.
            if slot.is_none() {
                setup::make_slot(&mut Sql::connect(config.clone())?, &config.slot)?;
                events.send(Event::Gap { table: None, cause: "its slot has been made anew" })?;
            }
            read(config, decoder, place, &wanted, events)
        });
        Ok(Stream { events, start, is_resumed: from.is_some() })
    }

    fn is_visible(&mut self, transactions: &[String]) -> Result<bool> {
        has_committed(&self.sql.run("SELECT pg_current_snapshot()")?, transactions)
    }

    fn give_up_log(&mut self) -> Result<()> {
        self.free_slot()?;
        setup::drop_slot(&mut self.sql, &object_name(self.file))
    }

    fn confirm(&mut self, position: u64) {
        self.stream.iter().for_each(|(confirmed, _)| _ = confirmed.fetch_max(position, Relaxed));
    }
}
