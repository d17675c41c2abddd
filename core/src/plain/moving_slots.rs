//! The slots that `CLUSTER SETSLOT` has set moving, key by key, to or from this node.

use std::collections::BTreeSet;

use crate::limits::share::SLOTS;
use crate::syntax::values;

pub struct MovingSlots(BTreeSet<u16>);

fn slot_of(key: &[u8]) -> u16 {
    let after_brace = key.iter().position(|byte| *byte == b'{').map(|place| &key[place + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]));
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOTS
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
