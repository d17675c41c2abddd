//! The model of tags.

use std::collections::{BTreeMap, BTreeSet};

use super::cache::{Lag, merged};
use super::command::Command;
use super::keys::{Data, Model};

#[derive(Default)]
pub struct Tag {
    /// How many tokens had been granted at its last invalidation.
    void_tokens: usize,
    lag: Option<Lag>,
    /// Those filled with it since then.
    keys: BTreeSet<String>,
}

#[derive(Default)]
pub struct Tags {
    by_name: BTreeMap<String, Tag>,
    /// How many tokens had been granted when the server last loaded its keys.
    unknown_tokens: usize,
}

pub fn of_fill(command: &Command) -> BTreeSet<String> {
    let words = command.after("TAGS").map_or(&[][..], |rest| &rest[1..=rest[0].parse().unwrap()]);
    words.iter().map(|tag| tag.to_string()).collect()
}

impl Model {
    pub fn forget_tags(&mut self) {
        self.tags.unknown_tokens = self.tokens.len();
        self.tags.by_name.values_mut().for_each(|tag| tag.lag = None);
        for key in self.keys.keys().cloned().collect::<Vec<_>>() {
            self.note_tags(&key, &self.tags_of(&key));
        }
    }

    pub fn tags_of(&self, key: &str) -> BTreeSet<String> {
        if let Some(Data::Entry(entry)) = self.data(key) { entry.tags.clone() } else { BTreeSet::new() }
    }

    pub fn note_tags(&mut self, key: &str, tags: &BTreeSet<String>) {
        for tag in tags {
            self.tags.by_name.entry(tag.clone()).or_default().keys.insert(key.into());
        }
    }

    fn known<'a>(&'a self, tags: &'a BTreeSet<String>) -> impl Iterator<Item = &'a Tag> {
        tags.iter().filter_map(|tag| self.tags.by_name.get(tag))
    }

    pub fn tags_refuse(&self, tags: &BTreeSet<String>, token: &str) -> bool {
        let void = self.known(tags).map(|tag| tag.void_tokens).fold(self.tags.unknown_tokens, usize::max);
        !tags.is_empty() && self.tokens[..void].iter().any(|(_, other)| other == token)
    }

    pub fn lag_of_tags(&self, tags: &BTreeSet<String>) -> Option<Lag> {
        self.known(tags).map(|tag| tag.lag.filter(|(end, _)| *end > self.now)).fold(None, merged)
    }

    /// The count may include keys that have expired.
    pub fn invalidate_tag(&mut self, command: &Command, actual: &[String]) -> String {
        let name = command.key();
        let carriers: Vec<_> =
            self.keys.keys().filter(|key| self.tags_of(key).contains(name)).cloned().collect();
        let lag = merged(self.lag_of_tags(&[name.into()].into()), self.asked_lag(command));
        let new = Tag { void_tokens: self.tokens.len(), lag, keys: BTreeSet::new() };
        let indexed = self.tags.by_name.insert(name.into(), new).unwrap_or_default().keys;
        self.records.note("tag", name);
        if command.option("LAG") == Some("1ms") {
            carriers.iter().for_each(|key| self.records.note("maybe", key));
        }
        let mut live = 0;
        for key in carriers {
            live += usize::from(self.invalidate_carrier(&key, command) && indexed.contains(&key));
        }
        actual[0].parse().unwrap_or(0).clamp(live, indexed.len()).to_string()
    }
}
