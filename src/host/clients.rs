//! What the server knows of a connection. Much of it only `CLIENT LIST` tells, and is unknown if that was renamed.

use cacheguard_core::syntax::values;
use redis_module::raw;

use super::checks::take_text;
use super::{Ctx, InServer, OK, OwnedStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub u64);

fn field<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    line.split(|byte| *byte == b' ').find_map(|field| field.strip_prefix(name)?.strip_prefix(b"="))
}

pub struct Session {
    pub db: i32,
    pub in_transaction: bool,
}

impl ClientId {
    /// `None` if it has gone, or never had a connection.
    pub fn session(self, _: &InServer) -> Option<Session> {
        // SAFETY: the struct holds only numbers, and the server fills the version of it that is named.
        unsafe {
            let mut info = raw::RedisModuleClientInfoV1 { version: 1, ..std::mem::zeroed() };
            (api!(RedisModule_GetClientInfoById)((&raw mut info).cast(), self.0) == OK).then(|| Session {
                db: info.db.into(),
                in_transaction: info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_MULTI) != 0,
            })
        }
    }
}

impl InServer {
    pub fn has_clients(&self) -> bool {
        Ctx::detached(self).figures(c"clients", [c"connected_clients"]) != [0]
    }
}

impl Ctx {
    pub(super) fn client_id(&self) -> ClientId {
        // SAFETY: the context is live.
        ClientId(unsafe { api!(RedisModule_GetClientId)(self.0) })
    }

    /// A line for each of them that is still connected.
    fn list_clients(&self, ids: &[ClientId]) -> Option<Vec<u8>> {
        let ids: Vec<_> = ids.iter().map(|id| OwnedStr::new(id.0.to_string().as_bytes())).collect();
        let strings: Vec<_> = ids.iter().map(|id| id.raw()).collect();
        // SAFETY: the format takes the two C strings and the vector that follow it.
        unsafe {
            let (call, list, by_id) = (api!(RedisModule_Call), c"LIST".as_ptr(), c"ID".as_ptr());
            take_text(call(
                self.0,
                c"CLIENT".as_ptr(),
                c"ccv".as_ptr(),
                list,
                by_id,
                strings.as_ptr(),
                strings.len(),
            ))
        }
    }

    /// Whether the server has seen this client's connection close, and will drop what is sent to it.
    pub(super) fn client_is_closing(&self) -> bool {
        let line = self.list_clients(&[self.client_id()]).unwrap_or_default();
        field(&line, b"flags").is_some_and(|flags| flags.contains(&b'A'))
    }

    /// How many clients are between `MULTI` and `EXEC`. It looks at every client.
    pub fn count_transactions(&self) -> Option<usize> {
        // SAFETY: the format takes the one C string that follows it.
        let lines = unsafe {
            take_text(api!(RedisModule_Call)(self.0, c"CLIENT".as_ptr(), c"c".as_ptr(), c"LIST".as_ptr()))
        };
        let is_open = |line: &&[u8]| field(line, b"flags").is_some_and(|flags| flags.contains(&b'x'));
        Some(lines?.split(|byte| *byte == b'\n').filter(is_open).count())
    }

    /// Those of `ids`, which is not empty, that may still have replies waiting in the server's memory.
    pub fn clients_with_unsent_replies(&self, ids: &[ClientId]) -> Vec<ClientId> {
        let Some(lines) = self.list_clients(ids) else { return ids.into() };
        let unsent = lines.split(|byte| *byte == b'\n').filter(|line| field(line, b"oll") != Some(b"0"));
        unsent.filter_map(|line| values::parse(field(line, b"id")?).map(ClientId)).collect()
    }
}
