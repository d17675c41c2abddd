//! Bad input gets an error that names it, and changes nothing.

use crate::harness::Server;

/// `|` stands for each bad value in turn, and `T` for the key's live token.
const NUMBERS: &[(&str, &str)] = &[
    ("CACHE.GETORMARK new LEASE |", "LEASE"),
    ("CACHE.GETORMARK new BLOCK |", "BLOCK"),
    ("CACHE.GETORMARK value REFRESH |", "REFRESH"),
    ("CACHE.GETORMARKIF new gate 1 LEASE |", "LEASE"),
    ("CACHE.SETJ leased v EX |", "EX"),
    ("CACHE.SETJ leased v PX |", "PX"),
    ("CACHE.SETJ leased v PX 5000 JITTER |", "JITTER"),
    ("CACHE.SETJ leased v PX 5000 JITTER |%", "JITTER"),
    ("CACHE.SETJ leased v PX 5000 STALE |", "STALE"),
    ("CACHE.SETJ leased v PX 5000 TOKEN |", "TOKEN"),
    ("CACHE.SETNULL leased EX |", "EX"),
    ("CACHE.SETNULL leased JITTER |", "JITTER"),
    ("CACHE.SETNULL leased TOKEN |", "TOKEN"),
    ("CACHE.SETJ leased v PX 5000 TOKEN T AGE |", "AGE"),
    ("CACHE.SETJ leased v PX 5000 SINCE |", "SINCE"),
    ("CACHE.SETNULL leased SINCE |", "SINCE"),
    ("CACHE.GETORMARK leased HEDGE |", "HEDGE"),
    ("CACHE.GETORMARK value DISCARD v HEDGE |", "HEDGE"),
    ("CACHE.CHANGING value |", "duration"),
    ("CACHE.CHANGING value 1s SOFT |", "SOFT"),
    ("CACHE.CHANGED value |", "token"),
    ("CACHE.BF.BUILD new BITMAP CLAIM |", "CLAIM"),
    ("CACHE.BF.BUILD new CAPACITY |", "capacity"),
    ("CACHE.ABORT leased |", "token"),
    ("CACHE.ABORT leased T RETRY |", "RETRY"),
    ("CACHE.ABORT leased T PASS |", "PASS"),
    ("CACHE.GETORMARK new PARENT |", "PARENT"),
    ("CACHE.BF.READY filter TOKEN |", "TOKEN"),
    ("CACHE.EXTEND leased | 1s", "token"),
    ("CACHE.EXTEND leased T |", "duration"),
    ("CACHE.INVALIDATE value SOFT |", "SOFT"),
    ("CACHE.INVALIDATE value LAG |", "LAG"),
    ("CACHE.EXPIREJ value PX |", "PX"),
    ("CACHE.EXPIREJ value PX 5000 JITTER |", "JITTER"),
    ("LOCK.ACQUIRE new me EX |", "EX"),
    ("LOCK.ACQUIRE new me PX 5000 BLOCK |", "BLOCK"),
    ("LOCK.EXTEND lock me PX |", "PX"),
    ("CACHE.POLICY SET p RATE |", "RATE"),
    ("CACHE.POLICY SET p RATE 1 BURST |", "BURST"),
    ("CACHE.POLICY SET p RATE 1 CONCURRENT |", "CONCURRENT"),
    ("CACHE.POLICY SET p RATE 1 CALLERRATE |", "CALLERRATE"),
    ("CACHE.POLICY SET p IDRANGE 0 |", "IDRANGE"),
    ("CACHE.DENY ADD me FOR |", "FOR"),
    ("CACHE.TOP hits COUNT |", "COUNT"),
];
const BAD_NUMBERS: [&str; 5] = ["soon", "-1", "1.5", "9223372036854775808", "99999999999999999999999d"];

