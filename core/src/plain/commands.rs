//! The plain commands that would treat an entry differently from the string or missing key that it stands for.
//!
//! `SETEX`, `MSET` and the like aren't here: they replace whatever a key holds.

use std::ffi::CStr;
use std::iter::StepBy;
use std::ops::Range;

use crate::syntax::values;
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Get,
    Length,
    GetMany,
    /// Counts the keys that exist.
    Count,
    Ttl(TtlForm),
    /// Any other read.
    Read,
    Delete,
    /// Changes only the TTL, or by that removes the key.
    Retime,
    /// Any other write.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TtlForm {
    pub in_seconds: bool,
    pub is_absolute: bool,
}

/// Where the keys are, counting the command's name as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPlaces {
    One,
    Two,
    All,
    /// Each is followed by its value.
    Pairs,
    /// As [`Self::Pairs`], after their number.
    CountedPairs,
    /// An operation, the key to write, and the keys to read.
    TargetAndSources,
}

/// The least that an ACL must allow for each key, whatever the command's options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    Any,
    Reading,
    Writing,
    Both,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PlainCommand {
    pub name: &'static CStr,
    /// Counts the name. Negative means "at least".
    pub arity: i32,
    pub action: Action,
    pub keys: KeyPlaces,
    pub rights: Rights,
    /// The server refuses it at `maxmemory`.
    pub needs_memory: bool,
}

const fn read(name: &'static CStr, arity: i32, action: Action) -> PlainCommand {
    PlainCommand { name, arity, action, keys: KeyPlaces::One, rights: Rights::Reading, needs_memory: false }
}

const fn ttl(name: &'static CStr, in_seconds: bool, is_absolute: bool) -> PlainCommand {
    read(name, 2, Action::Ttl(TtlForm { in_seconds, is_absolute }))
}

const fn change(name: &'static CStr, arity: i32, action: Action, rights: Rights) -> PlainCommand {
    PlainCommand { rights, ..read(name, arity, action) }
}

const fn store(name: &'static CStr, arity: i32, rights: Rights) -> PlainCommand {
    PlainCommand { needs_memory: true, ..change(name, arity, Action::Write, rights) }
}

/// Those of every supported server. Each has only some of the last few.
pub static COMMANDS: &[PlainCommand] = {
    use Action::{Count, Delete, Get, GetMany, Length, Read, Retime, Write};
    use KeyPlaces::{All, CountedPairs, Pairs, TargetAndSources, Two};
    use Rights::{Any, Both, Writing};
    &[
        read(c"get", 2, Get),
        store(c"set", -3, Writing),
        PlainCommand { keys: All, ..change(c"del", -2, Delete, Writing) },
        PlainCommand { keys: All, ..change(c"unlink", -2, Delete, Writing) },
        PlainCommand { keys: All, ..read(c"mget", -2, GetMany) },
        PlainCommand { keys: All, rights: Any, ..read(c"exists", -2, Count) },
        PlainCommand { keys: All, rights: Any, ..read(c"touch", -2, Count) },
        PlainCommand { rights: Any, ..read(c"strlen", 2, Length) },
        ttl(c"ttl", true, false),
        ttl(c"pttl", false, false),
        ttl(c"expiretime", true, true),
        ttl(c"pexpiretime", false, true),
        read(c"getrange", 4, Read),
        read(c"substr", 4, Read),
        read(c"getbit", 3, Read),
        read(c"bitcount", -2, Read),
        read(c"bitpos", -3, Read),
        read(c"bitfield_ro", -2, Read),
        PlainCommand { keys: Two, ..read(c"lcs", -3, Read) },
        change(c"expire", -3, Retime, Writing),
        change(c"pexpire", -3, Retime, Writing),
        change(c"expireat", -3, Retime, Writing),
        change(c"pexpireat", -3, Retime, Writing),
        change(c"persist", 2, Retime, Writing),
        change(c"getex", -2, Retime, Both),
        change(c"getdel", 2, Write, Both),
        store(c"setnx", 3, Writing),
        store(c"getset", 3, Both),
        store(c"append", 3, Writing),
        store(c"setrange", 4, Writing),
        store(c"incr", 2, Both),
        store(c"decr", 2, Both),
        store(c"incrby", 3, Both),
        store(c"decrby", 3, Both),
        store(c"incrbyfloat", 3, Both),
        store(c"setbit", 4, Both),
        store(c"bitfield", -2, Any),
        PlainCommand { keys: TargetAndSources, ..store(c"bitop", -4, Any) },
        PlainCommand { keys: Pairs, ..store(c"msetnx", -3, Writing) },
        PlainCommand { keys: CountedPairs, ..store(c"msetex", -4, Writing) },
        store(c"increx", -2, Both),
        read(c"digest", 2, Read),
        change(c"delex", -2, Write, Writing),
        change(c"delifeq", 3, Write, Writing),
    ]
};

