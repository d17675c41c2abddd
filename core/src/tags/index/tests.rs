use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::time::{Millis, Time};

const NAMES: [&[u8]; 4] = [b"a", b"b", b"c", b"d"];

fn effect(number: i64) -> Effect {
    Effect { micros: Micros(number), at: Time(number), soft: Millis(1000), lag: Millis::ZERO }
}

fn visit_all(index: &mut Index) -> BTreeSet<MemberId> {
    std::iter::from_fn(|| index.is_sweeping().then(|| index.visit(&mut 50))).flatten().collect()
}

#[derive(Default)]
struct Expected {
    key: Vec<u8>,
    tags: Vec<&'static [u8]>,
    /// The tags that have not been invalidated since it joined.
    counted_in: Vec<&'static [u8]>,
    missed: Vec<Effect>,
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn it_agrees_with_a_plain_list(steps in prop::collection::vec((0..8u8, 1..16usize), 1..70)) {
        let (mut index, mut keys) = (Index::default(), BTreeMap::<MemberId, Expected>::new());
        for (number, (action, choice)) in (0..).zip(steps) {
            let (chosen, tag) = (keys.keys().nth(choice % keys.len().max(1)).copied(), NAMES[choice % 4]);
            match (action, chosen) {
                (0, Some(id)) => prop_assert_eq!(index.leave(id), keys.remove(&id).unwrap().tags.len()),
                (1, _) => {
                    let mut count = 0;
                    for key in keys.values_mut().filter(|key| key.tags.contains(&tag)) {
                        count += key.counted_in.extract_if(.., |other| *other == tag).count() as u32;
                        key.missed.push(effect(number));
                    }
                    prop_assert_eq!(index.invalidate(tag, effect(number)), count);
                }
                (2, _) => for id in index.visit(&mut { choice * 3 }) {
                    prop_assert!(!std::mem::take(&mut keys.get_mut(&id).unwrap().missed).is_empty());
                    index.mark_swept(id);
                },
                _ => {
                    let tags: Vec<_> = (0..4).filter(|bit| choice >> bit & 1 == 1).map(|it| NAMES[it]).collect();
                    let key = vec![b'k'; choice - 1];
                    let id = index.join(&key, &tags, Micros(0));
                    keys.insert(id, Expected { key, counted_in: tags.clone(), tags, missed: Vec::new() });
                }
            }
            for (id, key) in &keys {
                prop_assert_eq!((index.key(*id), index.tags_of(*id)), (&*key.key, key.tags.clone()));
                prop_assert_eq!(index.missed(*id).unwrap_or_default(), key.missed.clone());
            }
        }
        let unswept = keys.iter().filter(|(_, key)| !key.missed.is_empty()).map(|(id, _)| *id).collect();
        prop_assert_eq!(visit_all(&mut index), unswept);
        keys.into_keys().for_each(|id| _ = index.leave(id));
        prop_assert_eq!((index.keys(), index.tags(), index.unswept_tags(), index.member_bytes), (0, 0, 0, 0));
    }
}

#[test]
fn a_key_that_the_sweep_had_to_leave_comes_again_only_after_a_retry() {
    let mut index = Index::default();
    let ids: BTreeSet<_> = (0..100).map(|_| index.join(b"k", &[b"t"], Micros(0))).collect();
    index.invalidate(b"t", effect(1));
    assert_eq!([visit_all(&mut index), visit_all(&mut index)], [ids.clone(), BTreeSet::new()]);
    index.retry(1);
    assert_eq!(visit_all(&mut index), ids);
}

#[test]
fn a_large_tag_does_not_hold_up_a_small_one() {
    let mut index = Index::default();
    (0..1000).for_each(|_| _ = index.join(b"k", &[b"large"], Micros(0)));
    let small = index.join(b"k", &[b"small"], Micros(0));
    [&b"large"[..], b"small"].into_iter().for_each(|tag| _ = index.invalidate(tag, effect(1)));
    assert!([index.visit(&mut 9000), index.visit(&mut 9000)].concat().contains(&small));
}

#[test]
fn a_flood_of_invalidations_takes_bounded_memory_and_the_strictest_is_kept() {
    let mut index = Index::default();
    let id = index.join(b"k", &[b"t"], Micros(0));
    index.invalidate(b"t", Effect { soft: Millis::ZERO, ..effect(0) });
    (1..100).for_each(|number| _ = index.invalidate(b"t", effect(number)));
    let missed = index.missed(id).unwrap();
    assert_eq!((missed.len(), missed[0].soft), (MOST_EFFECTS, Millis::ZERO));
}
