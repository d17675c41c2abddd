//! The reply of `CLUSTER NODES`: a line for each node, of its id, address, flags, primary, four more words and its slots.

use super::values;
use crate::limits::share::Share;

const FIRST_SLOT_WORD: usize = 8;

/// A slot that is on its way in or out stands in brackets, and counts as none.
fn slots_in(word: &str) -> Option<u64> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let [first, last] = [first, last].map(|slot| values::parse::<u16>(slot.as_bytes()));
    Some(u64::from(last?.checked_sub(first?)?) + 1)
}

/// A replica has its primary's, so that it is ready to take over.
pub fn own_share(reply: &[u8]) -> Option<Share> {
    let reply = String::from_utf8_lossy(reply);
    let nodes = || reply.lines().map(|line| line.split(' '));
    let mut own = nodes().find(|words| words.clone().nth(2).is_some_and(|flags| flags.contains("myself")))?;
    let id = [own.next()?, own.nth(2)?].into_iter().rfind(|id| *id != "-");
    let primary = nodes().find(|words| words.clone().next() == id)?;
    Some(Share::of_slots(primary.skip(FIRST_SLOT_WORD).filter_map(slots_in).sum()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_primary_and_its_replica_have_the_slots_that_it_owns() {
        let reply = "a 10.0.0.1:1@2 A - 0 0 1 connected 0-99 200 [200->-c] [300-<-c]\n\
                     b 10.0.0.2:1@2 B a 0 0 1 connected\nc 10.0.0.3:1@2 master - 0 0 2 connected 300-999\n";
        for (a, b) in [("myself,master", "slave"), ("master", "myself,slave")] {
            assert_eq!(
                own_share(reply.replace('A', a).replace('B', b).as_bytes()),
                Some(Share::of_slots(101))
            );
        }
        assert_eq!(own_share(b"ERR unknown command"), None);
    }
}
