//! The server's strings.

use std::ops::Deref;
use std::ptr::{NonNull, null_mut};

use redis_module::raw::RedisModuleString;

/// Only ever seen behind a reference, which keeps the server's string alive.
#[repr(transparent)]
pub struct Str(NonNull<RedisModuleString>);

impl Str {
    /// # Safety
    /// `pointer` is a string that stays alive while the result is in use.
    pub(super) unsafe fn borrowed(pointer: *const RedisModuleString) -> Option<Self> {
        NonNull::new(pointer.cast_mut()).map(Self)
    }

    /// # Safety
    /// `strings` points to `count` strings, at least one, that stay alive for `'a`.
    #[inline]
    pub(super) unsafe fn slice<'a>(strings: *mut *mut RedisModuleString, count: i32) -> &'a [Self] {
        // SAFETY: `Str` has the layout of a pointer; the caller promises the rest.
        unsafe { std::slice::from_raw_parts(strings.cast(), count as usize) }
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut RedisModuleString {
        self.0.as_ptr()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let mut length = 0;
        // SAFETY: the string is alive, and the server returns its buffer, which is never null.
        unsafe {
            let start = api!(RedisModule_StringPtrLen)(self.raw(), &mut length);
            std::slice::from_raw_parts(start.cast(), length)
        }
    }
}

impl AsRef<[u8]> for Str {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

pub struct OwnedStr(Str);

impl OwnedStr {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes, and ends the process rather than return null.
        unsafe {
            let string = api!(RedisModule_CreateString)(null_mut(), bytes.as_ptr().cast(), bytes.len());
            Self(Str(NonNull::new_unchecked(string)))
        }
    }

    /// For the server to free.
    pub(super) fn into_raw(self) -> *mut RedisModuleString {
        std::mem::ManuallyDrop::new(self).raw()
    }
}

impl Deref for OwnedStr {
    type Target = Str;

    fn deref(&self) -> &Str {
        &self.0
    }
}

impl Drop for OwnedStr {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that `new` made.
        unsafe { api!(RedisModule_FreeString)(null_mut(), self.raw()) }
    }
}
