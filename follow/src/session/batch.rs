//! The changes that are sent together.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use cacheguard_core::tags::label::MAX_TAG_BYTES;

use crate::cache::{Reply, Router, Words, accepted, command, is_refused};
use crate::file::{File, Template};
use crate::source::{Event, Place, Row};

/// Each with the table that it came from.
type Names = HashMap<Vec<u8>, usize>;

#[derive(Default)]
pub struct Batch {
    keys: Names,
    tags: Names,
    /// By their gate's key.
    items: BTreeMap<String, BTreeSet<Vec<u8>>>,
    pub gaps: BTreeMap<usize, &'static str>,
    /// Readers must see these before anything is sent, or they could cache an old row again.
    pub transactions: Vec<String>,
    pub reached: Option<Place>,
    pub changes: u64,
}

impl Batch {
    pub fn add(&mut self, file: &File, event: Event) {
        match event {
            Event::Began(transaction) => self.transactions.push(transaction),
            Event::Reached(place) => self.reached = Some(place),
            Event::Gap { table: Some(table), cause } => _ = self.gaps.insert(table, cause),
            Event::Gap { table: None, cause } => {
                self.gaps.extend((0..file.tables.len()).map(|it| (it, cause)))
            }
            Event::Changed { table, old, new } => self.add_change(file, table, old, new),
        }
    }

    fn add_change(&mut self, file: &File, index: usize, old: Option<Row>, new: Option<Row>) {
        let table = &file.tables[index];
        for row in old.iter().chain(new.iter().filter(|_| new != old)) {
            let names = |all: &[Template]| {
                all.iter().filter_map(|it| Some((it.fill(row)?, index))).collect::<Vec<_>>()
            };
            self.keys.extend(names(&table.keys).into_iter().filter(|(key, _)| !file.spares(key)));
            // No value can carry a tag of another length.
            self.tags.extend(
                names(&table.tags).into_iter().filter(|(tag, _)| (1..=MAX_TAG_BYTES).contains(&tag.len())),
            );
        }
        if let Some(gate) = &table.gate {
            let item_of = |row: &Option<Row>| gate.item.fill(row.as_ref()?);
            if let Some(item) = item_of(&new).filter(|item| Some(item) != item_of(&old).as_ref()) {
                self.items.entry(gate.key.clone()).or_default().insert(item);
            }
        }
        self.changes += 1;
    }

    pub fn send(&mut self, file: &File, router: &mut Router) -> Result<()> {
        // First, since a waiter that an invalidation wakes asks the gate.
        for (gate, items) in &self.items {
            add_to_gate(router, gate, items)?;
        }
        let lag = file.lag.as_millis().to_string();
        let terms: &[&dyn AsRef<[u8]>] = if file.lag.is_zero() { &[] } else { &[&"LAG", &lag] };
        let commands = |name, all: &Names| all.keys().map(|it| command(name, it, terms)).collect::<Vec<_>>();
        let of_keys = router.by_key(&commands("CACHE.INVALIDATE", &self.keys))?;
        let of_tags = router.to_all(&commands("CACHE.INVALIDATETAG", &self.tags))?;
        for (table, reply) in self.keys.values().zip(of_keys).chain(self.tags.values().zip(of_tags)) {
            if !file.lag.is_zero() && (is_refused(&reply, "OOM") || is_refused(&reply, "ERR")) {
                self.gaps.insert(*table, "Redis has no room for a lag");
            } else {
                invalidated(reply)?;
            }
        }
        Ok(())
    }
}

/// A key of another type is no cached value.
pub fn invalidated(reply: Reply) -> Result<()> {
    if is_refused(&reply, "WRONGTYPE") { Ok(()) } else { accepted(reply).map(drop) }
}

pub fn unmark(router: &mut Router, gate: &str) -> Result<()> {
    invalidated(router.ask(command("CACHE.BF.UNREADY", gate, &[]))?)
}

/// A missing gate stays missing: whoever builds it will find these rows.
fn add_to_gate(router: &mut Router, gate: &str, items: &BTreeSet<Vec<u8>>) -> Result<()> {
    let mut insert = command("CACHE.BF.INSERT", gate, &[&"NOCREATE", &"ITEMS"]);
    insert.extend(items.iter().cloned());
    let mut replies = vec![router.ask(insert)?];
    if is_refused(&replies[0], "WRONGTYPE") {
        let bits: Vec<Words> = items.iter().map(|item| command("SETBIT", gate, &[item, &"1"])).collect();
        replies = router.by_key(&bits)?;
    }
    // A filter that refuses only some of the items drops its mark by itself.
    match replies.iter().any(|reply| reply.is_err() && !is_refused(reply, "ERR not found")) {
        true => unmark(router, gate),
        false => Ok(()),
    }
}
