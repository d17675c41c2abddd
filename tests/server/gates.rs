//! Gates stop made-up ids, and never hide a real row.

use crate::filters::count_true;
use crate::harness::{Client, Server};

fn status(client: &mut Client, item: &str) -> String {
    client.must(&format!("DEL k; CACHE.GETORMARKIF k gate {item}")).read().status
}

#[test]
fn about_one_in_a_hundred_made_up_ids_gets_a_lease_and_the_rest_add_no_key() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE gate 0.01 100000 NONSCALING");
    count_true(&mut client, "CACHE.BF.MADD gate", 0..100_000);
    client.must("CACHE.BF.READY gate");
    client.pipeline((100_000..200_000).map(|id| format!("CACHE.GETORMARKIF row:{id} gate {id} LEASE 9m")));
    let leases = client.stat("lease");
    assert!((750..1200).contains(&leases), "{leases}");
    assert_eq!((client.stat("gated"), client.run("DBSIZE").int()), (100_000 - leases, leases + 1));
    client.pipeline((0..10_000).map(|id| format!("CACHE.GETORMARKIF row:{id} gate {id}")));
    assert_eq!(client.stat("lease"), leases + 10_000);
}

#[test]
fn a_gate_that_is_missing_remade_or_overflowing_passes_everything() {
    let server = Server::start();
    let mut client = server.client();
    let filter = "CACHE.BF.RESERVE gate 1e-9 20 NONSCALING; CACHE.BF.READY gate";
    let overflow =
        format!("CACHE.BF.MADD gate {}", ('a'..='z').map(String::from).collect::<Vec<_>>().join(" "));
    let cases = [
        (filter, "FLUSHALL"),
        (filter, "DEL gate; CACHE.BF.ADD gate 1"),
        (filter, &overflow),
        ("SETBIT gate 1 1; CACHE.BF.READY gate", "DEL gate; SETBIT gate 1 1"),
    ];
    for (gate, mishap) in cases {
        client.must(&format!("FLUSHALL; CACHE.RESETSTATS; {gate}"));
        assert_eq!(status(&mut client, "7"), "null");
        client.must(mishap);
        assert_eq!((status(&mut client, "7"), client.stat("gate_unready")), ("lease".into(), 1), "{mishap}");
    }
    assert_eq!(server.log().matches("the gate 'gate' is missing or not marked ready").count(), 1);
}

#[test]
fn a_gate_can_be_asked_alone() {
    let server = Server::start();
    let mut client = server.client();
    for add in ["CACHE.BF.INSERT gate ERROR 1e-9 ITEMS 7", "SETBIT gate 7 1"] {
        for (step, expected) in [
            ("DEL gate", ["unready"; 2]),
            (add, ["unready"; 2]),
            ("CACHE.BF.READY gate", ["present", "absent"]),
        ] {
            client.must(step);
            assert_eq!(
                [7, 8].map(|id| client.run(&format!("CACHE.GATE gate {id}")).text()),
                expected,
                "{step}"
            );
        }
    }
    assert_eq!(client.stat("gate_unready"), 8);
}

#[test]
fn a_bitmap_passes_the_ids_whose_bit_is_set() {
    let server = Server::start();
    let mut client = server.client();
    client.must("SETBIT gate 9 1; SETBIT gate 1000 1; CACHE.BF.READY gate");
    for item in ["9", "+9", "1000"] {
        assert_eq!(status(&mut client, item), "lease", "{item}");
    }
    for item in ["8", "+8", "10", "1001", "4294967305", "-9", "99999999999999999999999999"] {
        assert_eq!(status(&mut client, item), "null", "{item}");
    }
}

#[test]
fn the_gate_is_opened_only_on_a_miss() {
    let server = Server::start();
    let read = server.client().must("SET k v; RPUSH gate x; CACHE.GETORMARKIF k gate 1").read();
    assert_eq!(read.summary(), "hit v");
}

#[test]
fn a_waiter_is_gated_when_it_wakes() {
    let server = Server::start();
    let mut client = server.client();
    client.lease("k LEASE 9m");
    let mut waiter = server.waiter("CACHE.GETORMARKIF k gate 5 BLOCK 0");
    client.must("SETBIT gate 1 1; CACHE.BF.READY gate; DEL k");
    assert_eq!(waiter.receive().to_string(), "[null, nil, nil, 0]");
}

#[test]
fn idrange_and_noload_answer_null_and_store_nothing() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.POLICY SET user: IDRANGE 1 500; CACHE.POLICY SET flag: NOLOAD");
    let impossible =
        ["user:0", "user:501", "user:-1:name", "user:{501}:name", "user:99999999999999999999999", "flag:x"];
    for key in impossible {
        client.expect(&format!("CACHE.GETORMARK {key}"), "[null, nil, nil, 0]");
    }
    client.expect("DBSIZE", "0");
    for key in
        ["user:1", "user:500:name", "user:{7}", "user:me", "user:", "user:501x", "user:+501", "users:501"]
    {
        assert_eq!(client.read(key).status, "lease", "{key}");
    }
    assert_eq!(
        client.must("SET flag:x on; CACHE.INVALIDATE flag:x SOFT 9m; CACHE.GETORMARK flag:x").read().status,
        "stale"
    );
}
