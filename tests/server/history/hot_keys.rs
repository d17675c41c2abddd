//! The cures are no worse than the disease: on a key that keeps changing they make fewer queries than `GET` and `SET`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::Ending;
use crate::harness::{Client, Server};

const READERS: usize = 40;

#[derive(Clone, Copy)]
struct Traffic {
    changes: u32,
    between_changes: Duration,
    query: Duration,
    /// Of a request, when it reads the key.
    age: Duration,
}

/// Gets a reader's number, and a query to run if it must.
type Reading = fn(&mut Client, usize, Traffic, &dyn Fn());

fn get_and_set(client: &mut Client, _: usize, _: Traffic, query: &dyn Fn()) {
    if client.run("GET k").is_nil() {
        query();
        client.must("SET k row EX 600");
    }
}

fn with_the_cures(client: &mut Client, reader: usize, traffic: Traffic, query: &dyn Fn()) {
    let sent = Instant::now();
    let read = client.read("k BLOCK 2s HEDGE 100ms");
    assert!(["hit", "lease"].contains(&&*read.status), "{read:?}");
    let age = (traffic.age + sent.elapsed()).as_millis() + 1;
    if let Some(token) = read.token {
        query();
        let condition = if reader.is_multiple_of(2) {
            format!("TOKEN {token} AGE {age}ms")
        } else {
            format!("SINCE {token}")
        };
        client.must(&format!("CACHE.SETJ k row EX 600 {condition}"));
    }
}

fn queries(traffic: Traffic, read: Reading) -> u64 {
    let (server, is_over, queries) = (Server::start(), &AtomicBool::new(false), &AtomicU64::new(0));
    let query = &|| {
        queries.fetch_add(1, SeqCst);
        thread::sleep(traffic.query);
    };
    thread::scope(|scope| {
        let _ending = Ending(is_over);
        for (reader, mut client) in (0..READERS).map(|reader| (reader, server.client())) {
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    read(&mut client, reader, traffic, query);
                    thread::sleep(Duration::from_millis(5 + reader as u64 % 10));
                }
            });
        }
        let mut writer = server.client();
        for _ in 0..traffic.changes {
            thread::sleep(traffic.between_changes);
            writer.must("DEL k");
        }
    });
    queries.load(SeqCst)
}

#[track_caller]
fn assert_fewer_queries(traffic: Traffic) {
    let [plain, cured] = [get_and_set as Reading, with_the_cures].map(|read| queries(traffic, read));
    println!("{} changes: {plain} queries with GET and SET, and {cured} with the cures", traffic.changes);
    assert!(cured < plain, "{cured} against {plain}");
}

#[test]
fn on_a_key_that_changes_faster_than_it_loads() {
    let [between_changes, query] = [20, 50].map(Duration::from_millis);
    assert_fewer_queries(Traffic { changes: 75, between_changes, query, age: Duration::ZERO });
}

#[test]
fn on_a_key_that_changes_ten_times_a_second_and_is_read_by_old_requests() {
    let [between_changes, query, age] = [100, 10, 200].map(Duration::from_millis);
    assert_fewer_queries(Traffic { changes: 15, between_changes, query, age });
}
