#!/usr/bin/env bash
# Runs a command with a Node that is new enough for the tests. If the machine's is older, one is
# fetched from the npm registry into the build directory.
set -euo pipefail

version=20.20.2
scripts=$(cd "$(dirname "$0")" && pwd)
"$scripts/setup.sh" node

# Nest 12 is an ES module, which older versions can't require.
if ! node -e 'process.exit(process.features.require_module ? 0 : 1)'; then
    package=node-linux-$(node -p process.arch)
    folder=$scripts/../target/node-$version
    if [[ ! -x $folder/node_modules/$package/bin/node ]]; then
        npm install --prefix "$folder" --no-save --no-audit --no-fund --loglevel error "$package@$version" >&2
    fi
    PATH=$folder/node_modules/$package/bin:$PATH
fi
exec "$@"
