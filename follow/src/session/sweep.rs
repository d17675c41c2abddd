//! One pass over every primary's keys, which invalidates those of some tables. It goes a page at a time, so that
//! changes don't wait for it.

use anyhow::{Context, Result};
use cacheguard_core::recent::glob;
use redis::Value;

use super::batch::{invalidated, unmark};
use crate::cache::lock::OWNER_PREFIX;
use crate::cache::{Router, Words, accepted, bytes, command, is_refused};
use crate::file::File;

pub struct Sweep {
    pub tables: Vec<usize>,
    /// The primaries that are left, by their ids, each with its cursor.
    cursors: Vec<(String, Vec<u8>)>,
    /// The fingerprint of the layout at its start, unless slots were moving then.
    layout: Option<u64>,
}

fn matches_any(patterns: &[&String], name: &[u8]) -> bool {
    // If it is too costly to tell, clearing is the safe side.
    patterns.iter().any(|pattern| glob::matches(pattern.as_bytes(), name, &mut 1_000_000) != Some(false))
}

/// One pattern that matches whatever any of them does.
fn covering(patterns: &[&String]) -> Vec<u8> {
    let mut start = patterns.first().map_or(&[][..], |pattern| pattern.as_bytes());
    for pattern in patterns {
        let shared = start
            .iter()
            .zip(pattern.bytes())
            .take_while(|(one, other)| *one == other && !b"\\*".contains(one));
        start = &start[..shared.count()];
    }
    [start, b"*"].concat()
}

fn carries_any(inspection: &Value, patterns: &[&String]) -> bool {
    let mut fields = inspection.as_sequence().unwrap_or_default().chunks_exact(2);
    let tags = fields.find(|pair| bytes(&pair[0]) == Some(b"tags")).and_then(|pair| pair[1].as_sequence());
    tags.unwrap_or_default().iter().filter_map(bytes).any(|tag| matches_any(patterns, tag))
}

/// Keeps the keys whose reply to a question passes. For a key of another type that is nil.
fn sift(
    router: &mut Router,
    keys: Vec<&[u8]>,
    ask: impl Fn(&[u8]) -> Words,
    passes: impl Fn(&Value) -> bool,
) -> Result<Vec<Vec<u8>>> {
    let replies = router.by_key(&keys.iter().map(|key| ask(key)).collect::<Vec<_>>())?;
    let mut kept = Vec::new();
    for (key, reply) in keys.into_iter().zip(replies) {
        if passes(&if is_refused(&reply, "WRONGTYPE") { Value::Nil } else { accepted(reply)? }) {
            kept.push(key.into());
        }
    }
    Ok(kept)
}

impl Sweep {
    pub fn begin(file: &File, tables: Vec<usize>, router: &mut Router) -> Result<Self> {
        router.refresh()?;
        let mut to_all = Vec::new();
        for table in tables.iter().map(|index| &file.tables[*index]) {
            table.gate.iter().try_for_each(|gate| unmark(router, &gate.key))?;
            // For the keys that are missing now, and about to be filled with an older row.
            to_all.extend(table.cleared_keys.iter().map(|pattern| command("CACHE.VOID", pattern, &[])));
            to_all
                .extend(table.cleared_tags.iter().map(|pattern| command("CACHE.VOID", pattern, &[&"TAGS"])));
            let whole_tags = table.tags.iter().filter(|tag| tag.is_constant());
            to_all.extend(whole_tags.map(|tag| command("CACHE.INVALIDATETAG", tag.start(), &[])));
        }
        router.to_all(&to_all)?.into_iter().try_for_each(invalidated)?;
        let cursors =
            router.layout.primaries.iter().map(|primary| (primary.id.clone(), b"0".into())).collect();
        Ok(Self {
            tables,
            cursors,
            layout: (!router.layout.is_moving()).then_some(router.layout.fingerprint),
        })
    }

    pub fn is_over(&self) -> bool {
        self.cursors.is_empty()
    }

    /// A key that moves can slip from a node that is yet to be scanned to one that has been.
    pub fn was_undisturbed(&self, router: &mut Router) -> Result<bool> {
        router.refresh()?;
        Ok(!router.layout.is_moving() && self.layout == Some(router.layout.fingerprint))
    }

    pub fn clear_a_page(&mut self, file: &File, router: &mut Router) -> Result<()> {
        let tables = || self.tables.iter().map(|index| &file.tables[*index]);
        let keys: Vec<_> = tables().flat_map(|table| &table.cleared_keys).collect();
        let tags: Vec<_> = tables().flat_map(|table| &table.cleared_tags).collect();
        let Some((id, cursor)) = self.cursors.pop() else { return Ok(()) };
        let Some(primary) = router.layout.index_of(&id).filter(|_| keys.len() + tags.len() > 0) else {
            return Ok(());
        };
        let pattern = covering(if tags.is_empty() { &keys } else { &[] });
        let scan = command("SCAN", cursor, &[&"MATCH", &pattern, &"COUNT", &"1000"]);
        let page = accepted(router.send([(primary, &scan)])?.remove(0))?;
        let (next, names) = match page.as_sequence() {
            Some([next, names]) => bytes(next).zip(names.as_sequence()),
            _ => None,
        }
        .context("the reply of SCAN is malformed")?;

        let names = names.iter().filter_map(bytes).filter(|name| !file.spares(name));
        let (named, others): (Vec<_>, Vec<_>) = names.partition(|name| matches_any(&keys, name));
        let last = (OWNER_PREFIX.len() - 1).to_string();
        let look = |key: &[u8]| command("GETRANGE", key, &[&"0", &last]);
        let mut doomed = sift(router, named, look, |start| bytes(start) != Some(OWNER_PREFIX.as_bytes()))?;
        if !tags.is_empty() {
            doomed.extend(sift(
                router,
                others,
                |key| command("CACHE.INSPECT", key, &[]),
                |it| carries_any(it, &tags),
            )?);
        }
        let invalidations: Vec<_> = doomed.iter().map(|key| command("CACHE.INVALIDATE", key, &[])).collect();
        router.by_key(&invalidations)?.into_iter().try_for_each(invalidated)?;
        self.cursors.extend((next != b"0").then(|| (id, next.into())));
        Ok(())
    }
}
