//! The slots that `CLUSTER SETSLOT` has set moving, key by key, to or from this node.

use std::collections::BTreeSet;

use crate::slots::slot_of;
use crate::syntax::values;

pub struct MovingSlots(BTreeSet<u16>);

/// Whether a subcommand of `CLUSTER` can give this node a slot, take one from it, or begin either.
pub fn may_move(subcommand: &[u8]) -> bool {
    let moving = [
        "SETSLOT",
        "ADDSLOTS",
        "ADDSLOTSRANGE",
        "DELSLOTS",
        "DELSLOTSRANGE",
        "FLUSHSLOTS",
        "MIGRATION",
        "SYNCSLOTS",
    ];
    moving.iter().any(|name| values::is(subcommand, name))
}

impl MovingSlots {
    pub const NONE: Self = Self(BTreeSet::new());

    /// The arguments of any `CLUSTER` command.
    pub fn follow(&mut self, [subcommand, slot, state]: [&[u8]; 3]) {
        let Some(slot) = values::parse(slot).filter(|_| values::is(subcommand, "SETSLOT")) else { return };
        if values::is(state, "MIGRATING") || values::is(state, "IMPORTING") {
            self.0.insert(slot);
        } else {
            self.0.remove(&slot);
        }
    }

    pub fn include(&self, key: &[u8]) -> bool {
        !self.0.is_empty() && self.0.contains(&slot_of(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_moves_from_when_it_is_opened_until_it_is_assigned() {
        let mut slots = MovingSlots::NONE;
        slots.follow([b"setslot", b"12182", b"Migrating"]);
        slots.follow([b"COUNTKEYSINSLOT", b"12182", b""]);
        let keys = ["foo", "a{foo}{b}", "{}{foo}", "{foo", "bar"];
        assert_eq!(keys.map(|key| slots.include(key.as_bytes())), [true, true, false, false, false]);
        slots.follow([b"SETSLOT", b"12182", b"NODE"]);
        assert!(!slots.include(b"foo"));
    }
}
