//! Which of several followers works, and its status. Two at once would only do everything twice.

use anyhow::Result;
use redis::Value;

use super::{Router, accepted, bytes, command, is_refused};
use crate::status::{STATUSES, Status};

/// A lock is a plain string, so only its value tells it from a cached one. The libraries use this too.
pub const OWNER_PREFIX: &str = "cacheguard-lock:";
const LOCK_MS: &str = "5000";

pub struct Lock {
    name: String,
    key: String,
    owner: String,
}

impl Lock {
    /// `random` tells this process from others.
    pub fn new(name: &str, random: u64) -> Self {
        let (key, owner) = (format!("cacheguard:follow:{name}:lock"), format!("{OWNER_PREFIX}{random:016x}"));
        Self { name: name.into(), key, owner }
    }

    /// Takes or renews it. False if another follower has it.
    pub fn hold(&self, router: &mut Router) -> Result<bool> {
        let terms: [&dyn AsRef<[u8]>; 3] = [&self.owner, &"PX", &LOCK_MS];
        if accepted(router.ask(command("LOCK.EXTEND", &self.key, &terms))?)? == Value::Int(1) {
            return Ok(true);
        }
        let reply = router.ask(command("LOCK.ACQUIRE", &self.key, &terms))?;
        // A full server needs its invalidations all the same.
        Ok(is_refused(&reply, "OOM") || accepted(reply)? != Value::Nil)
    }

    pub fn release(&self, router: &mut Router) -> Result<()> {
        accepted(router.ask(command("LOCK.RELEASE", &self.key, &[&self.owner]))?).map(drop)
    }

    pub fn status(&self, router: &mut Router) -> Result<Option<Status>> {
        let stored = accepted(router.ask(command("HGET", STATUSES, &[&self.name]))?)?;
        Ok(bytes(&stored).and_then(|json| serde_json::from_slice(json).ok()))
    }

    pub fn publish(&self, router: &mut Router, status: &Status) -> Result<()> {
        let reply = router.ask(command("HSET", STATUSES, &[&self.name, &serde_json::to_vec(status)?]))?;
        if is_refused(&reply, "OOM") { Ok(()) } else { accepted(reply).map(drop) }
    }

    pub fn remove_status(&self, router: &mut Router) -> Result<()> {
        accepted(router.ask(command("HDEL", STATUSES, &[&self.name]))?).map(drop)
    }
}
