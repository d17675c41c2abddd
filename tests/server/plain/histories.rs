//! The same random history on a server with the module and on one without, which is the oracle.

use super::generator::{Generator, KEYS, Setting, TTL_STEP};
use crate::harness::{Client, Reply, Server, free_port, soak, wait_until};

const SCRIPT: &str = "return redis.pcall(unpack(ARGV))";

/// A client of the module's server, and one of the oracle's.
type Both = [Client; 2];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Directly,
    InScript,
    InFunction,
}

struct Pair {
    servers: [Server; 2],
    /// For cacheguard's commands, and for looking at the keys.
    admins: Both,
    generator: Generator,
    history: Vec<String>,
    has_narrow_user: bool,
}

fn send(client: &mut Client, command: &str, way: Way) -> Reply {
    let start: &[&str] = match way {
        Way::Directly => &[],
        Way::InScript => &["EVAL", SCRIPT, "1", KEYS[0]],
        Way::InFunction => &["FCALL", "call", "1", KEYS[0]],
    };
    client.call(&start.iter().copied().chain(command.split(' ')).map(str::as_bytes).collect::<Vec<_>>())
}

fn tells_a_time(command: &str) -> Option<i64> {
    match command.split(' ').next()? {
        "TTL" | "EXPIRETIME" => Some(1),
        "PTTL" | "PEXPIRETIME" => Some(1000),
        _ => None,
    }
}

impl Pair {
    fn start(config: impl Fn() -> String) -> Self {
        let servers = [Server::with(&config()), Server::stopped(&config()).started()];
        let mut admins = servers.each_ref().map(|server| server.client_speaking(2));
        for admin in &mut admins {
            if !admin.run("CLUSTER ADDSLOTSRANGE 0 16383").is_error() {
                wait_until("the cluster is up", || admin.run("CLUSTER INFO").text().contains("state:ok"));
            }
            let library =
                format!("#!lua name=test\nredis.register_function('call', function(_, ARGV) {SCRIPT} end)");
            assert!(!admin.call(&[b"FUNCTION", b"LOAD", library.as_bytes()]).is_error());
        }
        let generator = Generator::new(&mut admins[1]);
        Self { servers, admins, generator, history: Vec::new(), has_narrow_user: false }
    }

    fn clients(&self, protocol: u8) -> Both {
        self.servers.each_ref().map(|server| server.client_speaking(protocol))
    }

    #[track_caller]
    fn assert_alike(&self, command: &str, [ours, expected]: [&Reply; 2]) {
        let is_alike = match tells_a_time(command).filter(|_| !ours.is_error() && !expected.is_error()) {
            _ if ours == expected => true,
            Some(unit) => {
                ours.int().min(expected.int()) > 0
                    && (ours.int() - expected.int()).abs() < unit * TTL_STEP as i64 / 2
            }
            // The server words a refusal in its own way for each place and version.
            None => {
                let is_forbidden = |reply: &Reply| {
                    ["NOPERM", "ACL failure", "user executing the script"]
                        .iter()
                        .any(|it| reply.to_string().contains(it))
                };
                self.has_narrow_user && is_forbidden(ours) && is_forbidden(expected)
            }
        };
        let latest = &self.history[self.history.len().saturating_sub(25)..];
        assert!(is_alike, "{command} gave {ours}, and without the module {expected}, after {latest:#?}");
    }

    fn compare(&mut self, clients: &mut Both, command: &str, way: Way) -> Reply {
        let [ours, expected] = clients.each_mut().map(|client| send(client, command, way));
        self.assert_alike(command, [&ours, &expected]);
        self.history.push(format!("{command} -> {ours}"));
        ours
    }

    fn set_a_state(&mut self) {
        let Setting { for_module, for_oracle } = self.generator.setting();
        for reply in self.admins[0].must_all(&for_module) {
            // A lease sometimes becomes a back-off.
            let token = reply.to_string().starts_with("[lease").then(|| reply.read().token.unwrap());
            if let Some(token) = token.filter(|_| self.generator.chance.percent(40)) {
                let (key, how) = (
                    for_module[0].split(' ').nth(1).unwrap(),
                    self.generator.chance.pick(&["RETRY", "PASS"]),
                );
                self.admins[0].must(&format!("CACHE.ABORT {key} {token} {how} 9m"));
            }
        }
        self.admins[1].must_all(&for_oracle);
        self.history.extend(for_module);
    }

    fn compare_keys(&mut self) {
        for (command, key) in ["GET", "PTTL"].into_iter().flat_map(|command| KEYS.map(|key| (command, key))) {
            let command = format!("{command} {key}");
            let [ours, expected] = self.admins.each_mut().map(|admin| admin.run(&command));
            self.assert_alike(&command, [&ours, &expected]);
        }
    }

