//! A value's tags as they are stored and sent.

use bytes::{Buf, BufMut};

use super::history::Micros;
use crate::error::FormatError;

pub const MAX_TAGS: usize = 1000;
pub const MAX_TAG_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label<'a> {
    /// No invalidation of its tags before this can have outdated it.
    pub born: Micros,
    /// The entry has been caught up, and its key's TTL has not.
    pub is_unswept: bool,
    /// Sorted and distinct. None at all stands for those that the key carries already.
    pub tags: Vec<&'a [u8]>,
}

/// For a replica that has the tags already, of a key that is swept.
pub const UNCHANGED_LABEL: &Label = &Label { born: Micros(0), is_unswept: false, tags: Vec::new() };

impl<'a> Label<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_i64_le(self.born.0);
        out.put_u8(self.is_unswept.into());
        out.put_u16_le(self.tags.len() as u16);
        for tag in &self.tags {
            out.put_u8((tag.len() - 1) as u8);
            out.put_slice(tag);
        }
    }

    pub fn read(input: &mut &'a [u8]) -> Result<Self, FormatError> {
        let (born, flag, count) = (input.try_get_i64_le()?, input.try_get_u8()?, input.try_get_u16_le()?);
        FormatError::unless(born >= 0 && flag <= 1 && usize::from(count) <= MAX_TAGS)?;
        let read_tag = |_| {
            let length = usize::from(input.try_get_u8()?) + 1;
            input.split_off(..length).ok_or(FormatError::Damaged)
        };
        let tags: Vec<_> = (0..count).map(read_tag).collect::<Result<_, _>>()?;
        FormatError::unless(tags.is_sorted_by(|one, next| one < next))?;
        Ok(Self { born: Micros(born), is_unswept: flag == 1, tags })
    }
}
