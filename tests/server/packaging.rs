//! The ways to get a running server: the archive, the Debian package, `make install`, and `make run` in a new clone.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::{Client, Server, builder, free_port, project_dir, wait_within};

/// A build from nothing takes about two minutes on two cores, and longer beside the other tests.
const BUILD_PATIENCE: Duration = Duration::from_secs(20 * 60);

fn succeed(directory: &Path, command: &str, arguments: &[&str]) -> String {
    let output = builder(command).args(arguments).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{command} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_archive_unpacked_elsewhere_serves_a_lease() {
    let dist = TempDir::new().unwrap();
    succeed(project_dir(), "make", &["dist", &format!("DIST={}", dist.path().display())]);
    let name = format!("cacheguard-{}-linux-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    succeed(dist.path(), "sha256sum", &["--check", &format!("{name}.tar.gz.sha256")]);

    let server = Server::stopped("");
    let archive = dist.path().join(format!("{name}.tar.gz"));
    succeed(&server.path(""), "tar", &["--strip-components=1", "-xzf", archive.to_str().unwrap()]);
    assert_eq!(succeed(&server.path(""), "sha256sum", &["--check", "SHA256SUMS"]).lines().count(), 5);
    server.configure(&format!("include redis.conf.example\nport {}", server.port));
    let server = server.started();
    assert_serves_a_lease(&server, &server.path("cacheguard"));
}

fn assert_serves_a_lease(server: &Server, tool: &Path) {
    assert_eq!(server.client().read("k").status, "lease");
    let url = format!("--url=127.0.0.1:{}", server.port);
    assert!(succeed(project_dir(), tool.to_str().unwrap(), &["check", &url]).contains("Problems: 0"));
}

#[test]
fn the_debian_package_installs_serves_a_lease_and_is_removed_whole() {
    let (dist, root) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    succeed(project_dir(), "make", &["dist", &format!("DIST={}", dist.path().display())]);
    let architecture = succeed(dist.path(), "dpkg", &["--print-architecture"]);
    let package = format!("cacheguard_{}_{}.deb", env!("CARGO_PKG_VERSION"), architecture.trim());
    let needs = succeed(dist.path(), "dpkg-deb", &["--field", &package, "Depends"]);
    assert!(needs.starts_with("libc6 (>= 2."), "{needs}");

    // Into a root of its own, which has no other package.
    fs::create_dir_all(root.path().join("var/lib/dpkg/updates")).unwrap();
    fs::write(root.path().join("var/lib/dpkg/status"), "").unwrap();
    let root_option = format!("--root={}", root.path().display());
    let dpkg = |action, name| {
        let forced = "--force-depends,not-root,bad-path";
        succeed(dist.path(), "dpkg", &[&root_option, "--log=/dev/null", forced, action, name])
    };
    dpkg("--install", &package);
    let library = root.path().join("usr/lib/redis/modules/libcacheguard.so");
    assert_serves_a_lease(&Server::loading(&library, ""), &root.path().join("usr/bin/cacheguard"));
    let unit =
        fs::read_to_string(root.path().join("usr/lib/systemd/system/cacheguard-follow@.service")).unwrap();
    assert!(unit.contains("ExecStart=/usr/bin/cacheguard follow "));
    assert!(succeed(dist.path(), "dpkg-deb", &["--field", &package, "Maintainer"]).ends_with(">\n"));
    assert!(!succeed(dist.path(), "readelf", &["--sections", library.to_str().unwrap()]).contains(".symtab"));
    for file in ["man/man1/cacheguard.1.gz", "doc/cacheguard/changelog.gz"] {
        assert!(succeed(&root.path().join("usr/share"), "zcat", &[file]).contains("cacheguard"));
    }
    dpkg("--purge", "cacheguard");
    assert!(!root.path().join("usr").exists());
}

#[test]
fn make_install_honours_prefix_and_destdir() {
    let root = TempDir::new().unwrap();
    succeed(
        project_dir(),
        "make",
        &["install", "PREFIX=/opt/cache guard", &format!("DESTDIR={}", root.path().display())],
    );
    let library = root.path().join("opt/cache guard/lib/redis/modules/libcacheguard.so");
    assert_serves_a_lease(
        &Server::loading(&library, ""),
        &root.path().join("opt/cache guard/bin/cacheguard"),
    );
}

/// `make` passes the signal on to the server, which a plain kill wouldn't.
struct Make(Child);

impl Drop for Make {
    fn drop(&mut self) {
        _ = Command::new("sh").args(["-c", &format!("kill {}", self.0.id())]).status();
        _ = self.0.wait();
    }
}

#[test]
fn make_run_in_a_new_clone_serves_a_lease() {
    let (parent, port) = (TempDir::new().unwrap(), free_port());
    succeed(
        parent.path(),
        "git",
        &["clone", "--quiet", &format!("file://{}", project_dir().display()), "a clone"],
    );
    let target = parent.path().join("a clone/target");
    succeed(project_dir(), "scripts/lend-dependencies.sh", &[target.to_str().unwrap()]);
    let log = parent.path().join("log");
    let mut make = builder("make");
    make.args(["run", &format!("PORT={port}")]).current_dir(parent.path().join("a clone"));
    let output = fs::File::create(&log).unwrap();
    make.env_remove("CARGO_TARGET_DIR").stdout(output.try_clone().unwrap()).stderr(output);
    let mut make = Make(make.spawn().unwrap());

    let printed = || fs::read_to_string(&log).unwrap();
    wait_within(BUILD_PATIENCE, "the clone is built and its server starts", || {
        assert!(make.0.try_wait().unwrap().is_none(), "{}", printed());
        printed().contains("eady to accept connections").then_some(())
    });
    assert!(printed().contains(&format!("redis-cli -p {port} CACHE.GETORMARK")));
    let mut client = Client::connect(port, 2);
    assert_eq!(client.read("k").status, "lease");
    client.expect("BF.ADD f x", "1");
    drop(make);
    assert!(client.try_receive().is_err_and(|error| !error.is_timeout()), "the server outlived make");
}
