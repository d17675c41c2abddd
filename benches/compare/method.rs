//! What the parts of the benchmark share: servers, keys, and rounds in which contenders take turns.

use std::ops::Range;
use std::path::PathBuf;

use crate::harness::{Client, Reply, Server, library, wait_until};
use crate::report::{Comparison, Target};
use crate::wire::Wire;

pub const POLICIES: usize = 100;
pub const KEYS: usize = 100_000;
/// Many short rounds, so that every contender meets the same moments of a noisy machine.
pub const ROUNDS: usize = 100;
pub const OPERATIONS_A_ROUND: usize = 3000;

/// One server program, and what has been measured on it.
pub struct Bench {
    pub name: String,
    pub is_redis_7: bool,
    pub is_valkey: bool,
    pub comparisons: Vec<Comparison>,
    pub program: PathBuf,
}

impl Bench {
    pub fn on(program: PathBuf) -> Self {
        let mut bench =
            Self { name: String::new(), is_redis_7: false, is_valkey: false, comparisons: vec![], program };
        let server = bench.bare_server("");
        let mut client = server.client();
        bench.is_valkey = client.is_valkey();
        bench.is_redis_7 = !bench.is_valkey && client.version().0 == 7;
        bench.name = match bench.is_valkey {
            true => format!("Valkey {}", client.info("valkey_version")),
            false => format!("Redis {}", client.info("redis_version")),
        };
        bench
    }

    pub fn bare_server(&self, config: &str) -> Server {
        let mut server = Server::stopped(config);
        server.program = self.program.clone();
        server.started()
    }

    /// Every [`key`] falls under one of the policies, whose limit is never reached.
    pub fn config(&self, policies: usize, config: &str) -> String {
        let policies: String = (0..policies).map(|id| format!("table{id:04}: RATE 100000000; ")).collect();
        format!("loadmodule {:?}\ncacheguard.policies {policies:?}\n{config}", library())
    }

    pub fn server_with(&self, policies: usize, config: &str) -> Server {
        self.bare_server(&self.config(policies, config))
    }

    pub fn server(&self) -> Server {
        self.server_with(POLICIES, "")
    }

    /// A peer that is missing has an infinite cost, and gets no row.
    pub fn record(
        &mut self,
        (work, peer): (&str, &str),
        [ours, theirs]: [f64; 2],
        unit: &'static str,
        target: Target,
    ) {
        if theirs.is_infinite() {
            return;
        }
        self.comparisons.push(Comparison {
            work: work.into(),
            peer: peer.into(),
            ours,
            theirs,
            unit,
            target,
        });
    }
}

pub fn key(id: usize, policies: usize) -> String {
    format!("table{:04}:{id:07}", id % policies)
}

pub fn random_keys(count: usize, ids: Range<usize>, policies: usize) -> Vec<String> {
    let offsets = rand::seq::index::sample(&mut rand::rng(), ids.len(), count);
    offsets.iter().map(|offset| key(ids.start + offset, policies)).collect()
}

/// A connection to a database that holds this many keys.
pub fn populated(server: &Server, db: u8, keys: usize, policies: usize, value: &str) -> Wire {
    let mut wire = Wire::to(server);
    wire.send([format!("SELECT {db}")]);
    wire.send((0..keys).map(|id| format!("SET {} {value} EX 3600", key(id, policies))));
    wire
}

/// What each contender costs in its median round. `round` runs each of them once. The best rounds would be
/// flukes of a noisy machine, and their ratio would differ from run to run.
pub fn median_of<const N: usize>(rounds: usize, round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let mut rounds: Vec<_> = std::iter::repeat_with(round).take(rounds).collect();
    std::array::from_fn(|index| {
        rounds.sort_by(|one, other| one[index].total_cmp(&other[index]));
        rounds[rounds.len() / 2][index]
    })
}

pub fn load_script(server: &Server, script: &str) -> String {
    server.client().call(&[b"SCRIPT", b"LOAD", script.as_bytes()]).text()
}

pub fn quantile(samples: &mut [f64], quantile: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * quantile) as usize]
}

/// When the server has only this client, so that no other's buffers count.
pub fn used_memory(client: &mut Client) -> f64 {
    wait_until("the writer is gone", || client.info_number("connected_clients") == 1);
    client.info_number("used_memory") as f64
}

pub fn is_ok(reply: &Reply) -> bool {
    reply.0 == redis::Value::Okay
}

/// The time inside a command, since `CONFIG RESETSTAT`.
pub fn micros_a_call(client: &mut Client, command: &str) -> f64 {
    let (info, label) =
        (client.run("INFO commandstats").text().to_lowercase(), format!("cmdstat_{command}:"));
    let line = info.lines().find(|line| line.starts_with(&label)).unwrap();
    line.split(',').find_map(|field| field.strip_prefix("usec_per_call=")).unwrap().parse().unwrap()
}
