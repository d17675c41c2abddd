//! The callbacks of a module type, from a safe description of it.

use std::alloc::Layout;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use cacheguard_core::error::{FormatError, Result, invalid};
use cacheguard_core::relocation::Relocator;
use redis_module::raw::{self, RedisModuleDigest, RedisModuleIO, RedisModuleKeyOptCtx, RedisModuleString};

use super::defrag::Defrag;
use super::{Ctx, InServer, Str, catch_panic, events, server};

/// The version that the server writes in front of every value of a type: that it is a series of byte strings,
/// the first of which has the value's own format version. Raising it would make every key unreadable to an
/// earlier release, whatever options it used.
const ENVELOPE_VERSION: u8 = 1;

/// `Send`, because the server may free a value on another thread.
pub(super) trait DataType: Sized + Send {
    /// Nine characters, and part of the stored format.
    const NAME: &CStr;

    fn registration() -> &'static Registration;
    /// The value as a series of byte strings, for the RDB and the digest.
    fn save(&self, server: &InServer, out: &mut impl FnMut(&[u8]));
    fn load(input: &Rdb, place: &Place) -> Result<Self, FormatError>;
    /// Commands that rebuild the value: each a name, and the arguments that follow the key.
    fn rewrite(&self, server: &InServer, emit: &mut impl FnMut(&CStr, &[&[u8]]));
    fn heap_bytes(&self) -> usize;
    fn copy_to(&self, place: &Place) -> Option<Self>;
    fn relocate(&mut self, relocator: &impl Relocator);

    /// What the server keeps. Unless a type has its own form for these four, that is a box.
    fn into_raw(self) -> *mut c_void {
        Box::into_raw(Box::new(self)).cast()
    }

    /// # Safety
    /// `raw` came from [`Self::into_raw`], and is not used again.
    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: it is that box.
        *unsafe { Box::from_raw(raw.cast()) }
    }

    /// # Safety
    /// `raw` came from [`Self::into_raw`], and nothing changes or frees it meanwhile.
    unsafe fn lend<R>(raw: *mut c_void, body: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: it is that box.
        body(unsafe { &*raw.cast() })
    }

    /// Returns what the server is to keep instead.
    ///
    /// # Safety
    /// As [`Self::from_raw`].
    unsafe fn relocate_raw(raw: *mut c_void, defrag: &Defrag) -> *mut c_void {
        // SAFETY: it is that box, which stays whole wherever it is.
        unsafe {
            (*raw.cast::<Self>()).relocate(defrag);
            defrag.moved(raw, Layout::new::<Self>())
        }
    }

    /// It is new, and about to be given to this key.
    ///
    /// # Safety
    /// `raw` came from [`Self::into_raw`], and is not lent. The same holds for the next three.
    unsafe fn on_link(_raw: *mut c_void, _: &InServer, _key: &[u8]) {}

    /// It has taken the place of another in its key, of which the server tells nothing.
    unsafe fn on_replace(_new: *mut c_void, _old: *mut c_void) {}

    /// Its key no longer holds it. It is freed next, unless `RENAME` or `MOVE` gives it to another.
    unsafe fn on_unlink(_raw: *mut c_void, _: &Place) {}

    /// Perhaps on another thread.
    unsafe fn on_free(_raw: *mut c_void) {}

    /// What the server is to keep under this key.
    fn into_linked(self, server: &InServer, key: &[u8]) -> *mut c_void {
        let raw = self.into_raw();
        // SAFETY: it has just been made.
        unsafe { Self::on_link(raw, server, key) };
        raw
    }
}

/// The key that a value is for, or has been in.
pub(super) struct Place<'a> {
    pub server: &'a InServer,
    pub db: i32,
    /// `None` if another module reads the value for itself.
    pub key: Option<Str>,
}

impl Place<'_> {
    pub fn name(&self) -> &[u8] {
        self.key.as_ref().map_or(&[], Str::bytes)
    }

    fn link<T: DataType>(&self, value: T) -> *mut c_void {
        value.into_linked(self.server, self.name())
    }
}

pub(super) struct Registration(AtomicPtr<raw::RedisModuleType>);

impl Registration {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub fn get(&self) -> *mut raw::RedisModuleType {
        self.0.load(Relaxed)
    }
}

pub(super) struct Rdb(*mut RedisModuleIO);

impl Rdb {
    pub fn next(&self) -> Result<Vec<u8>, FormatError> {
        let mut length = 0;
        // SAFETY: the stream is live. The buffer is ours to free, and null after any read error.
        unsafe {
            let buffer = api!(RedisModule_LoadStringBuffer)(self.0, &mut length);
            FormatError::unless(!buffer.is_null())?;
            let bytes = std::slice::from_raw_parts(buffer.cast(), length).to_vec();
            api!(RedisModule_Free)(buffer.cast());
            Ok(bytes)
        }
    }
}

unsafe extern "C" fn rdb_load<T: DataType>(io: *mut RedisModuleIO, version: c_int) -> *mut c_void {
    let load = || {
        let version = u8::try_from(version).unwrap_or(u8::MAX);
        // SAFETY: the stream is live, its key outlives this call, and loading runs under the server's lock.
        let place = unsafe {
            let key = Str::borrowed(api!(RedisModule_GetKeyNameFromIO)(io));
            Place { server: InServer::assume(), db: api!(RedisModule_GetDbIdFromIO)(io), key }
        };
        let loaded =
            FormatError::check_version(version, ENVELOPE_VERSION).and_then(|()| T::load(&Rdb(io), &place));
        let report =
            |error: &FormatError| server::log_warning(&format!("can't load a {:?} key: {error}", T::NAME));
        loaded.inspect_err(report).map_or(null_mut(), |value| place.link(value))
    };
    catch_panic(load).unwrap_or(null_mut())
}

