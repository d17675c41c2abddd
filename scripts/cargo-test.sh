#!/usr/bin/env bash
# cargo test against $REDIS_SERVER: cargo-test.sh [cargo's options] -- [the test runner's options]
# The tests that are ignored by default need atomic slot migration or active defragmentation, which these have.
set -euo pipefail

version=$("${REDIS_SERVER:-redis-server}" --version)
echo "$version"
[[ $version =~ v=([0-9]+)\.([0-9]+) ]]
number=$((BASH_REMATCH[1] * 100 + BASH_REMATCH[2]))
first_with_it=804
[[ $version != Valkey* ]] || first_with_it=900

((number < first_with_it)) || set -- "$@" --include-ignored
exec cargo test --locked "$@"
