//! Finding the nodes from any one of them, and going on when they fail.

use super::{Exporter, Run, address, command, run};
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
