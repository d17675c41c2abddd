//! Keys, prefixes and callers are other people's bytes. Here they become text that does nothing but show.

use std::fmt::{self, Write};
use std::time::Duration;

use serde::{Serialize, Serializer};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub Vec<u8>);

/// Whatever can't be seen is written as an escape, and so is a backslash, so no two names look the same.
pub fn shown(bytes: &[u8]) -> String {
    let pieces = bytes.utf8_chunks().map(|chunk| {
        let valid = chunk.valid().escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'");
        format!("{valid}{}", chunk.invalid().escape_ascii())
    });
    pieces.collect()
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&if self.0.is_empty() { "\"\"".into() } else { shown(&self.0) })
    }
}

/// JSON has escapes of its own, so a script gets the very text. Only other bytes need ours.
impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8(self.0.clone()).unwrap_or_else(|_| shown(&self.0)))
    }
}

/// In ASCII, since JSON leaves alone some characters that a terminal acts on.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let mut ascii = String::new();
    for unit in serde_json::to_string(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
    }
    Ok(ascii)
}

pub fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.width()).max();
    (0..columns).map(|column| width(column).unwrap_or(0)).collect()
}

pub fn aligned(rows: &[Vec<String>]) -> String {
    let widths = column_widths(rows);
    let line = |row: &Vec<String>| {
        let padded =
            |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width + 2 - cell.width()));
        format!("{}\n", row.iter().zip(&widths).map(padded).collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches(['s', 'S']).parse::<f64>().ok();
    let number = number.filter(|seconds| (0.05..=3600.0).contains(seconds));
    number.map(Duration::from_secs_f64).ok_or("it must be a number of seconds, from 0.05 to 3600")
}

pub fn shown_lines(text: &str) -> String {
    text.split('\n').map(|line| shown(line.as_bytes())).collect::<Vec<_>>().join("\n")
}
