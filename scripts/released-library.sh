#!/usr/bin/env bash
# Prints the path of the library as it was at a released commit, which it builds first if need be.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=${1:?usage: released-library.sh COMMIT}
folder=$(realpath -m "${CARGO_TARGET_DIR:-target}/released/$commit")
library=$folder/target/release/libcacheguard.so

if [[ ! -f $library ]]; then
    if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
        echo "The upgrade tests need commit $commit: use a git clone with its whole history" >&2
        exit 1
    fi
    echo "Building the release at $commit in $folder" >&2
    mkdir -p "$folder"
    git archive "$commit" | tar -x -C "$folder"
    scripts/lend-dependencies.sh "$folder/target"
    cargo build --quiet --release --locked --manifest-path "$folder/Cargo.toml" --target-dir "$folder/target" >&2
fi
echo "$library"
