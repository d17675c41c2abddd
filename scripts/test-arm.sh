#!/usr/bin/env bash
# Runs some of the server tests on the aarch64 archive in DIRECTORY, with Debian's arm64 Redis under qemu.
set -euo pipefail
cd "$(dirname "$0")/.."

directory=${1:?usage: test-arm.sh DIRECTORY}
root=${XDG_CACHE_HOME:-$HOME/.cache}/cacheguard/arm64
scripts/setup.sh server qemu

# The packages are only unpacked, with lists of their own, so the machine's stay as they are.
if [[ ! -f $root/unpacked ]]; then
    mkdir -p "$root"/apt/{lists,archives}/partial
    touch "$root/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends --yes redis-tools libgcc-s1
    for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"
    touch "$root/unpacked"
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
tar -C "$stage" --strip-components=1 -xzf "$directory/cacheguard-$version-linux-aarch64.tar.gz"

# Debian's server is redis-check-rdb under another name. qemu can't pass its test for a bug in Arm kernels.
cat >"$stage/redis-server" <<TEXT
#!/bin/sh
exec qemu-aarch64 -L '$root' -0 redis-server '$root/usr/bin/redis-check-rdb' "\$@" --ignore-warnings ARM64-COW-BUG
TEXT
cat >"$stage/tool" <<TEXT
#!/bin/sh
exec qemu-aarch64 -L '$root' '$stage/cacheguard' "\$@"
TEXT
chmod +x "$stage/redis-server" "$stage/tool"

REDIS_SERVER=$stage/redis-server CACHEGUARD_LIB=$stage/libcacheguard.so CACHEGUARD_TOOL=$stage/tool \
    cargo test --locked --test server -- transcripts:: formats:: waiting::a_thousand_callers tool::top::rates
