//! Which primary has which keys.

use std::collections::BTreeMap;

use cacheguard_core::slots::{SLOTS, slot_of};

use crate::fingerprint;

/// What a node of a cluster says of itself.
#[derive(Clone, Debug, Default)]
pub struct Slots {
    epoch: u64,
    owned: Vec<(u16, u16)>,
    /// Each with the id of the node that it goes to.
    leaving: BTreeMap<u16, String>,
    is_moving: bool,
}

#[derive(Clone, Debug)]
pub struct Primary {
    pub id: String,
    /// `None` outside a cluster.
    pub slots: Option<Slots>,
}

impl Slots {
    /// From a line of `CLUSTER NODES`.
    pub fn of_line(line: &str) -> Self {
        let words: Vec<_> = line.split_whitespace().collect();
        let mut slots =
            Self { epoch: words.get(6).and_then(|it| it.parse().ok()).unwrap_or(0), ..Self::default() };
        for word in words.iter().skip(8) {
            if let Some(moving) = word.strip_prefix('[') {
                let leaving = moving.trim_end_matches(']').split_once("->-");
                slots.leaving.extend(leaving.and_then(|(slot, to)| Some((slot.parse().ok()?, to.into()))));
                slots.is_moving = true;
            } else {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                slots.owned.extend(first.parse().ok().zip(last.parse().ok().filter(|last| *last < SLOTS)));
            }
        }
        slots
    }

    pub fn is_empty(&self) -> bool {
        self.owned.is_empty()
    }
}

pub struct Layout {
    pub primaries: Vec<Primary>,
    /// By slot. Empty outside a cluster.
    owners: Vec<Option<usize>>,
    /// Of how the slots are divided. A failover leaves it as it is.
    pub fingerprint: u64,
}

impl Layout {
    pub fn new(mut primaries: Vec<Primary>) -> Self {
        // Where two claim a slot, the later claim holds.
        primaries.sort_by_key(|primary| primary.slots.as_ref().map(|slots| slots.epoch));
        let (mut owners, mut shares) = (Vec::new(), Vec::new());
        for (index, slots) in
            primaries.iter().enumerate().filter_map(|(index, it)| Some((index, it.slots.as_ref()?)))
        {
            owners.resize(SLOTS.into(), None);
            slots
                .owned
                .iter()
                .flat_map(|(first, last)| *first..=*last)
                .for_each(|slot| owners[usize::from(slot)] = Some(index));
            let ranges = slots.owned.iter().map(|(first, last)| format!("{first}-{last} "));
            shares.extend((!slots.is_empty()).then(|| ranges.collect::<String>()));
        }
        shares.sort();
        shares.dedup();
        Self { primaries, owners, fingerprint: fingerprint(&shares.join(",")) }
    }

    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    pub fn is_moving(&self) -> bool {
        self.primaries.iter().flat_map(|primary| &primary.slots).any(|slots| slots.is_moving)
    }

    pub fn index_of(&self, id: &str) -> Option<usize> {
        self.primaries.iter().position(|primary| primary.id == id)
    }

    /// For a slot that nobody claims, any node will do: it will refuse.
    pub fn owner(&self, key: &[u8]) -> usize {
        if self.is_cluster() { self.owners[usize::from(slot_of(key))].unwrap_or(0) } else { 0 }
    }

    /// The node to which the key's slot is moving.
    pub fn heir(&self, key: &[u8]) -> Option<usize> {
        self.index_of(self.primaries[self.owner(key)].slots.as_ref()?.leaving.get(&slot_of(key))?)
    }

    pub fn first_slot(&self, primary: usize) -> Option<u16> {
        self.owners.iter().position(|owner| *owner == Some(primary)).map(|slot| slot as u16)
    }
}
