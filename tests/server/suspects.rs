//! `AGE`, `SINCE` and `CACHE.VOID`: writes whose row may be from before an invalidation.

use crate::harness::{Client, Server, wait_until};

/// Long enough to look at a suspect value.
pub const CONFIG: &str = "cacheguard.suspect-ms 500000";
pub const SUSPECT: &str = "500000";
pub const WHOLE: &str = "-1";

pub fn stamp(client: &mut Client, key: &str) -> String {
    client.run(&format!("CACHE.GET {key}")).read().token.unwrap()
}

/// The reply of a write to `k`.
fn write(client: &mut Client, options: &str) -> String {
    client.must(&format!("CACHE.SETJ k v PERSIST {options}")).to_string()
}

fn with_age(client: &mut Client, age: &str) -> String {
    let token = client.lease("k");
    write(client, &format!("TOKEN {token} AGE {age}"))
}

/// A fill of `k` from a snapshot that was taken before `meanwhile`.
fn from_snapshot(client: &mut Client, meanwhile: impl FnOnce(&mut Client), tags: &str) -> String {
    client.let_pass(5);
    let began = client.now_ms();
    meanwhile(client);
    let token = client.lease("k");
    let age = client.now_ms() - began + 1;
    write(client, &format!("TOKEN {token} AGE {age} {tags}"))
}

const INVALIDATIONS: [&str; 13] = [
    "CACHE.INVALIDATE k",
    "CACHE.INVALIDATE k SOFT 1m",
    "DEL k",
    "unlink other k",
    "MULTI; DEL k; EXEC",
    "EVAL redis.call('DEL',KEYS[1]) 1 k",
    "CACHE.GETORMARK k; DEL k",
    "CACHE.INVALIDATETAG t",
    "CACHE.VOID [j-l]*",
    "FLUSHDB",
    "FLUSHALL ASYNC",
    "SWAPDB 0 1",
    "CACHE.CHANGING k 1m; DEL k",
];

const NO_INVALIDATIONS: [&str; 9] = [
    "CACHE.INVALIDATE other",
    "CACHE.INVALIDATETAG k",
    "CACHE.INVALIDATE t",
    "CACHE.VOID k?",
    "SET k v; RENAME k other",
    "SET k v; PEXPIREAT k 1",
    "MULTI; DEL k; DISCARD",
    "SELECT 1; DEL k; CACHE.INVALIDATE k; CACHE.INVALIDATETAG t; CACHE.VOID *; FLUSHDB; SELECT 0",
    "SET k v; CACHE.GETORMARK k DISCARD v; RENAME k other",
];

#[test]
fn a_write_is_suspect_only_if_an_invalidation_came_after_its_stamp() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    for (commands, expected) in
        INVALIDATIONS.map(|it| (it, SUSPECT)).into_iter().chain(NO_INVALIDATIONS.map(|it| (it, WHOLE)))
    {
        client.must("DEL k");
        let before = stamp(&mut client, "any");
        client.must(commands);
        let after = stamp(&mut client, "any");
        let replies = [before, after].map(|stamp| write(&mut client, &format!("SINCE {stamp} TAGS 1 t")));
        assert_eq!(replies, [expected, WHOLE], "{commands}");
    }
    assert_eq!([client.stat("fills_suspect"), client.stat("unknowns")], [INVALIDATIONS.len() as i64, 0]);
}

#[test]
fn a_fill_is_suspect_only_if_an_invalidation_came_within_its_age() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    for commands in INVALIDATIONS {
        client.must("DEL k");
        assert_eq!(
            from_snapshot(&mut client, |it| drop(it.must(commands)), "TAGS 1 t"),
            SUSPECT,
            "{commands}"
        );
    }
    // An age is too large by the time that a reply takes, so a busy machine can reach back to the last invalidation.
    for commands in NO_INVALIDATIONS {
        wait_until(commands, || {
            client.must("DEL k");
            from_snapshot(&mut client, |it| drop(it.must(commands)), "TAGS 1 t") == WHOLE
        });
    }
}

#[test]
fn the_order_is_exact_even_while_a_script_holds_the_time_still() {
    let server = Server::with(CONFIG);
    let script = "local function write(...) return redis.call('CACHE.SETJ', 'k', 'v', 'PERSIST', ...) end
        local replies = {}
        for _, read in ipairs({'CACHE.GET', 'CACHE.GETORMARK'}) do
            redis.call('DEL', 'k')
            local moment = redis.call(read, 'k')[3]
            table.insert(replies, write('SINCE', moment))
            redis.call('DEL', 'k')
            table.insert(replies, write('SINCE', moment))
        end
        redis.call('DEL', 'k')
        table.insert(replies, write('TOKEN', redis.call('CACHE.GETORMARK', 'k')[3], 'AGE', 0))
        return replies";
    let mut client = server.client();
    client.let_pass(2);
    for _ in 0..200 {
        assert_eq!(
            client.call(&[b"EVAL", script.as_bytes(), b"1", b"k"]).to_string(),
            "[-1, 500000, -1, 500000, -1]"
        );
    }
}

