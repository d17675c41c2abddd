//! What a caller may do, where the server doesn't check that itself.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::sync::LazyLock;

use redis_module::raw::{self, RedisModuleString, RedisModuleUser};

use super::clients::ClientId;
use super::{Ctx, InServer, OK, Str, server};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    Granted,
    Denied,
    /// The user is another module's, which has no name by which it could be found.
    Unknown,
}

/// The server's own functions for a client's login, which the module API lacks. Every supported server exports them.
struct Login {
    find_client: unsafe extern "C" fn(u64) -> *mut c_void,
    is_required: unsafe extern "C" fn(*mut c_void) -> c_int,
}

static LOGIN: LazyLock<Option<Login>> = LazyLock::new(|| {
    // SAFETY: each name is a C string, and the server's function of that name has had this type since Redis 6.
    unsafe {
        unsafe fn find<F>(name: &CStr) -> Option<F> {
            // SAFETY: `F` is a pointer to a function, and so null is `None`.
            unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
        }
        Some(Login { find_client: find(c"lookupClientByID")?, is_required: find(c"authRequired")? })
    }
});

/// If not, no command may be flagged `no-auth`.
pub fn can_check_logins() -> bool {
    LOGIN.is_some()
}

/// A client without a connection, such as a script's, acts for one that has logged in.
pub fn must_log_in(_: &InServer, ClientId(id): ClientId) -> bool {
    // SAFETY: the server's lock is held, so the client stays as it is between the two calls.
    LOGIN.as_ref().is_some_and(|login| unsafe {
        let client = (login.find_client)(id);
        !client.is_null() && (login.is_required)(client) != 0
    })
}

/// A call that has no user, such as another module's, may do anything.
///
/// # Safety
/// `name` is null, or a string for this to free.
unsafe fn judge(
    ctx: &Ctx,
    name: *mut RedisModuleString,
    check: impl FnOnce(*mut RedisModuleUser) -> c_int,
) -> Permission {
    if name.is_null() {
        return Permission::Granted;
    }
    // SAFETY: the context is live, and the name and the user are freed once.
    unsafe {
        let user = api!(RedisModule_GetModuleUserFromUserName)(name);
        api!(RedisModule_FreeString)(ctx.0, name);
        if user.is_null() {
            return Permission::Unknown;
        }
        let status = check(user);
        api!(RedisModule_FreeModuleUser)(user);
        if status == OK { Permission::Granted } else { Permission::Denied }
    }
}

type CheckInDatabase =
    unsafe extern "C" fn(*mut RedisModuleUser, *const Str, c_int, c_int, *mut c_int) -> c_int;

/// From Valkey 9.1 on a user can be confined to some databases, and the older check then refuses it everything.
static CHECK_IN_DATABASE: LazyLock<Option<CheckInDatabase>> = LazyLock::new(|| {
    // SAFETY: the function has this type, and null is `None`.
    unsafe { std::mem::transmute(server::api_function(c"ValkeyModule_ACLCheckPermissions")) }
});

/// Succeeds if the command is allowed in any of these databases.
///
/// # Safety
/// `user` is live, and `words` is not empty.
unsafe fn check_command(
    user: *mut RedisModuleUser,
    words: &[Str],
    databases: RangeInclusive<c_int>,
) -> c_int {
    let (start, length) = (words.as_ptr(), words.len() as c_int);
    // SAFETY: a `Str` has the layout of a pointer to a string, and the server only reads them. It needs no place for
    // the reason.
    unsafe {
        let Some(check) = *CHECK_IN_DATABASE else {
            return api!(RedisModule_ACLCheckCommandPermissions)(user, start.cast_mut().cast(), length);
        };
        // Past the last database there is another error.
        let is_final =
            |status: &c_int| *status == OK || io::Error::last_os_error().raw_os_error() != Some(libc::EACCES);
        databases
            .map(|db| check(user, start, length, db, null_mut()))
            .find(is_final)
            .unwrap_or(raw::REDISMODULE_ERR as c_int)
    }
}

/// In any of these databases.
pub(super) fn client_may_run(
    server: &InServer,
    ClientId(id): ClientId,
    words: &[Str],
    databases: RangeInclusive<c_int>,
) -> Permission {
    let ctx = Ctx::detached(server);
    // SAFETY: the context is live, and the server gives null for a client that it can't find, or that has no user.
    unsafe {
        let name = api!(RedisModule_GetClientUserNameById)(ctx.0, id);
        judge(&ctx, name, |user| check_command(user, words, databases))
    }
}

impl Ctx {
    /// For a command that is flagged `no-auth`, which is the only way to keep the server from checking its own ACL.
    pub fn caller_must_log_in(&self) -> bool {
        must_log_in(self, self.client_id())
    }

    fn judge_caller(&self, check: impl FnOnce(*mut RedisModuleUser) -> c_int) -> Permission {
        let flags = self.flags();
        if flags.is_replayed() {
            return Permission::Granted;
        }
        // SAFETY: the context is live. Before Redis 8 the first call crashes for a client without a user, so it is
        // left for scripts, whose client has no id.
        unsafe {
            let name = if flags.in_script() {
                api!(RedisModule_GetCurrentUserName)(self.0)
            } else {
                api!(RedisModule_GetClientUserNameById)(self.0, self.client_id().0)
            };
            judge(self, name, check)
        }
    }

    /// `words` is a whole command.
    pub fn user_may_run(&self, words: &[Str]) -> Permission {
        // SAFETY: the user is live during the check.
        self.judge_caller(|user| unsafe { check_command(user, words, self.db()..=self.db()) })
    }

    /// For a name that is treated like a key, though the server doesn't know it as one.
    pub fn user_may_write(&self, key: &Str) -> bool {
        const WRITE: u32 = raw::REDISMODULE_CMD_KEY_UPDATE | raw::REDISMODULE_CMD_KEY_DELETE;
        // SAFETY: the user and the key are live during the check.
        let check =
            |user| unsafe { api!(RedisModule_ACLCheckKeyPermissions)(user, key.raw(), WRITE as c_int) };
        self.judge_caller(check) == Permission::Granted
    }
}
