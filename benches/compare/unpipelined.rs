//! Fifty connections that each wait for a reply before they send again, as most applications do.

use std::process::Command;

use crate::harness::{Server, redis_cli};
use crate::method::{Bench, KEYS, median_of};
use crate::report::Target::Reported;
use crate::wire::Wire;

const REQUESTS: usize = 20_000;

/// Microseconds between replies, and the 99th percentile of their latency in ms.
fn run(server: &Server, command: &str) -> [f64; 2] {
    let mut client = server.client();
    client.must("CONFIG RESETSTAT");
    let options =
        format!("--csv -c 50 -n {REQUESTS} -r {KEYS} -p {} {command} table0000:__rand_int__", server.port);
    let program = redis_cli().to_string_lossy().replace("-cli", "-benchmark");
    let output = Command::new(program).args(options.split(' ')).output().unwrap();
    assert!(
        client.info_number("keyspace_hits") >= REQUESTS as i64 && client.info_number("keyspace_misses") == 0
    );
    let table = String::from_utf8(output.stdout).unwrap().replace('"', "");
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split(',').collect()).collect();
    let figure = |name| rows[1][rows[0].iter().position(|it| *it == name).unwrap()].parse::<f64>().unwrap();
    [1e6 / figure("rps"), figure("p99_latency_ms")]
}

pub fn hits(bench: &mut Bench) {
    let servers = [bench.server(), bench.bare_server("")];
    for server in &servers {
        let writes = (0..KEYS).map(|id| format!("SET table0000:{id:012} {} EX 3600", "v".repeat(100)));
        Wire::to(server).send(writes);
    }
    let [gap, p99, their_gap, their_p99] = median_of(12, || {
        let ([gap, p99], [their_gap, their_p99]) =
            (run(&servers[0], "CACHE.GETORMARK"), run(&servers[1], "GET"));
        [gap, p99, their_gap, their_p99]
    });
    let rates = [gap, their_gap].map(|gap| 1000.0 / gap);
    bench.record(("hits from 50 connections, not pipelined", "`GET`"), rates, "thousand a second", Reported);
    bench.record(("their p99", "`GET`"), [p99, their_p99], "ms", Reported);
}
