//! Seeded simulations of nodes that share a database. The nodes' limits are the real ones.

mod world;

use world::{QUERY, TARGET, World};

const SEEDS: std::ops::Range<u64> = 0..20;
const ADAPTIVE: &str = "CONCURRENT 256 LATENCY 400ms";

/// Gives the limits 50 query times to settle, and checks the 100 that follow.
#[track_caller]
fn assert_settles(world: &mut World, what: &str) -> Vec<usize> {
    world.run(50 * QUERY);
    let outcome = world.run(100 * QUERY);
    // A fixed limit of one query for each core wastes nothing, so none does better.
    let share = outcome.work / (world.cores * (100 * QUERY) as f64);
    println!("{what}: {:.1}% of the best, median {} ms", 100.0 * share, outcome.median_ms);
    assert!(
        share >= 0.85 && outcome.median_ms < TARGET * 5 / 4,
        "{what}: {share:.3}, {} ms",
        outcome.median_ms
    );
    outcome.finished
}

#[test]
fn from_a_cold_start_and_through_changes_of_capacity_it_finds_the_limit() {
    for (cores, seed) in [4.0, 64.0].into_iter().flat_map(|cores| SEEDS.map(move |seed| (cores, seed))) {
        let mut world = World::new(cores, 1, ADAPTIVE, seed);
        for (phase, share) in [("cold", 1.0), ("a quarter", 0.25), ("back", 1.0)] {
            world.cores = cores * share;
            assert_settles(&mut world, &format!("{cores} cores, {phase}, seed {seed}"));
        }
    }
}

#[test]
fn a_fixed_limit_that_is_too_high_fails_the_same_check() {
    let mut world = World::new(4.0, 1, "CONCURRENT 128", 0);
    let outcome = world.run(150 * QUERY);
    assert!(outcome.work < 0.5 * 4.0 * (150 * QUERY) as f64 && outcome.median_ms > 4 * TARGET);
}

#[test]
fn three_nodes_share_the_database_and_none_is_starved() {
    for (cores, seed) in [4.0, 64.0].into_iter().flat_map(|cores| SEEDS.map(move |seed| (cores, seed))) {
        let finished = assert_settles(
            &mut World::new(cores, 3, ADAPTIVE, seed),
            &format!("{cores} cores, three nodes, seed {seed}"),
        );
        let all: usize = finished.iter().sum();
        assert!(finished.iter().all(|own| *own * 15 >= all), "{cores} cores, seed {seed}: {finished:?}");
    }
}

#[test]
fn a_node_that_starts_late_gets_its_share() {
    for seed in SEEDS {
        let mut world = World::new(64.0, 3, ADAPTIVE, seed);
        world.nodes[2].backlog = 0;
        world.run(100 * QUERY);
        world.nodes[2].backlog = usize::MAX;
        let finished = assert_settles(&mut world, &format!("64 cores, a late node, seed {seed}"));
        assert!(finished[2] * 15 >= finished.iter().sum(), "seed {seed}: {finished:?}");
    }
}

#[test]
fn bursts_on_a_healthy_database_are_served_within_their_block_and_quiet_times_change_nothing() {
    for seed in SEEDS {
        let mut world = World::new(64.0, 1, ADAPTIVE, seed);
        for _ in 0..10 {
            // A `BLOCK` of two seconds.
            world.nodes[0].backlog = 150;
            world.run(2000);
            assert_eq!(world.nodes[0].backlog, 0, "seed {seed}");
            world.run(3000);
        }
        let limit = world.nodes[0].limit();
        world.idle(3_600_000);
        for _ in 0..100 {
            world.nodes[0].backlog = 2;
            world.run(500);
        }
        assert_eq!(world.nodes[0].limit(), limit);
    }
}

#[test]
fn when_the_database_hangs_the_limit_falls_before_any_query_returns() {
    for seed in SEEDS {
        let mut world = World::new(64.0, 1, ADAPTIVE, seed);
        world.run(50 * QUERY);
        let before = world.nodes[0].limit();
        world.hangs = true;
        world.run(20 * TARGET);
        assert!(
            before >= 64 && world.nodes[0].limit() <= 2,
            "seed {seed}: {before} to {}",
            world.nodes[0].limit()
        );
        world.hangs = false;
        assert_settles(&mut world, &format!("64 cores, after a hang, seed {seed}"));
    }
}

#[test]
fn it_reaches_the_ceiling_while_loads_stay_just_under_the_target() {
    let mut world = World::new(1000.0, 1, "CONCURRENT 256 LATENCY 110ms", 0);
    world.spread = 1.0;
    world.run(50 * QUERY);
    assert_eq!(world.nodes[0].limit(), 256);
}

#[test]
fn with_equal_queries_it_stays_just_under_the_target() {
    for cores in [4.0, 64.0] {
        let mut world = World::new(cores, 1, ADAPTIVE, 0);
        world.spread = 1.1;
        assert_settles(&mut world, &format!("{cores} cores, equal queries"));
        assert!((TARGET * 3 / 4..TARGET).contains(&world.run(50 * QUERY).median_ms));
    }
}
