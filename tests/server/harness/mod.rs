//! Throwaway servers on loopback, and clients for them.
//!
//! `REDIS_SERVER` names the server to test, and `CACHEGUARD_LIB` a library to load instead of the release
//! build. `CACHEGUARD_TOOL` does the same for the tool.

mod chance;
mod client;
mod cluster;
mod copies;
mod database;
mod ports;
mod programs;
mod reply;
mod sentinel;
mod server;

use std::time::{Duration, Instant};

pub use chance::{Chance, soak};
pub use client::Client;
pub use cluster::{Cluster, Shard};
pub use database::{Database, Engine, Sql};
pub use ports::free_port;
pub use programs::{builder, library, panicking_library, project_dir, redis_cli, released_libraries, tool};
pub use reply::{Read, Reply};
pub use sentinel::Sentinel;
pub use server::Server;

/// Far longer than anything takes on a busy machine: running out of it means a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, look)
}

#[track_caller]
pub fn wait_within<T>(patience: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < patience, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