#[test]
fn a_suspect_value_answers_its_waiters_and_nothing_lengthens_its_life() {
    let server = Server::unswept(CONFIG);
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0");
    client.expect(&format!("CACHE.SETJ k v EX 9000 STALE forever TOKEN {token} AGE 1h"), SUSPECT);
    assert_eq!(waiter.receive().read().summary(), "hit v");
    for command in [
        "EXPIRE k 9000",
        "PERSIST k",
        "GETEX k EX 9000",
        "CACHE.EXPIREJ k PERSIST",
        "DEBUG RELOAD; PERSIST k",
    ] {
        client.must(command);
        let lives =
            [client.run("PTTL k"), client.run_on_key("PTTL k"), client.run("CACHE.EXPIREJ k EX 9000")];
        assert!(lives.iter().all(|ms| (1..=500_000).contains(&ms.int())), "{command}: {lives:?}");
    }
    assert_eq!(client.read("k REFRESH 1h").status, "hit");
    client.must("CONFIG SET cacheguard.suspect-ms 20; DEL k");
    let token = client.lease("k");
    client.expect(&format!("CACHE.SETNULL k TOKEN {token} AGE 1h"), "20");
    client.wait_for_state("k", "absent");
}

#[test]
fn the_end_of_a_suspect_value_is_no_invalidation_and_that_of_a_lag_is() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    let ends = [
        ("CONFIG SET cacheguard.suspect-ms 200; CACHE.SETJ k v PERSIST SINCE #", WHOLE),
        ("CACHE.INVALIDATE k LAG 200", SUSPECT),
        ("SET k v; CACHE.INVALIDATE k LAG 200 SOFT 1h", SUSPECT),
        ("CACHE.CHANGING k 200", SUSPECT),
        ("CACHE.INVALIDATETAG t LAG 200", SUSPECT),
    ];
    for (commands, expected) in ends {
        let old = stamp(&mut client, "any");
        // In one transaction, so that the stamp is from before the end however slow the machine is.
        let replies = client
            .must(&format!("DEL k; MULTI; {}; CACHE.GET any; EXEC", commands.replace('#', &old)))
            .list();
        let before = replies.last().unwrap().read().token.unwrap();
        client.let_pass(201);
        let after = client.must(&format!("CONFIG SET {CONFIG}; CACHE.GET any")).read().token.unwrap();
        let replies = [after, before].map(|stamp| write(&mut client, &format!("SINCE {stamp} TAGS 1 t")));
        assert_eq!(replies, [WHOLE, expected], "{commands}");
    }
}

#[test]
fn a_write_with_a_leases_token_for_its_stamp_always_happens_and_ends_that_load() {
    let server = Server::unswept(&format!("{CONFIG}\ncacheguard.policies \"k CONCURRENT 1\""));
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let mut queued = server.waiter("CACHE.GETORMARK k2 BLOCK 0");
    client.must("DEL k");
    assert_eq!(write(&mut client, &format!("SINCE {token}")), SUSPECT);
    assert_eq!((client.run("GET k").text(), queued.receive().read().status), ("v".into(), "lease".into()));
    client.must("CACHE.INVALIDATE k LAG 1m");
    let stamp = stamp(&mut client, "k");
    assert!((1..=60_000).contains(&write(&mut client, &format!("SINCE {stamp}")).parse().unwrap()));
}

#[test]
fn what_the_node_cannot_know_makes_a_fill_suspect_and_leaves_a_set_alone() {
    let mut server = Server::with(&format!("{CONFIG}\nappendonly yes\nappendfsync always"));
    let other = Server::start();
    let flood = format!("DEL {}", Vec::from_iter((0..2000).map(|id| id.to_string())).join(" "));
    let patterns = Vec::from_iter((0..257).map(|id| format!("CACHE.VOID {id}:*"))).join(";");
    let demotion = format!("REPLICAOF 127.0.0.1 {}; REPLICAOF NO ONE", crate::harness::free_port());
    for gap in [
        &patterns,
        &demotion,
        "DEBUG RELOAD",
        "CONFIG SET cacheguard.invalidation-records-bytes 1kb",
        &flood,
        "restart",
    ] {
        let mut client = server.client();
        client.must("DEL k; CACHE.RESETSTATS");
        client.let_pass(2);
        let (stamp, token) = (stamp(&mut client, "k"), client.lease("k LEASE 9m"));
        match gap {
            "restart" => server.restart(),
            commands => drop(client.must(commands)),
        }
        let mut client = server.client();
        let replies =
            [format!("TOKEN {token} AGE 0"), format!("SINCE {stamp}")].map(|it| write(&mut client, &it));
        assert_eq!((replies, client.stat("unknowns")), ([SUSPECT, WHOLE].map(String::from), 2), "{gap:.40}");
    }
    let (mut client, foreign) = (server.client(), stamp(&mut other.client(), "k"));
    client.must("DEL k");
    for forged in [foreign, "0".repeat(32), "f".repeat(40), other.client().lease("k")] {
        assert_eq!(write(&mut client, &format!("SINCE {forged}")), WHOLE);
    }
    client.must("DEL k");
    assert_eq!(with_age(&mut client, "1h"), SUSPECT);
}

