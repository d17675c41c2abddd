//! Reading RESP2 replies.

use std::collections::BTreeMap;

use redis::Value;

use crate::text::shown;

/// Why a node gave no answer, as text that is safe to print.
pub type Answer<T> = Result<T, String>;

pub fn checked(value: Value) -> Answer<Value> {
    match value {
        Value::ServerError(error) => {
            Err(shown(format!("{} {}", error.code(), error.details().unwrap_or_default()).as_bytes()))
        }
        value => Ok(value),
    }
}

pub fn bytes(value: &Value) -> Vec<u8> {
    match value {
        Value::BulkString(bytes) => bytes.clone(),
        Value::SimpleString(text) => text.clone().into(),
        Value::Int(number) => number.to_string().into(),
        Value::Array(parts) => parts.iter().map(bytes).collect::<Vec<_>>().join(&b' '),
        _ => Vec::new(),
    }
}

pub fn text(value: &Value) -> String {
    String::from_utf8_lossy(&bytes(value)).into()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_sequence().unwrap_or_default()
}

/// A map, which RESP2 sends as a flat array.
pub fn pairs(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    list(value).chunks_exact(2).map(|pair| (text(&pair[0]), &pair[1]))
}

/// A map of text, or the lines of `INFO`.
#[derive(Clone, Default)]
pub struct Fields(pub BTreeMap<String, String>);

impl Fields {
    pub fn of_map(value: &Value) -> Self {
        Self(pairs(value).map(|(name, value)| (name, text(value))).collect())
    }

    pub fn of_info(value: &Value) -> Self {
        let lines = text(value);
        // Each module has a line that starts with `module:`, so its name becomes part of the field's.
        let field = |line: &str| {
            let (name, value) = line.split_once(if line.starts_with("module:") { ',' } else { ':' })?;
            Some((name.to_owned(), value.to_owned()))
        };
        Self(lines.lines().filter_map(field).collect())
    }

    /// Empty if it is missing or nil.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name).parse().ok()
    }

    pub fn count(&self, name: &str) -> u64 {
        self.number(name).unwrap_or(0)
    }
}

/// One of the `name=value` parts that a line of `INFO` can have.
pub fn part<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}