/// What the first word of a command is to the module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Plain(&'static PlainCommand),
    BeginsTransaction,
    EndsTransaction,
    Renames,
    Moves,
    RunsScript,
    Cluster,
    Selects,
    /// It can change who its client is.
    LogsIn,
    ChangesUsers,
    Configures,
}

const OTHER_WORDS: &[(&CStr, Word)] = &[
    (c"multi", Word::BeginsTransaction),
    (c"exec", Word::EndsTransaction),
    (c"discard", Word::EndsTransaction),
    (c"rename", Word::Renames),
    (c"renamenx", Word::Renames),
    (c"move", Word::Moves),
    (c"eval", Word::RunsScript),
    (c"evalsha", Word::RunsScript),
    (c"eval_ro", Word::RunsScript),
    (c"evalsha_ro", Word::RunsScript),
    (c"fcall", Word::RunsScript),
    (c"fcall_ro", Word::RunsScript),
    (c"cluster", Word::Cluster),
    (c"select", Word::Selects),
    (c"auth", Word::LogsIn),
    (c"hello", Word::LogsIn),
    (c"reset", Word::LogsIn),
    (c"acl", Word::ChangesUsers),
    (c"config", Word::Configures),
];

const SLOTS: usize = 256;

/// The first and the last four bytes of a name, in lower case if they are letters. Names have three or more.
#[inline(always)]
fn ends_of(name: &[u8]) -> Option<u64> {
    let ends = match (name.first_chunk().zip(name.last_chunk()), name) {
        (Some((first, last)), _) => {
            u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
        }
        (None, &[a, b, c]) => u32::from_le_bytes([a, b, c, 0]).into(),
        _ => return None,
    };
    Some(ends | u64::from_le_bytes([0x20; 8]))
}

