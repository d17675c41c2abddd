use redis::{Connection, RedisResult};

use super::{PATIENCE, Read, Reply, wait_until};

/// Commands given as text are split at spaces; [`Client::call`] takes any bytes.
pub struct Client(Connection);

fn packed(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut command = redis::Cmd::new();
    for word in words {
        command.arg(word.as_ref());
    }
    command.get_packed_command()
}

fn packed_text(command: &str) -> Vec<u8> {
    packed(&command.split_whitespace().collect::<Vec<_>>())
}

impl Client {
    pub fn connect(port: u16, protocol: u8) -> Self {
        let address = format!("redis://127.0.0.1:{port}/?protocol={protocol}");
        let connection = redis::Client::open(address).unwrap().get_connection().unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(connection)
    }

    pub fn send(&mut self, command: &str) {
        self.send_all([command]);
    }

    /// In one write, so that the server runs them in one turn of its event loop.
    pub fn send_all(&mut self, commands: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
        let commands: Vec<_> = commands.into_iter().map(|command| packed_text(command.as_ref())).collect();
        if !commands.is_empty() {
            self.0.send_packed_command(&commands.concat()).unwrap();
        }
        commands.len()
    }

    /// Fails only if the connection does: an error reply is a reply.
    pub fn try_receive(&mut self) -> RedisResult<Reply> {
        self.0.recv_response().map(Reply)
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        self.try_receive().expect("no reply came")
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Reply {
        self.send(command);
        self.receive()
    }

    #[track_caller]
    pub fn call(&mut self, words: &[&[u8]]) -> Reply {
        self.0.send_packed_command(&packed(words)).unwrap();
        self.receive()
    }

    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Reply> {
        (0..self.send_all(commands)).map(|_| self.receive()).collect()
    }

    /// A pipeline in which no command may fail.
    #[track_caller]
    pub fn must_all(&mut self, commands: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Reply> {
        let commands: Vec<_> = commands.into_iter().collect();
        let replies = self.pipeline(&commands);
        for (command, reply) in commands.iter().zip(&replies) {
            assert!(!reply.is_error(), "{}: {reply}", command.as_ref());
        }
        replies
    }

    /// Runs commands separated by `;`, none of which may fail, and returns the last reply.
    #[track_caller]
    pub fn must(&mut self, commands: &str) -> Reply {
        self.must_all(commands.split(';')).pop().unwrap()
    }

    /// The reply with `plain-commands no`, which tells of an entry's key itself. No other client meets that setting.
    #[track_caller]
    pub fn run_on_key(&mut self, command: &str) -> Reply {
        const SETTING: &str = "cacheguard.plain-commands";
        if !self.run(&format!("CONFIG GET {SETTING}")).to_string().contains("yes") {
            return self.run(command);
        }
        let commands = format!("MULTI; CONFIG SET {SETTING} no; {command}; CONFIG SET {SETTING} yes; EXEC");
        self.must(&commands).list().remove(1)
    }

    /// `expected` is the reply as [`Reply::shown`] gives it, such as `[hit, v, nil, -1]`.
    #[track_caller]
    pub fn expect(&mut self, command: &str, expected: &str) {
        assert_eq!(self.run(command).shown(), expected, "{command}");
    }

    #[track_caller]
    pub fn expect_error(&mut self, command: &str, part: &str) {
        let reply = self.run(command);
        assert!(reply.is_error() && reply.to_string().contains(part), "{command}: {reply} lacks {part:?}");
    }

    /// A blocked client gets an error or loses its connection, and doesn't hang.
    pub fn expect_to_be_sent_away(&mut self) {
        match self.try_receive() {
            Ok(reply) => assert!(reply.is_error(), "a waiter got {reply}"),
            Err(error) => assert!(!error.is_timeout(), "a waiter hangs"),
        }
    }

    /// `CACHE.GETORMARK` with these arguments.
    #[track_caller]
    pub fn read(&mut self, arguments: &str) -> Read {
        self.run(&format!("CACHE.GETORMARK {arguments}")).read()
    }

    /// The token of a read that must be granted a lease or a refresh.
    #[track_caller]
    pub fn lease(&mut self, arguments: &str) -> String {
        let read = self.read(arguments);
        read.token.unwrap_or_else(|| panic!("{arguments} got {}, not a lease", read.status))
    }

    pub fn id(&mut self) -> i64 {
        self.run("CLIENT ID").int()
    }

    pub fn digest(&mut self) -> String {
        self.run("DEBUG DIGEST").text()
    }

    /// A figure of `CACHE.STATS`.
    #[track_caller]
    pub fn stat(&mut self, name: &str) -> i64 {
        self.run("CACHE.STATS").field(name).int()
    }

    #[track_caller]
    pub fn wait_for_stat(&mut self, name: &str, wanted: i64) {
        wait_until(&format!("{name} is {wanted}"), || self.stat(name) == wanted);
    }

    /// Waits until `CACHE.INSPECT` gives this state.
    #[track_caller]
    pub fn wait_for_state(&mut self, key: &str, state: &str) {
        let inspect = format!("CACHE.INSPECT {key}");
        wait_until(&format!("{key} is {state}"), || self.run(&inspect).field("state").text() == state);
    }

    /// A field of `INFO`, or the empty string.
    pub fn info(&mut self, name: &str) -> String {
        let (info, label) = (self.run("INFO").text(), format!("{name}:"));
        info.lines().find_map(|line| line.strip_prefix(&label)).unwrap_or_default().into()
    }

    #[track_caller]
    pub fn info_number(&mut self, name: &str) -> i64 {
        self.info(name).parse().unwrap()
    }

    /// The server's clock.
    pub fn now_ms(&mut self) -> i64 {
        self.run("TIME").time_in_ms()
    }

    /// Waits until the server's clock has advanced by more than this.
    pub fn let_pass(&mut self, ms: i64) {
        let end = self.now_ms() + ms;
        wait_until("the time has passed", || self.now_ms() > end);
    }

    pub fn is_valkey(&mut self) -> bool {
        !self.info("valkey_version").is_empty()
    }

    /// Major and minor. Valkey calls itself 7.2.
    pub fn version(&mut self) -> (u32, u32) {
        let parts: Vec<_> = self.info("redis_version").split('.').map(|part| part.parse().unwrap()).collect();
        (parts[0], parts[1])
    }

    pub fn rewrite_aof(&mut self) {
        let is_idle = |client: &mut Self| {
            ["aof_rewrite_in_progress", "aof_rewrite_scheduled"].iter().all(|name| client.info(name) == "0")
        };
        wait_until("no rewrite is running", || is_idle(self));
        self.must("BGREWRITEAOF");
        wait_until("the rewrite ends", || is_idle(self));
        assert_eq!(self.info("aof_last_bgrewrite_status"), "ok");
    }
}
