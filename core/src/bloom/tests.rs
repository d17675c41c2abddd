use proptest::prelude::*;

use super::dump::{BAD_DATA, HEADER_ITERATOR};
use super::sizing::{MAX_HASHES, MIN_ERROR_RATE};
use super::*;

const TERM: Term = Term { process: 1, role_changes: 0 };
const ANY_SIZE: Allowance = &|_, _| Ok(());
const GROWTH: Growth = Growth { allowance: ANY_SIZE, is_replayed: false };

fn filter(error_rate: f64, capacity: u64, expansion: u32, seed: u8) -> Filter {
    let seed = Seed(std::array::from_fn(|index| seed.wrapping_add(index as u8)));
    Filter::new(Params { error_rate, capacity, expansion }, seed, ANY_SIZE).unwrap()
}

fn ids(range: std::ops::Range<u64>, scramble: bool) -> Vec<String> {
    let name = |id: u64| if scramble { xxhash_rust::xxh3::xxh3_64(&id.to_le_bytes()) } else { id };
    range.map(|id| name(id).to_string()).collect()
}

fn add(filter: &mut Filter, items: &[impl AsRef<[u8]>]) -> Vec<bool> {
    let mut were_new = Vec::new();
    filter.add(items, &mut were_new, GROWTH).unwrap();
    were_new
}

fn matches(filter: &Filter, items: &[String]) -> usize {
    let mut found = 0;
    filter.may_contain_each(items, |_| {}, |present| found += usize::from(present));
    found
}

fn dump(filter: &Filter) -> Vec<(i64, Vec<u8>)> {
    std::iter::successors(filter.dump_after(0).unwrap(), |(at, _)| filter.dump_after(*at).unwrap()).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_modulus_gives_the_remainder(random: u64, divisor in 1..=sizing::MAX_BYTES * 8, shift in 0..43u32) {
        let divisor = (divisor >> shift).max(1);
        for number in [random, random - random % divisor, u64::MAX, u64::MAX - u64::MAX % divisor] {
            prop_assert_eq!(hashing::Modulus::new(divisor).reduce(number), number % divisor);
        }
    }

    #[test]
    fn the_batch_path_agrees_with_the_crate(
        items in prop::collection::vec(prop::collection::vec(0..4u8, 0..6), 0..300),
        (capacity, error_rate, seed) in (1..100u64, 0.0001..0.25f64, any::<u8>()),
    ) {
        let (added, others) = items.split_at(items.len() / 2);
        let [mut batched, mut singly] = [(); 2].map(|()| filter(error_rate, capacity, 2, seed));
        for (item, was_new) in added.iter().zip(add(&mut batched, added)) {
            prop_assert_eq!(was_new, !singly.may_contain(item));
            add(&mut singly, &[item]);
            prop_assert!(singly.may_contain(item));
        }
        prop_assert_eq!(dump(&batched), dump(&singly));
        let mut answers = Vec::new();
        batched.may_contain_each(others, |_| {}, |present| answers.push(present));
        prop_assert_eq!(answers, others.iter().map(|item| batched.may_contain(item)).collect::<Vec<_>>());
    }
}

#[test]
fn the_batch_path_agrees_with_the_crate_in_a_large_and_nearly_full_layer() {
    let mut filter = filter(0.0001, 3_000_000, 0, 0);
    let layer = filter.layers.remove(0).edit_bits(|bits, _| {
        bits.iter_mut()
            .enumerate()
            .for_each(|(index, byte)| *byte = if index % 3 == 0 { 0xef } else { 0xff });
    });
    filter.layers.push(layer);
    let (items, mut answers) = (ids(0..10_000, false), Vec::new());
    filter.may_contain_each(&items, |_| {}, |present| answers.push(present));
    assert!(answers.contains(&true) && answers.contains(&false));
    assert!(items.iter().map(|item| filter.may_contain(item.as_bytes())).eq(answers));
}