    /// A key can become an entry after a command on it was queued: by another client, or within the transaction.
    fn compare_a_transaction(&mut self, clients: &mut Both) {
        let tells_who_queues = self.admins[1].version() > (7, 0);
        self.compare(clients, "MULTI", Way::Directly);
        let (mut compared, mut counts) = (Vec::new(), [0, 0]);
        for _ in 0..=self.generator.chance.below(5) {
            if self.generator.chance.percent(25) && !self.has_narrow_user {
                let Setting { for_module, for_oracle } = self.generator.setting();
                for (side, commands) in [&for_module, &for_oracle].into_iter().enumerate() {
                    counts[side] += clients[side].must_all(commands).len();
                }
                self.history.extend(for_module);
            }
            let command = self.generator.plain();
            // Redis 7.0 then refuses it at EXEC, as the docs say.
            let is_allowed =
                |admin: &mut Client| admin.run(&format!("ACL DRYRUN narrow {command}")).to_string() == "OK";
            if !tells_who_queues && self.has_narrow_user && !is_allowed(&mut self.admins[1]) {
                continue;
            }
            if !self.compare(clients, &command, Way::Directly).is_error() {
                compared.push((command, counts));
                counts = counts.map(|count| count + 1);
            }
        }
        self.set_a_state();
        let [ours, expected] = clients.each_mut().map(|client| client.run("EXEC"));
        self.history.push(format!("EXEC -> {ours}"));
        if ours.is_error() || expected.is_error() {
            return self.assert_alike("EXEC", [&ours, &expected]);
        }
        for (command, [own, other]) in compared {
            self.assert_alike(&command, [&ours.list()[own], &expected.list()[other]]);
        }
    }

    fn run(&mut self, clients: &mut Both, steps: u64) {
        for _ in 0..steps * soak() {
            self.set_a_state();
            if self.generator.chance.percent(25) {
                self.compare_a_transaction(clients);
            } else {
                let way = self.generator.chance.pick(&[
                    Way::Directly,
                    Way::Directly,
                    Way::InScript,
                    Way::InFunction,
                ]);
                let command = self.generator.plain();
                // A script may use only the keys that it has named, and a cluster's servers enforce that in their own ways.
                let way = if command.contains("elsewhere") { Way::Directly } else { way };
                self.compare(clients, &command, way);
            }
            self.compare_keys();
        }
    }
}

#[test]
fn replies_values_and_ttls_agree_and_every_copy_keeps_the_primarys_digest() {
    let mut pair = Pair::start(|| "appendonly yes\nappendfsync no\nnotify-keyspace-events KEA".into());
    let replica = pair.servers[0].replica("");
    // Valkey 9.1 has a fault that shows only while a module hears of keyspace events.
    pair.admins[0].must("CACHE.POLICY SET queue CONCURRENT 1; CACHE.GETORMARK queue:1 LEASE 9m");
    let _queued = pair.servers[0].waiter("CACHE.GETORMARK queue:2 BLOCK 0");
    for round in 0..20 {
        let mut clients = pair.clients(2 + round % 2);
        pair.run(&mut clients, 150);
        pair.servers[0].assert_replica_matches(&replica);
    }
    pair.servers[0].assert_aof_matches();
}

#[test]
fn reads_agree_on_a_replica_and_change_nothing() {
    let mut pair = Pair::start(String::new);
    let replica = pair.servers[0].replica("");
    for round in 0..100 * soak() {
        (0..3).for_each(|_| pair.set_a_state());
        pair.servers[0].wait_for_replica(&replica);
        let mut clients =
            [&replica, &pair.servers[1]].map(|server| server.client_speaking(2 + round as u8 % 2));
        for turn in 0..20 {
            let command = pair.generator.read();
            let is_direct = turn % 4 > 0 || command.contains("elsewhere");
            pair.compare(&mut clients, &command, if is_direct { Way::Directly } else { Way::InScript });
        }
    }
    pair.servers[0].assert_replica_matches(&replica);
}

#[test]
fn they_agree_in_a_cluster() {
    let mut pair = Pair::start(|| format!("cluster-enabled yes\ncluster-port {}", free_port()));
    for protocol in [2, 3] {
        let mut clients = pair.clients(protocol);
        pair.run(&mut clients, 700);
    }
}

#[test]
fn they_agree_for_users_with_narrow_acls() {
    let mut pair = Pair::start(String::new);
    pair.has_narrow_user = true;
    for (rules, protocol) in [
        ("~* +get +del +expire +incr", 2),
        ("~* +@read", 3),
        ("~* +@write", 2),
        ("~* +@all -get -del -append -ttl", 3),
        ("~{k}a %R~{k}b %W~{k}c +@string +@keyspace +@bitmap", 2),
        ("~{k}a (+get +exists ~{k}b) (+set +del +strlen ~{k}c ~{k}d)", 3),
    ] {
        let mut clients = pair.clients(protocol);
        for (admin, client) in pair.admins.iter_mut().zip(&mut clients) {
            admin.must(&format!("ACL SETUSER narrow reset on nopass {rules} +multi +exec +eval +fcall"));
            client.must("AUTH narrow any");
        }
        pair.run(&mut clients, 400);
    }
}
