//! Declaring a command: its flags, keys, ACL categories and argument docs, all from one description.

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::ptr::{null, null_mut};

use cacheguard_core::error::{Error, Result, invalid};
use cacheguard_core::plain::commands::KeyPlaces;
use redis_module::raw::{
    self, RedisModuleCommandArg, RedisModuleCommandKeySpec, RedisModuleCtx, RedisModuleString,
};

use super::{Call, Ctx, Keyspace, OK, OwnedStr, Replier, Str};

/// Gets the words after the command's name, and replies unless it fails.
pub trait Handler {
    fn run(call: &mut Call, arguments: &[Str]) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct EntryPoint(raw::RedisModuleCmdFunc);

impl EntryPoint {
    /// For a command that only holds subcommands.
    pub const NONE: Self = Self(None);

    pub const fn of<H: Handler>() -> Self {
        Self(Some(enter::<H>))
    }
}

/// The entry point for a handler function. Each needs its own, since the server passes a command no data.
macro_rules! entry_point {
    ($handler:expr) => {{
        use $crate::host::{Call, Str, command};
        struct This;
        impl command::Handler for This {
            #[inline]
            fn run(call: &mut Call, arguments: &[Str]) -> cacheguard_core::error::Result<()> {
                $handler(call, arguments)
            }
        }
        command::EntryPoint::of::<This>()
    }};
}
pub(crate) use entry_point;

unsafe extern "C" fn enter<H: Handler>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server passes the command's name and arguments, which outlive this call.
    let (ctx, words) = (Ctx(ctx), unsafe { Str::slice(argv, argc) });
    Replier::exactly_once(&ctx, |reply| {
        // SAFETY: this is the command's only one.
        let keys = unsafe { Keyspace::new(&ctx) };
        H::run(&mut Call { ctx: &ctx, keys, reply }, &words[1..]).map_err(|error| with_name(error, &words[0]))
    });
    OK
}

#[cold]
fn with_name(error: Error, command: &Str) -> Error {
    let name = command.bytes().to_ascii_lowercase();
    match error {
        Error::Arity => invalid!("wrong number of arguments for '{}' command", name.escape_ascii()),
        other => other,
    }
}

#[derive(Clone, Copy)]
pub struct Command {
    pub name: &'static CStr,
    pub entry_point: EntryPoint,
    /// Counts the name. Negative means "at least".
    pub arity: i32,
    pub flags: &'static CStr,
    pub categories: &'static CStr,
    /// How a cluster's client is to send it, if it has no key to go by.
    pub tips: Option<&'static CStr>,
    pub summary: &'static CStr,
    /// Keys come first.
    pub arguments: &'static [Argument],
    pub subcommands: &'static [Command],
    /// For the subcommand that stands for a plain command, whose keys come one place later.
    pub plain_keys: Option<(KeyPlaces, KeyUse)>,
}

