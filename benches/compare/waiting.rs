//! How soon waiters are answered, and what their number costs.

use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Client, Server};
use crate::method::{Bench, median_of, micros_a_call, quantile};
use crate::report::Target::{AtMost, Cheaper};

const POLL: Duration = Duration::from_millis(100);

/// The median time in ms from sending a fill until each of 100 callers has the value.
fn median_delay(server: &Server, wait_for_value: fn(&mut Client)) -> f64 {
    let mut loader = server.client_speaking(2);
    loader.must("DEL k");
    let token = loader.lease("k LEASE 1m");
    thread::scope(|scope| {
        let caller = |place: u32| {
            let mut client = server.client_speaking(2);
            scope.spawn(move || {
                // Callers arrive evenly over one polling interval.
                thread::sleep(POLL * place / 100);
                wait_for_value(&mut client);
                let answered = Instant::now();
                // So that closing this connection doesn't delay the callers behind it.
                thread::sleep(POLL);
                answered
            })
        };
        let callers: Vec<_> = (0..100).map(caller).collect();
        thread::sleep(POLL * 2);
        let filled = Instant::now();
        loader.must(&format!("CACHE.SETJ k v EX 60 TOKEN {token}"));
        let delays =
            callers.into_iter().map(|caller| (caller.join().unwrap() - filled).as_secs_f64() * 1000.0);
        quantile(&mut delays.collect::<Vec<_>>(), 0.5)
    })
}

pub fn fill_to_answer(bench: &mut Bench) {
    let server = bench.server();
    let block = |client: &mut Client| assert_eq!(client.read("k BLOCK 10s").status, "hit");
    let poll = |client: &mut Client| {
        while client.read("k").status != "hit" {
            thread::sleep(POLL);
        }
    };
    let delays = median_of(10, || [median_delay(&server, block), median_delay(&server, poll)]);
    bench.record(
        ("fill to answer, median of 100 waiters", "polling every 100 ms"),
        delays,
        "ms",
        Cheaper(20.0),
    );
}

/// Microseconds inside `LOCK.RELEASE`, and in the `CLIENT LIST` that checks that the next holder is still there, as
/// the lock passes 1,000 times along a line of this length.
fn handover_cost(server: &Server, waiters: usize) -> f64 {
    let acquire = |owner| format!("LOCK.ACQUIRE lock {owner} PX 600000 BLOCK 0");
    let mut observer = server.client_speaking(2);
    let mut clients: Vec<_> = (0..=waiters).map(|_| server.client_speaking(2)).collect();
    clients.iter_mut().enumerate().for_each(|(owner, client)| client.send(&acquire(owner)));
    observer.wait_for_stat("lock_waiters", waiters as i64);
    observer.must("CONFIG RESETSTAT");
    for _ in 0..1000 {
        let holder: usize = observer.run("GET lock").text().parse().unwrap();
        assert!(clients[holder].receive().int() > 0);
        observer.expect(&format!("LOCK.RELEASE lock {holder}"), "1");
        clients[holder].send(&acquire(holder));
    }
    let micros = micros_a_call(&mut observer, "lock.release") + micros_a_call(&mut observer, "client|list");
    observer.must("CLIENT KILL TYPE normal; DEL lock");
    micros
}

pub fn more_waiters(bench: &mut Bench) {
    let server = bench.server();
    let costs = median_of(20, || [1000, 100].map(|waiters| handover_cost(&server, waiters)));
    bench.record(("handing over a lock, 1,000 waiters", "100 waiters"), costs, "µs", AtMost(1.05));
}
