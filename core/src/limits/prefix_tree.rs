//! Finds a key's longest policy prefix without allocating, in one table step for each fork along the key.
//!
//! It is three flat arrays, so that the tree of a thousand policies stays in the processor's cache.

use std::ops::Range;

use super::policy::{PolicyId, Scope};

#[derive(Default)]
pub struct PrefixTree {
    nodes: Vec<Node>,
    bytes: Vec<u8>,
    /// Node numbers. The root is nobody's child, so 0 is a gap.
    children: Vec<u16>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// The bytes that all prefixes below share, after the one that led here.
    shared: Span,
    /// By next byte, from `lowest_byte` on.
    children: Span,
    lowest_byte: u8,
    policy: Scope,
}

#[derive(Clone, Copy, Default)]
#[repr(Rust, packed)]
struct Span {
    start: u32,
    length: u16,
}

impl Span {
    fn appended<T: Copy>(to: &mut Vec<T>, items: &[T]) -> Self {
        to.extend_from_slice(items);
        Self { start: (to.len() - items.len()) as u32, length: items.len() as u16 }
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.length)
    }
}

/// Of one length. They are mostly a few bytes long, so a call to memcmp would cost more.
#[inline(always)]
fn are_equal(one: &[u8], other: &[u8]) -> bool {
    match (one.len(), one.first_chunk::<4>()) {
        (..=8, Some(start)) => {
            Some(start) == other.first_chunk() && one.last_chunk::<4>() == other.last_chunk()
        }
        (..4, _) => one.iter().zip(other).all(|(a, b)| a == b),
        _ => one == other,
    }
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
        let shared = Span::appended(&mut self.bytes, &first[depth..fork]);
        let children = Span::appended(&mut self.children, &children);
        self.nodes[number] = Node { shared, children, lowest_byte, policy };
        number as u16
    }

    #[inline]
    pub fn longest(&self, mut key: &[u8]) -> Scope {
        let (mut node, mut found) = (self.nodes.first()?, None);
        loop {
            let Some((start, rest)) = key.split_at_checked(node.shared.length.into()) else { return found };
            if !start.is_empty() && !are_equal(start, &self.bytes[node.shared.range()]) {
                return found;
            }
            found = node.policy.or(found);
            let Some((next, rest)) = rest.split_first() else { return found };
            match self.children[node.children.range()].get(usize::from(next.wrapping_sub(node.lowest_byte))) {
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
            .prop_flat_map(|tail| (0..12usize).prop_map(move |run| [vec![b'a'; run], tail.clone()].concat()))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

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
