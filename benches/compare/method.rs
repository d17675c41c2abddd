//! How a cost is measured: the server's CPU time, under pipelined load, with contenders taking turns.

use std::path::PathBuf;

use crate::harness::{Client, Reply, Server, library};
use crate::report::{Comparison, Target};

pub const POLICIES: usize = 100;
const PIPELINE: usize = 100;
const ROUNDS: usize = 15;

/// One server program, and what has been measured on it.
pub struct Bench {
    pub name: String,
    pub is_redis_7: bool,
    pub is_valkey: bool,
    pub comparisons: Vec<Comparison>,
    program: PathBuf,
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
    pub fn server_with(&self, policies: usize, config: &str) -> Server {
        let policies: String = (0..policies).map(|id| format!("table{id:04}: RATE 100000000; ")).collect();
        self.bare_server(&format!("loadmodule {:?}\ncacheguard.policies {policies:?}\n{config}", library()))
    }

    pub fn server(&self) -> Server {
        self.server_with(POLICIES, "")
    }

    pub fn record(
        &mut self,
        (work, peer): (&str, &str),
        [ours, theirs]: [f64; 2],
        unit: &'static str,
        target: Target,
    ) {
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

fn cpu_micros(client: &mut Client) -> f64 {
    let info = client.run("INFO cpu").text();
    let seconds = info
        .lines()
        .filter_map(|line| line.strip_prefix("used_cpu_sys:").or(line.strip_prefix("used_cpu_user:")));
    seconds.map(|seconds| seconds.parse::<f64>().unwrap() * 1e6).sum()
}

/// Microseconds of the server's CPU for each item. `work` gets them a pipeline's worth at a time.
pub fn cpu_for_each<T>(client: &mut Client, items: &[T], mut work: impl FnMut(&mut Client, &[T])) -> f64 {
    let before = cpu_micros(client);
    items.chunks(PIPELINE).for_each(|batch| work(client, batch));
    (cpu_micros(client) - before) / items.len() as f64
}

/// Pipelines a command for each item, and checks every reply.
pub fn checked<T>(
    client: &mut Client,
    items: &[T],
    command: impl Fn(&T) -> String,
    is_right: impl Fn(&Reply) -> bool,
) -> Vec<Reply> {
    let replies = client.pipeline(items.iter().map(command));
    replies.iter().for_each(|reply| assert!(is_right(reply), "wrong reply: {reply}"));
    replies
}

/// The least that each contender costs in any round. `round` runs each of them once.
pub fn best_of_rounds<const N: usize>(round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds = std::iter::repeat_with(round).take(ROUNDS);
    rounds.fold([f64::INFINITY; N], |best, costs| std::array::from_fn(|index| best[index].min(costs[index])))
}

pub fn load_script(client: &mut Client, script: &str) -> String {
    client.call(&[b"SCRIPT", b"LOAD", script.as_bytes()]).text()
}

pub fn quantile(samples: &mut [f64], quantile: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * quantile) as usize]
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
