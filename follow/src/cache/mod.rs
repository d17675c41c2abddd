//! The Redis side: where commands go, and what the follower keeps there.

mod layout;
pub mod lock;
pub mod records;
mod router;

use anyhow::{Result, anyhow};
pub use layout::{Primary, Slots};
use redis::Value;
pub use router::Router;

pub type Words = Vec<Vec<u8>>;
/// A value, or the server's refusal.
pub type Reply = Result<Value, String>;

/// Connections to the primaries. A node that may have lost data is never quietly connected to again: that is an error.
pub trait Link {
    /// Every primary of a cluster, even one without slots. Otherwise the only one.
    fn primaries(&mut self) -> Result<Vec<Primary>>;

    /// Sends each primary, by its id, its commands.
    fn exchange(&mut self, pipelines: &[(&str, Vec<&Words>)]) -> Result<Vec<Vec<Reply>>>;
}

/// The key is the second word.
pub fn command(name: &str, key: impl AsRef<[u8]>, rest: &[&dyn AsRef<[u8]>]) -> Words {
    [name.as_bytes(), key.as_ref()]
        .into_iter()
        .chain(rest.iter().map(|it| it.as_ref()))
        .map(Vec::from)
        .collect()
}

pub fn is_refused(reply: &Reply, code: &str) -> bool {
    reply.as_ref().is_err_and(|refusal| refusal.starts_with(code))
}

pub fn accepted(reply: Reply) -> Result<Value> {
    reply.map_err(|refusal| anyhow!("Redis refuses: {refusal}"))
}

pub fn bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}
