//! A value's bytes and its two deadlines, in one allocation that is hardly larger than a string's.
//!
//! ```text
//! block   length:u32 name:4 fresh_until:6 ends:6 [fresh_until:8 ends:8] bytes [tagging:8]
//! ```
//!
//! The first two fields and the last let the server keep the block alone, in place of an entry that points to it. A hit
//! then waits for memory once less. They are written only for that, and this is not a stored format. The length's top bit
//! says that there is room for a tagging, which stays once it was needed.

use crate::relocation::Relocator;
use crate::tags::registry::Tagging;
use crate::time::Time;

/// Where a block has the hash of its key's name, which the server's side of the module writes.
pub const NAME_PLACE: usize = 4;
const PREFIX: usize = NAME_PLACE + 4;
const HAS_TAGGING: u32 = 1 << 31;
const TAGGING: usize = size_of::<u64>();
/// A deadline before the year 10000 takes six bytes, and so does none at all.
const SHORT: usize = 6;
const SHORT_NEVER: i64 = (1 << (8 * SHORT)) - 1;
/// In place of both short deadlines: they follow in full.
const SEE_LONG: i64 = SHORT_NEVER - 1;
const SHORT_HEAD: usize = 2 * SHORT;
const LONG_HEAD: usize = SHORT_HEAD + 2 * size_of::<i64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub fresh_until: Time,
    pub ends: Time,
}

#[derive(Clone, Debug, Eq)]
pub struct Value(Box<[u8]>);

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Life {
    pub const OVER: Self = Self { fresh_until: Time(0), ends: Time(0) };

    /// In the front of the array, for as long as the number says.
    fn encoded(self) -> ([u8; LONG_HEAD], usize) {
        let (times, mut head) = ([self.fresh_until, self.ends], [0; LONG_HEAD]);
        let is_short = times.iter().all(|time| *time == Time::NEVER || (0..SEE_LONG).contains(&time.0));
        for (index, time) in times.into_iter().enumerate() {
            let short = if is_short { time.0.min(SHORT_NEVER) } else { SEE_LONG };
            head[index * SHORT..][..SHORT].copy_from_slice(&short.to_le_bytes()[..SHORT]);
            head[SHORT_HEAD + index * 8..][..8].copy_from_slice(&time.0.to_le_bytes());
        }
        (head, if is_short { SHORT_HEAD } else { LONG_HEAD })
    }
}

impl Value {
    pub fn new(bytes: &[u8], life: Life) -> Self {
        let (head, length) = life.encoded();
        Self([&[0; PREFIX], &head[..length], bytes].concat().into())
    }

    /// Where the value's bytes end.
    #[inline]
    fn end(block: &[u8]) -> usize {
        let has_tagging =
            block.first_chunk().is_some_and(|length| u32::from_ne_bytes(*length) & HAS_TAGGING != 0);
        block.len() - if has_tagging { TAGGING } else { 0 }
    }

    #[inline]
    fn number<const WIDTH: usize>(&self, start: usize) -> i64 {
        let mut bytes = [0; 8];
        bytes[..WIDTH].copy_from_slice(&self.0[PREFIX + start..][..WIDTH]);
        i64::from_le_bytes(bytes)
    }

    #[inline]
    pub fn parts(&self) -> (&[u8], Life) {
        let short = |start| {
            Time(Some(self.number::<SHORT>(start)).filter(|it| *it != SHORT_NEVER).unwrap_or(Time::NEVER.0))
        };
        let long = |start| Time(self.number::<8>(start));
        let end = Self::end(&self.0);
        match short(0) {
            Time(SEE_LONG) => (
                &self.0[PREFIX + LONG_HEAD..end],
                Life { fresh_until: long(SHORT_HEAD), ends: long(SHORT_HEAD + 8) },
            ),
            fresh_until => (&self.0[PREFIX + SHORT_HEAD..end], Life { fresh_until, ends: short(SHORT) }),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.parts().0
    }

    pub fn life(&self) -> Life {
        self.parts().1
    }

    pub fn set_life(&mut self, life: Life) {
        let (head, length) = life.encoded();
        if PREFIX + length + self.bytes().len() == Self::end(&self.0) {
            self.0[PREFIX..][..length].copy_from_slice(&head[..length]);
        } else {
            *self = Self::new(self.bytes(), life);
        }
    }

    /// Fails for a value of more than 2 GB.
    pub fn into_block(self, tagging: Option<Tagging>) -> Result<Box<[u8]>, Self> {
        let end = Self::end(&self.0);
        if end + TAGGING >= HAS_TAGGING as usize {
            return Err(self);
        }
        let mut block = self.0.into_vec();
        if tagging.is_some() || end < block.len() {
            block.truncate(end);
            block.reserve_exact(TAGGING);
            block.extend(tagging.map_or(0, Tagging::to_bits).to_le_bytes());
        }
        let length = block.len() as u32 | if end < block.len() { HAS_TAGGING } else { 0 };
        block[..NAME_PLACE].copy_from_slice(&length.to_ne_bytes());
        Ok(block.into())
    }

    #[inline]
    pub fn length_of_block(start: [u8; 4]) -> usize {
        (u32::from_ne_bytes(start) & !HAS_TAGGING) as usize
    }

    #[inline]
    pub fn from_block(block: Box<[u8]>) -> (Self, Option<Tagging>) {
        let bits = block[Self::end(&block)..].first_chunk().map_or(0, |bits| u64::from_le_bytes(*bits));
        (Self(block), Tagging::from_bits(bits))
    }

    /// Ends a block's value and takes its tags, without moving it.
    pub fn end_block(block: &mut [u8]) {
        let is_long = block[PREFIX..][..SHORT] == SEE_LONG.to_le_bytes()[..SHORT];
        let end = Self::end(block);
        block[end..].fill(0);
        block[PREFIX + if is_long { SHORT_HEAD } else { 0 }..][..if is_long { 16 } else { SHORT_HEAD }]
            .fill(0);
    }

    pub fn relocate(&mut self, relocator: &impl Relocator) {
        relocator.slice(&mut self.0);
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_deadlines_can_replace_any_others() {
        let times = [0, 1 << 41, SEE_LONG - 1, SEE_LONG, SHORT_NEVER, 1 << 60, i64::MAX].map(Time);
        let lives = || times.into_iter().flat_map(|fresh_until| times.map(|ends| Life { fresh_until, ends }));
        for (first, second) in lives().flat_map(|first| lives().map(move |second| (first, second))) {
            let mut value = Value::new(b"bytes", first);
            assert_eq!(value.parts(), (&b"bytes"[..], first));
            value.set_life(second);
            assert_eq!(value.parts(), (&b"bytes"[..], second));
            let mut block = value.into_block(Tagging::from_bits(u64::MAX)).unwrap();
            assert_eq!(Value::from_block(block.clone()).1, Tagging::from_bits(u64::MAX));
            let (mut again, _) = Value::from_block(block.clone());
            again.set_life(first);
            assert_eq!(
                Value::from_block(again.into_block(None).unwrap()),
                (Value::new(b"bytes", first), None)
            );
            Value::end_block(&mut block);
            assert_eq!(Value::from_block(block), (Value::new(b"bytes", Life::OVER), None));
        }
    }
}