#[test]
fn a_del_counts_in_the_database_where_it_runs() {
    let server = Server::with(CONFIG);
    let (mut client, mut deleter) = (server.client(), server.client_speaking(2));
    client.must("SELECT 2");
    for (commands, expected) in [
        ("DEL k", WHOLE),
        ("SELECT 2; DEL k", SUSPECT),
        ("EVAL redis.call('DEL','k') 0", SUSPECT),
        ("EVAL redis.call('SELECT',3)redis.call('DEL','k') 0", WHOLE),
        ("DEL k", SUSPECT),
        ("MULTI; EVAL redis.call('DEL','other') 0; SELECT 3; EXEC; DEL k", WHOLE),
        ("EVAL redis.call('SELECT',2)redis.call('DEL','k') 0", SUSPECT),
        ("SELECT 2; DEL other; RESET; DEL k", WHOLE),
        ("CONFIG SET cacheguard.plain-commands no; SELECT 2; DEL k", WHOLE),
        ("CONFIG SET cacheguard.plain-commands yes; DEL k", SUSPECT),
    ] {
        let stamp = stamp(&mut client, "any");
        deleter.must(commands);
        assert_eq!(write(&mut client, &format!("SINCE {stamp}")), expected, "{commands}");
    }
}

#[test]
fn so_does_that_of_a_script_that_waited_out_a_pause() {
    let server = Server::with(CONFIG);
    let [mut client, mut other, mut deleter] = [(); 3].map(|()| server.client());
    deleter.must("SELECT 1");
    let stamp = client.must("CLIENT PAUSE 600000 WRITE; CACHE.GET any").read().token.unwrap();
    other.send_all(["EVAL return(1) 0"; 2]);
    wait_until("the other waits", || client.info_number("blocked_clients") == 1);
    let mut deleter = server.blocked(deleter, "EVAL redis.call('DEL','k') 0");
    client.must("CLIENT UNPAUSE");
    deleter.receive();
    let replies = [&mut client, &mut deleter].map(|client| write(client, &format!("SINCE {stamp}")));
    assert_eq!(replies, [WHOLE, SUSPECT]);
}

#[test]
fn nobody_makes_a_write_suspect_who_may_not_delete_its_key() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    client.must("ACL SETUSER app on nopass ~* +@all; AUTH app any; ACL SETUSER default off");
    let mut other = server.client_speaking(2);
    let mut check = |other: &mut Client, command, is_allowed: bool| {
        let stamp = stamp(&mut client, "any");
        assert_eq!(other.run(command).is_error(), !is_allowed, "{command}");
        assert_eq!(
            write(&mut client, &format!("SINCE {stamp}")),
            if is_allowed { SUSPECT } else { WHOLE },
            "{command}"
        );
    };
    check(&mut other, "DEL k", false);
    for (rules, is_allowed) in [
        ("~* +@all", true),
        ("~other +@all", false),
        ("~k +@all", true),
        ("~* +@all -del -cache.void", false),
    ] {
        let mut admin = server.client_speaking(2);
        admin.must(&format!("AUTH app any; ACL SETUSER tested reset on nopass {rules}"));
        if other.run("ACL WHOAMI").is_error() {
            other.must("AUTH tested any");
        }
        for command in ["DEL k", "EVAL redis.call('DEL','k') 0", "CACHE.VOID k"] {
            check(&mut other, command, is_allowed);
        }
    }
}

#[test]
fn a_pattern_voids_the_keys_that_scan_finds_and_changes_none() {
    let server = Server::with(CONFIG);
    let (mut client, mut chance) = (server.client(), crate::harness::Chance::seeded());
    let mut text = |alphabet: &[u8], most| {
        String::from_iter((0..=chance.below(most)).map(|_| char::from(chance.pick(alphabet))))
    };
    let keys = std::collections::BTreeSet::from_iter((0..60).map(|_| text(br"abc-]\", 3)));
    client.must_all(keys.iter().map(|key| format!("SET {key} v")));
    for pattern in (0..300).map(|_| text(br"abc**?[[]]^-\", 6)) {
        let (stamp, digest) = (stamp(&mut client, "any"), client.digest());
        client.expect(&format!("CACHE.VOID {pattern}"), "OK");
        assert_eq!(client.digest(), digest);
        let found =
            Vec::from_iter(client.run(&format!("KEYS {pattern}")).list().iter().map(|key| key.text()));
        for (key, reply) in keys
            .iter()
            .zip(client.must_all(keys.iter().map(|key| format!("CACHE.SETJ {key} v PERSIST SINCE {stamp}"))))
        {
            assert_eq!(reply.to_string() == SUSPECT, found.contains(key), "{pattern} and {key}");
        }
    }
}
