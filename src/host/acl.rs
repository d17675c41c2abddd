//! The ACL check for a name that is treated like a key, though the server doesn't know it as one.

use redis_module::raw;

use super::{Ctx, Str};

impl Ctx {
    /// Whether the caller may write a key of this name. A call that has no user, such as another module's, may.
    pub fn user_may_write(&self, key: &Str) -> bool {
        const WRITE: u32 = raw::REDISMODULE_CMD_KEY_UPDATE | raw::REDISMODULE_CMD_KEY_DELETE;
        let flags = self.flags();
        if flags.is_replayed() {
            return true;
        }
        // SAFETY: the context and the key are live, and the name and the user are freed once. Before Redis 8 the
        // first call crashes for a client without a user, so it is left for scripts, whose client has no id.
        unsafe {
            let name = if flags.in_script() {
                api!(RedisModule_GetCurrentUserName)(self.0)
            } else {
                api!(RedisModule_GetClientUserNameById)(self.0, api!(RedisModule_GetClientId)(self.0))
            };
            if name.is_null() {
                return true;
            }
            let user = api!(RedisModule_GetModuleUserFromUserName)(name);
            api!(RedisModule_FreeString)(self.0, name);
            if user.is_null() {
                return false;
            }
            let status = api!(RedisModule_ACLCheckKeyPermissions)(user, key.raw(), WRITE as i32);
            api!(RedisModule_FreeModuleUser)(user);
            status == raw::REDISMODULE_OK as i32
        }
    }
}
