//! The model of cache reads and writes.

use std::collections::BTreeSet;

use super::command::{Command, HOUR, NEVER, duration};
use super::keys::{Answer, Data, Model, WRONGTYPE, flag, show};
use super::tags;

pub const LEASE_MS: i64 = 2 * HOUR;
pub const NULL_MS: i64 = 3 * HOUR;
pub const NULL_MAX_MS: i64 = 8 * HOUR;
pub const SUSPECT_MS: i64 = HOUR / 3;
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
    /// It was granted beside others to a caller with `HEDGE`, and hasn't been aborted.
    is_hedge: bool,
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
    /// The open ones, by their tokens.
    changes: Vec<(String, Lag)>,
    is_suspect: bool,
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

    fn lags(&self) -> impl Iterator<Item = Lag> {
        self.lag.into_iter().chain(self.changes.iter().map(|(_, lag)| *lag))
    }

    /// Its lag and its open changes as one: the first end, and how long after that a value may be stale.
    fn first_lag(&self) -> Option<Lag> {
        let end = self.lags().map(|(end, _)| end).min()?;
        Some((end, self.lags().map(|(end, soft)| end + soft).min()? - end))
    }

    /// Nothing but its lag and its open changes.
    fn emptied(&self) -> Self {
        Self { lag: self.lag, changes: self.changes.clone(), ..Self::default() }
    }

    /// As readers see it: nothing outlasts a lag, but for a value that is then stale.
    fn capped(mut self) -> Self {
        let Some((end, soft)) = self.first_lag() else { return self };
        if let Some(value) = &mut self.value {
            (value.fresh_until, value.ends) = (value.fresh_until.min(end), value.ends.min(end + soft));
        }
        self.leases
            .iter_mut()
            .chain(&mut self.granted_in_pass)
            .for_each(|lease| lease.ends = lease.ends.min(end));
        Self { null_until: self.null_until.min(end), retry_at: self.retry_at.min(end), ..self }
    }

    pub fn drop_if_tagged(&mut self) {
        if !self.tags.is_empty() {
            *self = Self { is_dropped: true, ..self.emptied() };
        }
    }

    fn lease_end(&self) -> i64 {
        self.leases.last().map_or(0, |lease| lease.ends)
    }

    /// Until when others wait. A back-off comes before a hedge.
    fn awaited_until(&self, now: i64) -> i64 {
        let hedges = self.granted_in_pass.iter().filter(|lease| lease.is_hedge && self.retry_at <= now);
        hedges.map(|lease| lease.ends).fold(self.lease_end(), i64::max)
    }

    fn has_live_hedge(&self, token: &str, now: i64) -> bool {
        self.granted_in_pass.iter().any(|it| it.token == token && it.is_hedge && it.ends > now)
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
        if entry.lags().any(|(end, _)| end <= self.now) {
            let (mut ended, mut pending) = (entry.clone(), entry.emptied());
            ended.lag.take_if(|(end, _)| *end > self.now);
            ended.changes.retain(|(_, (end, _))| *end <= self.now);
            pending.lag.take_if(|(end, _)| *end <= self.now);
            pending.changes.retain(|(_, (end, _))| *end > self.now);
            entry = Entry {
                value: ended.capped().value,
                tags: entry.tags,
                is_dropped: entry.is_dropped,
                ..pending
            };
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
            && (entry.first_lag().is_none() && entry.tags.is_empty() && !entry.is_dropped
                || self.natural_end(entry) > self.now)
    }

    fn store(&mut self, key: &str, mut entry: Entry) {
        entry.is_dropped = false;
        let expires = match entry.lags().map(|(end, _)| end).max() {
            Some(end) => entry.clone().capped().value.map_or(end, |value| value.ends.max(end)),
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
        self.entry(key).is_ok_and(|entry| entry.first_lag().is_some())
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
            "CACHE.GET" => {
                Ok(self.stamped(self.stored_reply(&entry).unwrap_or("miss nil nil 0".into()), actual))
            }
            "CACHE.CHANGING" => Ok(self.open_change(command, entry, &actual[0])),
            "CACHE.CHANGED" => flag(self.end_change(command, entry)),
            "CACHE.GETORMARK" | "CACHE.GETORMARKIF" => self.read(command, entry, actual),
            "CACHE.INSPECT" => Ok(self.inspect(key, &entry.capped())),
            "CACHE.SETJ" | "CACHE.SETNULL" => Ok(self.fill(command, &entry, actual)),
            "CACHE.ABORT" => flag(self.abort(command, entry)),
            "CACHE.EXTEND" => flag(self.extend(command, entry)),
            "CACHE.INVALIDATE" => {
                self.records.note("key", key);
                flag(self.invalidate(key, command, entry))
            }
            "CACHE.EXPIREJ" => Ok(self.renew(command, entry, actual)),
            other => panic!("the model has no {other}"),
        }
    }

    fn stamped(&mut self, reply: String, actual: &[String]) -> String {
        let Some(start) = reply.strip_suffix("nil 0") else { return reply };
        format!(
            "{start}{} 0",
            self.records.mark(actual.get(2).filter(|it| it.len() == 32).map_or("a-stamp", |it| it))
        )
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
        let is_leased = entry.awaited_until(self.now) > self.now && entry.pass_until <= self.now;
        let hedges = command.has(&["HEDGE"])
            && entry.value.is_none()
            && entry.pass_until <= self.now
            && (is_leased || entry.retry_at > self.now);
        let refusal = protection.refusal(command, entry.retry_at > self.now && !hedges);
        if let Some(value) = &entry.value {
            let is_due = value.fresh_until <= self.after(command.number("REFRESH").unwrap_or(0));
            let is_capped = entry.is_suspect && value.fresh_until > self.now
                || entry.first_lag().is_some_and(|(end, _)| value.fresh_until >= end);
            if is_due && !is_capped && !is_leased && refusal.is_none() && !protection.never_loads(key) {
                return Ok(format!(
                    "refresh {} {}",
                    show(&value.bytes),
                    self.grant(command, entry, false, actual)
                ));
            }
        }
        if let Some(reply) = self.stored_reply(&entry) {
            return Ok(reply);
        }
        if is_leased && !hedges {
            return Ok(format!("wait nil nil {}", self.left(entry.capped().awaited_until(self.now))));
        }
        let has_gate = command.name == "CACHE.GETORMARKIF";
        if protection.never_loads(key)
            || protection.is_out_of_range(key)
            || has_gate && !self.gate_passes(command.arguments[1], command.arguments[2], &actual[0])?
        {
            return Ok("null nil nil 0".into());
        }
        Ok(refusal.unwrap_or_else(|| format!("lease nil {}", self.grant(command, entry, hedges, actual))))
    }

    fn grant(&mut self, command: &Command, mut entry: Entry, is_hedge: bool, actual: &[String]) -> String {
        let is_new = |token: &&String| *token != "nil" && self.tokens.iter().all(|(_, old)| old != *token);
        let token = actual.get(2).filter(is_new).map_or("a-new-token".into(), String::clone);
        let (key, length) = (command.key(), command.number("LEASE").unwrap_or(LEASE_MS));
        let (ends, in_pass) = (self.after(length), is_hedge || entry.pass_until > self.now);
        let leases = if in_pass { &mut entry.granted_in_pass } else { &mut entry.leases };
        leases.push(Lease { token: token.clone(), ends, latest_end: ends, is_aborted: false, is_hedge });
        if entry.value.is_none() {
            (entry.tags, entry.is_suspect) = Default::default();
        }
        self.store_within_ttl(key, entry);
        self.records.mark(&token);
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
            None if entry.awaited_until(self.now) > self.now => ("loading", 0, "nil".into()),
            None if entry.retry_at > self.now => ("backoff", 0, "nil".into()),
            None => ("absent", 0, "nil".into()),
        };
        let [fresh, lease, retry] =
            [fresh, if state == "passing" { 0 } else { entry.awaited_until(self.now) }, entry.retry_at]
                .map(left);
        let policy = self.protection.longest_prefix(key).unwrap_or("nil");
        format!(
            "state {state} fresh_ms {fresh} stale_ms {stale} lease_ms {lease} retry_ms {retry} \
             waiters 0 policy {policy} lag_ms {} tags {} changes {}",
            left(entry.first_lag().map_or(0, |(end, _)| end)),
            Vec::from_iter(
                entry.tags.iter().filter(|_| ["fresh", "stale", "null"].contains(&state)).cloned()
            )
            .join(" "),
            entry.changes.len()
        )
    }

    fn is_suspect(&self, write: &Command, actual: &[String]) -> bool {
        let moment = write.option("SINCE").or(write.option("TOKEN").filter(|_| write.has(&["AGE"])));
        let [is_sure, may_be] = moment.map_or([false; 2], |moment| self.records.since(moment, write));
        // The server is younger than an hour. A write with a brief TTL is gone before that could matter.
        let is_unknown = write
            .option("AGE")
            .zip(moment)
            .is_some_and(|(age, token)| age == "1h" || self.records.is_unknown(token));
        is_unknown || is_sure || may_be && actual[0].parse() == Ok(SUSPECT_MS)
    }

    fn fill(&mut self, command: &Command, entry: &Entry, actual: &[String]) -> String {
        let (key, mut token) = (command.key(), command.option("TOKEN"));
        let (tags, mut caps) = (tags::of_fill(command), entry.emptied());
        if let Some(change) = token.take_if(|token| token.len() == 48) {
            let [is_sure, may_be] = self.records.since(change, command);
            if is_sure
                || self.records.is_unknown(change)
                || may_be && actual[0] == "nil"
                || caps.changes.iter().map(|(token, _)| token).ne([change])
            {
                self.close_change(key, change, None, entry.clone());
                return "nil".into();
            }
            caps.changes.clear();
            self.records.note("key", key);
        }
        if let Some(token) = token.filter(|token| self.tags_refuse(&tags, token)) {
            self.abort(&Command { name: "CACHE.ABORT", arguments: vec![key, token] }, entry.clone());
            return "nil".into();
        }
        self.protection.flights.retain(|flight| Some(&flight.token[..]) != token.or(command.option("SINCE")));
        if token.is_some_and(|token| !self.honours(key, token)[usize::from(actual[0] != "nil")])
            || command.has(&["NX"]) && self.holds_anything(key, entry)
        {
            return "nil".into();
        }
        let (is_null, is_suspect) = (command.name == "CACHE.SETNULL", self.is_suspect(command, actual));
        let has_condition = command.has(&["TOKEN", "NX", "SINCE"]);
        let value = (has_condition && caps.changes.is_empty())
            .then(|| if is_null { "null" } else { command.arguments[1] });
        self.records.changed.entry(key.into()).and_modify(|filled| *filled = value.map(String::from));
        if !has_condition {
            caps = Entry::default();
        }
        caps.lag = merged(caps.lag, self.lag_of_tags(&tags));
        let (lag, most) = (caps.first_lag(), if is_suspect { SUSPECT_MS } else { NEVER });
        self.note_tags(key, &tags);
        if is_null {
            let length = draw(command, command.ttl().unwrap_or(NULL_MS), NULL_MAX_MS, actual).min(most);
            self.store(key, Entry { null_until: self.after(length), tags, ..caps });
            return self.fresh_time(length, lag);
        }
        let fresh = command.ttl().map_or(NEVER, |ttl| draw(command, ttl, NEVER, actual)).min(most);
        let (bytes, fresh_until) = (command.arguments[1].as_bytes(), self.after(fresh));
        match command.number("STALE").filter(|_| !is_suspect).unwrap_or(0) {
            0 if lag.is_none() && tags.is_empty() && !is_suspect => {
                self.put(key, Data::Text(bytes.into()), fresh_until)
            }
            window => {
                let value = Entry::of_value(bytes, fresh_until, fresh_until.saturating_add(window)).value;
                self.store(key, Entry { value, tags, is_suspect, ..caps });
            }
        }
        self.fresh_time(fresh, lag)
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
        let is_of_pass = entry.has_live_hedge(token, now)
            || self.protection.is_live_in_pass(token)
                && entry.granted_in_pass.iter().any(|it| it.token == token);
        entry.granted_in_pass.iter_mut().filter(|it| it.token == token).for_each(|it| it.is_hedge = false);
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
                entry.leases.push(Lease {
                    token: token.into(),
                    ends: now,
                    latest_end,
                    is_aborted: true,
                    is_hedge: false,
                });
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
        let is_known = self.protection.is_live_in_pass(token) || entry.has_live_hedge(token, self.now);
        let of_pass = entry.granted_in_pass.iter_mut().filter(|_| is_known);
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
        if entry.first_lag().is_some() {
            self.store(key, entry.emptied());
        }
        false
    }

    fn invalidate(&mut self, key: &str, command: &Command, entry: Entry) -> bool {
        let caps = Entry { lag: merged(entry.lag, self.asked_lag(command)), ..entry.emptied() };
        self.clear(key, command.number("SOFT").unwrap_or(0), entry, caps)
    }

    /// Leaves the key with the lag and the changes of `caps`. Returns whether it held anything.
    fn clear(&mut self, key: &str, soft: i64, entry: Entry, caps: Entry) -> bool {
        let (held_anything, tags) = (self.holds_anything(key, &entry), entry.tags.clone());
        if !held_anything
            && entry.first_lag().is_some()
            && (entry.lag, &entry.changes) == (caps.lag, &caps.changes)
        {
            return false;
        }
        match (self.keys.remove(key), entry.capped().value) {
            (Some(old), Some(value)) if soft > 0 => {
                let ends = value.ends.min(self.after(soft)).min(old.expires);
                self.store(key, Entry { value: Entry::of_value(&value.bytes, 0, ends).value, tags, ..caps });
            }
            _ if caps.first_lag().is_some() => self.store(key, caps),
            _ => {}
        }
        held_anything
    }

    fn open_change(&mut self, command: &Command, entry: Entry, actual: &str) -> String {
        let (key, soft, mut caps) = (command.key(), command.number("SOFT").unwrap_or(0), entry.emptied());
        let token = if actual.len() == 48 { actual } else { "a-token" };
        caps.changes.push((token.into(), (self.after(duration(command.arguments[1])), soft)));
        self.clear(key, soft, entry, caps);
        self.records.note("key", key);
        self.records.changed.insert(key.into(), None);
        self.change_tokens.push((key.into(), token.into()));
        self.records.mark(token)
    }

    fn close_change(&mut self, key: &str, token: &str, lag: Option<i64>, entry: Entry) -> bool {
        let mut caps = entry.emptied();
        let closed = caps.changes.extract_if(.., |(own, _)| own == token).next();
        let soft = closed.as_ref().map_or(0, |(_, (_, soft))| *soft);
        caps.lag = merged(caps.lag, lag.map(|length| (self.after(length), soft)));
        self.clear(key, soft, entry, caps);
        self.records.note("key", key);
        closed.is_some()
    }

    fn end_change(&mut self, command: &Command, entry: Entry) -> bool {
        let key = command.key();
        let held = Some(self.in_page(key))
            .filter(|it| it != "nil")
            .map(|it| if it == "0" { "null".into() } else { it });
        let is_unconditional =
            held.is_some() && self.records.changed.get(key).is_some_and(|filled| *filled != held);
        if !is_unconditional || !entry.changes.is_empty() {
            return self.close_change(key, command.arguments[1], command.number("LAG"), entry);
        }
        if !entry.leases.is_empty() {
            let Entry { value, null_until, tags, is_suspect, lag, .. } = entry;
            self.store_within_ttl(
                key,
                Entry { value, null_until, tags, is_suspect, lag, ..Entry::default() },
            );
        }
        self.records.note("key", key);
        false
    }

    fn renew(&mut self, command: &Command, mut entry: Entry, actual: &[String]) -> String {
        let (lag, is_suspect) = (entry.first_lag(), entry.is_suspect);
        let Some(value) = entry.value.as_mut().filter(|value| value.fresh_until > self.now) else {
            return "nil".into();
        };
        let (key, fresh) =
            (command.key(), command.ttl().map_or(NEVER, |ttl| draw(command, ttl, NEVER, actual)));
        if is_suspect && value.fresh_until < self.after(fresh) {
            let end = lag.map_or(NEVER, |(end, _)| end).min(value.fresh_until);
            self.store(key, entry);
            return self.left(end);
        }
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
