//! Many clients at once, and a check of what they saw.

mod application;
mod database;
mod hot_keys;
mod ledger;
mod record;
mod transactions;
mod workload;

pub use workload::{Ending, Session, Workload};

use crate::harness::{Chance, Server, soak, wait_until};

pub fn session(server: &Server) -> Session {
    let mut client = server.client();
    Box::new(move |command| client.run(command))
}

#[test]
fn under_contention_no_outdated_row_is_served_and_no_lease_or_lock_is_shared() {
    let primary = Server::unswept("appendonly yes\nappendfsync no");
    let replica = primary.replica("");
    let workload = Workload::new(&["a", "b", "c"]);
    workload.run(
        Chance::seeded(),
        || session(&primary),
        || {
            workload.wait_for_progress(150 * soak());
            let mut observer = primary.client();
            wait_until("some fills have been relayed", || observer.stat("relayed") >= 20);
        },
    );
    primary.assert_replica_matches(&replica);
    primary.assert_aof_matches();
}
