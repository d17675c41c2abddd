//! Errors, worded as clients receive them.

use std::borrow::Cow;
use std::ffi::CStr;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error("TRYAGAIN the key is no longer served by this node; send the command again")]
    KeyMoved,
    #[error("TRYAGAIN writes are paused")]
    Paused,
    #[error("NOAUTH Authentication required.")]
    NotLoggedIn,
    #[error("NOPERM this user has no permissions to run the '{}' command, or to access one of its keys", .0.to_string_lossy())]
    Forbidden(&'static CStr),
    #[error("ERR wrong number of arguments")]
    Arity,
    #[error("ERR this command is internal to cacheguard's replication")]
    Internal,
    #[error("ERR {0}")]
    Invalid(String),
    /// A text that the server or RedisBloom fixed, sent as it is.
    #[error("{0}")]
    Exact(Cow<'static, str>),
}

impl Error {
    pub const fn exact(text: &'static str) -> Self {
        Self::Exact(Cow::Borrowed(text))
    }

    /// The text without its `ERR` code, for messages that embed it.
    pub fn reason(&self) -> String {
        match self {
            Self::Invalid(reason) => reason.clone(),
            other => other.to_string(),
        }
    }
}

#[macro_export]
macro_rules! invalid {
    ($($format:tt)*) => { $crate::error::Error::Invalid(format!($($format)*)) };
}
pub use invalid;

/// A user's bytes, shortened and escaped so that they can't break an error reply or a log line.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 48;
        match self.0.split_at_checked(SHOWN) {
            Some((start, [_, ..])) => write!(out, "'{}...'", start.escape_ascii()),
            _ => write!(out, "'{}'", self.0.escape_ascii()),
        }
    }
}

/// Why stored or replicated bytes could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the data is damaged")]
    Damaged,
    #[error("the data has format version {0}, which needs a newer cacheguard")]
    Newer(u8),
    #[error("there is not enough memory for the data")]
    TooLarge,
}

impl From<bytes::TryGetError> for FormatError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Damaged
    }
}

impl From<FormatError> for Error {
    fn from(error: FormatError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl FormatError {
    pub fn unless(sound: bool) -> Result<(), Self> {
        if sound { Ok(()) } else { Err(Self::Damaged) }
    }

    /// Versions count from 1, and a reader understands all of them up to `newest`.
    pub fn check_version(found: u8, newest: u8) -> Result<(), Self> {
        if found > newest { Err(Self::Newer(found)) } else { Self::unless(found > 0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_older_version_is_read_and_only_a_newer_one_is_refused() {
        let verdicts = [0, 1, 2, 3, 4].map(|found| FormatError::check_version(found, 3));
        assert_eq!(verdicts, [Err(FormatError::Damaged), Ok(()), Ok(()), Ok(()), Err(FormatError::Newer(4))]);
    }
}