unsafe extern "C" fn rdb_save<T: DataType>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server passes a live stream and a value of this type, under its lock or in a child of its own.
    catch_panic(|| unsafe {
        let save = api!(RedisModule_SaveStringBuffer);
        T::lend(value, |value| {
            value.save(InServer::assume(), &mut |bytes| save(io, bytes.as_ptr().cast(), bytes.len()))
        });
    });
}

unsafe extern "C" fn digest<T: DataType>(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the server passes a live digest and a value of this type, under its lock.
    catch_panic(|| unsafe {
        let add = api!(RedisModule_DigestAddStringBuffer);
        T::lend(value, |value| {
            value.save(InServer::assume(), &mut |bytes| add(digest, bytes.as_ptr().cast(), bytes.len()))
        });
        api!(RedisModule_DigestEndSequence)(digest);
    });
}

unsafe extern "C" fn aof_rewrite<T: DataType>(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: the server passes a live stream, key and value of this type, in a child of its own. The format
    // takes the string and the vector that follow it.
    catch_panic(|| unsafe {
        let mut emit = |command: &CStr, arguments: &[&[u8]]| {
            let owned: Vec<_> = arguments.iter().map(|bytes| super::OwnedStr::new(bytes)).collect();
            let strings: Vec<_> = owned.iter().map(|string| string.raw()).collect();
            api!(RedisModule_EmitAOF)(
                io,
                command.as_ptr(),
                c"sv".as_ptr(),
                key,
                strings.as_ptr(),
                strings.len(),
            );
        };
        T::lend(value, |value| value.rewrite(InServer::assume(), &mut emit));
    });
}

unsafe extern "C" fn mem_usage<T: DataType>(value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type.
    catch_panic(|| unsafe { T::lend(value.cast_mut(), T::heap_bytes) }).unwrap_or(0)
}

/// The server frees a value in the background if its effort is above 64. Here that means a megabyte.
unsafe extern "C" fn free_effort<T: DataType>(_: *mut RedisModuleString, value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type.
    1 + unsafe { mem_usage::<T>(value) } / (16 * 1024)
}

unsafe extern "C" fn free<T: DataType>(value: *mut c_void) {
    // SAFETY: every value of this type was made by this module, and the server frees it once.
    catch_panic(|| unsafe {
        T::on_free(value);
        drop(T::from_raw(value));
    });
}

unsafe extern "C" fn copy<T: DataType>(keys: *mut RedisModuleKeyOptCtx, value: *const c_void) -> *mut c_void {
    // SAFETY: under its lock the server passes a live key context, and a value of this type.
    let copy = || unsafe {
        let key = Str::borrowed(api!(RedisModule_GetToKeyNameFromOptCtx)(keys));
        let place =
            Place { server: InServer::assume(), db: api!(RedisModule_GetToDbIdFromOptCtx)(keys), key };
        T::lend(value.cast_mut(), |value| value.copy_to(&place)).map_or(null_mut(), |copy| place.link(copy))
    };
    catch_panic(copy).unwrap_or(null_mut())
}

/// Always finishes in one call: a value has few allocations, and the server moves only small ones.
unsafe extern "C" fn defrag<T: DataType>(
    ctx: *mut raw::RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: the server passes a live context, and the place where it keeps a value of this type.
    catch_panic(|| unsafe { *value = T::relocate_raw(*value, &Defrag(ctx)) });
    0
}

/// Runs whenever a key stops holding one of our values, so waiters on a lease need no keyspace subscription.
unsafe extern "C" fn unlink<T: DataType>(key: *mut RedisModuleKeyOptCtx, value: *const c_void) {
    // SAFETY: the server passes a live key context, whose name outlives this call, and a value of this type that
    // nothing borrows. Unlike `free`, this callback never runs in the background.
    catch_panic(|| unsafe {
        let name = Str::borrowed(api!(RedisModule_GetKeyNameFromOptCtx)(key));
        let place =
            Place { server: InServer::assume(), db: api!(RedisModule_GetDbIdFromOptCtx)(key), key: name };
        T::on_unlink(value.cast_mut(), &place);
        events::key_changed(place.server, place.db, place.key.as_ref());
    });
}

pub(super) fn register<T: DataType>(ctx: &Ctx) -> Result<()> {
    let mut methods = raw::RedisModuleTypeMethods {
        version: 4,
        rdb_load: Some(rdb_load::<T>),
        rdb_save: Some(rdb_save::<T>),
        aof_rewrite: Some(aof_rewrite::<T>),
        mem_usage: Some(mem_usage::<T>),
        digest: Some(digest::<T>),
        free: Some(free::<T>),
        free_effort: Some(free_effort::<T>),
        unlink2: Some(unlink::<T>),
        copy2: Some(copy::<T>),
        defrag: Some(defrag::<T>),
        // No auxiliary data: an RDB that holds any doesn't load without the module.
        // SAFETY: the other fields are integers and optional functions, for which zero is valid.
        ..unsafe { std::mem::zeroed() }
    };
    // SAFETY: the context is that of loading, and the server copies the methods.
    let registered = unsafe {
        api!(RedisModule_CreateDataType)(ctx.0, T::NAME.as_ptr(), ENVELOPE_VERSION.into(), &mut methods)
    };
    T::registration().0.store(registered, Relaxed);
    if registered.is_null() { Err(invalid!("the type name {:?} is taken", T::NAME)) } else { Ok(()) }
}