#[inline(always)]
fn slot_of(ends: u64) -> usize {
    (ends.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize
}

/// Every command that a server gets is looked up here, so a short name is compared as one number.
pub struct Words([Option<(u64, &'static [u8], Word)>; SLOTS]);

impl Words {
    pub const NONE: Self = Self([None; SLOTS]);

    /// A command that the server lacks, or has under another name, must stay unknown.
    pub fn new(exists: impl Fn(&CStr) -> bool) -> Self {
        let plain = COMMANDS.iter().map(|command| (command.name, Word::Plain(command)));
        let mut words = Self::NONE;
        for (name, word) in plain.chain(OTHER_WORDS.iter().copied()).filter(|(name, _)| exists(name)) {
            let ends = ends_of(name.to_bytes()).unwrap_or(0);
            let mut slot = slot_of(ends);
            while words.0[slot].is_some() {
                slot = (slot + 1) % SLOTS;
            }
            words.0[slot] = Some((ends, name.to_bytes(), word));
        }
        words
    }

    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<Word> {
        let ends = ends_of(name)?;
        let mut slot = slot_of(ends);
        loop {
            let (known_ends, known, word) = self.0[slot].as_ref()?;
            if *known_ends == ends && known.len() == name.len() && (name.len() <= 8 || is_same(known, name)) {
                return Some(*word);
            }
            slot = (slot + 1) % SLOTS;
        }
    }
}

#[cold]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.eq_ignore_ascii_case(other)
}

/// `words` is a whole `SET`.
pub fn has_option(words: &[impl AsRef<[u8]>], options: &[&str]) -> bool {
    words.iter().skip(3).any(|word| options.iter().any(|option| values::is(word.as_ref(), option)))
}

impl PlainCommand {
    pub fn is_write(&self) -> bool {
        matches!(self.action, Action::Delete | Action::Retime | Action::Write)
    }

    /// Whether the server accepts this many words, counting the name. It looks at no key otherwise.
    #[inline(always)]
    pub fn takes(&self, length: usize) -> bool {
        let arity = self.arity.unsigned_abs() as usize;
        length == arity || self.arity < 0 && length > arity
    }

    /// `length` counts the name, and `word` gives the word at a place before that.
    #[inline]
    pub fn key_places<'a>(&self, length: usize, word: impl Fn(usize) -> &'a [u8]) -> StepBy<Range<usize>> {
        let (places, step) = match self.keys {
            _ if !self.takes(length) => (0..0, 1),
            KeyPlaces::One => (1..2, 1),
            KeyPlaces::Two => (1..3, 1),
            KeyPlaces::All => (1..length, 1),
            KeyPlaces::Pairs => (1..length, 2),
            KeyPlaces::TargetAndSources => (2..length, 1),
            KeyPlaces::CountedPairs => {
                let pairs = values::parse::<usize>(word(1)).filter(|pairs| *pairs <= (length - 2) / 2);
                (2..2 + 2 * pairs.unwrap_or(0), 2)
            }
        };
        places.step_by(step)
    }

    /// A `SET` with no option but a TTL needs no help. The arguments are those of [`Self::key_places`].
    #[inline(always)]
    pub fn replaces_anything<'a>(&self, length: usize, word: impl Fn(usize) -> &'a [u8]) -> bool {
        let is_ttl = |option: &[u8]| matches!(option, [b'e' | b'E' | b'p' | b'P', b'x' | b'X', ..]);
        self.name == c"set" && (length == 3 || length == 5 && is_ttl(word(3)))
    }

    /// Whether it asks for its key to go now. That is an invalidation, so it removes any entry, as `DEL` does.
    pub fn is_removal<'a>(&self, word: impl Fn(usize) -> &'a [u8], now: Time) -> bool {
        let latest = match self.name.to_bytes() {
            b"getdel" => return true,
            b"expire" | b"pexpire" => 0,
            b"expireat" => now.0 / 1000,
            b"pexpireat" => now.0,
            _ => return false,
        };
        word(3).is_empty() && values::parse::<i64>(word(2)).is_some_and(|time| time <= latest)
    }

    /// Whether it writes its key whenever it doesn't fail, even if that leaves the key as it was.
    pub fn is_sure_to_write(&self, words: &[impl AsRef<[u8]>], exists: bool) -> bool {
        let conditions: &[&str] =
            if exists { &["NX", "IFEQ", "IFNE", "IFDEQ", "IFDNE"] } else { &["XX", "IFEQ", "IFDEQ"] };
        self.name == c"getset" || self.name == c"set" && !has_option(words, conditions)
    }

    /// If not, the command does the same whatever a string's bytes are, and a large value needn't be copied for it.
    pub fn reads_the_value(&self, words: &[impl AsRef<[u8]>]) -> bool {
        match self.name.to_bytes() {
            b"set" => has_option(words, &["GET", "IFEQ", "IFNE", "IFDEQ", "IFDNE"]),
            b"setnx" | b"msetnx" | b"msetex" => false,
            name => name == b"getex" || self.action != Action::Retime,
        }
    }

    /// Without a condition, `DELEX` is `DEL`.
    #[inline]
    pub fn action_with(&self, length: usize) -> Action {
        if self.action == Action::Write && length == 2 && self.name == c"delex" {
            Action::Delete
        } else {
            self.action
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(name: &str) -> &'static PlainCommand {
        let Some(Word::Plain(command)) = Words::new(|_| true).find(name.as_bytes()) else { panic!("{name}") };
        command
    }

    fn ask<T>(line: &str, question: fn(&PlainCommand, &[&str]) -> T) -> T {
        let words: Vec<_> = line.split(' ').collect();
        question(command(words[0]), &words)
    }

    #[test]
    fn a_name_is_found_in_any_case_unless_the_server_lacks_it() {
        for known in COMMANDS {
            assert_eq!(command(&known.name.to_str().unwrap().to_uppercase()), known);
        }
        let words = Words::new(|name| name != c"get");
        for unknown in ["get", "", "g", "gets", "hget", "bitfield\x7fro", "\x13et"] {
            assert_eq!(words.find(unknown.as_bytes()), None);
        }
        assert_eq!(words.find(b"Exec"), Some(Word::EndsTransaction));
    }

    #[test]
    fn keys_are_found_only_where_the_server_would_look() {
        for (line, expected) in [
            ("GET a", "a"),
            ("GET a b", ""),
            ("GET", ""),
            ("LCS a b LEN", "ab"),
            ("MSETNX a 1 b 2", "ab"),
            ("BITOP AND a b c", "abc"),
            ("MSETEX 2 a 1 b 2 EX 9", "ab"),
            ("MSETEX 3 a 1 b 2", ""),
            ("MSETEX 18446744073709551615 a 1", ""),
        ] {
            let keys = ask(line, |command, words| {
                command
                    .key_places(words.len(), |at| words[at].as_bytes())
                    .map(|at| words[at])
                    .collect::<String>()
            });
            assert_eq!(keys, expected, "{line}");
        }
    }

    #[test]
    fn only_a_set_without_a_condition_replaces_anything() {
        let replaces = |line| {
            ask(line, |command, words| command.replaces_anything(words.len(), |at| words[at].as_bytes()))
        };
        assert!(["SET k v", "set k v px 1", "SET k v EXAT 1"].into_iter().all(replaces));
        let others = ["SET k v NX", "SET k v XX GET", "SET k v IFEQ ex", "SET k v EX 1 NX", "SETNX k v"];
        assert!(!others.into_iter().any(replaces));
    }
}
