//! Hits, and misses that are filled.

use crate::harness::{Client, Reply};
use crate::method::{Bench, POLICIES, best_of_rounds, checked, cpu_for_each, is_ok, key, load_script};
use crate::report::Target::{AtMost, Cheaper, Reported};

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

fn populate(client: &mut Client, keys: usize, policies: usize, value: &str) {
    for ids in (0..keys).collect::<Vec<_>>().chunks(1000) {
        checked(client, ids, |id| format!("SET {} {value} EX 3600", key(*id, policies)), is_ok);
    }
}

fn random_keys(count: usize, among: usize, policies: usize) -> Vec<String> {
    (0..count).map(|_| key(rand::random_range(0..among), policies)).collect()
}

fn hit_cost(client: &mut Client, keys: &[String], command: impl Fn(&String) -> String, value: &str) -> f64 {
    let is_hit = |reply: &Reply| matches!(&reply.list()[..], [status, got, _, _] if status.bytes() == b"hit" && got.bytes() == value.as_bytes());
    cpu_for_each(client, keys, |client, keys| drop(checked(client, keys, &command, is_hit)))
}

/// The costs of a hit, of `GET` and of the script.
fn hit_costs(bench: &Bench, keys: usize, bytes: usize) -> [f64; 3] {
    let (server, value) = (bench.server(), "v".repeat(bytes));
    // The peers read keys of their own, since a module's first read can change a string's encoding.
    let [mut ours, mut theirs] = [0, 1].map(|db| {
        let mut client = server.client_speaking(2);
        client.must(&format!("SELECT {db}"));
        populate(&mut client, keys, POLICIES, &value);
        client
    });
    for ids in (0..keys).collect::<Vec<_>>().chunks(1000) {
        checked(&mut ours, ids, |id| format!("CACHE.GET {}", key(*id, POLICIES)), |reply| !reply.is_error());
    }
    let script = load_script(&mut theirs, LUA_READ);
    let sample = || random_keys(if bytes > 1000 { 10_000 } else { 50_000 }, keys, POLICIES);
    best_of_rounds(|| {
        [
            hit_cost(&mut ours, &sample(), |key| format!("CACHE.GETORMARK {key}"), &value),
            cpu_for_each(&mut theirs, &sample(), |client, keys| {
                checked(client, keys, |key| format!("GET {key}"), |reply| reply.bytes() == value.as_bytes());
            }),
            hit_cost(&mut theirs, &sample(), |key| format!("EVALSHA {script} 1 {key} {TOKEN}"), &value),
        ]
    })
}

pub fn hits(bench: &mut Bench) {
    let [ours, get, lua] = hit_costs(bench, 100_000, 100);
    let (beside_get, beside_lua) = if bench.is_redis_7 { (1.75, 2.3) } else { (1.35, 3.0) };
    bench.record(("hit", "`GET`"), [ours, get], "µs", AtMost(beside_get));
    bench.record(("hit", "Lua"), [ours, lua], "µs", Cheaper(beside_lua));
    let [large, large_get, _] = hit_costs(bench, 100_000, 10_000);
    bench.record(("hit, 10 KB", "`GET`"), [large, large_get], "µs", Reported);
    let [many, many_get, _] = hit_costs(bench, 1_000_000, 100);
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
        let mut client = server.client_speaking(2);
        populate(&mut client, 100_000, policies, &value);
        (server, client, policies)
    });
    let [one, hundred, thousand, most] = best_of_rounds(|| {
        setups.each_mut().map(|(_, client, policies)| {
            hit_cost(
                client,
                &random_keys(50_000, 100_000, *policies),
                |key| format!("CACHE.GETORMARK {key}"),
                &value,
            )
        })
    });
    bench.record(("hit, 1,000 policies", "100 policies"), [thousand, hundred], "µs", AtMost(1.05));
    bench.record(("hit, 1,024 policies", "1 policy"), [most, one], "µs", AtMost(1.05));
}

pub fn miss_then_fill(bench: &mut Bench) {
    let (server, value) = (bench.server(), "v".repeat(100));
    let mut client = server.client_speaking(2);
    let [read, fill] = [LUA_READ, LUA_FILL].map(|script| load_script(&mut client, script));
    let keys: Vec<_> = (0..20_000).map(|id| key(id, POLICIES)).collect();
    let mut from_empty = |work: &dyn Fn(&mut Client, &[String])| {
        client.must("FLUSHALL SYNC");
        cpu_for_each(&mut client, &keys, work)
    };
    let is_lease = |reply: &Reply| reply.read().status == "lease";
    let [ours, lua, native] = best_of_rounds(|| {
        let ours = from_empty(&|client, keys| {
            let leases = checked(client, keys, |key| format!("CACHE.GETORMARK {key}"), is_lease);
            let loads: Vec<_> =
                keys.iter().zip(leases.iter().map(|lease| lease.read().token.unwrap())).collect();
            let fill = |(key, token): &(_, _)| format!("CACHE.SETJ {key} {value} PX 3600000 TOKEN {token}");
            checked(client, &loads, fill, |reply| reply.int() > 0);
        });
        let lua = from_empty(&|client, keys| {
            checked(client, keys, |key| format!("EVALSHA {read} 1 {key} {TOKEN}"), is_lease);
            checked(
                client,
                keys,
                |key| format!("EVALSHA {fill} 1 {key} {TOKEN} {value} 3600000"),
                |it| it.int() == 1,
            );
        });
        let conditional = |client: &mut Client, keys: &[String]| {
            checked(client, keys, |key| format!("SET {key} {TOKEN} NX GET PX 3000"), Reply::is_nil);
            checked(client, keys, |key| format!("SET {key} {value} IFEQ {TOKEN} PX 3600000"), is_ok);
        };
        [ours, lua, if bench.is_redis_7 { f64::INFINITY } else { from_empty(&conditional) }]
    });
    if !bench.is_redis_7 {
        bench.record(("miss, then fill", "`SET NX GET`, `SET IFEQ`"), [ours, native], "µs", AtMost(1.5));
    }
    bench.record(("miss, then fill", "Lua"), [ours, lua], "µs", Cheaper(2.0));
}
