//! Where the server, its command-line client and the module are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn project_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn redis_server() -> PathBuf {
    env::var_os("REDIS_SERVER").map_or("redis-server".into(), PathBuf::from)
}

/// The one that came with the server, if there is one beside it.
pub fn redis_cli() -> PathBuf {
    let beside = ["redis-cli", "valkey-cli"].map(|name| redis_server().with_file_name(name));
    beside.into_iter().find(|path| path.exists()).unwrap_or("redis-cli".into())
}

/// Cargo doesn't build a `cdylib` for tests, so they ask for it.
fn built(options: &[&str], folder: &str) -> PathBuf {
    let build = Command::new(env!("CARGO")).args(["build", "--locked", "--quiet"]).args(options).status();
    assert!(build.unwrap().success(), "the module doesn't build");
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(folder).join("libcacheguard.so")
}

pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = env::var_os("CACHEGUARD_LIB") {
            return std::fs::canonicalize(path).expect("CACHEGUARD_LIB names no file");
        }
        built(&["--release"], "release")
    });
    &LIBRARY
}

/// The module at the last release, built from git.
pub fn released_library() -> &'static Path {
    const COMMIT: &str = "c259310";
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let built =
            Command::new(project_dir().join("scripts/released-library.sh")).arg(COMMIT).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        String::from_utf8(built.stdout).unwrap().trim_end().into()
    });
    &LIBRARY
}

/// The module with `CACHE.PANIC`.
pub fn panicking_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> =
        LazyLock::new(|| built(&["--profile=test", "--features=test-panics"], "debug"));
    &LIBRARY
}
