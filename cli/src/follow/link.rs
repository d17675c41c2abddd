//! The follower's connections to Redis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cacheguard_follow::cache::{Link, Primary, Reply, Slots, Words};

use crate::address::Address;
use crate::fleet::Fleet;
use crate::login::Login;
use crate::node::{Node, words};
use crate::peers::{self, Role};
use crate::reply::{self, Answer};

/// Keeps looking for the primaries, on a thread of its own, since a silent replica makes that slow.
pub struct Finder {
    login: Login,
    found: Arc<Mutex<Vec<Address>>>,
}

impl Finder {
    pub fn start(mut fleet: Fleet) -> Result<Self> {
        fleet.enter()?;
        let finder = Self { login: fleet.login.clone(), found: Arc::new(Mutex::new(fleet.primaries())) };
        let found = finder.found.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(Duration::from_secs(1));
                fleet.discover();
                *found.lock().expect("its holders don't panic") = fleet.primaries();
            }
        });
        Ok(finder)
    }

    /// The outcome for the first primary at which `work` succeeds.
    fn at_any<T>(&self, work: impl Fn(&Address) -> Result<T>) -> Result<T> {
        let found = self.found.lock().expect("its holders don't panic").clone();
        let mut failure = anyhow!("no primary of Redis answers");
        for address in &found {
            match work(address) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

struct Connected {
    address: Address,
    node: Node,
}

impl Connected {
    fn open(login: &Login, address: &Address) -> Result<Self> {
        let open = || {
            let mut node = Node::open(login, address)?;
            node.require_module()?;
            if login.database != 0 {
                node.ask(words(&format!("SELECT {}", login.database)))?;
            }
            Ok(node)
        };
        Ok(Self {
            node: open().map_err(|reason: String| anyhow!("{address}: {reason}"))?,
            address: address.clone(),
        })
    }

    fn run<T>(&mut self, work: impl FnOnce(&mut Node) -> Answer<T>) -> Result<T> {
        work(&mut self.node).map_err(|reason| anyhow!("{}: {reason}", self.address))
    }

    fn id(&mut self) -> Result<String> {
        match self.node.mode() {
            "cluster" => self.run(|node| node.ask(words("CLUSTER MYID"))).map(|id| reply::text(&id)),
            _ => Ok(self.node.info.get("run_id").into()),
        }
    }
}

pub struct Primaries<'a> {
    finder: &'a Finder,
    by_id: BTreeMap<String, Connected>,
}

impl<'a> Primaries<'a> {
    pub fn new(finder: &'a Finder) -> Self {
        Self { finder, by_id: BTreeMap::new() }
    }

    fn add(&mut self, mut connected: Connected) -> Result<String> {
        let id = connected.id()?;
        self.by_id.entry(id.clone()).or_insert(connected);
        Ok(id)
    }

    /// Each is asked for itself, since it alone knows which of its slots are moving.
    fn of_cluster(&mut self) -> Result<Vec<Primary>> {
        let (mut primaries, mut unasked) = (Vec::new(), self.by_id.keys().cloned().collect::<Vec<_>>());
        let mut seen: BTreeSet<_> = unasked.iter().cloned().collect();
        while let Some(id) = unasked.pop() {
            let connected = self.by_id.get_mut(&id).context("a node is lost")?;
            let lines = reply::text(&connected.run(|node| node.ask(words("CLUSTER NODES")))?);
            for line in lines.lines() {
                let Some((peer, flags)) =
                    peers::of_cluster_line(line).filter(|(it, _)| it.role == Role::Primary)
                else {
                    continue;
                };
                let slots = Slots::of_line(line);
                let is_spent = slots.is_empty() && flags.iter().any(|flag| flag.starts_with("fail"));
                if flags.contains(&"myself") {
                    primaries.push(Primary { id: peer.id, slots: Some(slots) });
                } else if !is_spent && seen.insert(peer.id) {
                    match Connected::open(&self.finder.login, &peer.address) {
                        Ok(connected) => unasked.push(self.add(connected)?),
                        Err(_) if slots.is_empty() => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        primaries.sort_by(|one, other| one.id.cmp(&other.id));
        primaries.dedup_by(|one, other| one.id == other.id);
        self.by_id.retain(|id, _| primaries.iter().any(|primary| primary.id == *id));
        Ok(primaries)
    }

    fn of_replication(&mut self) -> Result<Vec<Primary>> {
        let (id, connected) = self.by_id.iter().next().context("a node is lost")?;
        let is_still_chosen = |address: &Address| {
            // Another address may be another name of the same node.
            let is_same =
                *address == connected.address || Connected::open(&self.finder.login, address)?.id()? == *id;
            ensure!(is_same, "the primary of Redis is now {address}");
            Ok(())
        };
        self.finder.at_any(is_still_chosen)?;
        Ok(vec![Primary { id: id.clone(), slots: None }])
    }
}

impl Link for Primaries<'_> {
    fn primaries(&mut self) -> Result<Vec<Primary>> {
        if self.by_id.is_empty() {
            self.add(self.finder.at_any(|address| Connected::open(&self.finder.login, address))?)?;
        }
        match self.by_id.values().any(|connected| connected.node.mode() == "cluster") {
            true => self.of_cluster(),
            false => self.of_replication(),
        }
    }

    fn exchange(&mut self, pipelines: &[(&str, Vec<&Words>)]) -> Result<Vec<Vec<Reply>>> {
        let mut on = |id: &str, work: &dyn Fn(&mut Node) -> Answer<Vec<Reply>>| {
            self.by_id.get_mut(id).context("a node is lost")?.run(work)
        };
        // Every reply is read even after a failure, or it would be taken for a later command's.
        let sent: Vec<_> = pipelines
            .iter()
            .map(|(id, all)| on(id, &|node| node.send(all.iter().copied()).map(|()| Vec::new())))
            .collect();
        let receive = |((id, all), sent): (&(&str, Vec<_>), Result<_>)| {
            sent.and_then(|_| on(id, &|node| node.receive(all.len())))
        };
        pipelines.iter().zip(sent).map(receive).collect::<Vec<_>>().into_iter().collect()
    }
}
