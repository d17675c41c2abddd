//! The follower's place in the log, kept on each primary beside the data that it speaks of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use cacheguard_core::slots::{SLOTS, slot_of};
use serde::{Deserialize, Serialize};

use super::{Router, Words, accepted, bytes, command, is_refused};
use crate::source::Place;

/// For each slot, a hash tag that lands in it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![0; SLOTS.into()];
    (0..110_000u32).rev().for_each(|tag| tags[usize::from(slot_of(tag.to_string().as_bytes()))] = tag);
    tags
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub place: Place,
    /// The fingerprints of the tables, with their rules, that have no gap before that place.
    pub tables: BTreeSet<u64>,
    /// Keys that moved while nobody watched may have come from a node that had lost invalidations.
    pub layout: u64,
}

pub struct Records {
    name: String,
    /// What each key was last known to hold.
    known: BTreeMap<String, Vec<u8>>,
}

impl Records {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), known: BTreeMap::new() }
    }

    /// Each with the index of its primary. A primary without slots has none.
    fn keys(&self, router: &Router) -> Vec<(usize, String)> {
        let (layout, key) = (&router.layout, format!("cacheguard:follow:{}:place", self.name));
        if !layout.is_cluster() {
            return vec![(0, key)];
        }
        let of_primary =
            |index| Some((index, format!("{key}:{{{}}}", TAGS[usize::from(layout.first_slot(index)?)])));
        (0..layout.primaries.len()).filter_map(of_primary).collect()
    }

    /// What holds for all primaries, or why nothing is known.
    pub fn read(&mut self, router: &mut Router) -> Result<Result<Record, &'static str>> {
        let keys = self.keys(router);
        let replies =
            router.by_key(&keys.iter().map(|(_, key)| command("GET", key, &[])).collect::<Vec<_>>())?;
        let mut records = Vec::new();
        for ((_, key), reply) in keys.into_iter().zip(replies) {
            let stored = accepted(reply)?;
            records.push(bytes(&stored).and_then(|json| serde_json::from_slice::<Record>(json).ok()));
            self.known.extend(bytes(&stored).map(|json| (key, json.into())));
        }
        let records = records.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default();
        let Some(mut oldest) = records.iter().min_by_key(|it| it.place.position).cloned() else {
            return Ok(Err("Redis has no place in the log"));
        };
        for record in records {
            if record.layout != router.layout.fingerprint {
                return Ok(Err("slots have moved while no follower was working"));
            } else if record.place.log != oldest.place.log {
                return Ok(Err("the primaries' places are in different logs"));
            }
            oldest.tables.retain(|table| record.tables.contains(table));
        }
        Ok(Ok(oldest))
    }

    /// A new primary that has a record was a replica, and may have taken over from one that hasn't heard of it.
    pub fn check_are_new(&self, router: &mut Router, ids: &[String]) -> Result<()> {
        let mut keys = self.keys(router);
        keys.retain(|(index, _)| ids.contains(&router.layout.primaries[*index].id));
        for (_, key) in keys {
            let stored = accepted(router.ask(command("GET", key, &[]))?)?;
            ensure!(bytes(&stored).is_none(), "a primary of Redis has been replaced");
        }
        Ok(())
    }

    /// Returns whether every primary took it. Fails if one has gone back to an earlier record.
    pub fn write(&mut self, router: &mut Router, record: &Record) -> Result<bool> {
        let (keys, json) = (self.keys(router), serde_json::to_vec(record)?);
        let writes: Vec<Words> = keys.iter().map(|(_, key)| command("SET", key, &[&json, &"GET"])).collect();
        let replies = router.send(keys.iter().map(|(primary, _)| *primary).zip(&writes))?;
        let (mut earlier, mut undoings, mut is_whole) = (std::mem::take(&mut self.known), Vec::new(), true);
        for ((_, key), reply) in keys.into_iter().zip(replies) {
            let known = earlier.remove(&key);
            if ["OOM", "MOVED ", "ASK "].iter().any(|code| is_refused(&reply, code)) {
                self.known.extend(known.map(|known| (key, known)));
                is_whole = false;
                continue;
            }
            // One that is missing was flushed or evicted, which brings no old row back.
            if let Some((found, _)) =
                bytes(&accepted(reply)?).zip(known).filter(|(found, known)| found != known)
            {
                undoings.push(command("SET", &key, &[&found]));
            }
            self.known.insert(key, json.clone());
        }
        if !undoings.is_empty() {
            router.by_key(&undoings)?;
            bail!("the place in Redis is not the one that was left there");
        }
        router.by_key(&earlier.keys().map(|key| command("DEL", key, &[])).collect::<Vec<_>>())?;
        Ok(is_whole)
    }

    pub fn remove(&self, router: &mut Router) -> Result<()> {
        let deletions: Vec<_> = self.keys(router).iter().map(|(_, key)| command("DEL", key, &[])).collect();
        router.by_key(&deletions)?.into_iter().try_for_each(|reply| accepted(reply).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(TAGS[usize::from(slot)].to_string().as_bytes()) == slot));
    }
}
