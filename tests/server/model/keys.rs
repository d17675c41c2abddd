//! The model's keyspace, and the server's own commands on it.

use std::collections::{BTreeMap, BTreeSet};

use super::cache::Entry;
use super::command::{Command, NEVER, duration};
use super::filters::{FalsePositives, Filter};
use super::protection::Protection;
use super::records::Records;
use super::tags::Tags;

/// The words of a reply, or an error's code.
pub type Answer = Result<String, &'static str>;
pub const WRONGTYPE: &str = "WRONGTYPE";

#[derive(Clone)]
pub enum Data {
    Text(Vec<u8>),
    Entry(Entry),
    Filter(Filter),
    Unrelated,
}

#[derive(Clone)]
pub struct Key {
    pub data: Data,
    pub expires: i64,
}

impl Key {
    fn copied(mut self) -> Self {
        if let Data::Filter(filter) = &mut self.data {
            filter.forget_builds();
        }
        self
    }
}

#[derive(Default)]
pub struct Model {
    pub now: i64,
    pub late_fill_ms: i64,
    pub has_plain_commands: bool,
    pub fence: i64,
    pub false_positives: FalsePositives,
    pub keys: BTreeMap<String, Key>,
    pub protection: Protection,
    pub tags: Tags,
    pub records: Records,
    pub marked_bitmaps: BTreeSet<String>,
    /// Every token so far, with the key that it was granted for.
    pub tokens: Vec<(String, String)>,
    pub change_tokens: Vec<(String, String)>,
    pub build_tokens: Vec<String>,
}

/// Any bytes as one word.
pub fn show(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string().replace(' ', "\\x20").replace('~', "\\x7e")
}

pub fn flag(truth: bool) -> Answer {
    Ok(u8::from(truth).to_string())
}

pub fn bit(bytes: &[u8], index: usize) -> bool {
    bytes.get(index / 8).is_some_and(|byte| byte & (0x80 >> (index % 8)) != 0)
}

impl Model {
    pub fn new(late_fill_ms: i64) -> Self {
        Self { late_fill_ms, ..Self::default() }
    }

    /// `actual` supplies only what is left to the server, such as a token, a jitter or a fencing number.
    pub fn answer(&mut self, command: &Command, now: i64, actual: &[String]) -> String {
        self.now = now;
        self.keys.retain(|_, key| key.expires > now);
        self.protection.forget_before(now);
        let answer = match command.name {
            "CACHE.POLICY" => self.protection.policy(command),
            "CACHE.DENY" => self.protection.deny(command, now),
            "CACHE.INVALIDATETAG" => Ok(self.invalidate_tag(command, actual)),
            "CACHE.VOID" => {
                self.records.note("prefix", command.key().trim_end_matches('*'));
                Ok("OK".into())
            }
            name if name.starts_with("CACHE.BF.") => self.filter_command(command, actual),
            name if name.starts_with("CACHE.") => self.cache_command(command, actual),
            name if name.starts_with("LOCK.") => self.lock_command(command, actual),
            _ => self.plain_command(command),
        };
        self.forget_replaced_bitmaps(command, answer.as_deref().unwrap_or("nil"));
        answer.unwrap_or_else(String::from)
    }

    pub fn reload(&mut self) {
        self.forget_tags();
        self.marked_bitmaps.clear();
        self.records.start_afresh();
        self.keys =
            std::mem::take(&mut self.keys).into_iter().map(|(name, key)| (name, key.copied())).collect();
    }

    pub fn data(&self, key: &str) -> Option<&Data> {
        self.keys.get(key).map(|key| &key.data)
    }

