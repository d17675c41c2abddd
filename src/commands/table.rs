//! Every command's name, flags, keys and argument docs.

use std::ffi::CStr;

use cacheguard_core::error::Result;

use super::cache::{abort, change, expire, fill, inspect, invalidate, lease, read};
use super::{bloom, gates, hello, lock, plain, policy, replay, stats, tags, void};
use crate::host::command::Argument::{
    Block, Flag, Integer, Key, Keys, Named, OneOf, Optional, Repeated, Text,
};
use crate::host::command::KeyUse::{Delete, Read, ReadAndUpdate, Update};
use crate::host::command::{Argument, Command, EntryPoint, entry_point};
use crate::host::{Ctx, acl, checks, filter_key, replication, server};

/// Command flags, and the ACL categories that go with them.
struct Class(&'static CStr, &'static CStr);

const READS: Class = Class(c"readonly fast", c"read fast");
const READS_SLOWLY: Class = Class(c"readonly", c"read slow");
/// Not `deny-oom`: these check for themselves, so that whatever needs no memory runs at `maxmemory`.
const WRITES: Class = Class(c"write fast", c"write fast");
const WRITES_SLOWLY: Class = Class(c"write", c"write slow");
const BLOCKS: Class = Class(c"write fast blocking", c"write fast blocking");
const STORES: Class = Class(c"write deny-oom fast", c"write fast");
const ALLOCATES: Class = Class(c"write deny-oom", c"write slow");
const CONFIGURES: Class = Class(c"admin allow-stale", c"admin dangerous slow");
const REPORTS: Class = Class(c"allow-stale", c"slow");
/// These show key names or callers, whatever the user's key patterns.
const REVEALS: Class = Class(c"allow-stale", c"dangerous slow");
const CONTAINS: Class = Class(c"", c"");
const PROBES: Class = Class(c"write deny-oom no-monitor no-slowlog", c"write slow");
const PROBES_KEY: Class = Class(c"readonly no-monitor no-slowlog", c"read slow");

