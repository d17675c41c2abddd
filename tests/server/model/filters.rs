//! The model of `CACHE.BF.*` and of gates.
//!
//! A filter is an exact set, but for a small allowance of false positives.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::command::Command;
use super::keys::{Answer, Data, Model, WRONGTYPE, bit, flag};

/// The items that some filter has wrongly reported. Even one is unusual in a run.
#[derive(Default)]
pub struct FalsePositives(RefCell<BTreeSet<String>>);

impl FalsePositives {
    fn allow(&self, item: &str) -> bool {
        let mut items = self.0.borrow_mut();
        items.insert(item.into());
        items.len() <= 3
    }
}

#[derive(Clone)]
pub struct Filter {
    items: BTreeSet<String>,
    /// Of each sub-filter.
    capacities: Vec<usize>,
    /// 0 if it doesn't grow.
    expansion: usize,
    /// The tokens of `BUILD` that still hold, and whether it is marked.
    builds: BTreeSet<String>,
    is_built: bool,
}

impl Filter {
    fn new(command: &Command, capacity: Option<i64>) -> Self {
        let expansion =
            if command.has(&["NONSCALING"]) { 0 } else { command.number("EXPANSION").unwrap_or(2) };
        let capacities = vec![capacity.unwrap_or(100) as usize];
        Self {
            items: BTreeSet::new(),
            capacities,
            expansion: expansion as usize,
            builds: BTreeSet::new(),
            is_built: false,
        }
    }

    pub fn forget_builds(&mut self) {
        (self.builds, self.is_built) = (BTreeSet::new(), false);
    }

    fn has(&self, item: &str, server_says_so: bool, allowance: &FalsePositives) -> bool {
        self.items.contains(item) || server_says_so && !self.items.is_empty() && allowance.allow(item)
    }

    fn add(&mut self, items: &[&str], actual: &[String], allowance: &FalsePositives) -> String {
        let mut replies = vec![];
        for (item, said) in items.iter().zip(actual.iter().cycle()) {
            if self.has(item, said == "0", allowance) {
                replies.push("0");
                continue;
            }
            if self.items.len() == self.capacities.iter().sum::<usize>() {
                if self.expansion == 0 {
                    self.forget_builds();
                    replies.push("ERR");
                    break;
                }
                self.capacities.push(self.capacities.last().unwrap() * self.expansion);
            }
            self.items.insert(item.to_string());
            replies.push("1");
        }
        replies.join(" ")
    }
}

impl Model {
    pub fn filter_command(&mut self, command: &Command, actual: &[String]) -> Answer {
        let (key, rest) = (command.key(), &command.arguments[1..]);
        let found = match self.data(key) {
            None => None,
            Some(Data::Filter(filter)) => Some(filter.clone()),
            Some(Data::Text(bits)) if command.name.ends_with("READY") => {
                return self.mark_bitmap(command, bits.clone());
            }
            Some(_) => return Err(WRONGTYPE),
        };
        let (filter, reply) = match (&command.name["CACHE.BF.".len()..], found) {
            ("EXISTS" | "MEXISTS", found) => {
                let has = |(item, said): (&&str, &String)| {
                    flag(found.as_ref().is_some_and(|it| it.has(item, said == "1", &self.false_positives)))
                };
                let said = actual.iter().cycle();
                return Ok(rest.iter().zip(said).flat_map(has).collect::<Vec<_>>().join(" "));
            }
            ("CARD", found) => return Ok(found.map_or(0, |filter| filter.items.len()).to_string()),
            ("INFO", Some(filter)) => {
                let capacity: usize = filter.capacities.iter().sum();
                let expansion =
                    if filter.expansion == 0 { "nil".into() } else { filter.expansion.to_string() };
                let (filters, items) = (filter.capacities.len(), filter.items.len());
                return Ok(format!(
                    "Capacity {capacity} Size + Number of filters {filters} \
                     Number of items inserted {items} Expansion rate {expansion}"
                ));
            }
            ("RESERVE", None) => (Filter::new(command, rest[1].parse().ok()), "OK".into()),
            ("ISREADY", found) => return flag(found.is_some_and(|filter| filter.is_built)),
            ("BUILD", Some(mut filter)) => {
                filter.builds.insert(actual[0].clone());
                self.build_tokens.push(actual[0].clone());
                (filter, if actual[0].len() == 40 { actual[0].clone() } else { "a-token".into() })
            }
            ("READY", found) if command.has(&["TOKEN"]) => {
                match found.filter(|it| it.builds.contains(rest[1])) {
                    Some(filter) => (Filter { is_built: true, ..filter }, "OK".into()),
                    None => return Ok("nil".into()),
                }
            }
            ("READY", Some(filter)) => (Filter { is_built: true, ..filter }, "OK".into()),
            ("INSERT", None) if command.has(&["NOCREATE"]) => return Err("ERR"),
            ("ADD" | "MADD" | "INSERT", found) => {
                let mut filter = found.unwrap_or_else(|| Filter::new(command, command.number("CAPACITY")));
                let reply = filter.add(command.after("ITEMS").unwrap_or(rest), actual, &self.false_positives);
                (filter, reply)
            }
            _ => return Err("ERR"),
        };
        self.put_keeping_ttl(key, Data::Filter(filter));
        Ok(reply)
    }

    fn trusts_bitmap(&self, name: &str, bits: &[u8]) -> bool {
        bit(bits, 0) && self.marked_bitmaps.contains(name)
    }

    /// A mark goes when its key is removed, or is given a whole new value.
    pub fn forget_replaced_bitmaps(&mut self, command: &Command, answer: &str) {
        let replaced = match command.name {
            _ if ["nil", "0"].contains(&answer) => None,
            "RENAME" | "COPY" => Some(command.arguments[1]).filter(|key| *key != command.key()),
            "SET" | "CACHE.SETJ" | "LOCK.ACQUIRE" => Some(command.key()),
            _ => None,
        };
        let is_alive = |name: &String| {
            self.keys
                .get(name)
                .is_some_and(|it| matches!(it.data, Data::Text(_)) && it.expires > self.now + 1)
        };
        self.marked_bitmaps.retain(|name| replaced != Some(name) && is_alive(name));
    }

    /// No bitmap is given a token.
    fn mark_bitmap(&mut self, command: &Command, mut bits: Vec<u8>) -> Answer {
        match (command.name, command.has(&["TOKEN"])) {
            ("CACHE.BF.ISREADY", _) => return flag(self.trusts_bitmap(command.key(), &bits)),
            (_, true) => return Ok("nil".into()),
            (_, false) => bits[0] |= 0x80,
        }
        self.marked_bitmaps.insert(command.key().into());
        self.put_keeping_ttl(command.key(), Data::Text(bits));
        Ok("OK".into())
    }

    pub fn gate_passes(&self, gate: &str, item: &str, status: &str) -> Result<bool, &'static str> {
        match self.data(gate) {
            None => Ok(true),
            Some(Data::Filter(filter)) => {
                Ok(!filter.is_built || filter.has(item, status != "null", &self.false_positives))
            }
            Some(Data::Text(bits)) => {
                Ok(bit(bits, item.parse().or(Err("ERR"))?) || !self.trusts_bitmap(gate, bits))
            }
            Some(_) => Err(WRONGTYPE),
        }
    }
}
