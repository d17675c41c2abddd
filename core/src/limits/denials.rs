//! The deny list.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use crate::error::{Error, Result, invalid};
use crate::monitoring::footprint;
use crate::time::{Millis, Time};

pub const MAX_DENIED: usize = 100_000;

#[derive(Default)]
pub struct Denials {
    ends: HashMap<Rc<[u8]>, Time>,
    temporary: BTreeSet<(Time, Rc<[u8]>)>,
    name_bytes: usize,
}

fn too_many() -> Error {
    invalid!("at most {MAX_DENIED} callers can be denied; remove some with CACHE.DENY DEL")
}

impl Denials {
    /// The time left of the caller's denial, if there is one.
    pub fn left(&self, caller: &[u8], now: Time) -> Option<Millis> {
        self.ends.get(caller).filter(|end| now < **end).map(|end| end.left(now))
    }

    pub fn add(&mut self, caller: &[u8], ends: Time, now: Time) -> Result<()> {
        self.expire(now, 1);
        if !self.remove(caller, now) && self.ends.len() >= MAX_DENIED {
            return Err(too_many());
        }
        let caller: Rc<[u8]> = caller.into();
        if ends != Time::NEVER {
            self.temporary.insert((ends, caller.clone()));
        }
        self.name_bytes += footprint::of_shared(&caller);
        self.ends.insert(caller, ends);
        Ok(())
    }

    pub fn remove(&mut self, caller: &[u8], now: Time) -> bool {
        let Some((caller, ends)) = self.ends.remove_entry(caller) else { return false };
        self.name_bytes -= footprint::of_shared(&caller);
        self.temporary.remove(&(ends, caller));
        now < ends
    }

    pub fn bytes(&self) -> usize {
        let table = footprint::of_table::<(Rc<[u8]>, Time)>(self.ends.capacity());
        table + footprint::of_tree::<(Time, Rc<[u8]>)>(self.temporary.len()) + self.name_bytes
    }

    /// Forgets at most `most` of the denials that have ended.
    pub fn expire(&mut self, now: Time, most: usize) {
        for _ in 0..most {
            let Some((_, caller)) = self.temporary.first().filter(|(ends, _)| *ends <= now).cloned() else {
                break;
            };
            self.remove(&caller, now);
        }
        if self.ends.is_empty() {
            self.ends.shrink_to_fit();
        }
    }

    /// Replaces the lasting denials, which are configuration, and keeps the temporary ones.
    pub fn replace_lasting(&mut self, callers: &[Vec<u8>], now: Time) -> Result<()> {
        let mut replacement = Self::default();
        for (ends, caller) in self.temporary.iter().filter(|(ends, _)| now < *ends) {
            replacement.add(caller, *ends, now)?;
        }
        for caller in callers {
            replacement.add(caller, Time::NEVER, now)?;
        }
        *self = replacement;
        Ok(())
    }

    /// Sorted by caller.
    pub fn list(&self, now: Time) -> Vec<(Rc<[u8]>, Time)> {
        let live = self.ends.iter().filter(|(_, ends)| now < **ends);
        let mut list: Vec<_> = live.map(|(caller, ends)| (caller.clone(), *ends)).collect();
        list.sort_unstable();
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_denial_replaces_an_earlier_one() {
        let mut denials = Denials::default();
        denials.add(b"a", Time(10), Time(0)).unwrap();
        denials.add(b"a", Time::NEVER, Time(0)).unwrap();
        denials.expire(Time(20), 9);
        assert_eq!(denials.left(b"a", Time(20)), Some(Millis::FOREVER));
    }

    #[test]
    fn configuration_leaves_temporary_denials_alone() {
        let mut denials = Denials::default();
        denials.add(b"brief", Time(10), Time(0)).unwrap();
        denials.add(b"old", Time::NEVER, Time(0)).unwrap();
        denials.replace_lasting(&[b"new".to_vec()], Time(4)).unwrap();
        let left = ["brief", "old", "new"].map(|caller| denials.left(caller.as_bytes(), Time(4)));
        assert_eq!(left, [Some(Millis(6)), None, Some(Millis::FOREVER)]);
        assert_eq!(denials.left(b"brief", Time(10)), None);
    }
}
