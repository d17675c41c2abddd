//! The model of policies and denials. A rate is 0 or out of reach, since any other depends on the clock.

use std::collections::{BTreeMap, BTreeSet};

use super::command::{Command, NEVER};
use super::keys::{Answer, flag};

const OPTIONS: [(&str, usize); 6] =
    [("RATE", 1), ("CONCURRENT", 1), ("CALLERRATE", 1), ("IDRANGE", 2), ("FALLBACK", 1), ("NOLOAD", 0)];

/// A lease that holds a `CONCURRENT` permit.
pub struct Flight {
    pub key: String,
    pub token: String,
    pub group: Option<String>,
    pub ends: i64,
    /// Named by the token of the lease that took it.
    pub permit: String,
    pub in_pass: bool,
}

#[derive(Default)]
pub struct Protection {
    policies: BTreeMap<String, BTreeMap<&'static str, Vec<String>>>,
    pub denied_until: BTreeMap<String, i64>,
    pub flights: Vec<Flight>,
    /// Of every token that was granted with `PARENT`.
    parents: BTreeMap<String, String>,
}

impl Protection {
    pub fn forget_before(&mut self, now: i64) {
        self.denied_until.retain(|_, end| *end > now);
        self.flights.retain(|flight| flight.ends > now);
    }

    pub fn policy(&mut self, command: &Command) -> Answer {
        let prefix = command.arguments[1];
        if command.key() == "DEL" {
            return flag(self.policies.remove(prefix).is_some());
        }
        let policy = self.policies.entry(prefix.into()).or_default();
        if command.has(&["REPLACE"]) {
            policy.clear();
        }
        for (option, count) in OPTIONS {
            if let Some(rest) = command.after(option) {
                policy.insert(option, rest[..count].iter().map(|word| word.to_string()).collect());
            }
        }
        Ok("OK".into())
    }

    pub fn deny(&mut self, command: &Command, now: i64) -> Answer {
        let caller = command.arguments[1];
        if command.key() == "DEL" {
            return flag(self.denied_until.remove(caller).is_some());
        }
        self.denied_until.insert(caller.into(), command.number("FOR").map_or(NEVER, |time| now + time));
        Ok("OK".into())
    }

    pub fn longest_prefix(&self, key: &str) -> Option<&str> {
        self.policies.keys().rfind(|prefix| key.starts_with(*prefix)).map(String::as_str)
    }

    /// The longest matching prefix that sets the option, and the option's values.
    fn rule(&self, key: &str, option: &str) -> Option<(&str, &[String])> {
        let matching = self.policies.iter().rev().filter(|(prefix, _)| key.starts_with(*prefix));
        matching.filter_map(|(prefix, policy)| Some((&prefix[..], &policy.get(option)?[..]))).next()
    }

    pub fn never_loads(&self, key: &str) -> bool {
        self.rule(key, "NOLOAD").is_some()
    }

    pub fn is_out_of_range(&self, key: &str) -> bool {
        self.rule(key, "IDRANGE").is_some_and(|(prefix, bounds)| {
            let id = key[prefix.len()..].trim_start_matches('{').split([':', '}']).next().unwrap();
            let range = bounds[0].parse::<i64>().unwrap()..=bounds[1].parse().unwrap();
            id.parse().is_ok_and(|id| !range.contains(&id))
        })
    }

    /// Only `c:` has permits to share.
    fn shared_permit(&self, read: &Command) -> Option<&String> {
        let limited =
            || self.flights.iter().filter(|it| read.key().starts_with("c:") && it.key.starts_with("c:"));
        let of_group = limited()
            .find(|flight| flight.group.is_some() && flight.group.as_deref() == read.option("GROUP"));
        let mut ancestors =
            std::iter::successors(read.option("PARENT"), |it| self.parents.get(*it).map(String::as_str));
        let holder =
            of_group.or_else(|| ancestors.find_map(|token| limited().find(|flight| flight.token == token)));
        holder.map(|flight| &flight.permit)
    }

    pub fn start(&mut self, read: &Command, token: &str, ends: i64, in_pass: bool) {
        let permit = self.shared_permit(read).map_or(token, String::as_str).into();
        let (key, group) = (read.key().into(), read.option("GROUP").map(String::from));
        self.flights.push(Flight { key, token: token.into(), group, ends, permit, in_pass });
        self.parents.extend(read.option("PARENT").map(|parent| (token.into(), parent.into())));
    }

    pub fn is_live_in_pass(&self, token: &str) -> bool {
        self.flights.iter().any(|flight| flight.token == token && flight.in_pass)
    }

    /// The reply to a read whose load is refused.
    pub fn refusal(&self, read: &Command, is_backing_off: bool) -> Option<String> {
        let key = read.key();
        let is_zero = |option| self.rule(key, option).is_some_and(|(_, limit)| limit[0] == "0");
        if read.has(&["CALLER"]) && is_zero("CALLERRATE") {
            return Some("denied nil nil -1".into());
        }
        let is_full = self.rule(key, "CONCURRENT").is_some_and(|(prefix, limit)| {
            let flights = self.flights.iter().filter(|flight| flight.key.starts_with(prefix));
            let permits: BTreeSet<_> = flights.map(|flight| &flight.permit).collect();
            self.shared_permit(read).is_none() && permits.len() >= limit[0].parse().unwrap()
        });
        let fallback = self.rule(key, "FALLBACK").map_or("nil", |(_, value)| &value[0]);
        (is_backing_off || is_zero("RATE") || is_full).then(|| format!("shed {fallback} nil +"))
    }
}
