//! What one node says about the others.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::address::Address;
use crate::node::{Node, with, words};
use crate::reply::{self, Answer, Fields, part};
use crate::text::shown;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Primary,
    Replica,
    Sentinel,
    #[default]
    Unknown,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(["primary", "replica", "sentinel", "unknown"][*self as usize])
    }
}

pub struct Peer {
    pub address: Address,
    pub role: Role,
    /// The same at each of a node's addresses. Empty if it isn't known.
    pub id: String,
}

pub struct Report {
    pub own: Peer,
    pub others: Vec<Peer>,
    /// Whether it lists nodes that are down too, so that one which it omits has left for good.
    pub is_complete: bool,
}

pub fn ask(node: &mut Node, address: &Address, primary: Option<&str>) -> Answer<Report> {
    let role = if node.is_primary() { Role::Primary } else { Role::Replica };
    let mut own = Peer { address: address.clone(), role, id: node.info.get("run_id").into() };
    let (others, is_complete) = match node.mode() {
        "cluster" => (of_cluster(&reply::text(&node.ask(words("CLUSTER NODES"))?), &mut own), true),
        "sentinel" => {
            own.role = Role::Sentinel;
            (of_sentinel(node, primary)?, true)
        }
        _ => (of_replication(&node.info), false),
    };
    Ok(Report { own, others, is_complete })
}

/// The sets of nodes that name one another, directly or through others.
pub fn groups(reports: &[Report]) -> Vec<BTreeSet<Address>> {
    let mut groups = Vec::<BTreeSet<Address>>::new();
    for Report { own, others, .. } in reports {
        let aliases = reports.iter().map(|report| &report.own).filter(|peer| peer.id == own.id);
        let mut group: BTreeSet<_> = aliases.chain(others).map(|peer| peer.address.clone()).collect();
        let joined: Vec<_> = groups.extract_if(.., |other| !other.is_disjoint(&group)).collect();
        group.extend(joined.into_iter().flatten());
        groups.push(group);
    }
    groups
}

/// A line of `CLUSTER NODES`, with its flags.
pub fn of_cluster_line(line: &str) -> Option<(Peer, Vec<&str>)> {
    let [id, endpoint, flags, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let flags: Vec<_> = flags.split(',').collect();
    let has = |flag| flags.contains(&flag);
    let (ip, port) = endpoint.split('@').next()?.rsplit_once(':')?;
    // A certificate is most likely for the name that the node announces.
    let host = endpoint.split(',').nth(1).filter(|name| !name.is_empty()).unwrap_or(ip);
    let role = if has("master") { Role::Primary } else { Role::Replica };
    let address = Address::new(host, port).filter(|_| !host.is_empty() && !has("noaddr"));
    let address = address.unwrap_or_else(|| Address::lost(id));
    (!has("handshake")).then(|| (Peer { address, role, id: id.into() }, flags.clone()))
}

fn of_cluster(lines: &str, own: &mut Peer) -> Vec<Peer> {
    let mut others = Vec::new();
    for (peer, flags) in lines.lines().filter_map(of_cluster_line) {
        if flags.contains(&"myself") { own.id = peer.id } else { others.push(peer) }
    }
    others
}

fn of_replication(info: &Fields) -> Vec<Peer> {
    let primary =
        Address::new(info.get("master_host"), info.get("master_port")).map(|it| (it, Role::Primary));
    let replicas = (0..info.count("connected_slaves")).filter_map(|index| {
        let line = info.get(&format!("slave{index}"));
        Some((Address::new(part(line, "ip")?, part(line, "port")?)?, Role::Replica))
    });
    primary
        .into_iter()
        .chain(replicas)
        .map(|(address, role)| Peer { address, role, id: String::new() })
        .collect()
}

fn of_sentinel(node: &mut Node, wanted: Option<&str>) -> Answer<Vec<Peer>> {
    let mut servers = |command| -> Answer<Vec<Fields>> {
        Ok(reply::list(&node.ask(command)?).iter().map(Fields::of_map).collect())
    };
    let mut primaries = servers(words("SENTINEL MASTERS"))?;
    let names = shown(primaries.iter().map(|it| it.get("name")).collect::<Vec<_>>().join(", ").as_bytes());
    primaries.retain(|primary| wanted.is_none_or(|wanted| wanted == primary.get("name")));
    let [primary] = &primaries[..] else {
        return Err(format!(
            "choose one of the primaries that this Sentinel watches with --primary: {names}"
        ));
    };
    let name = primary.get("name").as_bytes();
    let (replicas, sentinels) =
        (servers(with("SENTINEL REPLICAS", name))?, servers(with("SENTINEL SENTINELS", name))?);
    let groups = [(primaries, Role::Primary), (replicas, Role::Replica), (sentinels, Role::Sentinel)];
    let peers = groups.iter().flat_map(|(servers, role)| {
        servers.iter().filter_map(|server| {
            let address = Address::new(server.get("ip"), server.get("port"))?;
            Some(Peer { address, role: *role, id: server.get("runid").into() })
        })
    });
    Ok(peers.collect())
}