#[test]
fn hashing_and_sizing_never_change() {
    let mut filter = filter(0.01, 100, 2, 0);
    add(&mut filter, &["cacheguard"]);
    let bits = filter.layers[0].bits();
    let set: Vec<_> = (0..bits.len() * 8).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1).collect();
    assert_eq!(set, [76, 216, 303, 379, 382, 522, 685, 991]);
    let sizes = [(100, 0.005), (1_000_000, 0.01), (1 << 30, 1e-9)].map(|(n, rate)| Shape::fitting(n, rate));
    assert_eq!(
        sizes.map(|shape| (shape.bytes, shape.hashes)),
        [(173, 8), (1_207_453, 7), (5_789_363_675, 30)]
    );
}

#[test]
fn the_false_positive_rate_holds_at_capacity_and_after_growth() {
    const TRIALS: u64 = 300_000;
    for scramble in [false, true] {
        let (present, absent) = (ids(0..100_000, scramble), ids(1_000_000..1_000_000 + TRIALS, scramble));
        for rate in [0.01, 0.001] {
            for (capacity, expansion, held) in [(100, 0, 100), (100_000, 0, 100_000), (100, 2, 100_000)] {
                for seed in 0..3 {
                    let mut filter = filter(rate, capacity, expansion, seed);
                    add(&mut filter, &present[..held]);
                    assert_eq!(matches(&filter, &present[..held]), held);
                    let (measured, expected) = (matches(&filter, &absent) as f64, rate * TRIALS as f64);
                    let case = format!("rate {rate}, capacity {capacity}, {held} items");
                    println!("{case}: {:.5}", measured / TRIALS as f64);
                    assert!(measured <= expected + 3.0 * expected.sqrt(), "{case}: {measured} of {TRIALS}");
                }
            }
        }
    }
}

#[test]
fn a_small_filter_keeps_a_low_rate_at_capacity_and_after_growth() {
    const SEEDS: u8 = 10;
    let absent = ids(1_000_000..1_300_000, false);
    for (rate, capacity, expansion, held) in [
        (1e-9, 10, 0, 10),
        (1e-9, 1, 2, 2000),
        (1e-5, 1, 0, 1),
        (1e-5, 30, 0, 30),
        (1e-5, 3, 2, 3000),
        (1e-4, 20, 1, 800),
    ] {
        let false_positives = |seed| {
            let mut filter = filter(rate, capacity, expansion, seed);
            add(&mut filter, &ids(0..held, false));
            matches(&filter, &absent)
        };
        let measured: usize = (0..SEEDS).map(false_positives).sum();
        let expected = rate * absent.len() as f64 * f64::from(SEEDS);
        println!("rate {rate}, capacity {capacity}, {held} items: {measured}, where {expected} may be");
        assert!(
            measured as f64 <= expected + 3.0 * expected.sqrt(),
            "rate {rate}, capacity {capacity}: {measured}"
        );
    }
}

#[test]
fn only_a_new_filter_that_needs_it_is_widened_and_only_while_it_is_small() {
    for (rate, capacity) in [(0.01, 100), (0.001, 2), (0.001, 1000), (0.0001, 100_000)] {
        let mut ordinary = filter(rate, capacity, 2, 0);
        add(&mut ordinary, &ids(0..10_000, false));
        assert!(!ordinary.is_widened_from(0), "rate {rate}, capacity {capacity}");
    }
    let mut stored = Filter::without_layers(Seed([0; 32]), 1e-9, 2);
    stored.add_layer(stored.plain_shape(0, 10), ANY_SIZE).unwrap();
    let [mut new, mut replica] = [(); 2].map(|()| filter(1e-9, 10, 2, 0));
    let items = ids(0..700_000, false);
    add(&mut stored, &items[..100]);
    replica.add(&items[..100], &mut Vec::new(), Growth { is_replayed: true, ..GROWTH }).unwrap();
    add(&mut new, &items);
    assert!(!stored.is_widened_from(0) && !replica.is_widened_from(1));
    println!("{:?}", new.layers().map(|(shape, ..)| (shape.capacity, shape.bytes)).collect::<Vec<_>>());
    assert!(new.is_widened_from(10) && !new.is_widened_from(new.layers.len() - 1));
}

