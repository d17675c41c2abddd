//! Replies, written straight into the client's buffer.

use std::cell::Cell;
use std::ffi::{CStr, CString};

use cacheguard_core::error::{Error, Result};
use redis_module::raw::RedisModuleCtx;

use super::{Ctx, catch_panic};

pub const INTERNAL_ERROR: Error = Error::exact("ERR cacheguard failed; the server's log has the cause");

/// Writes one command's reply. A client matches replies to commands by their order, so one element too many
/// or too few would give it the wrong data from then on.
pub struct Replier<'a> {
    ctx: &'a Ctx,
    /// The elements that the client still expects.
    owed: Cell<isize>,
}

impl<'a> Replier<'a> {
    /// Runs `body`, and sees that the client gets exactly one whole reply, even after an error or a panic.
    #[inline]
    pub(super) fn exactly_once(ctx: &'a Ctx, body: impl FnOnce(&Self) -> Result<()>) {
        let reply = Self { ctx, owed: Cell::new(1) };
        let outcome = catch_panic(|| body(&reply));
        if reply.owed.get() > 0 {
            reply.complete_with(outcome.and_then(Result::err).unwrap_or(INTERNAL_ERROR));
        }
    }

    #[cold]
    fn complete_with(&self, error: Error) {
        catch_panic(|| (0..self.owed.get()).for_each(|_| self.error(&error)));
    }

    /// Counts one element, inside which `elements` more will follow, and gives the context to write it with.
    #[inline]
    pub(super) fn next(&self, elements: usize) -> *mut RedisModuleCtx {
        self.owed.set(self.owed.get() - 1 + elements as isize);
        self.ctx.0
    }

    #[inline]
    pub fn array(&self, length: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithArray)(self.next(length), length as _) };
    }

    pub fn map(&self, pairs: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithMap)(self.next(2 * pairs), pairs as _) };
    }

    #[inline]
    pub fn bulk(&self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        // SAFETY: the context is live, and the server copies the bytes.
        unsafe { api!(RedisModule_ReplyWithStringBuffer)(self.next(0), bytes.as_ptr().cast(), bytes.len()) };
    }

    #[inline]
    pub fn integer(&self, number: i64) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.next(0), number) };
    }

    /// `1` or `0` in RESP2.
    #[inline]
    pub fn bool(&self, truth: bool) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithBool)(self.next(0), truth.into()) };
    }

    #[inline]
    pub fn nil(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithNull)(self.next(0)) };
    }

    pub fn simple(&self, text: &CStr) {
        // SAFETY: the context is live, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.next(0), text.as_ptr()) };
    }

    pub fn ok(&self) {
        self.simple(c"OK");
    }

    pub fn double(&self, number: f64) {
        if !self.speaks_resp3() {
            // The same bulk string as the server's, but Redis 7.0 would print 99.9 as 99.900000000000006.
            return self.bulk(number.to_string());
        }
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithDouble)(self.next(0), number) };
    }

    #[inline]
    pub fn optional_bulk(&self, bytes: Option<impl AsRef<[u8]>>) {
        bytes.map_or_else(|| self.nil(), |bytes| self.bulk(bytes));
    }

    pub fn optional_integer(&self, number: Option<i64>) {
        number.map_or_else(|| self.nil(), |number| self.integer(number));
    }

    #[cold]
    pub fn error(&self, error: &Error) {
        let text = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR unprintable error".into());
        // SAFETY: the context is live, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithError)(self.next(0), text.as_ptr()) };
    }

    pub fn speaks_resp3(&self) -> bool {
        self.ctx.flags().speaks_resp3()
    }
}
