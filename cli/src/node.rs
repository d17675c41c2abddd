//! A connection to one server.

pub use cacheguard_follow::cache::Words;
use redis::{RedisError, RedisResult, Value};

use crate::address::Address;
use crate::connection::Connection;
use crate::login::{Credentials, Login};
use crate::reply::{self, Answer, Fields};
use crate::text::shown;

pub fn words(command: &str) -> Words {
    command.split(' ').map(Vec::from).collect()
}

pub fn with(command: &str, last: &[u8]) -> Words {
    [words(command), vec![last.into()]].concat()
}

fn reason(error: RedisError) -> String {
    match error.is_timeout() {
        true => "it did not answer in time".into(),
        false => shown(error.to_string().as_bytes()),
    }
}

pub struct Node {
    connection: Connection,
    /// Once a reply is missed, the later ones would be taken for other commands'.
    failure: Option<String>,
    /// `INFO`, as of the last [`Self::refresh`].
    pub info: Fields,
}

impl Node {
    pub fn open(login: &Login, address: &Address) -> Answer<Self> {
        if address.is_lost() {
            return Err("the cluster has lost its address, where another node now answers".into());
        }
        let connection = login.connect(address).map_err(|error| reason(error.into()))?;
        let mut node = Self { connection, failure: None, info: Fields::default() };
        let Err(refusal) = node.log_in(&login.credentials) else { return Ok(node) };
        // A Sentinel has a password of its own, or none.
        match node.log_in(&login.sentinel_credentials) {
            Ok(()) if node.is_sentinel() => Ok(node),
            Err(second) if second.starts_with("WRONGPASS") => {
                Err(format!("{refusal}. If it is a Sentinel, CACHEGUARD_SENTINEL_PASSWORD is wrong"))
            }
            _ => Err(refusal),
        }
    }

    fn log_in(&mut self, credentials: &Option<Credentials>) -> Answer<()> {
        if let Some(Credentials { user, password }) = credentials {
            let given = ["AUTH"].into_iter().chain(user.as_deref()).chain([password.as_str()]);
            // Only its code is kept, since an error can quote the command.
            if let Err(refusal) = self.ask_all(&[given.map(Vec::from).collect()])?.remove(0) {
                return Err(if refusal.starts_with("WRONGPASS") {
                    "WRONGPASS: the user or the password is wrong".into()
                } else if refusal.contains("max number of clients") {
                    "it has reached maxclients".into()
                } else if refusal.starts_with("DENIED") {
                    "DENIED: it is in protected mode".into()
                } else {
                    "it refused AUTH, perhaps because it has no password".into()
                });
            }
        }
        self.refresh().map_err(|refusal| match refusal.starts_with("NOAUTH") {
            true => "NOAUTH: it needs a password, in CACHEGUARD_PASSWORD or in the URL".into(),
            false => refusal,
        })
    }

    pub fn refresh(&mut self) -> Answer<()> {
        self.info = Fields::of_info(&self.ask(words("INFO"))?);
        Ok(())
    }

    /// Fails only if the connection does. Each command has its reply, or the server's error.
    pub fn ask_all(&mut self, commands: &[Words]) -> Answer<Vec<Answer<Value>>> {
        self.send(commands)?;
        self.receive(commands.len())
    }

    pub fn send<'a>(&mut self, commands: impl IntoIterator<Item = &'a Words>) -> Answer<()> {
        let (mut packed, mut one) = (Vec::new(), redis::Cmd::new());
        for command in commands {
            one.clear();
            one.arg(command).write_packed_command(&mut packed);
        }
        self.unless_failed(|connection| if packed.is_empty() { Ok(()) } else { connection.send(&packed) })
    }

    pub fn receive(&mut self, count: usize) -> Answer<Vec<Answer<Value>>> {
        self.unless_failed(|connection| {
            (0..count).map(|_| connection.receive().map(reply::checked)).collect()
        })
    }

    fn unless_failed<T>(&mut self, work: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Answer<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        work(&mut self.connection).map_err(|error| self.failure.insert(reason(error)).clone())
    }

    pub fn ask(&mut self, command: Words) -> Answer<Value> {
        self.ask_all(&[command])?.remove(0)
    }

    /// Those that have keys.
    pub fn databases(&self) -> Vec<u32> {
        self.info.0.keys().filter_map(|name| name.strip_prefix("db")?.parse().ok()).collect()
    }

    pub fn mode(&self) -> &str {
        self.info.0.get("redis_mode").map_or(self.info.get("server_mode"), String::as_str)
    }

    pub fn is_sentinel(&self) -> bool {
        self.mode() == "sentinel"
    }

    pub fn is_primary(&self) -> bool {
        self.info.get("role") == "master"
    }

    /// None without the module.
    pub fn module_version(&self) -> Option<u32> {
        reply::part(self.info.get("module:name=cacheguard"), "ver")?.parse().ok()
    }

    pub fn require_module(&self) -> Answer<()> {
        self.module_version().map(drop).ok_or_else(|| "the cacheguard module is not loaded".into())
    }
}
