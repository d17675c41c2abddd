//! Hits, and misses that are filled.

use crate::harness::Reply;
use crate::method::{
    Bench, KEYS, OPERATIONS_A_ROUND, POLICIES, ROUNDS, best_of, is_ok, key, load_script, populated,
    random_keys,
};
use crate::report::Target::{AtMost, Cheaper, Reported};
use crate::wire::Wire;

/// A lease or null is a string that starts with a zero byte. The client supplies tokens and jitter, and
/// there are no statistics or policies: all of which favours the scripts.
const LUA_READ: &str = r"
local key = KEYS[1]
local value = redis.call('GET', key)
if not value then
    redis.call('SET', key, '\0' .. ARGV[1], 'PX', '3000')
    return {'lease', false, ARGV[1], 3000}
end
local ms = redis.call('PTTL', key)
if value:byte(1) ~= 0 then return {'hit', value, false, ms} end
return {#value == 1 and 'null' or 'wait', false, false, ms}";

const LUA_FILL: &str = r"
if redis.call('GET', KEYS[1]) ~= '\0' .. ARGV[1] then return false end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1";

const TOKEN: &str = "5f0c6d1e9b7a4c328d44e1a07b9f3c65";

pub fn hit_cost(wire: &mut Wire, keys: &[String], command: impl Fn(&String) -> String, value: &str) -> f64 {
    let expected = format!("hit {value}");
    wire.cost(keys, command, |reply| reply.read().summary() == expected)
}

/// A module's first read of a string can change its encoding, which is a cost paid once for each write.
fn read_once(mut wire: Wire, keys: usize, policies: usize) -> Wire {
    wire.send((0..keys).map(|id| format!("CACHE.GET {}", key(id, policies))));
    wire
}

/// One round: the costs of a hit, and of `GET` and the script, which read keys of their own.
fn hit_round(bench: &Bench, keys: usize, bytes: usize) -> impl FnMut() -> [f64; 3] + use<> {
    let (server, value) = (bench.server(), "v".repeat(bytes));
    let [ours, mut theirs] = [0, 1].map(|db| populated(&server, db, keys, POLICIES, &value));
    let (mut ours, script) = (read_once(ours, keys, POLICIES), load_script(&server, LUA_READ));
    move || {
        let _kept_alive = &server;
        let sample = || random_keys(OPERATIONS_A_ROUND / if bytes > 1000 { 5 } else { 1 }, 0..keys, POLICIES);
        [
            hit_cost(&mut ours, &sample(), |key| format!("CACHE.GETORMARK {key}"), &value),
            theirs.cost(&sample(), |key| format!("GET {key}"), |reply| reply.bytes() == value.as_bytes()),
            hit_cost(&mut theirs, &sample(), |key| format!("EVALSHA {script} 1 {key} {TOKEN}"), &value),
        ]
    }
}

pub fn hits(bench: &mut Bench) {
    let [ours, get, lua] = best_of(ROUNDS, hit_round(bench, KEYS, 100));
    let (beside_get, beside_lua) = if bench.is_redis_7 { (1.75, 2.3) } else { (1.35, 3.0) };
    bench.record(("hit", "`GET`"), [ours, get], "µs", AtMost(beside_get));
    bench.record(("hit", "Lua"), [ours, lua], "µs", Cheaper(beside_lua));
    let [large, large_get, _] = best_of(ROUNDS, hit_round(bench, KEYS, 10_000));
    bench.record(("hit, 10 KB", "`GET`"), [large, large_get], "µs", Reported);
    let [many, many_get, _] = best_of(ROUNDS, hit_round(bench, 10 * KEYS, 100));
    bench.record(("hit, 1M keys", "`GET`"), [many, many_get], "µs", Reported);
    bench.record(
        ("growth of a hit, 100,000 to 1M keys", "`GET`'s"),
        [many / ours, many_get / get],
        "times",
        AtMost(1.0),
    );
}

pub fn more_policies(bench: &mut Bench) {
    let value = "v".repeat(100);
    let mut setups = [1, 100, 1000, 1024].map(|policies| {
        let server = bench.server_with(policies, "");
        (read_once(populated(&server, 0, KEYS, policies, &value), KEYS, policies), policies, server)
    });
    let [one, hundred, thousand, most] = best_of(ROUNDS, || {
        setups.each_mut().map(|(wire, policies, _)| {
            let keys = random_keys(OPERATIONS_A_ROUND, 0..KEYS, *policies);
            hit_cost(wire, &keys, |key| format!("CACHE.GETORMARK {key}"), &value)
        })
    });
    bench.record(("hit, 1,000 policies", "100 policies"), [thousand, hundred], "µs", AtMost(1.05));
    bench.record(("hit, 1,024 policies", "1 policy"), [most, one], "µs", AtMost(1.05));
}

pub fn miss_then_fill(bench: &mut Bench) {
    let (server, value) = (bench.server(), "v".repeat(100));
    let mut wire = populated(&server, 0, KEYS, POLICIES, &value);
    let [read, fill] = [LUA_READ, LUA_FILL].map(|script| load_script(&server, script));
    let mut on_missing_keys = |work: &dyn Fn(&mut Wire, &[String]) -> f64| {
        let keys = random_keys(OPERATIONS_A_ROUND / 3, KEYS..2 * KEYS, POLICIES);
        let cost = work(&mut wire, &keys);
        wire.send([format!("DEL {}", keys.join(" "))]);
        cost
    };
    let is_lease = |reply: &Reply| reply.read().status == "lease";
    let ours = |wire: &mut Wire, keys: &[String]| {
        let (cost, leases) = wire.timed(keys, |key| format!("CACHE.GETORMARK {key}"), is_lease);
        let loads: Vec<_> = keys.iter().zip(leases.iter().map(|lease| lease.read().token.unwrap())).collect();
        let fill = |(key, token): &(_, _)| format!("CACHE.SETJ {key} {value} PX 3600000 TOKEN {token}");
        cost + wire.cost(&loads, fill, |reply| reply.int() > 0)
    };
    let lua = |wire: &mut Wire, keys: &[String]| {
        wire.cost(keys, |key| format!("EVALSHA {read} 1 {key} {TOKEN}"), is_lease)
            + wire.cost(
                keys,
                |key| format!("EVALSHA {fill} 1 {key} {TOKEN} {value} 3600000"),
                |it| it.int() == 1,
            )
    };
    let conditional = |wire: &mut Wire, keys: &[String]| {
        wire.cost(keys, |key| format!("SET {key} {TOKEN} NX GET PX 3000"), Reply::is_nil)
            + wire.cost(keys, |key| format!("SET {key} {value} IFEQ {TOKEN} PX 3600000"), is_ok)
    };
    let [ours, lua, native] = best_of(ROUNDS, || {
        let native = if bench.is_redis_7 { f64::INFINITY } else { on_missing_keys(&conditional) };
        [on_missing_keys(&ours), on_missing_keys(&lua), native]
    });
    if !bench.is_redis_7 {
        bench.record(("miss, then fill", "`SET NX GET`, `SET IFEQ`"), [ours, native], "µs", AtMost(1.5));
    }
    bench.record(("miss, then fill", "Lua"), [ours, lua], "µs", Cheaper(2.0));
}
