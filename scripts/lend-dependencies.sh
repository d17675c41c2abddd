#!/usr/bin/env bash
# Copies what this checkout has compiled into another's target DIRECTORY, where cargo then rebuilds only what differs.
set -euo pipefail

other=${1:?usage: lend-dependencies.sh DIRECTORY}/release
own=${CARGO_TARGET_DIR:-$(dirname "$0")/../target}/release

[[ -d $own/deps ]] || exit 0
mkdir -p "$other"
cp -a "$own"/{.fingerprint,build,deps} "$other"
rm -rf "$other"/.fingerprint/cacheguard-* "$other"/deps/*cacheguard*
