use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
const FIRST: u32 = 12_000;
const COUNT: u32 = 20_000;

pub fn free_port() -> u16 {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id() % 97 * (COUNT / 97);
    let candidates =
        std::iter::repeat_with(|| (FIRST + (start + ISSUED.fetch_add(1, Relaxed)) % COUNT) as u16);
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    candidates.take(COUNT as usize).find(is_free).expect("no port is free")
}
