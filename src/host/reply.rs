//! Replies, written straight into the client's buffer.

use std::ffi::{CStr, CString};

use super::Ctx;
use crate::domain::error::Error;

impl Ctx {
    #[inline]
    pub fn reply_array(&self, length: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithArray)(self.0, length as _) };
    }

    pub fn reply_map(&self, pairs: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithMap)(self.0, pairs as _) };
    }

    #[inline]
    pub fn reply_bulk(&self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        // SAFETY: the context is live, and the server copies the bytes.
        unsafe { api!(RedisModule_ReplyWithStringBuffer)(self.0, bytes.as_ptr().cast(), bytes.len()) };
    }

    #[inline]
    pub fn reply_integer(&self, number: i64) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.0, number) };
    }

    /// `1` or `0` in RESP2.
    #[inline]
    pub fn reply_bool(&self, truth: bool) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithBool)(self.0, truth.into()) };
    }

    #[inline]
    pub fn reply_nil(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithNull)(self.0) };
    }

    pub fn reply_simple(&self, text: &CStr) {
        // SAFETY: the context is live, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.0, text.as_ptr()) };
    }

    pub fn reply_ok(&self) {
        self.reply_simple(c"OK");
    }

    pub fn reply_double(&self, number: f64) {
        if !self.speaks_resp3() {
            // The same bulk string as the server's, but Redis 7.0 would print 99.9 as 99.900000000000006.
            return self.reply_bulk(number.to_string());
        }
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithDouble)(self.0, number) };
    }

    #[inline]
    pub fn reply_optional_bulk(&self, bytes: Option<impl AsRef<[u8]>>) {
        bytes.map_or_else(|| self.reply_nil(), |bytes| self.reply_bulk(bytes));
    }

    pub fn reply_optional_integer(&self, number: Option<i64>) {
        number.map_or_else(|| self.reply_nil(), |number| self.reply_integer(number));
    }

    #[cold]
    pub fn reply_error(&self, error: &Error) {
        let text = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR unprintable error".into());
        // SAFETY: the context is live, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithError)(self.0, text.as_ptr()) };
    }

    pub fn speaks_resp3(&self) -> bool {
        self.flags().speaks_resp3()
    }
}
