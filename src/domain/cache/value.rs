//! A value's bytes and its two deadlines, in one allocation that is hardly larger than a string's.

use crate::domain::relocation::Relocator;
use crate::domain::time::Time;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value(Box<[u8]>);

impl Life {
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
        Self([&head[..length], bytes].concat().into())
    }

    #[inline]
    fn number<const WIDTH: usize>(&self, start: usize) -> i64 {
        let mut bytes = [0; 8];
        bytes[..WIDTH].copy_from_slice(&self.0[start..start + WIDTH]);
        i64::from_le_bytes(bytes)
    }

    #[inline]
    pub fn parts(&self) -> (&[u8], Life) {
        let short = |start| {
            Time(Some(self.number::<SHORT>(start)).filter(|it| *it != SHORT_NEVER).unwrap_or(Time::NEVER.0))
        };
        let long = |start| Time(self.number::<8>(start));
        match short(0) {
            Time(SEE_LONG) => {
                (&self.0[LONG_HEAD..], Life { fresh_until: long(SHORT_HEAD), ends: long(SHORT_HEAD + 8) })
            }
            fresh_until => (&self.0[SHORT_HEAD..], Life { fresh_until, ends: short(SHORT) }),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.parts().0
    }

    #[inline]
    pub fn landmarks(&self) -> impl Iterator<Item = &u8> {
        [self.0.get(64), self.0.last()].into_iter().flatten()
    }

    pub fn life(&self) -> Life {
        self.parts().1
    }

    pub fn set_life(&mut self, life: Life) {
        let (head, length) = life.encoded();
        if length + self.bytes().len() == self.0.len() {
            self.0[..length].copy_from_slice(&head[..length]);
        } else {
            *self = Self::new(self.bytes(), life);
        }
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
            assert_eq!(value, Value::new(b"bytes", second));
        }
    }
}
