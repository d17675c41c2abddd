//! Finds the entries that `RENAME` or `MOVE` has given to another key. Until then every plain command is wrapped.
//!
//! It tries the keys that such commands have lately named. That misses those of an AOF, for one, so it then looks
//! through every database, a slice at a time.

use std::collections::VecDeque;

use cacheguard_core::time::Millis;

use crate::host::scan::Scan;
use crate::host::{InServer, Keyspace, OwnedStr, Read, Shared, command_filter, entry_names, server, timer};

const MOST_EXPECTED: usize = 128;
const LONGEST_EXPECTED: usize = 1024;
const LONGEST_SLICE: Millis = Millis(1);
const STEPS_BETWEEN_LOOKS_AT_THE_CLOCK: usize = 64;

struct Search {
    expected: VecDeque<Box<[u8]>>,
    /// The database that is being looked through.
    scan: Option<(i32, Scan)>,
    /// Housekeeping starts a scan. By then a value that was only waiting to be freed has gone.
    may_scan: bool,
}

static SEARCH: Shared<Search> =
    Shared::new(Search { expected: VecDeque::new(), scan: None, may_scan: false });

pub(super) fn expect_at(server: &InServer, name: &[u8]) {
    if name.len() <= LONGEST_EXPECTED {
        SEARCH.with(server, |Search { expected, .. }| {
            expected.truncate(MOST_EXPECTED - 1);
            expected.push_front(name.into());
        });
    }
}

fn is_needed(server: &InServer) -> bool {
    entry_names::has_nameless() && command_filter::is_on(server)
}

pub(super) fn look_soon(server: &InServer) {
    if is_needed(server) && SEARCH.with(server, |search| !search.expected.is_empty()) {
        timer::run_at_once(server);
    }
}

pub fn housekeeping(server: &InServer) {
    let is_needed = is_needed(server);
    SEARCH.with(server, |search| search.may_scan = is_needed);
    if entry_names::tidy(server) || is_needed {
        timer::run_at_once(server);
    }
}

pub fn on_timer(keys: &mut Keyspace) {
    let ctx = keys.ctx();
    if is_needed(ctx) {
        look_where_expected(keys);
    }
    let (scan, may_start) =
        SEARCH.with(ctx, |search| (search.scan.take(), std::mem::take(&mut search.may_scan)));
    let scan = scan.or_else(|| may_start.then(|| (0, Scan::new()))).filter(|_| is_needed(ctx));
    let unfinished = scan.and_then(|(db, scan)| scan_a_slice(keys, db, scan));
    if entry_names::tidy(ctx) || unfinished.is_some() {
        timer::run_at_once(ctx);
    }
    SEARCH.with(ctx, |search| search.scan = unfinished);
}

fn look_where_expected(keys: &mut Keyspace) {
    let expected = SEARCH.with(keys.ctx(), |search| std::mem::take(&mut search.expected));
    let names: Vec<_> = expected.iter().map(|name| OwnedStr::new(name)).collect();
    let (ends, look) = (server::uptime().plus(LONGEST_SLICE), Read::uncounted(keys.ctx().flags()));
    for db in 0.. {
        if !entry_names::has_nameless() || server::uptime() > ends || !keys.select_db(db) {
            return;
        }
        names.iter().for_each(|name| keys.cache(name, look).learn_name());
    }
}

/// Gives where to go on, unless it has been through the last database.
fn scan_a_slice(keys: &mut Keyspace, mut db: i32, mut scan: Scan) -> Option<(i32, Scan)> {
    let ends = server::uptime().plus(LONGEST_SLICE);
    while entry_names::has_nameless() && keys.select_db(db) {
        if server::uptime() > ends {
            return Some((db, scan));
        }
        if !(0..STEPS_BETWEEN_LOOKS_AT_THE_CLOCK).all(|_| scan.step(keys)) {
            (db, scan) = (db + 1, Scan::new());
        }
    }
    None
}
