//! A session between a database and a Redis that are both pretended.

mod world;

use std::time::Duration;

use crate::source::Event;
use world::{World, changed};

#[test]
fn nothing_is_sent_or_recorded_before_readers_see_it() {
    let world = World::settled(1);
    world.follow(|run| {
        world.cache("p:1 p:2 p:3");
        world.database.borrow_mut().is_visible = false;
        world.commit([changed(Some("1"), Some("2"))]);
        run.pass(5);
        assert_eq!(world.cached(), "p:1 p:2 p:3");
    });
    world.database.borrow_mut().is_visible = true;
    world.follow(|run| run.pass(1));
    assert_eq!(world.cached(), "p:3");
}

#[test]
fn a_primary_that_comes_back_older_takes_the_place_back_with_it() {
    for primaries in [1, 3] {
        let world = World::settled(primaries);
        world.cache("p:1 p:2 p:3 p:4 p:5 p:kept");
        let older = world.nodes.borrow()[0].clone();
        (1..=5).for_each(|id| world.commit([changed(Some(&id.to_string()), None)]));
        world.follow(|run| {
            run.pass(2);
            assert_eq!(world.cached(), "p:kept");
            world.nodes.borrow_mut()[0] = older;
            assert!(run.try_pass(1).unwrap_err().to_string().contains("not the one"));
        });
        assert_ne!(world.cached(), "p:kept");
        world.follow(|run| run.pass(1));
        assert_eq!(world.cached(), "p:kept");
    }
}

#[test]
fn a_place_is_confirmed_a_minute_after_it_was_recorded_and_not_while_redis_is_full() {
    let world = World::settled(1);
    world.follow(|run| {
        world.commit([]);
        run.pass(59);
        assert_eq!(world.database.borrow().confirmed, 0);
        run.pass(3);
        assert_eq!(world.database.borrow().confirmed, 1);
        world.nodes.borrow_mut()[0].is_full = true;
        world.commit([]);
        run.pass(120);
        assert_eq!(world.database.borrow().confirmed, 1);
    });
}

#[test]
fn a_gap_that_a_crash_interrupts_is_cleared_by_the_next_session() {
    let world = World::settled(3);
    world.cache("p:1 p:2 p:3 p:4 p:5 other");
    world.commit([Event::Gap { table: None, cause: "" }]);
    world.follow(|run| run.step(Duration::ZERO).unwrap());
    assert_ne!(world.cached(), "other");
    world.follow(|run| run.pass(1));
    assert_eq!(world.cached(), "other");
}

#[test]
fn a_lost_place_a_new_definition_and_slots_that_moved_unwatched_are_gaps() {
    let mishaps: [fn(&World); 4] = [
        |world| world.nodes.borrow_mut()[1].keys.retain(|key, _| !key.contains(":place")),
        |world| world.database.borrow_mut().log = "another",
        |world| world.database.borrow_mut().shape = Ok(2),
        |world| world.nodes.borrow_mut()[2].slots = "10922-16383".into(),
    ];
    for mishap in mishaps {
        let world = World::settled(3);
        world.cache("p:1 other");
        mishap(&world);
        world.follow(|run| run.pass(1));
        assert_eq!(world.cached(), "other");
    }
}

#[test]
fn a_sweep_is_repeated_once_slots_are_still() {
    let world = World::settled(3);
    world.follow(|run| {
        world.nodes.borrow_mut()[0].moving = "[7-<-1]";
        world.commit([Event::Gap { table: Some(0), cause: "" }]);
        run.pass(1);
        world.cache("p:slipped");
        run.pass(10);
        assert_eq!(world.cached(), "p:slipped");
        world.nodes.borrow_mut()[0].moving = "";
        run.pass(5);
        assert_eq!(world.cached(), "");
    });
}

#[test]
fn with_a_lag_a_sweep_is_repeated_after_it() {
    let world = World::with(1, "lag = '5s'");
    world.follow(|run| {
        run.pass(1);
        world.cache("p:from-a-replica");
        run.pass(5);
        assert_eq!(world.cached(), "");
        world.cache("p:new");
        run.pass(60);
        assert_eq!(world.cached(), "p:new");
    });
}

#[test]
fn a_table_that_cannot_be_followed_is_cleared_again_and_again() {
    let world = World::settled(1);
    world.follow(|run| {
        world.database.borrow_mut().shape = Err("it is gone".into());
        for _ in 0..3 {
            world.cache("p:1");
            run.pass(32);
            assert_eq!(world.cached(), "");
        }
    });
}

#[test]
fn a_primary_that_joins_gets_the_tags_that_it_may_have_missed() {
    let world = World::settled(3);
    world.follow(|run| {
        run.pass(1);
        world.commit([changed(None, Some("1"))]);
        run.step(Duration::ZERO).unwrap();
        world.nodes.borrow_mut().push(Default::default());
        run.pass(2);
        assert_eq!(world.nodes.borrow()[3].tags, ["t:1"]);
    });
}

#[test]
fn a_break_is_tried_again_and_one_that_lasts_becomes_a_gap() {
    for (seconds, left) in [(1, "p:2"), (5, "")] {
        let world = World::settled(1);
        world.follow(|run| {
            world.cache("p:1 p:2");
            world.database.borrow_mut().unreadable = Some(0);
            world.commit([changed(Some("1"), None)]);
            run.pass(seconds);
            world.database.borrow_mut().unreadable = None;
            run.pass(2);
            assert_eq!(world.cached(), left);
        });
    }
}

#[test]
fn a_change_whose_lag_is_not_over_is_sent_again_after_a_crash() {
    let world = World::with(1, "lag = '5s'");
    world.follow(|run| {
        run.pass(7);
        world.commit([changed(None, Some("1"))]);
        run.pass(2);
    });
    world.follow(|run| run.pass(1));
    assert_eq!(world.nodes.borrow()[0].tags, ["t:1", "t:1"]);
}
