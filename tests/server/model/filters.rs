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
    is_ready: bool,
    /// The tokens of `BUILD` that still hold, and whether one has marked it.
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
            is_ready: false,
            builds: BTreeSet::new(),
            is_built: false,
        }
    }

    pub fn forget_builds(&mut self) {
        (self.builds, self.is_built) = (BTreeSet::new(), false);
    }

    fn is_trusted(&self) -> bool {
        self.is_ready || self.is_built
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
                    self.is_ready = false;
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
            ("ISREADY", found) => return flag(found.is_some_and(|filter| filter.is_trusted())),
            ("BUILD", Some(mut filter)) => {
                filter.builds.insert(actual[0].clone());
                self.build_tokens.push(actual[0].clone());
                (filter, if actual[0].len() == 40 { actual[0].clone() } else { "a-token".into() })
            }
            ("READY", found) if command.has(&["TOKEN"]) => {
                match found.filter(|it| it.builds.contains(rest[1])) {
                    Some(filter) => (Filter { is_ready: false, is_built: true, ..filter }, "OK".into()),
                    None => return Ok("nil".into()),
                }
            }
            ("READY", Some(filter)) => (Filter { is_ready: true, ..filter }, "OK".into()),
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

    pub fn gate_passes(&self, gate: &str, item: &str, status: &str) -> Result<bool, &'static str> {
        match self.data(gate) {
            None => Ok(true),
            Some(Data::Filter(filter)) => {
                Ok(!filter.is_trusted() || filter.has(item, status != "null", &self.false_positives))
            }
            Some(Data::Text(bits)) => Ok(bit(bits, item.parse().or(Err("ERR"))?) || !bit(bits, 0)),
            Some(_) => Err(WRONGTYPE),
        }
    }
}
