//! Finds a key's longest policy prefix without allocating, in one table step for each fork along the key.

use super::policy::{PolicyId, Scope};

#[derive(Default)]
pub struct PrefixTree {
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    /// The bytes that all prefixes below share, after the one that led here.
    shared: Box<[u8]>,
    policy: Scope,
    lowest_byte: u8,
    /// Node numbers by next byte, from `lowest_byte` on. The root is nobody's child, so 0 is a gap.
    children: Box<[u16]>,
}

impl PrefixTree {
    /// `prefixes` are sorted and distinct.
    pub fn new(prefixes: &[(&[u8], PolicyId)]) -> Self {
        let mut tree = Self::default();
        if !prefixes.is_empty() {
            tree.add_node(prefixes, 0);
        }
        tree
    }

    fn add_node(&mut self, prefixes: &[(&[u8], PolicyId)], depth: usize) -> u16 {
        let ((first, first_id), (last, _)) = (prefixes[0], prefixes[prefixes.len() - 1]);
        let fork = depth + first[depth..].iter().zip(&last[depth..]).take_while(|(a, b)| a == b).count();
        let policy = (first.len() == fork).then_some(first_id);
        let longer = &prefixes[usize::from(policy.is_some())..];
        let lowest_byte = longer.first().map_or(0, |(prefix, _)| prefix[fork]);

        let number = self.nodes.len();
        self.nodes.push(Node::default());
        let mut children = Vec::new();
        for branch in longer.chunk_by(|(a, _), (b, _)| a[fork] == b[fork]) {
            children.resize(usize::from(branch[0].0[fork] - lowest_byte), 0);
            children.push(self.add_node(branch, fork + 1));
        }
        self.nodes[number] =
            Node { shared: first[depth..fork].into(), policy, lowest_byte, children: children.into() };
        number as u16
    }

    #[inline]
    pub fn longest(&self, mut key: &[u8]) -> Scope {
        let (mut node, mut found) = (self.nodes.first()?, None);
        loop {
            // Compared in place: these runs are a few bytes long, and a call to memcmp costs more.
            let Some((start, rest)) = key.split_at_checked(node.shared.len()) else { return found };
            if start.iter().zip(&node.shared).any(|(a, b)| a != b) {
                return found;
            }
            found = node.policy.or(found);
            let Some((next, rest)) = rest.split_first() else { return found };
            match node.children.get(usize::from(next.wrapping_sub(node.lowest_byte))) {
                None | Some(0) => return found,
                Some(&child) => (node, key) = (&self.nodes[usize::from(child)], rest),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    fn word() -> impl Strategy<Value = Vec<u8>> {
        vec(prop::sample::select(&[0u8, 1, b'a', 255][..]), 0..6)
    }

    proptest! {
        #![proptest_config(crate::domain::seeded())]

        #[test]
        fn agrees_with_a_scan(prefixes in btree_set(word(), 0..30), keys in vec(word(), 50)) {
            let numbered: Vec<_> = prefixes.iter().map(Vec::as_slice).zip((0..).map(PolicyId)).collect();
            let tree = PrefixTree::new(&numbered);
            for key in keys {
                let longest = numbered.iter().rfind(|(prefix, _)| key.starts_with(prefix));
                prop_assert_eq!(tree.longest(&key), longest.map(|(_, id)| *id));
            }
        }
    }
}