    pub fn text(&self, key: &str) -> Result<Option<&[u8]>, &'static str> {
        match self.data(key) {
            None => Ok(None),
            Some(Data::Text(bytes)) => Ok(Some(bytes)),
            Some(_) => Err(WRONGTYPE),
        }
    }

    pub fn put(&mut self, key: &str, data: Data, expires: i64) {
        self.keys.insert(key.into(), Key { data, expires });
    }

    pub fn put_keeping_ttl(&mut self, key: &str, data: Data) {
        self.put(key, data, self.keys.get(key).map_or(NEVER, |key| key.expires));
    }

    pub fn after(&self, duration: i64) -> i64 {
        self.now.saturating_add(duration)
    }

    pub fn left(&self, end: i64) -> String {
        if end == NEVER { "-1".into() } else { format!("~{}", end - self.now) }
    }

    /// `None` if the command goes on as for any other key.
    fn plain_command_on_entry(&mut self, command: &Command) -> Option<Answer> {
        let (key, fresh) = (command.key(), self.fresh_value(command.key()));
        let ttl = match (command.name, &fresh) {
            ("GET", _) => return Some(Ok(fresh.map_or("nil".into(), |(bytes, _)| show(&bytes)))),
            ("PTTL", _) => return Some(Ok(fresh.map_or("-2".into(), |(_, until)| self.left(until)))),
            ("DEL" | "UNLINK", _) => return Some(flag(self.keys.remove(key).and(fresh).is_some())),
            ("EXPIRE" | "PEXPIRE" | "PERSIST", None) | ("PERSIST", Some((_, NEVER))) => {
                return Some(flag(false));
            }
            ("EXPIRE", _) => vec![key, "EX", command.arguments[1], "JITTER", "0"],
            ("PEXPIRE", _) => vec![key, "PX", command.arguments[1], "JITTER", "0"],
            ("PERSIST", _) => vec![key, "PERSIST"],
            ("SETBIT", Some((bytes, _))) if bit(bytes, command.arguments[1].parse().unwrap()) => {
                return Some(flag(true));
            }
            ("SETBIT", _) => {
                self.keys.remove(key);
                fresh.into_iter().for_each(|(bytes, until)| self.put(key, Data::Text(bytes), until));
                return None;
            }
            _ => return None,
        };
        let renewal = Command { name: "CACHE.EXPIREJ", arguments: ttl };
        Some(self.cache_command(&renewal, &[String::new()]).and(flag(true)))
    }

    fn plain_command(&mut self, command: &Command) -> Answer {
        let (key, arguments, now) = (command.key(), &command.arguments, self.now);
        if self.has_plain_commands && ["DEL", "UNLINK"].contains(&command.name) {
            self.records.note("key", key);
        }
        let sees_an_entry = self.has_plain_commands && matches!(self.data(key), Some(Data::Entry(_)));
        if let Some(answer) = sees_an_entry.then(|| self.plain_command_on_entry(command)).flatten() {
            return answer;
        }
        match command.name {
            "GET" => return Ok(self.text(key)?.map_or("nil".into(), show)),
            "PTTL" => return Ok(self.keys.get(key).map_or("-2".into(), |key| self.left(key.expires))),
            "DEL" | "UNLINK" => return flag(self.keys.remove(key).is_some()),
            "EXPIRE" | "PEXPIRE" => {
                let end = now + duration(arguments[1]) * if command.name == "EXPIRE" { 1000 } else { 1 };
                return flag(self.keys.get_mut(key).map(|key| key.expires = end).is_some());
            }
            "PERSIST" => {
                let old = self.keys.get_mut(key).map(|key| std::mem::replace(&mut key.expires, NEVER));
                return flag(old.is_some_and(|old| old != NEVER));
            }
            "COPY" if key == arguments[1] => return Err("ERR"),
            "COPY" => {
                let copy = self.keys.get(key).cloned().map(Key::copied);
                return flag(copy.map(|copy| self.keys.insert(arguments[1].into(), copy)).is_some());
            }
            "SETBIT" => {
                let mut bytes = self.text(key)?.unwrap_or_default().to_vec();
                let index = arguments[1].parse().unwrap();
                let was_set = bit(&bytes, index);
                bytes.resize(bytes.len().max(index / 8 + 1), 0);
                bytes[index / 8] |= 0x80 >> (index % 8);
                self.put_keeping_ttl(key, Data::Text(bytes));
                return flag(was_set);
            }
            "SADD" => {
                return match self.data(key) {
                    None => flag(
                        self.keys.insert(key.into(), Key { data: Data::Unrelated, expires: NEVER }).is_none(),
                    ),
                    Some(Data::Unrelated) => flag(false),
                    Some(_) => Err(WRONGTYPE),
                };
            }
            "SET" => {
                self.put(key, Data::Text(arguments[1].into()), self.after(command.ttl().unwrap_or(NEVER)))
            }
            "RENAME" => {
                let mut moved = self.keys.remove(key).ok_or("ERR")?;
                if let (Data::Entry(entry), true) = (&mut moved.data, key != arguments[1]) {
                    entry.drop_if_tagged();
                }
                self.keys.insert(arguments[1].into(), moved);
            }
            "FLUSHALL" => {
                self.keys.clear();
                self.records.note("prefix", "");
            }
            other => panic!("the model has no {other}"),
        }
        Ok("OK".into())
    }
}
