//! Many clients at once, and a check of what they saw.

mod record;
mod workload;

pub use workload::{Session, Workload};

use crate::harness::{Chance, Server, soak};

#[test]
fn under_contention_no_outdated_row_is_served_and_no_lease_or_lock_is_shared() {
    let primary = Server::unswept("appendonly yes\nappendfsync no");
    let replica = primary.replica("");
    let connect = || -> Session {
        let mut client = primary.client();
        Box::new(move |command| client.run(command))
    };
    let workload = Workload::new(&["a", "b", "c"]);
    workload.run(Chance::seeded(), connect, || workload.wait_for_progress(150 * soak()));
    primary.assert_replica_matches(&replica);
    primary.assert_aof_matches();
}
