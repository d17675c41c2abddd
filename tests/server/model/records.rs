//! The model of what a node remembers: recent invalidations, and the keys that have had a change.

use std::collections::BTreeMap;

use super::command::Command;
use super::tags;

#[derive(Default)]
pub struct Records {
    /// Each invalidation, as `key k`, `tag t` or `prefix p`. A brief lag of a tag may or may not reach its key: `maybe k`.
    log: Vec<String>,
    /// The length of the log when each stamp or token was given.
    pub moments: Vec<(String, usize)>,
    /// Those before this many were given before the server last loaded its keys.
    old_moments: usize,
    /// What a write with a condition last stored in each key, after its change had gone.
    pub changed: BTreeMap<String, Option<String>>,
}

impl Records {
    pub fn note(&mut self, kind: &str, name: &str) {
        self.log.push(format!("{kind} {name}"));
    }

    pub fn start_afresh(&mut self) {
        self.old_moments = self.moments.len();
        self.moments.iter_mut().for_each(|(_, start)| *start = self.log.len());
        self.changed.clear();
    }

    pub fn is_unknown(&self, moment: &str) -> bool {
        self.moments[..self.old_moments].iter().any(|(text, _)| text == moment)
    }

    /// Gives the text back.
    pub fn mark(&mut self, text: &str) -> String {
        self.moments.push((text.into(), self.log.len()));
        text.into()
    }

    /// Whether the write's key or one of its tags was invalidated since a moment: for sure, and perhaps.
    pub fn since(&self, moment: &str, write: &Command) -> [bool; 2] {
        let start =
            self.moments.iter().find(|(text, _)| text == moment).map_or(self.log.len(), |(_, start)| *start);
        let has = |bears: &dyn Fn(&str, &str) -> bool| {
            self.log[start..]
                .iter()
                .filter_map(|line| line.split_once(' '))
                .any(|(kind, name)| bears(kind, name))
        };
        let is_sure = has(&|kind, name| match kind {
            "key" => name == write.key(),
            "tag" => tags::of_fill(write).contains(name),
            "prefix" => write.key().starts_with(name),
            _ => false,
        });
        [is_sure, is_sure || has(&|kind, name| kind == "maybe" && name == write.key())]
    }
}
