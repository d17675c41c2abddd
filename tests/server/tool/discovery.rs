//! Finding the nodes from any one of them, and going on when they fail.

use super::{Exporter, Run, address, command, open_breaker, run};
use crate::harness::{Client, Cluster, Sentinel, Server, free_port, library, wait_until};

fn nodes(url: &str) -> Vec<String> {
    let summary = Run::of(&mut command(url, "top --json --interval 0.05")).json();
    let line = |node: &serde_json::Value| {
        format!("{} {} {}", node["role"], node["node"], node["up"]).replace('"', "")
    };
    summary["nodes"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_replicas_replica_leads_to_all_and_no_node_is_counted_twice() {
    let primary = Server::start();
    let replica = primary.replica("");
    let last = Server::with(&format!("replicaof 127.0.0.1 {}", replica.port));
    wait_until("the chain is linked", || last.client().info("master_link_status") == "up");
    let mut expected = [("primary", &primary), ("replica", &replica), ("replica", &last)]
        .map(|(role, server)| format!("{role} {} true", address(server)));
    expected.sort();
    for url in [address(&last), format!(" redis://localhost:{}/3\r\n", primary.port)] {
        let mut found = nodes(&url);
        found.sort();
        assert_eq!(found, expected);
    }
}

#[test]
fn a_cluster_is_followed_after_the_node_that_was_named_has_died() {
    let mut cluster = Cluster::start();
    let [shard, _, other] = &mut cluster.shards;
    wait_until("every node knows its role", || {
        nodes(&address(&other.replica)).iter().filter(|node| node.starts_with("replica")).count() == 3
    });
    let exporter = Exporter::start(&address(&shard.primary), "");
    assert_eq!(exporter.value("primary", &shard.replica), Some(0.0));
    shard.primary.kill();
    shard.replica.client().must("CLUSTER FAILOVER TAKEOVER");
    assert_eq!(exporter.value("up", &shard.primary), Some(0.0));
    assert_eq!(exporter.value("primary", &shard.replica), Some(1.0));

    let down = format!("{} primary down: ", address(&shard.primary));
    let set = run(&other.replica, "policy set k: RATE 5").expect(1, &[&down]);
    assert_eq!(set.printed.matches("done").count(), 5);
    shard.primary.restart();
    assert_eq!(exporter.value("up", &shard.primary), Some(1.0));
}

#[test]
fn a_sentinel_leads_to_its_nodes_through_a_failover() {
    let mut primary = Server::start();
    let replica = primary.replica("");
    let sentinel = Sentinel::watching(&primary);
    let url = format!("127.0.0.1:{}", sentinel.port);
    assert_eq!(
        nodes(&url),
        [format!("primary {} true", address(&primary)), format!("replica {} true", address(&replica))]
    );

    let exporter = Exporter::start(&url, "");
    primary.kill();
    sentinel.be_strict();
    wait_until("the replica is promoted", || exporter.value("primary", &replica) == Some(1.0));
    assert_eq!(exporter.value("up", &primary), Some(0.0));

    let other = Server::start();
    Client::connect(sentinel.port, 2).must(&format!("SENTINEL MONITOR other 127.0.0.1 {} 1", other.port));
    Run::of(&mut command(&url, "check")).expect(2, &["--primary: ", "main", "other"]);
    Run::of(&mut command(&url, "policy list --primary other"))
        .expect(0, &[&format!("{} primary none", address(&other))]);
}

#[test]
fn a_silent_node_is_down_and_the_rest_still_work() {
    let primary = Server::start();
    let replica = primary.replica("");
    replica.signal("STOP");
    let silent = format!("{} replica - - - down: it did not answer in time", address(&replica));
    run(&primary, "top --once --timeout 3 --interval 0.05").expect(1, &["nodes 1/2 up", &silent]);
}

#[test]
fn the_exporter_starts_before_its_server_but_other_commands_say_that_it_is_down() {
    let server = Server::stopped(&format!("loadmodule {:?}", library()));
    let exporter = Exporter::start(&address(&server), "");
    assert_eq!(exporter.value("up", &server), Some(0.0));
    assert_eq!(exporter.value("up", &server.started()), Some(1.0));
    for words in ["top", "check", "deny list"] {
        Run::of(&mut command(&format!("127.0.0.1:{}", free_port()), words)).expect(2, &["refused"]);
    }
}

#[test]
fn a_node_that_comes_back_empty_is_down_until_the_cluster_forgets_it() {
    let mut cluster = Cluster::start();
    let [shard, second, third] = &mut cluster.shards;
    let exporter = Exporter::start(&address(&shard.replica), "");
    let id = shard.replica.client().run("CLUSTER MYID").text();
    shard.replica.kill();
    std::fs::remove_file(shard.replica.path("nodes.conf")).unwrap();
    shard.replica.restart();
    let others = [&shard.primary, &second.primary, &second.replica, &third.primary, &third.replica];
    for other in others {
        wait_until("its address is lost", || other.client().run("CLUSTER NODES").text().contains("noaddr"));
    }
    run(&second.primary, "check").expect(1, &[&format!("{id} is down: the cluster has lost its address")]);
    assert!(exporter.metrics().contains(&format!("cacheguard_up{{node=\"{id}\"}} 0")));
    assert_eq!(exporter.value("up", &shard.replica), None);

    wait_until("the cluster has forgotten it", || {
        others.iter().for_each(|other| _ = other.client().run(&format!("CLUSTER FORGET {id}")));
        exporter.metrics().matches("cacheguard_up{").count() == 5
    });
    assert_eq!(exporter.value("up", &third.replica), Some(1.0));
}

#[test]
fn a_replica_that_leaves_is_dropped_and_brings_in_no_other_deployment() {
    let (mut primary, stranger) = (Server::start(), Server::start());
    let replica = primary.replica("");
    let exporter = Exporter::start(&address(&primary), "");
    assert_eq!(exporter.value("up", &replica), Some(1.0));
    replica.client().must(&format!("REPLICAOF 127.0.0.1 {}", stranger.port));
    wait_until("it has left", || primary.client().info("connected_slaves") == "0");
    assert_eq!(
        [&primary, &replica, &stranger].map(|node| exporter.value("up", node)),
        [Some(1.0), None, None]
    );

    // A failover by hand looks the same, until the old primary stops.
    replica.client().must("REPLICAOF NO ONE");
    primary.kill();
    assert_eq!(
        [&primary, &replica, &stranger].map(|node| exporter.value("up", node)),
        [Some(0.0), Some(1.0), None]
    );
}

#[test]
fn the_breaker_of_a_primary_that_was_demoted_is_not_open() {
    let primary = Server::with("cacheguard.policies \"k: BREAKER 1h\"");
    let (exporter, mut client) = (Exporter::start(&address(&primary), ""), primary.client());
    let is_open =
        || exporter.metrics().lines().any(|it| it.contains("breaker_open{") && it.ends_with(" 1.0"));
    open_breaker(&mut client, "k:");
    assert!(is_open());
    client.must(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert!(!is_open());
}
