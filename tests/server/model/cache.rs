//! The model of cache reads and writes.

use std::collections::BTreeSet;

use super::command::{Command, HOUR, NEVER, duration};
use super::keys::{Answer, Data, Model, WRONGTYPE, flag, show};
use super::tags;

pub const LEASE_MS: i64 = 2 * HOUR;
pub const NULL_MS: i64 = 3 * HOUR;
pub const NULL_MAX_MS: i64 = 8 * HOUR;
const JITTER_PERCENT: i64 = 10;

#[derive(Clone)]
struct Value {
    bytes: Vec<u8>,
    fresh_until: i64,
    ends: i64,
}

#[derive(Clone)]
struct Lease {
    token: String,
    ends: i64,
    /// Later than `ends` if it was cut short. The reference doesn't say from which of them late fills count.
    latest_end: i64,
    is_aborted: bool,
}

/// What a cache key holds. A time that doesn't apply is 0.
#[derive(Clone, Default)]
pub struct Entry {
    value: Option<Value>,
    null_until: i64,
    /// Since the last fill or invalidation, oldest first.
    leases: Vec<Lease>,
    retry_at: i64,
    pass_until: i64,
    granted_in_pass: Vec<Lease>,
    lag: Option<Lag>,
    pub tags: BTreeSet<String>,
    /// `RENAME` has made a miss of it.
    is_dropped: bool,
}

/// When an invalidation is repeated, and its `SOFT`.
pub type Lag = (i64, i64);

pub fn merged(one: Option<Lag>, other: Option<Lag>) -> Option<Lag> {
    one.into_iter().chain(other).reduce(|old, new| (old.0.max(new.0), old.1.min(new.1)))
}

impl Entry {
    fn of_value(bytes: &[u8], fresh_until: i64, ends: i64) -> Self {
        Self { value: Some(Value { bytes: bytes.into(), fresh_until, ends }), ..Self::default() }
    }

    /// As readers see it: nothing outlasts a lag, but for a value that is then stale.
    fn capped(mut self) -> Self {
        let Some((end, soft)) = self.lag else { return self };
        if let Some(value) = &mut self.value {
            (value.fresh_until, value.ends) = (value.fresh_until.min(end), value.ends.min(end + soft));
        }
        self.leases.iter_mut().for_each(|lease| lease.ends = lease.ends.min(end));
        Self { null_until: self.null_until.min(end), retry_at: self.retry_at.min(end), ..self }
    }

    pub fn drop_if_tagged(&mut self) {
        if !self.tags.is_empty() {
            *self = Self { lag: self.lag, is_dropped: true, ..Self::default() };
        }
    }

    fn lease_end(&self) -> i64 {
        self.leases.last().map_or(0, |lease| lease.ends)
    }
}

/// The server's draw if it is in the range, and otherwise something that won't match it.
fn draw(command: &Command, ttl: i64, most: i64, actual: &[String]) -> i64 {
    let jitter = command.option("JITTER").map_or(ttl * JITTER_PERCENT / 100, |text| {
        text.strip_suffix('%').map_or_else(|| duration(text), |percent| ttl * duration(percent) / 100)
    });
    let range = if ttl + jitter > most { ((most - jitter).max(most / 2), most) } else { (ttl, ttl + jitter) };
    actual[0].parse().unwrap_or(0).clamp(range.0, range.1)
}