/// What a command does to a key, which decides the ACL permission that it takes.
#[derive(Clone, Copy)]
pub enum KeyUse {
    /// Any right to the key will do.
    Name,
    Read,
    ReadAndUpdate,
    Update,
    Delete,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Key(&'static CStr, KeyUse),
    /// All of the command's arguments are keys.
    Keys(&'static CStr, KeyUse),
    Text(&'static CStr),
    Integer(&'static CStr),
    Flag(&'static CStr),
    /// An option's name, and what follows it.
    Named(&'static CStr, &'static Argument),
    OneOf(&'static CStr, &'static [Argument]),
    Block(&'static CStr, &'static [Argument]),
    Optional(&'static Argument),
    Repeated(&'static Argument),
}

/// A list that ends in a zeroed element. The server keeps pointers into some, so they are never freed.
fn terminated<T>(elements: impl Iterator<Item = T>) -> *mut T {
    // SAFETY: this is used only for the API's plain C structs, where all zeros is valid.
    elements.chain([unsafe { std::mem::zeroed() }]).collect::<Vec<_>>().leak().as_mut_ptr()
}

fn describe_all(arguments: &[Argument]) -> *mut RedisModuleCommandArg {
    terminated(arguments.iter().enumerate().map(|(position, argument)| argument.describe(position)))
}

impl Argument {
    fn describe(&self, position: usize) -> RedisModuleCommandArg {
        let plain = |name: &CStr, type_| RedisModuleCommandArg {
            name: name.as_ptr(),
            type_,
            key_spec_index: -1,
            // SAFETY: the other fields are integers and pointers.
            ..unsafe { std::mem::zeroed() }
        };
        let flagged = |inner: &Self, flag: u32| {
            let inner = inner.describe(position);
            RedisModuleCommandArg { flags: inner.flags | flag as c_int, ..inner }
        };
        let nested =
            |name, type_, parts| RedisModuleCommandArg { subargs: describe_all(parts), ..plain(name, type_) };
        match *self {
            Self::Key(name, _) => RedisModuleCommandArg {
                key_spec_index: position as c_int,
                ..plain(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY)
            },
            Self::Keys(name, usage) => flagged(&Self::Key(name, usage), raw::REDISMODULE_CMD_ARG_MULTIPLE),
            Self::Text(name) => plain(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING),
            Self::Integer(name) => plain(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER),
            Self::Flag(name) => RedisModuleCommandArg {
                token: name.as_ptr(),
                ..plain(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN)
            },
            Self::Named(token, value) => {
                RedisModuleCommandArg { token: token.as_ptr(), ..value.describe(position) }
            }
            Self::OneOf(name, parts) => {
                nested(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF, parts)
            }
            Self::Block(name, parts) => {
                nested(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK, parts)
            }
            Self::Optional(inner) => flagged(inner, raw::REDISMODULE_CMD_ARG_OPTIONAL),
            Self::Repeated(inner) => flagged(inner, raw::REDISMODULE_CMD_ARG_MULTIPLE),
        }
    }
}

fn key_spec(position: c_int, usage: KeyUse, to_the_end: bool) -> RedisModuleCommandKeySpec {
    // SAFETY: the struct holds integers and pointers. A range of zeros is the one key at `pos`.
    let mut spec: RedisModuleCommandKeySpec = unsafe { std::mem::zeroed() };
    spec.flags = u64::from(match usage {
        KeyUse::Name => raw::REDISMODULE_CMD_KEY_RO,
        KeyUse::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        KeyUse::ReadAndUpdate => {
            raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE
        }
        KeyUse::Update => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
        KeyUse::Delete => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_DELETE,
    });
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = position;
    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
    spec.fk.range.keystep = 1;
    spec.fk.range.lastkey = -c_int::from(to_the_end);
    spec
}

fn plain_key_spec((places, usage): (KeyPlaces, KeyUse)) -> RedisModuleCommandKeySpec {
    let first = if places == KeyPlaces::TargetAndSources { 3 } else { 2 };
    let mut spec = key_spec(first, usage, places != KeyPlaces::One);
    match places {
        KeyPlaces::One | KeyPlaces::All | KeyPlaces::TargetAndSources => {}
        KeyPlaces::Two => spec.fk.range.lastkey = 1,
        KeyPlaces::Pairs => spec.fk.range.keystep = 2,
        KeyPlaces::CountedPairs => {
            spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
            (spec.fk.keynum.keynumidx, spec.fk.keynum.firstkey, spec.fk.keynum.keystep) = (0, 1, 2);
        }
    }
    spec
}

static INFO_VERSION: raw::RedisModuleCommandInfoVersion = raw::RedisModuleCommandInfoVersion {
    version: 1,
    sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
    sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
    sizeof_arg: size_of::<RedisModuleCommandArg>(),
};

impl Command {
    fn keys(&self) -> impl Iterator<Item = KeyUse> {
        self.arguments.iter().filter_map(|it| {
            if let Argument::Key(_, usage) | Argument::Keys(_, usage) = it { Some(*usage) } else { None }
        })
    }

    fn takes_only_keys(&self) -> bool {
        matches!(self.arguments, [Argument::Keys(..)])
    }

    /// Fails if another module has the name.
    pub fn register(&self, ctx: &Ctx) -> Result<()> {
        let (name, last_key) = (self.name.as_ptr(), self.keys().count() as c_int);
        let (first_key, last_key) = (last_key.min(1), if self.takes_only_keys() { -1 } else { last_key });
        // SAFETY: the context is that of loading, and the strings are static.
        let status = unsafe {
            let create = api!(RedisModule_CreateCommand);
            create(ctx.0, name, self.entry_point.0, self.flags.as_ptr(), first_key, last_key, first_key)
        };
        if status != OK {
            return Err(invalid!("the command name {:?} is taken", self.name));
        }
        let parent = self.describe(ctx, self.name)?;
        for sub in self.subcommands {
            // SAFETY: the parent has just been created, and the strings are static.
            unsafe {
                let create = api!(RedisModule_CreateSubcommand);
                create(parent, sub.name.as_ptr(), sub.entry_point.0, sub.flags.as_ptr(), 0, 0, 0)
            };
            let full_name = [self.name.to_bytes(), b"|", sub.name.to_bytes()].concat();
            sub.describe(ctx, &CString::new(full_name).unwrap_or_default())?;
        }
        Ok(())
    }

    fn describe(&self, ctx: &Ctx, full_name: &CStr) -> Result<*mut raw::RedisModuleCommand> {
        let own =
            (1..).zip(self.keys()).map(|(position, usage)| key_spec(position, usage, self.takes_only_keys()));
        let key_specs: Vec<_> = own.chain(self.plain_keys.map(plain_key_spec)).collect();
        let info = raw::RedisModuleCommandInfo {
            version: &INFO_VERSION,
            summary: self.summary.as_ptr(),
            complexity: null(),
            since: c"0.1.0".as_ptr(),
            history: null_mut(),
            tips: self.tips.map_or(null(), CStr::as_ptr),
            arity: self.arity,
            key_specs: if key_specs.is_empty() { null_mut() } else { terminated(key_specs.into_iter()) },
            args: if self.arguments.is_empty() { null_mut() } else { describe_all(self.arguments) },
        };
        // SAFETY: the context is that of loading, and everything that `info` points to lives for ever.
        unsafe {
            let command = api!(RedisModule_GetCommand)(ctx.0, full_name.as_ptr());
            if command.is_null() || api!(RedisModule_SetCommandInfo)(command, &info) != OK {
                return Err(invalid!("the server refused the description of {full_name:?}"));
            }
            // Redis 7.0 has no categories for module commands.
            if let Some(set) =
                raw::RedisModule_SetCommandACLCategories.filter(|_| !self.categories.is_empty())
            {
                set(command, self.categories.as_ptr());
            }
            Ok(command)
        }
    }
}

impl Ctx {
    pub fn has_command(&self, name: &CStr) -> bool {
        let name = OwnedStr::new(name.to_bytes());
        let (mut words, mut count) = ([name.raw()], 0);
        // SAFETY: the context and the one word are live. With no arguments the server finds no keys, and it
        // says in `errno` whether it knew the command.
        unsafe {
            let keys = api!(RedisModule_GetCommandKeys)(self.0, words.as_mut_ptr(), 1, &mut count);
            let is_unknown = keys.is_null() && io::Error::last_os_error().kind() == io::ErrorKind::NotFound;
            api!(RedisModule_Free)(keys.cast());
            !is_unknown
        }
    }
}
