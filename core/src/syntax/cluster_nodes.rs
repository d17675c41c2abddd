//! The reply of `CLUSTER NODES`: a line for each node, of its id, address, flags, primary, four more words and its slots.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::values;
use crate::limits::share::Share;

const FIRST_SLOT_WORD: usize = 8;

/// The slots of this node's shard. A replica has its primary's, so that it is ready to take over.
pub struct OwnSlots {
    owned: Vec<RangeInclusive<u16>>,
    /// On their way in or out, key by key.
    moving: BTreeSet<u16>,
}

fn range_in(word: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    Some(values::parse(first.as_bytes())?..=values::parse(last.as_bytes())?)
}

/// It stands in brackets, with the other node.
fn moving_slot_in(word: &str) -> Option<u16> {
    values::parse(word.strip_prefix('[')?.split('-').next()?.as_bytes())
}

impl OwnSlots {
    pub fn parse(reply: &[u8]) -> Option<Self> {
        let reply = String::from_utf8_lossy(reply);
        let nodes = || reply.lines().map(|line| line.split(' '));
        let mut own =
            nodes().find(|words| words.clone().nth(2).is_some_and(|flags| flags.contains("myself")))?;
        let id = [own.next()?, own.nth(2)?].into_iter().rfind(|id| *id != "-");
        let words = nodes().find(|words| words.clone().next() == id)?.skip(FIRST_SLOT_WORD);
        Some(Self {
            owned: words.clone().filter_map(range_in).collect(),
            moving: words.filter_map(moving_slot_in).collect(),
        })
    }

    pub fn share(&self) -> Share {
        Share::of_slots(self.owned.iter().map(|range| range.len() as u64).sum())
    }

    pub fn steady(&self) -> impl Iterator<Item = u16> {
        self.owned.iter().cloned().flatten().filter(|slot| !self.moving.contains(slot))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_primary_and_its_replica_have_the_slots_that_it_owns() {
        let reply = "a 10.0.0.1:1@2 A - 0 0 1 connected 0-99 200 [200->-c] [300-<-c]\n\
                     b 10.0.0.2:1@2 B a 0 0 1 connected\nc 10.0.0.3:1@2 master - 0 0 2 connected 300-999\n";
        for (a, b) in [("myself,master", "slave"), ("master", "myself,slave")] {
            let slots = OwnSlots::parse(reply.replace('A', a).replace('B', b).as_bytes()).unwrap();
            assert_eq!(slots.share(), Share::of_slots(101));
            assert!(slots.steady().eq(0..100));
        }
        assert!(OwnSlots::parse(b"ERR unknown command").is_none());
    }
}
