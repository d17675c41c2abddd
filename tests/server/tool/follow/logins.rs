//! Passwords, TLS and the least that its users need.

use std::fs;

use tempfile::TempDir;

use super::{Follower, PRODUCT, Site, TABLES};
use crate::harness::{Database, Engine, Server, free_port, project_dir, wait_until};
use crate::tool::login::certificate;
use crate::tool::{Run, command};

on_every_engine!(both_connections_use_tls_and_no_password_is_shown);

fn both_connections_use_tls_and_no_password_is_shown(engine: Engine) {
    let (mut database, stranger) = (Database::start(engine), TempDir::new().unwrap());
    let ([cert, key], [other_cert, _]) = (certificate(&database.path("")), certificate(stranger.path()));
    database.sql().run(TABLES);
    if engine == Engine::PostgreSql {
        database.sql().run("CREATE ROLE follower LOGIN REPLICATION PASSWORD 's3cr3t/p@ss'");
        let rules = "host all root 127.0.0.1/32 trust\nhostssl all follower 127.0.0.1/32 scram-sha-256";
        fs::write(database.path("data/pg_hba.conf"), rules).unwrap();
        database.options.push(format!("--ssl=on --ssl_cert_file={cert} --ssl_key_file={key}"));
    } else {
        database.sql().run(
            "CREATE USER follower IDENTIFIED BY 's3cr3t/p@ss' REQUIRE SSL; GRANT SELECT ON shop.* TO follower;
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO follower",
        );
        database.options.push(format!("--ssl-cert={cert} --ssl-key={key}"));
    }
    database.restart();

    let docs = fs::read_to_string(project_dir().join("docs/follow.md")).unwrap();
    let user = docs.lines().find(|line| line.starts_with("user follower ")).unwrap();
    let (user, port) = (user.replace("change-me", "s3cr3t"), free_port());
    let server = Server::with(&format!(
        "{user}\ntls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-auth-clients no"
    ));
    let redis = format!("rediss://follower:s3cr3t@127.0.0.1:{port}/3");
    Site::new(&database.url(), &redis, PRODUCT).set_up();
    let follow = |login: &str, terms: &str| {
        let site = Site::new(&format!("{}?{terms}", engine.url(login, database.port)), &redis, PRODUCT);
        (site.command(&format!("--cacert {cert}")), site)
    };
    for (login, terms, cause) in [
        ("follower:s3cr3t%2Fp%40ss", &*format!("sslrootcert={other_cert}"), "ertificate"),
        ("follower:s3cr3t%2Fp%40ss", "sslmode=disable", "can't connect"),
        ("follower:s3cr3t-but-wrong", "", "can't connect"),
        ("follower:s3cr3t/p@ss", "", "%2F"),
    ] {
        let (mut command, _site) = follow(login, terms);
        assert!(!Run::of(&mut command).expect(2, &[cause]).printed.contains("s3cr3t"));
    }

    let (mut follow, site) = follow("follower", &format!("sslmode=verify-full&sslrootcert={cert}"));
    follow.env("CACHEGUARD_DATABASE_PASSWORD", "s3cr3t/p@ss\n");
    let (mut client, mut sql) = (server.client(), database.sql());
    client.must(
        "SET products::1 of-another-database; SELECT 3; SET products::404 old; SET other 1; SETBIT ids 1 1",
    );
    let follower = Follower::of(follow);
    wait_until("it has cleared", || site.is_whole(&client.run(&format!("GET {}", super::PLACE))));
    client.must("SET products::1 old");
    sql.run("INSERT INTO product VALUES (1, 'a', 1, 0)");
    wait_until("the key goes", || client.run("EXISTS products::1 products::404").int() == 0);
    assert_eq!(client.must("SELECT 0; GET products::1").text(), "of-another-database");
    client.expect("ACL LOG", "[]");
    database.kill();
    follower.await_log("can't connect");
    let check = || Run::of(&mut command(&crate::tool::address(&server), "check"));
    wait_until("check knows", || check().printed.contains("followers: shop/3 says: can't connect"));
    assert!(!(follower.log() + &check().printed).contains("s3cr3t"));
}