const MISTAKES: &[(&str, &str)] = &[
    ("CACHE.GETORMARK", "wrong number of arguments for 'cache.getormark'"),
    ("CACHE.GETORMARK new LEASE", "LEASE needs a value"),
    ("CACHE.GETORMARK new LEASE 0", "LEASE must be above 0"),
    ("CACHE.GETORMARK new LEASE 1s lease 2s", "LEASE is given twice"),
    ("CACHE.GETORMARK value WAIT 1s", "unknown option 'WAIT'"),
    ("CACHE.GETORMARKIF new gate", "wrong number of arguments"),
    ("CACHE.GETORMARKIF new gate seven", "item"),
    ("CACHE.GET value LEASE 1s", "wrong number of arguments"),
    ("CACHE.SETJ leased v", "a TTL is required"),
    ("CACHE.SETJ leased v EX 0", "EX must be"),
    ("CACHE.SETJ leased v EX 60s", "without a unit"),
    ("CACHE.SETJ leased v EX 9223372036854775807", "EX is too large"),
    ("CACHE.SETJ leased v EX 1000000000 JITTER 9999999999999%", "JITTER"),
    ("CACHE.SETJ leased v EX 1 PX 1", "EX and PX"),
    ("CACHE.SETJ leased v EX 1 EX 1", "EX is given twice"),
    ("CACHE.SETJ leased v EX 60 JITTER 60", "60s or 60ms"),
    ("CACHE.SETJ leased v EX 60 STALE 60", "60s or 60ms"),
    ("CACHE.SETJ leased v PERSIST JITTER 1s", "PERSIST and JITTER"),
    ("CACHE.SETJ leased v PERSIST STALE 1s", "PERSIST and STALE"),
    ("CACHE.SETJ leased v EX 1 NX TOKEN T", "TOKEN and NX"),
    ("CACHE.SETJ leased v EX 1 TOKEN T XX", "unknown option 'XX'"),
    ("CACHE.SETJ leased v EX 1 AGE 1s", "needs that lease's TOKEN"),
    ("CACHE.SETJ leased v EX 1 SINCE T AGE 1s", "needs that lease's TOKEN"),
    ("CACHE.SETJ leased v EX 1 TOKEN T AGE 5", "5s or 5ms"),
    ("CACHE.SETJ leased v EX 1 SINCE T NX", "SINCE and NX"),
    ("CACHE.SETNULL leased SINCE T TOKEN T", "TOKEN and SINCE"),
    ("CACHE.SETNULL leased TOKEN 0123456789abcdef0123456789abcdef", "TOKEN is malformed"),
    ("CACHE.CHANGING value 0", "must be above 0"),
    ("CACHE.CHANGING value 61m", "limit of 1h"),
    ("CACHE.CHANGING value 1s KEEP SOFT 1s", "KEEP"),
    ("CACHE.CHANGED value 0123456789abcdef0123456789abcdef0123456789abcdef KEEP", "opened with KEEP"),
    ("CACHE.CHANGED leased T", "the token that CACHE.CHANGING gave"),
    ("CACHE.GATE gate seven", "item"),
    ("CACHE.BF.BUILD new BITMAP CAPACITY 5", "BITMAP and CAPACITY"),
    ("CACHE.BF.BUILD new ERROR 0.1", "needs CAPACITY"),
    ("CACHE.BF.BUILD filter TOKEN T", "needs CLAIM"),
    ("CACHE.SETNULL leased PX 0", "PX must be"),
    ("CACHE.SETNULL leased PERSIST", "unknown option 'PERSIST'"),
    ("CACHE.ABORT leased T RETRY", "RETRY needs a value"),
    ("CACHE.ABORT leased T RETRY 1s PASS 1s", "PASS and RETRY"),
    ("CACHE.GETORMARK new BLOCK 1s RELAY relay", "RELAY is given twice"),
    ("CACHE.EXPIREJ value PERSIST EX 5", "PERSIST and EX"),
    ("CACHE.EXPIREJ value PERSIST JITTER 5s", "PERSIST and JITTER"),
    ("CACHE.BF.BUILD new", "not found"),
    ("CACHE.BF.READY filter TOKEN", "TOKEN needs a value"),
    ("CACHE.EXTEND leased T 0", "duration must be above 0"),
    ("CACHE.INVALIDATE value other", "unknown option 'other'"),
    ("CACHE.EXPIREJ value", "a TTL is required"),
    ("LOCK.ACQUIRE new me", "a TTL is required"),
    ("LOCK.ACQUIRE new me BLOCK 1s", "a TTL is required"),
    ("LOCK.ACQUIRE new me PX 0", "PX must be"),
    ("LOCK.ACQUIRE new me EX 5 BLOCK 5", "5s or 5ms"),
    ("LOCK.EXTEND lock me", "a TTL is required"),
    ("LOCK.RELEASE lock", "wrong number of arguments"),
    ("CACHE.POLICY SET p RATE 1 IDRANGE 1", "IDRANGE needs two values"),
    ("CACHE.POLICY SET p NOLOAD NOLOAD", "NOLOAD is given twice"),
    ("CACHE.POLICY GET p", "unknown subcommand"),
    ("CACHE.DENY ADD me FOR 0", "FOR must be above 0"),
    ("CACHE.STATS nothing:", "no policy has the prefix 'nothing:'"),
    ("CACHE.TOP keys", "unknown ranking 'keys'"),
];

