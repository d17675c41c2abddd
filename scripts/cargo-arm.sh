#!/usr/bin/env bash
# cargo, building for aarch64. If the toolchain lacks that target, one that has it comes from conda-forge.
set -euo pipefail

target=aarch64-unknown-linux-gnu
version=1.94.0

if [[ ! -d $(rustc --print target-libdir --target $target) ]]; then
    prefix=${XDG_CACHE_HOME:-$HOME/.cache}/cacheguard/rust-$version
    if [[ ! -d $prefix/lib/rustlib/$target ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "Run 'rustup target add $target', or install micromamba; then run make again" >&2
            exit 1
        fi
        echo "Installing Rust $version from conda-forge into $prefix" >&2
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
            "rust=$version" "rust-std-$target=$version" >&2
    fi
    export RUSTC=$prefix/bin/rustc
    # That compiler would link build scripts with conda's gcc.
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
fi
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export BINDGEN_EXTRA_CLANG_ARGS_aarch64_unknown_linux_gnu=--sysroot=/usr/aarch64-linux-gnu
# A folder of its own, so that it neither replaces another compiler's build scripts nor waits for other builds.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross
exec cargo "$@" --target $target
