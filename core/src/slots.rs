//! A cluster's hash slots.

pub const SLOTS: u16 = 16_384;

pub fn slot_of(key: &[u8]) -> u16 {
    let after_brace = key.iter().position(|byte| *byte == b'{').map(|place| &key[place + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]));
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOTS
}
