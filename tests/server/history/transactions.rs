//! The application keeps its promises, and breaks one as soon as any cure is taken out.

use super::application::{Application, Cure, Style};
use super::ledger::{Fault, SUSPECT_MS};
use super::session;
use crate::cluster;
use crate::harness::{Chance, Cluster, Server, soak};

const ROWS: [(&str, Style); 4] =
    [("a", Style::Declared), ("b", Style::Elaborate), ("c", Style::Mixed), ("d", Style::HandWritten)];

fn server(config: &str) -> Server {
    Server::unswept(&format!("cacheguard.suspect-ms {SUSPECT_MS}\n{config}"))
}

#[test]
fn an_old_row_comes_only_from_a_suspect_write_no_code_is_lost_and_every_caller_finishes() {
    let primary = server("appendonly yes\nappendfsync no");
    let (replica, mut observer, application) =
        (primary.replica(""), primary.client(), Application::new(&ROWS));
    let fault = application.run(
        Chance::seeded(),
        || session(&primary),
        || application.wait_for_changes(600 * soak()),
    );
    assert_eq!(fault, None);
    let ([hits, old], counts) =
        (application.hits(), ["fills_suspect", "hedges", "relayed"].map(|it| observer.stat(it)));
    println!("{hits} hits, {old} of an old row; suspect writes, hedges and relays: {counts:?}");
    assert!((1..hits / 2).contains(&old) && counts.iter().all(|count| *count > 0));
    primary.assert_replica_matches(&replica);
    primary.assert_aof_matches();
}

#[test]
fn so_it_is_under_a_limit_and_with_records_that_forget_at_once() {
    let server =
        server("cacheguard.policies \"row: CONCURRENT 1\"\ncacheguard.invalidation-records-bytes 1kb");
    // `SINCE` protects only what the node remembers. A caller without a connection can take the spare permit, until its lease ends.
    let mut application = Application::new(&ROWS[..2]);
    application.lease = "300ms";
    let flood = || {
        let mut client = server.client();
        for _ in 0..150 * soak() {
            client.must_all((0..200).map(|id| format!("DEL other:{id}")));
            application.wait_for_changes(1);
        }
    };
    assert_eq!(application.run(Chance::seeded(), || session(&server), flood), None);
    assert!(server.client().stat("unknowns") > 0);
}

#[test]
fn so_it_is_while_slots_move() {
    let cluster = Cluster::start();
    for shard in &cluster.shards {
        shard.primary.client().must(&format!("CONFIG SET cacheguard.suspect-ms {SUSPECT_MS}"));
    }
    let names = &cluster::TAGS[..2];
    let (mut chance, application) =
        (Chance::seeded(), Application::new(&[(names[0], Style::Declared), (names[1], Style::Declared)]));
    let reshard = || {
        for _ in 0..8 * soak() {
            let slot = cluster.slot(chance.pick(names));
            let owner = cluster.shards[0].owner_of(slot);
            let (from, others): (Vec<_>, Vec<_>) = cluster.shards.iter().partition(|shard| shard.id == owner);
            let (from, to) = (from[0], chance.pick(&others));
            from.open_slot(slot, to);
            application.wait_for_changes(4);
            from.migrate_keys(slot, to);
            application.wait_for_changes(4);
            cluster.assign_slot(slot, from, to);
            application.wait_for_changes(10);
        }
    };
    assert_eq!(application.run(Chance::seeded(), || cluster::session(&cluster), reshard), None);
}

#[test]
fn without_any_one_cure_a_promise_is_broken() {
    let mut chance = Chance::seeded();
    for (cure, style, expected) in [
        (Cure::Age, Style::Declared, Fault::OldRow),
        (Cure::Since, Style::HandWritten, Fault::OldRow),
        (Cure::Void, Style::HandWritten, Fault::OldRow),
        (Cure::Changing, Style::Declared, Fault::OldRow),
        (Cure::Keeping, Style::Declared, Fault::LostWrite),
        (Cure::KeepingAfterDelete, Style::Declared, Fault::LostWrite),
        (Cure::Hedge, Style::Declared, Fault::Deadlock),
    ] {
        let (server, mut application) = (server(""), Application::new(&[("a", style)]));
        application.without = Some(cure);
        // The rarest fault takes about fifteen rounds.
        let round =
            |_| application.run(chance.split(), || session(&server), || application.wait_for_changes(40));
        let (fault, story) = (0..500).find_map(round).unwrap_or_else(|| panic!("{cure:?} isn't missed"));
        assert_eq!(fault, expected, "without {cure:?}: {story}");
    }
}
