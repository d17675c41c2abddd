//! Every node of a deployment. Each is asked about the others, so that any one of them is enough to go on from.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::login::Login;
use crate::node::Node;
use crate::peers::{self, Address, Report, Role};
use crate::reply::Answer;

/// Without a cluster or a Sentinel, a replica that is down and one that was removed look the same.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

struct Member {
    node: Answer<Node>,
    role: Role,
    id: String,
    /// When it last answered, or was named by another.
    seen: Instant,
    /// It is another address of a member, or the way in and no more.
    is_hidden: bool,
}

impl Member {
    fn new() -> Self {
        let node = Err("it has not been asked".into());
        Self { node, role: Role::Unknown, id: String::new(), seen: Instant::now(), is_hidden: false }
    }

    fn greet(&mut self, login: &Login, address: &Address) -> Option<Report> {
        // A connection that has died says nothing about its server, which may have restarted.
        if !self.node.as_mut().is_ok_and(|node| node.refresh().is_ok()) {
            self.node = Node::open(login, address);
        }
        let report = peers::ask(self.node.as_mut().ok()?, address, login.primary.as_deref());
        let report = report.map_err(|reason| self.node = Err(reason)).ok()?;
        (self.role, self.id, self.seen) = (report.own.role, report.own.id.clone(), Instant::now());
        Some(report)
    }
}

pub struct Outcome<T> {
    pub address: Address,
    pub role: Role,
    pub is_up: bool,
    pub answer: Answer<T>,
}

pub struct Fleet {
    login: Login,
    members: BTreeMap<Address, Member>,
}

/// So that a silent node delays the others by one time-out, however many there are.
fn side_by_side<I: Send, T: Send>(items: impl Iterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread has panicked")).collect()
    })
}

impl Fleet {
    pub fn new(login: Login) -> Self {
        Self { members: [(login.seed.clone(), Member::new())].into(), login }
    }

    /// As [`Self::discover`], for a command that is of no use unless the node that was named answers.
    pub fn enter(&mut self) -> Result<()> {
        self.discover();
        let seed = &self.login.seed;
        match self.members.get(seed).map(|member| &member.node) {
            Some(Err(reason)) => bail!("{seed}: {reason}"),
            _ => Ok(()),
        }
    }

    pub fn discover(&mut self) {
        let (started, mut asked, mut is_complete) = (Instant::now(), BTreeSet::new(), false);
        while asked.len() < self.members.len() {
            let unasked = self.members.iter_mut().filter(|(address, _)| asked.insert((*address).clone()));
            let reports = side_by_side(unasked, |(address, member)| member.greet(&self.login, address));
            for report in reports.into_iter().flatten() {
                is_complete |= report.is_complete;
                for peer in report.others {
                    let member = self.members.entry(peer.address).or_insert_with(Member::new);
                    member.seen = Instant::now();
                    if member.node.is_err() {
                        member.role = peer.role;
                        if !peer.id.is_empty() {
                            member.id = peer.id;
                        }
                    }
                }
            }
        }
        let has_left = |member: &Member| {
            member.seen < started && (is_complete || member.seen.elapsed() > REMEMBERED_FOR)
        };
        self.members.retain(|address, member| *address == self.login.seed || !has_left(member));
        self.hide_duplicates();
        if self.members.len() > 1 {
            self.members.values_mut().for_each(|member| member.is_hidden |= has_left(member));
        }
    }

    /// `localhost` and `127.0.0.1` can be one node, which must not be counted twice.
    fn hide_duplicates(&mut self) {
        let mut members: Vec<_> = self.members.iter_mut().collect();
        // The name that was given may stand for another node tomorrow, so the others' name for it comes first.
        members.sort_by_key(|(address, member)| (member.node.is_err(), **address == self.login.seed));
        let mut ids = BTreeSet::new();
        for (_, member) in members {
            member.is_hidden = !member.id.is_empty() && !ids.insert(member.id.clone());
        }
    }

    /// Runs on every primary and replica that [`Self::discover`] has found. Primaries come first.
    pub fn each<T: Send>(&mut self, work: impl Fn(&mut Node) -> Answer<T> + Sync) -> Vec<Outcome<T>> {
        // A Sentinel has no module. If it is all that we know of, though, why it fails is worth showing.
        let has_others = self.members.values().any(|member| member.role != Role::Sentinel);
        let shown = self
            .members
            .iter_mut()
            .filter(|(_, member)| !member.is_hidden && (member.role != Role::Sentinel || !has_others));
        let mut outcomes = side_by_side(shown, |(address, member)| Outcome {
            address: address.clone(),
            role: member.role,
            is_up: member.node.is_ok(),
            answer: member.node.as_mut().map_err(|reason| reason.clone()).and_then(&work),
        });
        outcomes.sort_by_key(|outcome| outcome.role);
        outcomes
    }
}