impl Model {
    fn entry(&self, key: &str) -> Result<Entry, &'static str> {
        let mut entry = match self.data(key) {
            None => Entry::default(),
            Some(Data::Text(bytes)) => Entry::of_value(bytes, self.keys[key].expires, self.keys[key].expires),
            Some(Data::Entry(entry)) => entry.clone(),
            Some(_) => return Err(WRONGTYPE),
        };
        if entry.lag.is_some_and(|(end, _)| end <= self.now) {
            let (tags, is_dropped) = (entry.tags.clone(), entry.is_dropped);
            entry = Entry { value: entry.capped().value, tags, is_dropped, ..Entry::default() };
        }
        entry.value.take_if(|value| value.ends <= self.now);
        Ok(entry)
    }

    /// When it ends, leaving aside any lag.
    fn natural_end(&self, entry: &Entry) -> i64 {
        let load_ends = entry.lease_end().max(entry.retry_at) + self.late_fill_ms;
        let of_pass = entry.granted_in_pass.iter().map(|lease| lease.latest_end + self.late_fill_ms);
        let load_ends = of_pass.fold(load_ends.max(entry.pass_until), i64::max);
        entry.value.as_ref().map_or(entry.null_until, |value| value.ends).max(load_ends)
    }

    fn holds_anything(&self, key: &str, entry: &Entry) -> bool {
        self.data(key).is_some()
            && (entry.lag.is_none() && entry.tags.is_empty() && !entry.is_dropped
                || self.natural_end(entry) > self.now)
    }

    fn store(&mut self, key: &str, mut entry: Entry) {
        entry.is_dropped = false;
        let expires = match entry.lag {
            Some((end, _)) => entry.clone().capped().value.map_or(end, |value| value.ends.max(end)),
            None => self.natural_end(&entry),
        };
        self.put(key, Data::Entry(entry), expires);
    }

    /// For what a loader does, none of which lets a value outlive the TTL that its key has.
    fn store_within_ttl(&mut self, key: &str, mut entry: Entry) {
        if let Some(value) = &mut entry.value {
            let expires = self.keys[key].expires;
            (value.fresh_until, value.ends) = (value.fresh_until.min(expires), value.ends.min(expires));
        }
        self.store(key, entry);
    }

    /// Whether a fill with this token must be accepted, and whether it may be.
    pub fn honours(&self, key: &str, token: &str) -> [bool; 2] {
        let entry = self.entry(key).unwrap_or_default();
        let lease = entry.leases.iter().chain(&entry.granted_in_pass).find(|lease| lease.token == token);
        lease.map_or([false; 2], |it| [it.ends, it.latest_end].map(|end| end + self.late_fill_ms > self.now))
    }

    /// With the end of its fresh time.
    pub fn fresh_value(&self, key: &str) -> Option<(Vec<u8>, i64)> {
        let value = self.entry(key).ok()?.capped().value.filter(|value| value.fresh_until > self.now)?;
        Some((value.bytes, value.fresh_until.min(self.keys[key].expires)))
    }

    pub fn is_lagging(&self, key: &str) -> bool {
        self.entry(key).is_ok_and(|entry| entry.lag.is_some())
    }

    /// Whether a read would wait for a lease that outlasts the test.
    pub fn is_awaited(&self, key: &str) -> bool {
        self.entry(key).is_ok_and(|entry| {
            entry.value.is_none()
                && entry.clone().capped().lease_end() > self.now + HOUR / 4
                && entry.pass_until <= self.now
        })
    }

    pub fn cache_command(&mut self, command: &Command, actual: &[String]) -> Answer {
        if command.name == "CACHE.MGET" {
            return Ok(Vec::from_iter(command.arguments.iter().map(|key| self.in_page(key))).join(" "));
        }
        let key = command.key();
        let entry = self.entry(key)?;
        if let Some(until) = command.option("CALLER").and_then(|id| self.protection.denied_until.get(id)) {
            return Ok(format!("denied nil nil {}", self.left(*until)));
        }
        match command.name {
            "CACHE.GET" => Ok(self.stored_reply(&entry).unwrap_or("miss nil nil 0".into())),
            "CACHE.GETORMARK" | "CACHE.GETORMARKIF" => self.read(command, entry, actual),
            "CACHE.INSPECT" => Ok(self.inspect(key, &entry.capped())),
            "CACHE.SETJ" | "CACHE.SETNULL" => Ok(self.fill(command, &entry, actual)),
            "CACHE.ABORT" => flag(self.abort(command, entry)),
            "CACHE.EXTEND" => flag(self.extend(command, entry)),
            "CACHE.INVALIDATE" => flag(self.invalidate(key, command, entry)),
            "CACHE.EXPIREJ" => Ok(self.renew(command, entry, actual)),
            other => panic!("the model has no {other}"),
        }
    }

    fn in_page(&self, key: &str) -> String {
        let reply = self.entry(key).ok().and_then(|entry| self.stored_reply(&entry)).unwrap_or_default();
        match reply.split(' ').collect::<Vec<_>>()[..] {
            ["hit", value, ..] => value.into(),
            ["null", ..] => "0".into(),
            _ => "nil".into(),
        }
    }

    fn stored_reply(&self, entry: &Entry) -> Option<String> {
        let entry = &entry.clone().capped();
        match &entry.value {
            Some(value) if value.fresh_until > self.now => {
                Some(format!("hit {} nil {}", show(&value.bytes), self.left(value.fresh_until)))
            }
            Some(value) => Some(format!("stale {} nil 0", show(&value.bytes))),
            None => {
                (entry.null_until > self.now).then(|| format!("null nil nil {}", self.left(entry.null_until)))
            }
        }
    }

    fn read(&mut self, command: &Command, entry: Entry, actual: &[String]) -> Answer {
        let (key, protection) = (command.key(), &self.protection);
        let is_leased = entry.lease_end() > self.now && entry.pass_until <= self.now;
        let refusal = protection.refusal(command, entry.retry_at > self.now);
        if let Some(value) = &entry.value {
            let is_due = value.fresh_until <= self.after(command.number("REFRESH").unwrap_or(0));
            let is_capped = entry.lag.is_some_and(|(end, _)| value.fresh_until >= end);
            if is_due && !is_capped && !is_leased && refusal.is_none() && !protection.never_loads(key) {
                return Ok(format!("refresh {} {}", show(&value.bytes), self.grant(command, entry, actual)));
            }
        }
        if let Some(reply) = self.stored_reply(&entry) {
            return Ok(reply);
        }
        if is_leased {
            return Ok(format!("wait nil nil {}", self.left(entry.capped().lease_end())));
        }
        let has_gate = command.name == "CACHE.GETORMARKIF";
        if protection.never_loads(key)
            || protection.is_out_of_range(key)
            || has_gate && !self.gate_passes(command.arguments[1], command.arguments[2], &actual[0])?
        {
            return Ok("null nil nil 0".into());
        }
        Ok(refusal.unwrap_or_else(|| format!("lease nil {}", self.grant(command, entry, actual))))
    }

    fn grant(&mut self, command: &Command, mut entry: Entry, actual: &[String]) -> String {
        let is_new = |token: &&String| *token != "nil" && self.tokens.iter().all(|(_, old)| old != *token);
        let token = actual.get(2).filter(is_new).map_or("a-new-token".into(), String::clone);
        let (key, length) = (command.key(), command.number("LEASE").unwrap_or(LEASE_MS));
        let (ends, in_pass) = (self.after(length), entry.pass_until > self.now);
        let leases = if in_pass { &mut entry.granted_in_pass } else { &mut entry.leases };
        leases.push(Lease { token: token.clone(), ends, latest_end: ends, is_aborted: false });
        if entry.value.is_none() {
            entry.tags.clear();
        }
        self.store_within_ttl(key, entry);
        self.protection.start(command, &token, ends, in_pass);
        self.tokens.push((key.into(), token.clone()));
        format!("{token} {length}")
    }

    fn inspect(&self, key: &str, entry: &Entry) -> String {
        let left = |end| if end > self.now { self.left(end) } else { "nil".into() };
        let (state, fresh, stale) = match &entry.value {
            Some(value) if value.fresh_until <= self.now => ("stale", 0, left(value.ends)),
            Some(value) if value.ends == value.fresh_until => ("fresh", value.fresh_until, "nil".into()),
            Some(value) if value.ends == NEVER => ("fresh", value.fresh_until, "-1".into()),
            Some(value) => ("fresh", value.fresh_until, format!("~{}", value.ends - value.fresh_until)),
            None if entry.null_until > self.now => ("null", entry.null_until, "nil".into()),
            None if entry.pass_until > self.now => ("passing", 0, "nil".into()),
            None if entry.lease_end() > self.now => ("loading", 0, "nil".into()),
            None if entry.retry_at > self.now => ("backoff", 0, "nil".into()),
            None => ("absent", 0, "nil".into()),
        };
        let [fresh, lease, retry] =
            [fresh, if state == "passing" { 0 } else { entry.lease_end() }, entry.retry_at].map(left);
        let policy = self.protection.longest_prefix(key).unwrap_or("nil");
        format!(
            "state {state} fresh_ms {fresh} stale_ms {stale} lease_ms {lease} retry_ms {retry} \
             waiters 0 policy {policy} lag_ms {} tags {}",
            left(entry.lag.map_or(0, |(end, _)| end)),
            Vec::from_iter(
                entry.tags.iter().filter(|_| ["fresh", "stale", "null"].contains(&state)).cloned()
            )
            .join(" ")
        )
    }

    fn fill(&mut self, command: &Command, entry: &Entry, actual: &[String]) -> String {
        let (key, token) = (command.key(), command.option("TOKEN"));
        let tags = tags::of_fill(command);
        if let Some(token) = token.filter(|token| self.tags_refuse(&tags, token)) {
            self.abort(&Command { name: "CACHE.ABORT", arguments: vec![key, token] }, entry.clone());
            return "nil".into();
        }
        self.protection.flights.retain(|flight| Some(&flight.token[..]) != token);
        if token.is_some_and(|token| !self.honours(key, token)[usize::from(actual[0] != "nil")])
            || command.has(&["NX"]) && self.holds_anything(key, entry)
        {
            return "nil".into();
        }
        let lag = merged(entry.lag.filter(|_| command.has(&["TOKEN", "NX"])), self.lag_of_tags(&tags));
        self.note_tags(key, &tags);
        if command.name == "CACHE.SETNULL" {
            let length = draw(command, command.ttl().unwrap_or(NULL_MS), NULL_MAX_MS, actual);
            self.store(key, Entry { null_until: self.after(length), lag, tags, ..Entry::default() });
            return self.fresh_time(length, lag);
        }
        let fresh = command.ttl().map(|ttl| draw(command, ttl, NEVER, actual));
        let (bytes, fresh_until) = (command.arguments[1].as_bytes(), self.after(fresh.unwrap_or(NEVER)));
        match command.number("STALE").unwrap_or(0) {
            0 if lag.is_none() && tags.is_empty() => self.put(key, Data::Text(bytes.into()), fresh_until),
            window => self.store(
                key,
                Entry {
                    lag,
                    tags,
                    ..Entry::of_value(bytes, fresh_until, fresh_until.saturating_add(window))
                },
            ),
        }
        self.fresh_time(fresh.unwrap_or(NEVER), lag)
    }

    /// As a write replies with it.
    fn fresh_time(&self, fresh: i64, lag: Option<Lag>) -> String {
        match lag.filter(|(end, _)| *end < self.after(fresh)) {
            Some((end, _)) => self.left(end),
            None if fresh == NEVER => "-1".into(),
            None => fresh.to_string(),
        }
    }

    fn abort(&mut self, command: &Command, mut entry: Entry) -> bool {
        let (token, now) = (command.arguments[1], self.now);
        let is_of_pass = self.protection.is_live_in_pass(token)
            && entry.granted_in_pass.iter().any(|it| it.token == token);
        self.protection.flights.retain(|flight| flight.token != token);
        let Some(newest) = entry.leases.last_mut() else { return false };
        if newest.token == token && !newest.is_aborted && newest.ends + self.late_fill_ms > now {
            (newest.is_aborted, newest.ends, newest.latest_end) = (true, now, newest.latest_end.max(now));
        } else if !is_of_pass {
            return false;
        }
        if let Some(time) = command.number("RETRY") {
            entry.pass_until = 0;
            if newest.ends <= now {
                entry.retry_at = now + time;
                let earlier =
                    entry.leases.iter().chain(&entry.granted_in_pass).filter(|it| it.token == token);
                let latest_end = earlier.map(|lease| lease.latest_end).fold(entry.retry_at, i64::max);
                entry.leases.retain(|lease| lease.token != token);
                entry.leases.push(Lease { token: token.into(), ends: now, latest_end, is_aborted: true });
            }
        }
        if let Some(time) = command.number("PASS") {
            (entry.pass_until, entry.retry_at, entry.value) = (now + time, entry.retry_at.min(now), None);
            entry.tags.clear();
        }
        self.store_within_ttl(command.key(), entry);
        true
    }

    fn extend(&mut self, command: &Command, mut entry: Entry) -> bool {
        let (token, ends) = (command.arguments[1], self.after(duration(command.arguments[2])));
        let of_pass = entry.granted_in_pass.iter_mut().filter(|_| self.protection.is_live_in_pass(token));
        let mut leases = entry.leases.last_mut().into_iter().chain(of_pass);
        let Some(lease) = leases.find(|it| it.token == token && it.ends > self.now) else {
            return false;
        };
        (lease.ends, lease.latest_end) = (ends, lease.latest_end.max(ends));
        self.protection.flights.iter_mut().filter(|it| it.token == token).for_each(|it| it.ends = ends);
        self.store_within_ttl(command.key(), entry);
        true
    }

    pub fn asked_lag(&self, command: &Command) -> Option<Lag> {
        let length = command.number("LAG").filter(|time| *time > 0)?;
        Some((self.after(length), command.number("SOFT").unwrap_or(0)))
    }

    /// For a key that carries the command's tag.
    pub fn invalidate_carrier(&mut self, key: &str, command: &Command) -> bool {
        let entry = self.entry(key).unwrap();
        if self.holds_anything(key, &entry) {
            return self.invalidate(key, command, entry);
        }
        self.keys.remove(key);
        if entry.lag.is_some() {
            self.store(key, Entry { lag: entry.lag, ..Entry::default() });
        }
        false
    }

    fn invalidate(&mut self, key: &str, command: &Command, entry: Entry) -> bool {
        let (soft, tags) = (command.number("SOFT").unwrap_or(0), entry.tags.clone());
        let held_anything = self.holds_anything(key, &entry);
        let asked = self.asked_lag(command);
        if !held_anything && asked.is_none() && entry.lag.is_some() {
            return false;
        }
        let lag = merged(entry.lag, asked);
        match (self.keys.remove(key), entry.capped().value) {
            (Some(old), Some(value)) if soft > 0 => {
                let ends = value.ends.min(self.after(soft)).min(old.expires);
                self.store(key, Entry { lag, tags, ..Entry::of_value(&value.bytes, 0, ends) });
            }
            _ if lag.is_some() => self.store(key, Entry { lag, ..Entry::default() }),
            _ => {}
        }
        held_anything
    }

    fn renew(&mut self, command: &Command, mut entry: Entry, actual: &[String]) -> String {
        let lag = entry.lag;
        let Some(value) = entry.value.as_mut().filter(|value| value.fresh_until > self.now) else {
            return "nil".into();
        };
        let (key, fresh) =
            (command.key(), command.ttl().map_or(NEVER, |ttl| draw(command, ttl, NEVER, actual)));
        let is_endless = value.ends == NEVER && value.fresh_until != NEVER;
        let window = if is_endless { NEVER } else { value.ends - value.fresh_until };
        (value.fresh_until, value.ends) = (self.after(fresh), self.after(fresh).saturating_add(window));
        match self.text(key) {
            Ok(_) => self.put(key, Data::Text(value.bytes.clone()), value.ends),
            Err(_) => self.store(key, entry),
        }
        self.fresh_time(fresh, lag)
    }
}
