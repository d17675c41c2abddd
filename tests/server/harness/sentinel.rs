use std::fs;
use std::process::{Child, Command, Stdio};

use redis::sentinel::{SentinelClient, SentinelServerType};
use tempfile::TempDir;

use super::ports::free_port;
use super::programs::redis_server;
use super::{Client, Server, wait_until};

/// A Sentinel that is a quorum by itself. Dropping it ends the process.
pub struct Sentinel {
    pub port: u16,
    dir: TempDir,
    process: Child,
}

impl Sentinel {
    /// Returns once it knows of a replica. It leaves the primary be, however slow, until [`Self::be_strict`].
    pub fn watching(primary: &Server) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let config = format!(
            "port {port}\nbind 127.0.0.1\nlogfile log\nsentinel monitor main 127.0.0.1 {} 1
             sentinel down-after-milliseconds main 600000\nsentinel failover-timeout main 5000\n",
            primary.port
        );
        fs::write(dir.path().join("sentinel.conf"), config).unwrap();
        let mut command = Command::new(redis_server());
        command.args(["sentinel.conf", "--sentinel"]).current_dir(dir.path()).stdout(Stdio::null());
        let sentinel = Self { port, process: command.spawn().unwrap(), dir };
        wait_until("the sentinel finds the replica", || sentinel.log().contains("+slave"));
        let mut client = Client::connect(port, 2);
        wait_until("the sentinel has heard from the replica", || {
            client.run("SENTINEL REPLICAS main").list()[0].field("master-link-status").text() == "ok"
        });
        sentinel
    }

    pub fn be_strict(&self) {
        Client::connect(self.port, 2).must("SENTINEL SET main down-after-milliseconds 1000");
    }

    /// The port of the primary that a Sentinel client finds, if it finds one.
    pub fn primary_port(&self) -> Option<u16> {
        let sentinels = vec![format!("redis://127.0.0.1:{}", self.port)];
        let service = String::from("main");
        let client = SentinelClient::build(sentinels, service, None, SentinelServerType::Master);
        let mut connection = client.unwrap().get_connection().ok()?;
        redis::cmd("INFO").query::<redis::InfoDict>(&mut connection).ok()?.get("tcp_port")
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        _ = self.process.kill();
        self.process.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("--- log of the sentinel ---\n{}", self.log());
        }
    }
}