#[test]
fn the_strictest_filter_stops_at_its_last_layer_and_still_loads() {
    let mut filter = filter(MIN_ERROR_RATE, 1, 1, 0);
    let mut were_new = Vec::new();
    assert!(filter.add(&ids(0..200, false), &mut were_new, GROWTH).is_err());
    assert_eq!((filter.count(), filter.layers.len()), (MAX_LAYERS as u64, MAX_LAYERS));
    assert!(filter.layers().all(|(shape, ..)| shape.hashes <= MAX_HASHES));
    assert!(Filter::from_header(&filter.header(), ANY_SIZE).is_ok());
}

#[test]
fn a_dump_loads_in_any_order_and_is_trusted_only_when_whole() {
    let mut original = filter(0.001, 700_000, 2, 1);
    add(&mut original, &["a", "b"]);
    let parts = dump(&original);
    assert_eq!((parts.len(), parts[0].0), (3, HEADER_ITERATOR));

    let mut copy = Filter::from_header(&parts[0].1, ANY_SIZE).unwrap();
    for (iterator, chunk) in [&parts[2], &parts[2], &parts[1]] {
        copy.build.mark(None, TERM);
        assert_eq!((copy.presence(b"z", TERM), copy.may_contain(b"a")), (Presence::Unready, true));
        let mut damaged = chunk.clone();
        damaged[5] ^= 1;
        assert_eq!(copy.load_chunk(*iterator, &damaged), Err(BAD_DATA));
        copy.load_chunk(*iterator, chunk).unwrap();
    }
    assert!(!copy.is_ready(TERM) && copy.build.mark(None, TERM));
    assert_eq!(
        [copy.presence(b"a", TERM), copy.presence(b"z", TERM)],
        [Presence::MayExist, Presence::CannotExist]
    );
    assert!(dump(&copy) == parts);
}

#[test]
fn any_damage_to_a_header_is_noticed() {
    let header = filter(0.01, 100, 2, 0).header();
    for index in 0..header.len() {
        let mut damaged = header.clone();
        damaged[index] ^= 0x10;
        assert!(Filter::from_header(&damaged, ANY_SIZE).is_err());
        assert!(Filter::from_header(&header[..index], ANY_SIZE).is_err());
    }
}

#[test]
fn single_adds_and_the_batch_check_of_a_large_filter_agree_with_the_plain_ways() {
    let params = Params { capacity: 5_000_000, ..Params::default() };
    let [mut by_one, mut by_batch] =
        [(); 2].map(|()| Filter::new(params, Seed([7; 32]), &|_, _| Ok(())).unwrap());
    let items: Vec<_> = (0..2000u32).map(|id| (id % 1500 * 3).to_le_bytes()).collect();
    let mut were_new = Vec::new();
    by_batch.add(&items, &mut were_new, Growth { allowance: &|_, _| Ok(()), is_replayed: false }).unwrap();
    assert!(items.iter().map(|item| by_one.add_if_room(item).unwrap()).eq(were_new));
    assert!(by_one.layers[0].is_large() && by_one.layers[0].bits() == by_batch.layers[0].bits());
    for count in [0, 1, 8, 9, 5000u32] {
        let (asked, mut answers): (Vec<_>, Vec<_>) = ((0..count).map(u32::to_le_bytes).collect(), Vec::new());
        by_one.may_contain_each(&asked, |_| {}, |answer| answers.push(answer));
        assert!(asked.iter().map(|item| by_one.may_contain(item)).eq(answers));
    }
}