const ON_ANOTHER_TYPE: &[&str] = &[
    "CACHE.GETORMARK |",
    "CACHE.GETORMARK | BLOCK 0",
    "CACHE.GET |",
    "CACHE.INSPECT |",
    "CACHE.SETJ | v EX 1",
    "CACHE.SETJ | v EX 1 NX",
    "CACHE.SETJ | v EX 1 STALE 1s TOKEN T",
    "CACHE.SETNULL |",
    "CACHE.ABORT | T",
    "CACHE.ABORT | T PASS 1s",
    "CACHE.EXPIREJ | PERSIST",
    "CACHE.EXTEND | T 1s",
    "CACHE.INVALIDATE |",
    "CACHE.INVALIDATE | SOFT 1s",
    "CACHE.INVALIDATE | LAG 1s",
    "CACHE.CHANGING | 1s",
    "CACHE.CHANGED | 0123456789abcdef0123456789abcdef0123456789abcdef",
    "CACHE.SETJ | v EX 1 SINCE T",
    "CACHE.GETORMARK | DISCARD x",
    "CACHE.EXPIREJ | EX 1",
    "LOCK.ACQUIRE | me PX 1000 BLOCK 0",
    "LOCK.EXTEND | me PX 1000",
    "LOCK.RELEASE | me",
    "LOCK.INFO |",
];

fn check_refused(cases: impl Iterator<Item = (String, &'static str)> + Clone) {
    let server = Server::start();
    for protocol in [2, 3] {
        let mut client = server.client_speaking(protocol);
        client
            .must("FLUSHALL; SET value v; SET lock me; RPUSH list x; SETBIT gate 0 1; CACHE.BF.ADD filter x");
        let token = format!(" {}", client.lease("leased LEASE 10m"));
        let state = ["DEBUG DIGEST", "DUMP leased", "CACHE.POLICY LIST", "CACHE.DENY LIST"];
        let before = (client.pipeline(state), client.stat("loads_in_flight"));
        for (command, message) in cases.clone() {
            client.expect_error(&format!("{command} ").replace(" T ", &format!("{token} ")), message);
            assert_eq!((client.pipeline(state), client.stat("loads_in_flight")), before, "{command}");
        }
    }
}

#[test]
fn a_bad_number_is_named() {
    check_refused(
        NUMBERS.iter().flat_map(|(command, name)| BAD_NUMBERS.map(|bad| (command.replace('|', bad), *name))),
    );
}

#[test]
fn a_missing_repeated_unknown_or_conflicting_option_is_named() {
    check_refused(MISTAKES.iter().map(|(command, message)| (command.to_string(), *message)));
}

#[test]
fn a_key_of_another_type_is_left_alone() {
    let on_both =
        ON_ANOTHER_TYPE.iter().flat_map(|command| ["list", "filter"].map(|key| command.replace('|', key)));
    let filter_commands =
        ["ADD | x", "MADD | x", "EXISTS | x", "MEXISTS | x", "INSERT | ITEMS x", "RESERVE | 0.1 9"]
            .into_iter()
            .chain(["INFO |", "CARD |", "DEBUG |", "SCANDUMP | 0", "LOADCHUNK | 1 x"])
            .chain(["BUILD | CAPACITY 9"])
            .flat_map(|command| {
                ["list", "value", "leased"].map(|key| format!("CACHE.BF.{}", command.replace('|', key)))
            });
    let others = [
        "CACHE.GETORMARKIF new list 1",
        "CACHE.GETORMARKIF new leased 1",
        "LOCK.RELEASE leased me",
        "CACHE.BF.BUILD filter BITMAP",
    ];
    let on_gates =
        ["BF.BUILD |", "BF.ISREADY |", "BF.READY |", "BF.UNREADY |", "BF.READY | TOKEN T", "GATE | 1"]
            .into_iter()
            .flat_map(|command| ["list", "leased"].map(|key| format!("CACHE.{}", command.replace('|', key))));
    check_refused(
        on_both
            .chain(filter_commands)
            .chain(on_gates)
            .chain(others.map(String::from))
            .map(|it| (it, "WRONGTYPE")),
    );
}

#[test]
fn a_users_bytes_cannot_break_an_error_reply() {
    let server = Server::start();
    let mut client = server.client();
    let option = [&b"x\r\n+OK\r\n\0\xff%s"[..], &[b'y'; 100_000]].concat();
    let reply = client.call(&[b"CACHE.GETORMARK", b"k", &option]).to_string();
    assert!(reply.contains(r"'x\r\n+OK\r\n\x00\xff%s") && reply.len() < 200, "{reply}");
    client.expect("PING", "PONG");
}
