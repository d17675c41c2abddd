//! The exporter under a real Prometheus, with the alert rules and the dashboard's queries.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Exporter, HOSTILE, HOSTILE_SHOWN, Running, address, open_breaker, run};
use crate::harness::{Server, free_port, project_dir, wait_for, wait_until};

struct Prometheus {
    port: u16,
    _process: Running,
    _folder: TempDir,
}

impl Prometheus {
    fn scraping(exporter: &Exporter) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let config = format!(
            "{{ global: {{ scrape_interval: 1s, evaluation_interval: 1s }}, rule_files: [{:?}],
               scrape_configs: [{{ job_name: cacheguard, static_configs: [{{ targets: [{:?}] }}] }}] }}",
            project_dir().join("monitoring/alerts.yml"),
            exporter.address
        );
        fs::write(folder.path().join("config"), config).unwrap();
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=config",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address=127.0.0.1:{port}"),
        ]);
        command.current_dir(&folder).stderr(File::create(folder.path().join("log")).unwrap());
        Self { port, _process: Running(command.spawn().unwrap()), _folder: folder }
    }

    fn get(&self, path: &str, query: &str) -> Option<Value> {
        let mut response = ureq::get(format!("http://127.0.0.1:{}/api/v1/{path}", self.port))
            .query("query", query)
            .call()
            .ok()?;
        Some(serde_json::from_str::<Value>(&response.body_mut().read_to_string().ok()?).ok()?["data"].take())
    }

    /// The first series that the query gives, once it gives any.
    #[track_caller]
    fn first(&self, query: &str) -> Value {
        wait_for(&format!("{query} has a result"), || self.get("query", query)?["result"].get(0).cloned())
    }
}

#[test]
fn the_alerts_fire_when_they_should() {
    let tested = Command::new("promtool")
        .args(["test", "rules", "monitoring/alerts.test.yml"])
        .current_dir(project_dir())
        .output()
        .unwrap();
    assert!(tested.status.success(), "{}", String::from_utf8_lossy(&[tested.stdout, tested.stderr].concat()));
}

#[test]
fn prometheus_takes_the_metrics_and_answers_every_query_that_is_shipped() {
    let primary = Server::start();
    let mut replica = primary.replica("");
    run(&primary, "policy set k: CONCURRENT 9 BREAKER 1h").expect(0, &[]);
    let mut client = primary.client();
    client.call(&[b"CACHE.POLICY", b"SET", HOSTILE.as_bytes()]);
    client.call(&[b"CACHE.GET", HOSTILE.as_bytes()]);
    open_breaker(&mut client, "k:");
    let token = client.lease("other");
    client.must(&format!("CACHE.SETJ other v EX 600 TOKEN {token}"));
    client.call(&[b"HSET", b"cacheguard:followers", b"shop", br#"{"slot": {"bytes": 1, "limit": 9}}"#]);
    let exporter = Exporter::start(&address(&primary), "");
    assert!(exporter.address.starts_with("127.0.0.1:"));
    fs::write(primary.path("metrics"), exporter.metrics()).unwrap();
    let mut lint = Command::new("promtool");
    let linted =
        lint.args(["check", "metrics"]).stdin(File::open(primary.path("metrics")).unwrap()).output().unwrap();
    assert!(linted.status.success(), "{}", String::from_utf8_lossy(&linted.stderr));
    let prometheus = Prometheus::scraping(&exporter);

    assert_eq!(prometheus.first("sum(cacheguard_reads_total{status='lease'})")["value"][1], "11");
    assert_eq!(
        prometheus.first("cacheguard_prefix_reads_total{status='miss'} == 1")["metric"]["prefix"],
        HOSTILE_SHOWN
    );
    let kinds = wait_for("metadata", || {
        prometheus.get("metadata", "").filter(|all| all.get("cacheguard_up").is_some())
    });
    assert_eq!(
        [&kinds["cacheguard_fills_total"][0]["type"], &kinds["cacheguard_waiters"][0]["type"]],
        ["counter", "gauge"]
    );

    let read = |name| fs::read_to_string(project_dir().join("monitoring").join(name)).unwrap();
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|it| {
        it["expr"].as_str().unwrap().replace("$job", "cacheguard").replace("$__rate_interval", "1m")
    });
    let answers: Vec<Value> = queries.map(|query| prometheus.first(&query)).collect();
    assert!(answers.len() > 20);
    assert_eq!(dashboard["templating"]["list"][1]["query"], "label_values(cacheguard_up, job)");
    assert_eq!(prometheus.first("cacheguard_up")["metric"]["job"], "cacheguard");

    // An alert on a metric that doesn't exist would never fire, and promtool can't tell.
    let alerts = read("alerts.yml");
    let words = alerts.split(|it: char| !(it.is_ascii_alphanumeric() || "_:".contains(it)));
    words.filter(|word| word.starts_with("cacheguard_")).for_each(|metric| _ = prometheus.first(metric));
    assert_eq!(prometheus.first("ALERTS{alertname='CacheguardBreakerOpen'}")["metric"]["prefix"], "k:");
    replica.kill();
    assert_eq!(
        prometheus.first("ALERTS{alertname='CacheguardNodeDown'}")["metric"]["node"],
        address(&replica)
    );
    wait_until("the other node is still read", || exporter.value("fills_total", &primary) == Some(1.0));
}
