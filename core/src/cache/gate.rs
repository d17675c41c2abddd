//! Gates that read an id as an integer: a policy's id range and a bitmap.

use crate::error::{Quoted, Result, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    MayExist,
    CannotExist,
    /// The gate is missing or not marked complete, so it can't be trusted.
    Unready,
}

impl Presence {
    /// As `CACHE.GATE` replies.
    pub fn name(self) -> &'static str {
        match self {
            Self::MayExist => "present",
            Self::CannotExist => "absent",
            Self::Unready => "unready",
        }
    }

    pub fn from_membership(present: bool) -> Self {
        if present { Self::MayExist } else { Self::CannotExist }
    }
}

/// An integer of any length. One too long for the type saturates, which is outside every range.
fn integer(text: &[u8]) -> Option<i128> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let add_digit = |sum: i128, digit: &u8| {
        digit.is_ascii_digit().then(|| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
    };
    digits.iter().try_fold(0, add_digit).filter(|_| !digits.is_empty()).map(|size| sign * size)
}

pub fn is_outside_range(after_prefix: &[u8], (min, max): (i64, i64)) -> bool {
    let text = after_prefix.strip_prefix(b"{").unwrap_or(after_prefix);
    let id = text.split(|byte| matches!(byte, b':' | b'}')).next().and_then(integer);
    id.is_some_and(|id| id < min.into() || id > max.into())
}

pub fn has_bit(bitmap: &[u8], bit: usize) -> bool {
    bitmap.get(bit / 8).is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0)
}

pub fn ask_bitmap(bitmap: &[u8], is_marked: bool, item: &[u8]) -> Result<Presence> {
    // As SQL and `Long.parseLong` read it. An id range leaves such text alone, and passes it.
    let unsigned = item.strip_prefix(b"+").filter(|rest| !rest.starts_with(b"-"));
    let id = integer(unsigned.unwrap_or(item))
        .ok_or_else(|| invalid!("item must be an integer when the gate is a bitmap, not {}", Quoted(item)))?;
    let is_set = |bit| has_bit(bitmap, bit);
    Ok(if is_marked && is_set(0) {
        Presence::from_membership(id.try_into().is_ok_and(is_set))
    } else {
        Presence::Unready
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_integers_can_be_outside_a_range() {
        let outside = |text: &str| is_outside_range(text.as_bytes(), (1, 100));
        for id in ["0", "101", "-5", "{101}:name", "101:name", &"9".repeat(500)] {
            assert!(outside(id), "{id}");
        }
        for id in ["1", "100", "007", "{7}:999", "", "-", "abc", "101x", "1e9", "{{101}}", "+101"] {
            assert!(!outside(id), "{id}");
        }
    }

    #[test]
    fn a_bitmap_is_read_as_setbit_writes_it() {
        let ask = |bitmap: &[u8], item: &str| ask_bitmap(bitmap, true, item.as_bytes());
        assert_eq!(ask_bitmap(&[0x80], false, b"8"), Ok(Presence::Unready));
        assert_eq!(ask(&[0x80, 0x40], "9"), Ok(Presence::MayExist));
        for item in ["8", "16", "-1", "99999999999999999999999"] {
            assert_eq!(ask(&[0x80, 0x40], item), Ok(Presence::CannotExist));
        }
        assert_eq!(ask(&[0, 0x40], "8"), Ok(Presence::Unready));
        assert_eq!(ask(&[], "8"), Ok(Presence::Unready));
        assert_eq!(
            ["+9", "+8"].map(|item| ask(&[0x80, 0x40], item)),
            [Presence::MayExist, Presence::CannotExist].map(Ok)
        );
        assert!(["nine", "+", "+-9", "++9", "-+9"].iter().all(|item| ask(&[0x80], item).is_err()));
    }
}
