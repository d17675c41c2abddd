//! What a statement in the log means for the tables. Whatever isn't known to be harmless is a gap.

use std::sync::LazyLock;

use regex::Regex;

/// A comment that starts `/*!` or `/*M!` is run, so only that start is skipped.
static PREAMBLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?s:\s+|/\*m?!\d*|/\*.*?\*/|(?:--|#)[^\n]*)*").expect("it is valid"));
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w$]+").expect("it is valid"));

const HARMLESS: [&str; 12] = [
    "begin",
    "savepoint",
    "release",
    "xa",
    "analyze",
    "optimize",
    "flush",
    "grant",
    "revoke",
    "install",
    "uninstall",
    "",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Meaning {
    Nothing,
    Ends,
    /// Each has the id of an XA transaction. Its rows are logged when it is prepared, and seen when it is committed.
    Prepares(String),
    CommitsPrepared(String),
    /// It may have changed the tables or databases that these words name.
    Defines(Vec<String>),
    ChangesAnything,
}

pub fn words(text: &str) -> Vec<String> {
    WORD.find_iter(text).map(|word| word.as_str().to_lowercase()).collect()
}

pub fn meaning(statement: &str) -> Meaning {
    let lowered = statement.to_lowercase();
    let text = &lowered[PREAMBLE.find(&lowered).map_or(0, |found| found.end())..];
    let start: Vec<_> = WORD.find_iter(text).take(3).map(|word| word.as_str()).chain([""; 3]).collect();
    let id = || text.splitn(3, ' ').nth(2).unwrap_or_default().into();
    match start[..3] {
        ["xa", "end", _] => Meaning::Prepares(id()),
        ["xa", "commit", _] if !text.ends_with("one phase") => Meaning::CommitsPrepared(id()),
        ["commit" | "rollback", "", _] => Meaning::Ends,
        ["rollback", ..] | ["set", "password" | "default", _] => Meaning::Nothing,
        ["create" | "drop", "index", _] | ["create", _, "index"] => Meaning::Defines(Vec::new()),
        // Its columns and foreign keys change no other table.
        ["create", ..] => Meaning::Defines(words(text.split('(').next().unwrap_or_default())),
        ["alter" | "drop" | "rename" | "truncate" | "repair", ..] => {
            let all = words(text);
            let named = all.windows(2).filter(|pair| pair[0] != "references").map(|pair| pair[1].clone());
            Meaning::Defines(named.collect())
        }
        [first, ..] if HARMLESS.contains(&first) => Meaning::Nothing,
        _ => Meaning::ChangesAnything,
    }
}
