#!/usr/bin/env bash
# Deletes every key of cacheguard's two types from one primary, so that its data loads without the module.
# Plain values and locks stay. The arguments go to redis-cli: remove-keys.sh -h HOST -p PORT
set -euo pipefail

options=("$@")
cli() { "${REDIS_CLI:-redis-cli}" "${options[@]}" "$@"; }

fail() {
    echo "remove-keys.sh: $1" >&2
    exit 1
}

info=$(cli INFO)
[[ $info == *role:* ]] || fail "INFO answered $info"
[[ $info == *role:master* ]] || fail "this is a replica; run it on the primary"

removed=0
while read -r db; do
    for type in CGentry-- CGbloom--; do
        cursor=0
        while :; do
            # redis-cli reads back the quoting that it prints, so any key name is safe.
            page=$(cli -n "$db" --no-raw SCAN "$cursor" TYPE "$type" COUNT 1000)
            [[ $page =~ ^1\)\ \"([0-9]+)\" ]] || fail "SCAN answered $page"
            cursor=${BASH_REMATCH[1]}
            replies=$(sed -n '2,$ s/^[^"]*"/UNLINK "/p' <<<"$page" | cli -n "$db" --no-raw)
            [[ $replies != *"(error)"* ]] || fail "UNLINK answered ${replies:0:200}"
            # UNLINK replies 0 for an entry that has no fresh value, though it removes it.
            removed=$((removed + $(grep -c '^(integer)' <<<"$replies" || true)))
            [[ $cursor != 0 ]] || break
        done
    done
done < <(sed -n 's/^db\([0-9]*\):.*/\1/p' <<<"$info")
echo "Removed $removed keys."