const fn command(
    (name, arity): (&'static CStr, i32),
    entry_point: EntryPoint,
    Class(flags, categories): Class,
    summary: &'static CStr,
    arguments: &'static [Argument],
) -> Command {
    Command {
        name,
        entry_point,
        arity,
        flags,
        categories,
        tips: None,
        summary,
        arguments,
        subcommands: &[],
        plain_keys: None,
    }
}

const fn container(name: &'static CStr, summary: &'static CStr, subcommands: &'static [Command]) -> Command {
    Command { subcommands, ..command((name, -2), EntryPoint::NONE, CONTAINS, summary, &[]) }
}

const DURATION: Argument = Text(c"duration");
const EX: Argument = Named(c"EX", &Integer(c"seconds"));
const PX: Argument = Named(c"PX", &Integer(c"milliseconds"));
const TTL: Argument = OneOf(c"ttl", &[EX, PX]);
const JITTER: Argument = Optional(&Named(c"JITTER", &Text(c"duration-or-percent")));
const TOKEN: Argument = Named(c"TOKEN", &Text(c"token"));
const LEASE: Argument = Optional(&Named(c"LEASE", &Text(c"lease-duration")));
const BLOCK: Argument = Optional(&Named(c"BLOCK", &Text(c"block-duration")));
const REFRESH: Argument = Optional(&Named(c"REFRESH", &Text(c"refresh-duration")));
const CALLER: Argument = Optional(&Named(c"CALLER", &Text(c"caller-id")));
const GROUP: Argument = Optional(&Named(c"GROUP", &Text(c"group-id")));
const PARENT: Argument = Optional(&Named(c"PARENT", &Text(c"parent-token")));
const HEDGE: Argument = Optional(&Named(c"HEDGE", &Text(c"hedge-duration")));
const ID: Argument = Optional(&Named(c"ID", &Text(c"read-id")));
const DISCARD: Argument = Optional(&Named(c"DISCARD", &Text(c"value")));
const PATIENT: Argument = Optional(&Flag(c"PATIENT"));
const RELAY: Argument = Optional(&Flag(c"RELAY"));
const DETAILS: Argument = Optional(&Flag(c"DETAILS"));
const AGE: Argument = Optional(&Named(c"AGE", &Text(c"age")));
const SINCE: Argument = Named(c"SINCE", &Text(c"stamp"));
const TAGS: Argument =
    Optional(&Named(c"TAGS", &Block(c"tags", &[Integer(c"count"), Repeated(&Text(c"tag"))])));
const SOFT: Argument = Optional(&Named(c"SOFT", &DURATION));
const LAG: Argument = Optional(&Named(c"LAG", &Text(c"lag-duration")));
const KEEP: Argument = Optional(&Flag(c"KEEP"));
const TTL_OR_PERSIST: Argument = OneOf(c"ttl", &[EX, PX, Flag(c"PERSIST")]);

const CACHE: &[Command] = &[
    command(
        (c"cache.getormark", -2),
        entry_point!(read::get_or_mark),
        BLOCKS,
        c"Returns a cached value, or grants one caller the lease to load it.",
        &[
            Key(c"key", ReadAndUpdate),
            LEASE,
            BLOCK,
            REFRESH,
            CALLER,
            GROUP,
            PARENT,
            HEDGE,
            ID,
            DISCARD,
            DETAILS,
            PATIENT,
            RELAY,
        ],
    ),
    command(
        (c"cache.getormarkif", -4),
        entry_point!(read::get_or_mark_if),
        BLOCKS,
        c"As CACHE.GETORMARK, but grants a lease only if the item may be in a filter or bitmap.",
        &[
            Key(c"key", ReadAndUpdate),
            Key(c"gate-key", Read),
            Text(c"item"),
            LEASE,
            BLOCK,
            REFRESH,
            CALLER,
            GROUP,
            PARENT,
            HEDGE,
            ID,
            DISCARD,
            DETAILS,
            PATIENT,
            RELAY,
        ],
    ),
    command(
        (c"cache.get", 2),
        entry_point!(read::get),
        READS,
        c"Reads a cache key and takes no lease.",
        &[Key(c"key", Read)],
    ),
    command(
        (c"cache.read", 2),
        entry_point!(read::read),
        READS,
        c"Returns a fresh value as GET would, and anything else as CACHE.GET would.",
        &[Key(c"key", Read)],
    ),
    command(
        (c"cache.mget", -2),
        entry_point!(read::get_many),
        READS,
        c"Reads the fresh values and nulls of several cache keys, and takes no lease.",
        &[Keys(c"key", Read)],
    ),
    command(
        (c"cache.inspect", 2),
        entry_point!(inspect::inspect),
        READS,
        c"Describes a cache key.",
        &[Key(c"key", Read)],
    ),
    command(
        // One word short of a valid call, so that a missing TTL gets an error that names it.
        (c"cache.setj", -3),
        entry_point!(fill::set_value),
        STORES,
        c"Stores a value with a jittered TTL.",
        &[
            Key(c"key", Update),
            Text(c"value"),
            TTL_OR_PERSIST,
            JITTER,
            Optional(&Named(c"STALE", &Text(c"duration-or-forever"))),
            Optional(&OneOf(c"condition", &[TOKEN, SINCE, Flag(c"NX")])),
            AGE,
            TAGS,
        ],
    ),
    command(
        (c"cache.setnull", -2),
        entry_point!(fill::set_null),
        STORES,
        c"Stores that a row doesn't exist.",
        &[
            Key(c"key", Update),
            Optional(&TTL),
            JITTER,
            Optional(&OneOf(c"condition", &[TOKEN, SINCE])),
            AGE,
            TAGS,
        ],
    ),
    command(
        (c"cache.abort", -3),
        entry_point!(abort::abort),
        WRITES,
        c"Gives up a lease whose load failed or can't be cached.",
        &[
            Key(c"key", Update),
            Text(c"token"),
            Optional(&OneOf(
                c"then",
                &[Named(c"RETRY", &Text(c"back-off")), Named(c"PASS", &Text(c"pass-duration"))],
            )),
        ],
    ),
    command(
        (c"cache.extend", 4),
        entry_point!(lease::extend),
        WRITES,
        c"Moves the end of a live lease.",
        &[Key(c"key", Update), Text(c"token"), DURATION],
    ),
    command(
        (c"cache.invalidate", -2),
        entry_point!(invalidate::invalidate),
        WRITES,
        c"Voids a key's leases, and removes its value or makes it stale.",
        &[Key(c"key", Delete), SOFT, LAG],
    ),
    Command {
        tips: Some(c"request_policy:all_shards response_policy:agg_sum"),
        ..command(
            (c"cache.invalidatetag", -2),
            entry_point!(tags::invalidate::invalidate),
            WRITES,
            c"Invalidates the keys that carry a tag, and the loads in flight that turn out to.",
            &[Text(c"tag"), SOFT, LAG],
        )
    },
    Command {
        tips: Some(c"request_policy:all_shards response_policy:all_succeeded"),
        ..command(
            (c"cache.void", -2),
            entry_point!(void::void),
            WRITES,
            c"Counts as an invalidation of every key that matches, and changes none.",
            &[Text(c"pattern"), Optional(&Flag(c"TAGS"))],
        )
    },
    command(
        (c"cache.changing", -3),
        entry_point!(change::changing),
        WRITES,
        c"Invalidates a key before a commit, and again later unless CACHE.CHANGED follows.",
        &[Key(c"key", Delete), Text(c"change-duration"), SOFT, KEEP],
    ),
    command(
        (c"cache.changed", -3),
        entry_point!(change::changed),
        WRITES,
        c"Invalidates a key after a commit or a rollback, and closes its change.",
        &[Key(c"key", Delete), Text(c"token"), LAG, KEEP],
    ),
    command(
        (c"cache.gate", 3),
        entry_point!(gates::ask),
        READS,
        c"Says whether an item is present in a gate or absent, or that the gate is not ready.",
        &[Key(c"gate-key", Read), ITEM],
    ),
    command(
        (c"cache.expirej", -2),
        entry_point!(expire::expire),
        WRITES,
        c"Gives a fresh value a new, jittered fresh time.",
        &[Key(c"key", Update), TTL_OR_PERSIST, JITTER],
    ),
];

const OWNER: Argument = Text(c"owner");

const LOCKS: &[Command] = &[
    command(
        (c"lock.acquire", -3),
        entry_point!(lock::acquire),
        BLOCKS,
        c"Takes a lock, in arrival order, and returns a fencing number.",
        &[Key(c"key", ReadAndUpdate), OWNER, TTL, BLOCK],
    ),
    command(
        (c"lock.extend", -3),
        entry_point!(lock::extend),
        WRITES,
        c"Gives a lock a new TTL if the owner holds it.",
        &[Key(c"key", ReadAndUpdate), OWNER, TTL],
    ),
    command(
        (c"lock.release", 3),
        entry_point!(lock::release),
        WRITES,
        c"Frees a lock if the owner holds it.",
        &[Key(c"key", ReadAndUpdate), OWNER],
    ),
    command(
        (c"lock.info", 2),
        entry_point!(lock::info),
        READS,
        c"Describes a held lock.",
        &[Key(c"key", Read)],
    ),
];

const POLICY: &[Command] = &[
    command(
        (c"set", -3),
        entry_point!(policy::set),
        CONFIGURES,
        c"Sets limits for the keys under a prefix.",
        &[
            Text(c"prefix"),
            Optional(&Named(c"RATE", &Integer(c"loads-a-second"))),
            Optional(&Named(c"BURST", &Integer(c"loads"))),
            Optional(&Named(c"CONCURRENT", &Integer(c"loads-at-once"))),
            Optional(&Named(c"CALLERRATE", &Integer(c"loads-a-second-each"))),
            Optional(&Named(c"IDRANGE", &Block(c"range", &[Integer(c"min"), Integer(c"max")]))),
            Optional(&Named(c"FALLBACK", &Text(c"value"))),
            Optional(&Flag(c"NOLOAD")),
            Optional(&Named(c"LATENCY", &Text(c"median-load-time"))),
            Optional(&Named(c"BREAKER", &Text(c"probe-interval"))),
            Optional(&Flag(c"CLUSTERWIDE")),
            Optional(&Flag(c"REPLACE")),
        ],
    ),
    command((c"del", 3), entry_point!(policy::delete), CONFIGURES, c"Removes a policy.", &[Text(c"prefix")]),
    command((c"list", 2), entry_point!(policy::list), REVEALS, c"Lists the policies.", &[]),
];

const DENY: &[Command] = &[
    command(
        (c"add", -3),
        entry_point!(policy::deny),
        CONFIGURES,
        c"Denies a caller's reads.",
        &[Text(c"caller"), Optional(&Named(c"FOR", &DURATION))],
    ),
    command((c"del", 3), entry_point!(policy::allow), CONFIGURES, c"Lifts a denial.", &[Text(c"caller")]),
    command((c"list", 2), entry_point!(policy::list_denied), REVEALS, c"Lists the denied callers.", &[]),
];

const OPERATIONS: &[Command] = &[
    container(c"cache.policy", c"Manages this node's load limits.", POLICY),
    container(c"cache.deny", c"Manages this node's deny list.", DENY),
    command(
        (c"cache.stats", -1),
        entry_point!(stats::stats),
        REPORTS,
        c"Returns the figures of the server or of one policy's prefix.",
        &[Optional(&Text(c"prefix"))],
    ),
    command(
        (c"cache.resetstats", 1),
        entry_point!(stats::reset),
        CONFIGURES,
        c"Resets the counters and rankings.",
        &[],
    ),
    command(
        (c"cache.kinds", 1),
        entry_point!(stats::kinds),
        REVEALS,
        c"Lists the kinds of key that the automatic limit knows, with their limits.",
        &[],
    ),
    command(
        (c"cache.top", -2),
        entry_point!(stats::top),
        REVEALS,
        c"Ranks the busiest keys or callers of about the last minute.",
        &[
            OneOf(
                c"ranking",
                &[Flag(c"HITS"), Flag(c"LOADS"), Flag(c"NULLS"), Flag(c"INVALIDATIONS"), Flag(c"CALLERS")],
            ),
            Optional(&Named(c"COUNT", &Integer(c"count"))),
            Optional(&Named(c"PREFIX", &Text(c"prefix"))),
        ],
    ),
    command(
        (filter_key::READY_COMMAND, -2),
        entry_point!(gates::ready),
        WRITES,
        c"Marks a filter or bitmap as holding every existing id, so that gates trust it.",
        &[Key(c"key", Update), Optional(&TOKEN)],
    ),
    command(
        (filter_key::UNREADY_COMMAND, 2),
        entry_point!(gates::unready),
        WRITES,
        c"Takes the mark from a filter or bitmap that may lack an id, and ends any build of it.",
        &[Key(c"key", Update)],
    ),
    command(
        (c"cache.bf.build", -2),
        entry_point!(gates::build),
        WRITES,
        c"Returns a token with which CACHE.BF.READY can tell whether an add may have been lost since.",
        &[
            Key(c"key", Update),
            Optional(&Named(c"CAPACITY", &Integer(c"capacity"))),
            Optional(&Named(c"ERROR", &Text(c"error-rate"))),
            Optional(&Flag(c"BITMAP")),
            Optional(&Named(c"CLAIM", &DURATION)),
            Optional(&TOKEN),
        ],
    ),
    command(
        (c"cache.bf.isready", 2),
        entry_point!(gates::is_ready),
        READS,
        c"Says whether gates trust a filter or bitmap.",
        &[Key(c"key", Read)],
    ),
];

const ITEM: Argument = Text(c"item");
const EXPANSION: Argument = Optional(&Named(c"EXPANSION", &Integer(c"expansion")));
const NONSCALING: Argument = Optional(&Flag(c"NONSCALING"));

/// These also answer without the `cache.` in their names.
const FILTERS: &[Command] = &[
    command(
        (c"cache.bf.reserve", -4),
        entry_point!(bloom::reserve),
        ALLOCATES,
        c"Creates a Bloom filter.",
        &[Key(c"key", Update), Text(c"error-rate"), Integer(c"capacity"), EXPANSION, NONSCALING],
    ),
    command(
        (c"cache.bf.add", 3),
        entry_point!(bloom::add),
        WRITES,
        c"Adds an item to a filter.",
        &[Key(c"key", Update), ITEM],
    ),
    command(
        (filter_key::ADD_COMMAND, -3),
        entry_point!(bloom::add_many),
        WRITES_SLOWLY,
        c"Adds items to a filter.",
        &[Key(c"key", Update), Repeated(&ITEM)],
    ),
    command(
        (c"cache.bf.insert", -4),
        entry_point!(bloom::insert),
        WRITES_SLOWLY,
        c"Adds items to a filter, with options for creating it.",
        &[
            Key(c"key", Update),
            Optional(&Named(c"CAPACITY", &Integer(c"capacity"))),
            Optional(&Named(c"ERROR", &Text(c"error-rate"))),
            EXPANSION,
            Optional(&Flag(c"NOCREATE")),
            NONSCALING,
            Flag(c"ITEMS"),
            Repeated(&ITEM),
        ],
    ),
    command(
        (c"cache.bf.exists", 3),
        entry_point!(bloom::exists),
        READS,
        c"Says whether an item may be in a filter.",
        &[Key(c"key", Read), ITEM],
    ),
    command(
        (c"cache.bf.mexists", -3),
        entry_point!(bloom::exists_many),
        READS,
        c"Says for each item whether it may be in a filter.",
        &[Key(c"key", Read), Repeated(&ITEM)],
    ),
    command(
        (c"cache.bf.info", -2),
        entry_point!(bloom::info),
        READS,
        c"Describes a filter.",
        &[
            Key(c"key", Read),
            Optional(&OneOf(
                c"field",
                &[Flag(c"CAPACITY"), Flag(c"SIZE"), Flag(c"FILTERS"), Flag(c"ITEMS"), Flag(c"EXPANSION")],
            )),
        ],
    ),
    command(
        (c"cache.bf.card", 2),
        entry_point!(bloom::card),
        READS,
        c"Counts a filter's items.",
        &[Key(c"key", Read)],
    ),
    command(
        (c"cache.bf.debug", 2),
        entry_point!(bloom::debug),
        READS,
        c"Describes each sub-filter.",
        &[Key(c"key", Read)],
    ),
    command(
        (c"cache.bf.scandump", 3),
        entry_point!(bloom::scan_dump),
        READS_SLOWLY,
        c"Returns the next chunk of a filter.",
        &[Key(c"key", Read), Integer(c"iterator")],
    ),
    command(
        (filter_key::LOAD_COMMAND, 4),
        entry_point!(bloom::load_chunk),
        WRITES_SLOWLY,
        c"Restores a chunk that SCANDUMP returned.",
        &[Key(c"key", Update), Integer(c"iterator"), Text(c"data")],
    ),
];

const FOR_REPLICATION: &CStr = c"Internal to cacheguard; refused to clients.";

const INTERNAL: &[Command] = &[
    command(
        (replication::SYNC_COMMAND, -3),
        entry_point!(replay::sync_entry),
        WRITES,
        FOR_REPLICATION,
        &[Key(c"key", Update), Text(c"update"), Optional(&Text(c"value"))],
    ),
    command(
        (replication::PLAIN_COMMAND, -2),
        entry_point!(replay::sync_plain),
        WRITES,
        FOR_REPLICATION,
        &[Key(c"key", Update), Optional(&Block(c"string", &[Text(c"value"), Integer(c"expires")]))],
    ),
    command(
        (tags::invalidate::SYNC_COMMAND, 6),
        entry_point!(replay::sync_tag),
        WRITES,
        FOR_REPLICATION,
        &[Text(c"tag"), Integer(c"micros"), Integer(c"time"), Integer(c"soft"), Integer(c"lag")],
    ),
    command(
        (replication::LOCK_COMMAND, 5),
        entry_point!(replay::sync_lock),
        WRITES,
        FOR_REPLICATION,
        &[Key(c"key", Update), OWNER, Integer(c"expires"), Integer(c"fence")],
    ),
    command((checks::PROBE_COMMAND, 1), entry_point!(checks::on_probe), PROBES, FOR_REPLICATION, &[]),
    command(
        (checks::KEY_PROBE_COMMAND, 2),
        entry_point!(checks::on_probe),
        PROBES_KEY,
        FOR_REPLICATION,
        &[Key(c"key", Read)],
    ),
    #[cfg(feature = "test-panics")]
    command((c"cache.panic", -2), entry_point!(super::panics::panic), REPORTS, c"Panics.", &[]),
];

pub fn register(ctx: &Ctx, wants_bf_names: bool) -> Result<()> {
    [CACHE, LOCKS, OPERATIONS, FILTERS, INTERNAL]
        .concat()
        .iter()
        .try_for_each(|command| command.register(ctx))?;
    // Without that flag, a user would need a rule for it by name, on Redis 7.0 at least.
    let for_anyone =
        if acl::can_check_logins() { c"no-auth allow-stale allow-loading fast" } else { READS.0 };
    let summary = c"Says which version of the module this is, and what it offers.";
    command((c"cache.hello", 1), entry_point!(hello::hello), Class(for_anyone, c"read fast"), summary, &[])
        .register(ctx)?;
    plain::wrapper::register(ctx)?;
    if !wants_bf_names {
        server::log_notice("filter commands answer as CACHE.BF.* only; set bf-names to yes for BF.* too");
        return Ok(());
    }
    let alias = |command: &Command| Command { name: &command.name["cache.".len()..], ..*command };
    let aliases: Vec<_> = FILTERS.iter().map(alias).collect();
    // All or none: a name that the other module lacks would give our command its filters, which it can't read.
    let taken: Vec<_> =
        aliases.iter().filter(|alias| ctx.has_command(alias.name)).map(|alias| alias.name).collect();
    if !taken.is_empty() {
        server::log_notice(&format!(
            "filter commands answer as CACHE.BF.* only; another module has the names {taken:?}"
        ));
        return Ok(());
    }
    aliases.iter().try_for_each(|alias| alias.register(ctx))?;
    server::log_notice(
        "filter commands answer as CACHE.BF.* and BF.*; a Bloom module that loads after this one will find \
         those names taken and fail, so set cacheguard.bf-names no if you have one",
    );
    Ok(())
}
