//! Every node of a deployment. Each is asked about the others, so that any one of them is enough to go on from.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::address::Address;
use crate::login::Login;
use crate::node::Node;
use crate::peers::{self, Report, Role};
use crate::reply::Answer;

/// Without a cluster or a Sentinel, a replica that is down and one that was removed look the same.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

struct Member {
    node: Answer<Node>,
    role: Role,
    id: String,
    /// When it was last found in the deployment.
    seen: Option<Instant>,
    /// It last answered as a part of another deployment, or alone.
    is_stray: bool,
    /// It is another address of a member, or the way in and no more.
    is_hidden: bool,
}

impl Member {
    fn new() -> Self {
        let node = Err("it has not been asked".into());
        Self { node, role: Role::Unknown, id: String::new(), seen: None, is_stray: false, is_hidden: false }
    }

    fn greet(&mut self, login: &Login, address: &Address) -> Option<Report> {
        // A connection that has died says nothing about its server, which may have restarted.
        if !self.node.as_mut().is_ok_and(|node| node.refresh().is_ok()) {
            self.node = Node::open(login, address);
        }
        let report = peers::ask(self.node.as_mut().ok()?, address, login.primary.as_deref());
        let mut report = report.map_err(|reason| self.node = Err(reason)).ok()?;
        report.others.retain(|_| !login.is_alone);
        (self.role, self.id) = (report.own.role, report.own.id.clone());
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
    pub login: Login,
    /// The primary, as each Sentinel has it.
    votes: Vec<Address>,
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
        Self {
            members: [(login.seed.clone(), Member { seen: Some(Instant::now()), ..Member::new() })].into(),
            login,
            votes: Vec::new(),
        }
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
        let started = Instant::now();
        let reports = self.greet_all();
        let group = self.own_group(&reports);
        let of_sentinels =
            reports.iter().filter(|it| it.own.role == Role::Sentinel).flat_map(|it| &it.others);
        self.votes =
            of_sentinels.filter(|it| it.role == Role::Primary).map(|it| it.address.clone()).collect();
        let is_complete = reports.iter().any(|it| it.is_complete && group.contains(&it.own.address));
        for (address, member) in &mut self.members {
            if group.contains(address) {
                (member.seen, member.is_stray) = (Some(started), false);
            } else {
                member.is_stray |= member.node.is_ok();
            }
        }
        let has_left = |member: &Member| {
            member.seen.is_none_or(|seen| seen < started && (is_complete || seen.elapsed() > REMEMBERED_FOR))
        };
        self.members.retain(|address, member| *address == self.login.seed || !has_left(member));
        self.hide_duplicates();
        if self.members.len() > 1 {
            self.members.values_mut().for_each(|it| it.is_hidden |= it.is_stray || has_left(it));
        }
    }

    /// Asks the members, then those that they name, and so on.
    fn greet_all(&mut self) -> Vec<Report> {
        let (mut asked, mut reports) = (BTreeSet::new(), Vec::new());
        while asked.len() < self.members.len() {
            let unasked = self.members.iter_mut().filter(|(address, _)| asked.insert((*address).clone()));
            let answers = side_by_side(unasked, |(address, member)| member.greet(&self.login, address));
            for report in answers.into_iter().flatten() {
                for peer in &report.others {
                    let member = self.members.entry(peer.address.clone()).or_insert_with(Member::new);
                    if member.node.is_err() {
                        member.role = peer.role;
                        if !peer.id.is_empty() {
                            member.id = peer.id.clone();
                        }
                    }
                }
                reports.push(report);
            }
        }
        reports
    }

    /// When the nodes no longer all know each other, the deployment is the group that has most of its members.
    fn own_group(&self, reports: &[Report]) -> BTreeSet<Address> {
        let weighed = peers::groups(reports).into_iter().filter_map(|group| {
            let member = |report: &Report| &self.members[&report.own.address];
            let (strays, members): (Vec<_>, Vec<_>) = reports
                .iter()
                .filter(|report| group.contains(&report.own.address) && member(report).seen.is_some())
                .partition(|report| member(report).is_stray);
            // A replica that was promoted by hand can take over, but a node that left a cluster can't.
            let heirs = strays.iter().filter(|report| !report.is_complete).count();
            let weight = (members.len(), group.contains(&self.login.seed), heirs);
            (members.len() + heirs > 0).then_some((weight, group))
        });
        weighed.max().map(|(_, group)| group).unwrap_or_default()
    }

    /// `localhost` and `127.0.0.1` can be one node, which must not be counted twice.
    fn hide_duplicates(&mut self) {
        let mut members: Vec<_> = self.members.iter_mut().collect();
        // The name that was given may stand for another node tomorrow, so the others' name for it comes first.
        members.sort_by_key(|(address, member)| {
            (member.node.is_err(), address.is_lost(), **address == self.login.seed)
        });
        let mut ids = BTreeSet::new();
        for (_, member) in members {
            member.is_hidden = !member.id.is_empty() && !ids.insert(member.id.clone());
        }
    }

    /// The primaries that answered [`Self::discover`]. Where Sentinels choose one, a node's own word doesn't count.
    pub fn primaries(&self) -> Vec<Address> {
        let count = |address: &&Address| self.votes.iter().filter(|vote| vote == address).count();
        if let Some(chosen) = self.votes.iter().max_by_key(count) {
            return vec![chosen.clone()];
        }
        let is_primary =
            |member: &Member| !member.is_hidden && member.node.is_ok() && member.role == Role::Primary;
        self.members
            .iter()
            .filter(|(_, member)| is_primary(member))
            .map(|(address, _)| address.clone())
            .collect()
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
