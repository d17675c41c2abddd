//! The model of `LOCK.*`.

use super::command::Command;
use super::keys::{Answer, Data, Model, flag, show};

impl Model {
    pub fn lock_command(&mut self, command: &Command, actual: &[String]) -> Answer {
        let key = command.key();
        let holder = self.text(key)?;
        if command.name == "LOCK.INFO" {
            let describe = |owner| {
                format!("owner {} ttl_ms {} waiters 0", show(owner), self.left(self.keys[key].expires))
            };
            return Ok(holder.map_or("nil".into(), describe));
        }
        let owner = command.arguments[1].as_bytes();
        let (is_free, holds) = (holder.is_none(), holder == Some(owner));
        let mut hold = || self.put(key, Data::Text(owner.into()), self.now + command.ttl().unwrap());
        match command.name {
            "LOCK.ACQUIRE" if is_free || holds => {
                hold();
                let least = (self.fence + 1).max(self.now * 1000);
                self.fence = actual[0].parse().unwrap_or(0).clamp(least, (1 << 53) - 1);
                return Ok(self.fence.to_string());
            }
            "LOCK.ACQUIRE" => return Ok("nil".into()),
            "LOCK.EXTEND" if holds => hold(),
            "LOCK.RELEASE" if holds => drop(self.keys.remove(key)),
            _ => {}
        }
        flag(holds)
    }
}
