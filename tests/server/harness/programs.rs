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
pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = env::var_os("CACHEGUARD_LIB") {
            return std::fs::canonicalize(path).expect("CACHEGUARD_LIB names no file");
        }
        let build = Command::new(env!("CARGO")).args(["build", "--release", "--locked", "--quiet"]).status();
        assert!(build.unwrap().success(), "the module doesn't build");
        Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release/libcacheguard.so")
    });
    &LIBRARY
}
