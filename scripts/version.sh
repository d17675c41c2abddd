#!/usr/bin/env bash
# Copies the version in Cargo.toml, and the licence, to the packages that can't refer to them: version.sh [--check]
set -euo pipefail
cd "$(dirname "$0")/.."

is_check=${1:-}
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
status=0

# provide FILE, from standard input
provide() {
    local wanted
    wanted=$(cat)
    if [[ -f $1 && $(<"$1") == "$wanted" ]]; then return; fi
    if [[ $is_check == --check ]]; then
        echo "$1 is out of date: run make version" >&2
        status=1
    else
        printf '%s\n' "$wanted" >"$1"
    fi
}

# edit SCRIPT FILE...
edit() {
    local file
    for file in "${@:2}"; do provide "$file" < <(sed -E "$1" "$file"); done
}

edit "s/^version = .*/version = \"$version\"/" clients/python/pyproject.toml
edit "/\"name\": \"cacheguard\"/{n;s/: \".*\"/: \"$version\"/}" clients/node/package{,-lock}.json
edit "s/cacheguard-[0-9.]+tgz/cacheguard-$version.tgz/" README.md clients/node/README.md
edit "/<artifactId>cacheguard-/{n;s|<version>[0-9.]+<|<version>$version<|}" README.md clients/java/README.md \
    clients/java/pom.xml clients/java/{*,tests/*,tests/starter/*}/pom.xml examples/spring-shop/pom.xml
for package in java python node; do provide "clients/$package/LICENSE" <LICENSE; done
exit $status
