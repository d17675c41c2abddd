//! memcached's meta commands, which have leases of their own. `PEER_MEMCACHED` names the program.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use crate::harness::{free_port, wait_for};
use crate::method::{KEYS, POLICIES, key};

const PIPELINE: usize = 100;

/// Dropping it ends the process.
pub struct Memcached {
    process: Child,
    socket: TcpStream,
    buffer: Vec<u8>,
}

impl Memcached {
    /// With one worker thread, as the other servers have.
    pub fn start() -> Option<Self> {
        let (program, port) = (std::env::var_os("PEER_MEMCACHED").unwrap_or("memcached".into()), free_port());
        let options = ["-l", "127.0.0.1", "-p", &port.to_string(), "-t", "1", "-m", "1024", "-u", "nobody"];
        let started = Command::new(program).args(options).spawn();
        let process =
            started.inspect_err(|_| eprintln!("  without memcached, which is not installed")).ok()?;
        let socket = wait_for("memcached starts", || TcpStream::connect(("127.0.0.1", port)).ok());
        socket.set_nodelay(true).unwrap();
        Some(Self { process, socket, buffer: vec![0; 1 << 20] })
    }

    /// An `mn` marks the end of the batch's replies.
    fn exchange(&mut self, batch: &str, received: &mut Vec<u8>) {
        self.socket.write_all(batch.as_bytes()).unwrap();
        loop {
            let length = self.socket.read(&mut self.buffer).unwrap();
            assert!(length > 0, "memcached closed the connection");
            received.extend_from_slice(&self.buffer[..length]);
            if let Some(replies) = received.strip_suffix(b"MN\r\n") {
                return received.truncate(replies.len());
            }
        }
    }

    fn cpu_micros(&mut self) -> f64 {
        let mut stats = Vec::new();
        self.exchange("stats\r\nmn\r\n", &mut stats);
        let stats = String::from_utf8(stats).unwrap();
        let times = stats.lines().filter_map(|line| line.strip_prefix("STAT rusage_")?.split_once(' '));
        times.map(|(_, seconds)| seconds.parse::<f64>().unwrap() * 1e6).sum()
    }

    /// The cost of each command, and the replies' first lines, each of which must start with `status`.
    fn timed(&mut self, commands: impl Iterator<Item = String>, status: &str) -> (f64, Vec<String>) {
        let commands: Vec<_> = commands.collect();
        let batches: Vec<_> =
            commands.chunks(PIPELINE).map(|batch| batch.join("\r\n") + "\r\nmn\r\n").collect();
        let (mut received, before) = (Vec::new(), self.cpu_micros());
        batches.iter().for_each(|batch| self.exchange(batch, &mut received));
        let micros = (self.cpu_micros() - before) / commands.len() as f64;
        let received = String::from_utf8(received).unwrap();
        let replies: Vec<_> =
            received.lines().filter(|line| line.starts_with(status)).map(String::from).collect();
        assert_eq!(replies.len(), commands.len(), "{received}");
        (micros, replies)
    }

    pub fn populate(&mut self, value: &str) {
        self.timed(
            (0..KEYS).map(|id| format!("ms {} {} T3600\r\n{value}", key(id, POLICIES), value.len())),
            "HD",
        );
    }

    /// A read that would take a lease on a miss, and gives the time left.
    pub fn hit_cost(&mut self, keys: &[String]) -> f64 {
        self.timed(keys.iter().map(|key| format!("mg {key} v t c N3")), "VA 100").0
    }

    pub fn lease_and_fill_cost(&mut self, keys: &[String], value: &str) -> f64 {
        let (leasing, leases) = self.timed(keys.iter().map(|key| format!("mg {key} v t c N3")), "VA 0");
        let fill = |(key, lease): (&String, &String)| {
            let token = lease.strip_suffix(" W").unwrap().rsplit_once(" c").unwrap().1;
            format!("ms {key} {} C{token} T3600\r\n{value}", value.len())
        };
        let (filling, _) = self.timed(keys.iter().zip(&leases).map(fill), "HD");
        self.timed(keys.iter().map(|key| format!("md {key}")), "HD");
        leasing + filling
    }
}

impl Drop for Memcached {
    fn drop(&mut self) {
        _ = self.process.kill();
        self.process.wait().unwrap();
    }
}
