//! Where the server, its command-line client, the module and the tool are.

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

/// Without what cargo tells a test about its package. Some build scripts run again whenever that changes.
pub fn builder(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command
}

/// Cargo doesn't build a `cdylib` for tests, so they ask for it.
fn built(options: &[&str], file: &str) -> PathBuf {
    let build = builder(env!("CARGO")).args(["build", "--locked", "--quiet"]).args(options).status();
    assert!(build.unwrap().success(), "{file} doesn't build");
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(file)
}

pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = env::var_os("CACHEGUARD_LIB") {
            return std::fs::canonicalize(path).expect("CACHEGUARD_LIB names no file");
        }
        built(&["--release"], "release/libcacheguard.so")
    });
    &LIBRARY
}

pub fn tool() -> &'static Path {
    static TOOL: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("CACHEGUARD_TOOL") {
        Some(path) => path.into(),
        None => built(&["--profile=tool", "--package=cacheguard-cli"], "tool/cacheguard"),
    });
    &TOOL
}

/// The module at each release, oldest first, built from git.
pub fn released_libraries() -> [&'static Path; 2] {
    static LIBRARIES: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
        ["c259310", "6c6dc96"].map(|commit| {
            let built =
                Command::new(project_dir().join("scripts/released-library.sh")).arg(commit).output().unwrap();
            assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
            String::from_utf8(built.stdout).unwrap().trim_end().into()
        })
    });
    LIBRARIES.each_ref().map(PathBuf::as_path)
}

/// The module with `CACHE.PANIC`.
pub fn panicking_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> =
        LazyLock::new(|| built(&["--profile=test", "--features=test-panics"], "debug/libcacheguard.so"));
    &LIBRARY
}
