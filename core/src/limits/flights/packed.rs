//! The flights that need only their scope remembered. In a burst they cost a few bytes each.
//!
//! They are found by the end and the serial number that their token states, without its signature.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::cache::token::Token;
use crate::limits::policy::{PolicyId, Scope};
use crate::monitoring::footprint;
use crate::time::Time;

const PACK: usize = 16;
const VACANT: u16 = u16::MAX;
const NO_POLICY: u16 = u16::MAX - 1;

type PackId = (Time, u32);
/// The scopes of the flights that end in one millisecond and have neighbouring serial numbers.
type Pack = [u16; PACK];

#[derive(Default)]
pub struct Packed(BTreeMap<PackId, Pack>);

fn locate(token: Token) -> (PackId, usize) {
    ((token.first_end(), token.serial() / PACK as u32), token.serial() as usize % PACK)
}

fn unpack(id: u16) -> Option<Scope> {
    (id != VACANT).then_some((id != NO_POLICY).then_some(PolicyId(id)))
}

impl Packed {
    /// Fails if the serial numbers have wrapped around to a flight that is still here.
    pub fn insert(&mut self, token: Token, scope: Scope) -> bool {
        let (id, index) = locate(token);
        let cell = &mut self.0.entry(id).or_insert([VACANT; PACK])[index];
        let is_vacant = *cell == VACANT;
        if is_vacant {
            *cell = scope.map_or(NO_POLICY, |policy| policy.0);
        }
        is_vacant
    }

    pub fn get(&self, token: Token) -> Option<Scope> {
        let (id, index) = locate(token);
        unpack(self.0.get(&id)?[index])
    }

    pub fn remove(&mut self, token: Token) -> Option<Scope> {
        let (id, index) = locate(token);
        let Entry::Occupied(mut pack) = self.0.entry(id) else { return None };
        let scope = unpack(std::mem::replace(&mut pack.get_mut()[index], VACANT));
        if *pack.get() == [VACANT; PACK] {
            pack.remove();
        }
        scope
    }

    #[inline]
    pub fn next_end(&self) -> Time {
        self.0.first_key_value().map_or(Time::NEVER, |((ends, _), _)| *ends)
    }

    /// Removes some of those that end first.
    pub fn remove_first(&mut self) -> impl Iterator<Item = Scope> + use<> {
        self.0.pop_first().into_iter().flat_map(|(_, pack)| pack).filter_map(unpack)
    }

    pub fn bytes(&self) -> usize {
        footprint::of_tree::<(PackId, Pack)>(self.0.len())
    }
}
