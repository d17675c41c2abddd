use std::fmt;

use redis::Value;

/// Displays alike in RESP2 and RESP3: a map as a flat list, a boolean as 1 or 0.
#[derive(Clone, PartialEq)]
pub struct Reply(pub Value);

/// The four elements of a cache read.
#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub status: String,
    pub value: Option<String>,
    pub token: Option<String>,
    pub ms: i64,
}

impl Reply {
    pub fn is_nil(&self) -> bool {
        self.0 == Value::Nil
    }

    pub fn is_error(&self) -> bool {
        matches!(self.0, Value::ServerError(_))
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self.0 {
            Value::Int(number) => number,
            Value::Boolean(truth) => truth.into(),
            _ => panic!("not an integer: {self}"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Value::BulkString(bytes) => bytes,
            Value::SimpleString(text) | Value::VerbatimString { text, .. } => text.as_bytes(),
            _ => panic!("not a string: {self}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into()
    }

    #[track_caller]
    pub fn list(&self) -> Vec<Self> {
        match self.0.clone() {
            Value::Array(items) | Value::Set(items) | Value::Push { data: items, .. } => {
                items.into_iter().map(Self).collect()
            }
            Value::Map(pairs) => {
                pairs.into_iter().flat_map(|(name, value)| [Self(name), Self(value)]).collect()
            }
            _ => panic!("not a list: {self}"),
        }
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> Self {
        let value = self.list().chunks(2).find(|pair| pair[0].text() == name).map(|pair| pair[1].clone());
        value.unwrap_or_else(|| panic!("no field {name} in {self}"))
    }

    /// As it displays, with `<stamp>` for each stamp.
    pub fn shown(&self) -> String {
        let text = self.to_string();
        let is_stamp = |word: &&str| word.len() == 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        text.split(", ").filter(is_stamp).fold(text.clone(), |text, stamp| text.replace(stamp, "<stamp>"))
    }

    /// Of a reply to `TIME`.
    pub fn time_in_ms(&self) -> i64 {
        let parts: Vec<i64> = self.list().iter().map(|part| part.text().parse().unwrap()).collect();
        parts[0] * 1000 + parts[1] / 1000
    }

    #[track_caller]
    pub fn read(&self) -> Read {
        let [status, value, token, ms] = &self.list()[..] else { panic!("not a read's reply: {self}") };
        let optional = |reply: &Self| (!reply.is_nil()).then(|| reply.text());
        Read { status: status.text(), value: optional(value), token: optional(token), ms: ms.int() }
    }
}

impl Read {
    /// The status, and the value if there is one: `hit v`.
    pub fn summary(&self) -> String {
        self.value.iter().fold(self.status.clone(), |status, value| format!("{status} {value}"))
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Value::Nil => write!(out, "nil"),
            Value::Okay => write!(out, "OK"),
            Value::Int(_) | Value::Boolean(_) => write!(out, "{}", self.int()),
            Value::Double(number) => write!(out, "{number}"),
            Value::ServerError(error) => write!(out, "{} {}", error.code(), error.details().unwrap_or("")),
            Value::Array(_) | Value::Set(_) | Value::Map(_) | Value::Push { .. } => {
                write!(out, "{:?}", self.list())
            }
            Value::BulkString(_) | Value::SimpleString(_) | Value::VerbatimString { .. } => {
                write!(out, "{}", self.text())
            }
            other => write!(out, "{other:?}"),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self}")
    }
}
