#!/usr/bin/env bash
# Packs the library into DIRECTORY/cacheguard-<version>-<platform>.tar.gz.
set -euo pipefail

library=${1:?usage: dist.sh LIBRARY DIRECTORY}
directory=$2
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
name=cacheguard-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/scripts" "$directory"
cp -R "$library" redis.conf.example README.md LICENSE docs "$stage/$name"
cp scripts/remove-keys.sh "$stage/$name/scripts"
(cd "$stage/$name" && sha256sum libcacheguard.so redis.conf.example README.md LICENSE >SHA256SUMS)

tar -C "$stage" --owner=0 --group=0 -czf "$directory/$name.tar.gz" "$name"
(cd "$directory" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "Wrote $directory/$name.tar.gz"
