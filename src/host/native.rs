//! Runs one of the server's own commands for the caller.

use std::ffi::{CStr, c_int};
use std::io;
use std::marker::PhantomData;

use cacheguard_core::plain::view::Reported;
use redis_module::raw::{self, RedisModuleCallReply};

use super::{Keyspace, Replier, Str};

/// Why the server didn't run it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Forbidden,
    /// Its slot is moving, and one of its keys is not here.
    KeyMoved,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replicated {
    Yes,
    No,
}

/// It is freed before the command that asked for it returns.
pub struct NativeReply<'c>(*mut RedisModuleCallReply, PhantomData<&'c ()>);

impl<'c> Keyspace<'c> {
    /// Under the caller's ACL, and in the caller's protocol.
    pub fn run_natively(
        &mut self,
        command: &CStr,
        arguments: &[Str],
        replicated: Replicated,
    ) -> Result<NativeReply<'c>, Refusal> {
        let formats = if replicated == Replicated::Yes { [c"C0!v", c"0!v"] } else { [c"C0v", c"0v"] };
        for format in formats {
            // SAFETY: the format takes the vector that follows it. No key is open, since `self` is borrowed.
            let reply = unsafe {
                let call = api!(RedisModule_Call);
                call(self.ctx().0, command.as_ptr(), format.as_ptr(), arguments.as_ptr(), arguments.len())
            };
            if !reply.is_null() {
                return Ok(NativeReply(reply, PhantomData));
            }
            match io::Error::last_os_error().raw_os_error() {
                // The caller has no user, as a primary or another module hasn't.
                Some(libc::ENOTSUP) => {}
                Some(libc::EACCES) => return Err(Refusal::Forbidden),
                Some(libc::EPERM) => return Err(Refusal::KeyMoved),
                _ => break,
            }
        }
        Err(Refusal::Other)
    }
}

impl NativeReply<'_> {
    fn kind(&self) -> c_int {
        // SAFETY: the reply is live.
        unsafe { api!(RedisModule_CallReplyType)(self.0) }
    }

    pub fn is_error(&self) -> bool {
        self.kind() == raw::REDISMODULE_REPLY_ERROR as c_int
    }

    pub fn reported(&self) -> Reported {
        let mut length = 0;
        // SAFETY: the reply is live, and the server returns its own text of that length.
        unsafe {
            if self.kind() == raw::REDISMODULE_REPLY_INTEGER as c_int {
                return Reported::Integer(api!(RedisModule_CallReplyInteger)(self.0));
            }
            let start = api!(RedisModule_CallReplyProto)(self.0, &mut length);
            let is_ok = std::slice::from_raw_parts(start.cast::<u8>(), length) == b"+OK\r\n";
            if is_ok { Reported::Ok } else { Reported::Other }
        }
    }

    pub fn pass_on(&self, to: &Replier) {
        // SAFETY: the reply is live and whole, and in the client's protocol.
        unsafe { api!(RedisModule_ReplyWithCallReply)(to.next(0), self.0) };
    }

    /// Sends nil if it has no such element.
    pub fn pass_on_element(&self, index: usize, to: &Replier) {
        // SAFETY: the reply is live, and owns its elements.
        unsafe {
            match api!(RedisModule_CallReplyArrayElement)(self.0, index) {
                element if element.is_null() => to.nil(),
                element => _ = api!(RedisModule_ReplyWithCallReply)(to.next(0), element),
            }
        }
    }
}

impl Drop for NativeReply<'_> {
    fn drop(&mut self) {
        // SAFETY: the reply is not used again.
        unsafe { api!(RedisModule_FreeCallReply)(self.0) }
    }
}
