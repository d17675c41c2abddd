//! Listings over random rows of a pretended database, and writers that change a row and invalidate its tag.
//!
//! A listing's value names each of its rows with the version that its query saw, so a reader checks it alone.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{RwLock, RwLockWriteGuard};
use std::thread;
use std::time::Duration;

use crate::harness::{Chance, wait_until};
use crate::history::{Ending, Session};

const ROWS: usize = 12;

/// The connections of one client.
pub struct Links {
    /// For commands with a key.
    pub routed: Session,
    /// One to each primary.
    pub primaries: Vec<Session>,
}

#[derive(Default)]
struct Row {
    version: AtomicU64,
    /// Older versions were invalidated, by commands that have returned on every primary.
    oldest_fresh: AtomicU64,
    /// The same, counting only hard invalidations.
    oldest_served: AtomicU64,
}

#[derive(Default)]
pub struct Listings {
    rows: [Row; ROWS],
    is_over: AtomicBool,
    /// Held while a client talks to the servers. It counts the changes of primary.
    topology: RwLock<u64>,
    /// Hits, accepted fills, refused fills.
    outcomes: [AtomicU64; 3],
}

struct Actor<'a> {
    listings: &'a Listings,
    connect: &'a (dyn Fn() -> Links + Sync),
    links: (u64, Links),
    chance: Chance,
}

impl Listings {
    /// Keeps the clients busy while `meanwhile` runs. Each of `hash_tags` has two listings.
    pub fn run(&self, hash_tags: &[&str], connect: impl Fn() -> Links + Sync, meanwhile: impl FnOnce()) {
        let mut chance = Chance::seeded();
        thread::scope(|scope| {
            let _ending = Ending(&self.is_over);
            for number in 0..12 {
                let mut actor = Actor {
                    listings: self,
                    connect: &connect,
                    links: (0, connect()),
                    chance: chance.split(),
                };
                scope.spawn(move || {
                    let _ending = Ending(&self.is_over);
                    while !self.is_over.load(SeqCst) {
                        let key = format!("{{{}}}{}", actor.chance.pick(hash_tags), actor.chance.below(2));
                        if number < 2 { actor.change_a_row() } else { actor.read(&key) }
                    }
                });
            }
            meanwhile();
        });
    }

    /// No command is sent until the result is dropped, and then on new connections. Queries run on.
    pub fn between_primaries(&self) -> RwLockWriteGuard<'_, u64> {
        let mut topology = self.topology.write().unwrap();
        *topology += 1;
        topology
    }

    pub fn wait_for_progress(&self, count: u64) {
        let start = self.outcomes.each_ref().map(|counter| counter.load(SeqCst));
        for step in 1..=count {
            let has_come =
                || self.outcomes.iter().zip(start).all(|(it, start)| it.load(SeqCst) >= start + step);
            wait_until("the clients get on", || self.is_over.load(SeqCst) || has_come());
        }
    }
}

impl Actor<'_> {
    fn with_links<T>(&mut self, talk: impl FnOnce(&mut Links) -> T) -> T {
        let topology = self.listings.topology.read().unwrap();
        if self.links.0 != *topology {
            self.links = (*topology, (self.connect)());
        }
        talk(&mut self.links.1)
    }

    /// Stands for work outside the server.
    fn dawdle(&mut self, most_ms: usize) {
        thread::sleep(Duration::from_micros(self.chance.below(most_ms * 1000) as u64));
    }

    fn change_a_row(&mut self) {
        let (id, soft) = (self.chance.below(ROWS), self.chance.pick(&["", "", "SOFT 10m"]));
        let row = &self.listings.rows[id];
        let version = row.version.fetch_add(1, SeqCst) + 1;
        let (count, first) = (self.links.1.primaries.len(), self.chance.below(3));
        for primary in (first..first + count).map(|turn| turn % count) {
            self.with_links(|links| {
                links.primaries[primary](&format!("CACHE.INVALIDATETAG row:{id} {soft}")).int()
            });
            // Time for a key to move.
            self.dawdle(if count > 1 { 6 } else { 1 });
        }
        row.oldest_fresh.fetch_max(version, SeqCst);
        if soft.is_empty() {
            row.oldest_served.fetch_max(version, SeqCst);
        }
        self.dawdle(12);
    }

    fn read(&mut self, key: &str) {
        let Listings { rows, outcomes, .. } = self.listings;
        let oldest =
            rows.each_ref().map(|row| [row.oldest_fresh.load(SeqCst), row.oldest_served.load(SeqCst)]);
        let options = self.chance.pick(&["", "BLOCK 50ms", "BLOCK 50ms", "BLOCK 50ms REFRESH 20ms"]);
        let command = format!("CACHE.GETORMARK {key} LEASE 200ms {options}");
        let read = self.with_links(|links| (links.routed)(&command)).read();
        for (id, version) in
            read.value.iter().flat_map(|it| it.split(',')).filter_map(|it| it.split_once('='))
        {
            let least = oldest[id.parse::<usize>().unwrap()][usize::from(read.status != "hit")];
            assert!(
                version.parse::<u64>().unwrap() >= least,
                "{command}: {read:?}, after {id} reached {least}"
            );
        }
        outcomes[0].fetch_add((read.status == "hit").into(), SeqCst);
        match read.token {
            Some(token) if !self.chance.percent(2) => self.load(key, &token),
            _ => self.dawdle(2),
        }
    }

    fn load(&mut self, key: &str, token: &str) {
        let ids: Vec<_> = (0..1 + self.chance.below(4)).map(|_| self.chance.below(ROWS)).collect();
        let seen: Vec<_> =
            ids.iter().map(|id| format!("{id}={}", self.listings.rows[*id].version.load(SeqCst))).collect();
        let stalls = self.chance.percent(30);
        self.dawdle(if stalls { 40 } else { 2 });
        let tags: String = ids.iter().map(|id| format!(" row:{id}")).collect();
        let life = self.chance.pick(&["PX 30 STALE 10m", "EX 600", "PERSIST"]);
        let fill =
            format!("CACHE.SETJ {key} {} {life} TOKEN {token} TAGS {}{tags}", seen.join(","), ids.len());
        let reply = self.with_links(|links| (links.routed)(&fill));
        assert!(!reply.is_error(), "{fill}: {reply}");
        self.listings.outcomes[1 + usize::from(reply.is_nil())].fetch_add(1, SeqCst);
    }
}
