use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tempfile::TempDir;

use super::ports::free_port;
use super::programs::{library, redis_server};
use super::{Client, wait_for, wait_until};

const BASE_CONFIG: &str = "bind 127.0.0.1
save \"\"
enable-debug-command yes
repl-diskless-sync-delay 0
tcp-backlog 4096
";

/// A server in a directory of its own. Dropping it ends the process, and fails the test if it crashed.
pub struct Server {
    pub port: u16,
    /// What the next start runs.
    pub program: PathBuf,
    /// A library to put in front of the C library, at the next start.
    pub preload: Option<PathBuf>,
    dir: TempDir,
    process: Option<Child>,
    next_speaks_resp3: AtomicBool,
}

impl Server {
    pub fn start() -> Self {
        Self::with("")
    }

    /// With the module, and these lines of `redis.conf`.
    pub fn with(config: &str) -> Self {
        Self::loading(library(), config)
    }

    /// As [`Self::with`], where only an event or a deadline wakes a waiter. A missing wake-up is then a hang.
    pub fn unswept(config: &str) -> Self {
        Self::with(&format!("cacheguard.sweep-ms 86400000\n{config}"))
    }

    /// With another build of the module.
    pub fn loading(library: &Path, config: &str) -> Self {
        Self::stopped(&format!("loadmodule {library:?}\n{config}")).started()
    }

    /// Not yet started, and without the module unless `config` loads it.
    pub fn stopped(config: &str) -> Self {
        rlimit::increase_nofile_limit(20_000).unwrap();
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let server = Self {
            port,
            program: redis_server(),
            preload: None,
            dir,
            process: None,
            next_speaks_resp3: false.into(),
        };
        server.configure(config);
        server
    }

    /// Replaces `redis.conf`, for the next start.
    pub fn configure(&self, config: &str) {
        fs::write(self.path("redis.conf"), format!("port {}\n{BASE_CONFIG}{config}\n", self.port)).unwrap();
    }

    pub fn started(mut self) -> Self {
        self.restart();
        self
    }

    /// As after `kill -9`, if it was running.
    pub fn restart(&mut self) {
        self.try_restart().unwrap_or_else(|log| panic!("the server didn't start:\n{log}"));
    }

    /// Fails with the log if the server gives up.
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.kill();
        self.check_log();
        let log = File::create(self.path("log")).unwrap();
        let mut command = Command::new(&self.program);
        command.arg(self.path("redis.conf")).current_dir(self.dir.path());
        command.envs(self.preload.iter().map(|library| ("LD_PRELOAD", library)));
        self.process = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        // By the log, so that we never talk to some other process that has the port.
        wait_for("the server starts or gives up", || match self.is_running() {
            true => self.log().contains("eady to accept connections").then_some(Ok(())),
            false => Some(Err(self.log())),
        })
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_none())
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            process.wait().unwrap();
        }
    }

    /// `STOP` makes it go silent, and `CONT` brings it back.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into()
    }

    fn check_log(&self) {
        let log = self.log();
        let faults = ["BUG REPORT", "panicked at", "== CRITICAL =="];
        let is_fault =
            |line: &str| faults.iter().any(|fault| line.contains(fault)) && !line.contains("on request");
        assert!(!log.lines().any(is_fault), "the server's log shows a fault:\n{log}");
    }

    /// Speaks RESP2 and RESP3 by turns, so that every test with several clients covers both.
    pub fn client(&self) -> Client {
        self.client_speaking(if self.next_speaks_resp3.fetch_not(Relaxed) { 3 } else { 2 })
    }

    pub fn client_speaking(&self, protocol: u8) -> Client {
        Client::connect(self.port, protocol)
    }

    /// A client whose command is blocked in the server by the time this returns.
    pub fn waiter(&self, command: &str) -> Client {
        self.blocked(self.client(), command)
    }

    /// A client whose command the server has run or blocked. For a `BLOCK` that may end before it is seen.
    pub fn sender(&self, command: &str) -> Client {
        let mut client = self.client();
        client.send_all(["PING", command]);
        client.receive();
        client
    }

    /// As [`Self::waiter`] for many, which arrive in no certain order.
    pub fn waiters(&self, commands: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Client> {
        let mut observer = self.client_speaking(2);
        let before = observer.info_number("blocked_clients");
        let start = |command| {
            let mut client = self.client_speaking(2);
            client.send_all([command]);
            client
        };
        let clients: Vec<_> = commands.into_iter().map(start).collect();
        wait_until("all block", || observer.info_number("blocked_clients") == before + clients.len() as i64);
        clients
    }

    pub fn blocked(&self, mut client: Client, command: &str) -> Client {
        let (id, mut observer) = (client.id(), self.client_speaking(2));
        client.send(command);
        let listing = format!("CLIENT LIST ID {id}");
        wait_until(&format!("{command} blocks"), || observer.run(&listing).text().contains(" flags=b"));
        client
    }

    /// A replica with the module and these lines of `redis.conf`, once it follows this server's stream.
    pub fn replica(&self, config: &str) -> Self {
        self.replica_loading(library(), config)
    }

    pub fn replica_loading(&self, library: &Path, config: &str) -> Self {
        let replica = Self::loading(library, &format!("replicaof 127.0.0.1 {}\n{config}", self.port));
        self.wait_for_replica(&replica);
        replica
    }

    /// Waits until the replica has applied all that this server has done so far.
    pub fn wait_for_replica(&self, replica: &Self) {
        let (mut own, mut theirs) = (self.client_speaking(2), replica.client_speaking(2));
        wait_until("the replica is linked", || theirs.info("master_link_status") == "up");
        // A primary holds back its stream until the replica first reports, and this makes it report.
        own.run("PUBLISH replica-marker x");
        own.run("WAIT 1 1");
        let offset = own.info_number("master_repl_offset");
        wait_until("the replica catches up", || theirs.info_number("slave_repl_offset") >= offset);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A leak checker reports only on a clean exit.
        if std::env::var_os("CLEAN_SHUTDOWN").is_some() && self.is_running() {
            self.client_speaking(2).send("SHUTDOWN NOSAVE NOW FORCE");
            wait_until("the server exits", || !self.is_running());
        }
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- log of the server on port {} ---\n{}", self.port, self.log());
        } else {
            self.check_log();
        }
    }
}
