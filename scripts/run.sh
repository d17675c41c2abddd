#!/usr/bin/env bash
# Starts a server from a copy of redis.conf.example, so that CONFIG REWRITE leaves the original alone.
set -euo pipefail

library=$(realpath "${1:?usage: run.sh LIBRARY DIRECTORY PORT}")
directory=$2
port=$3
server=$(command -v "${REDIS_SERVER:-redis-server}")
# Not resolved: Debian's redis-server is a link to a program that acts on the name that it is called by.
server=$(realpath --no-symlinks "$server")

mkdir -p "$directory"
cp redis.conf.example "$directory/redis.conf"
ln -sf "$library" "$directory/libcacheguard.so"
cd "$directory"

cat <<TEXT

Starting on 127.0.0.1:$port; Ctrl-C stops it. In another terminal, try:

    redis-cli -p $port CACHE.GETORMARK goods:42

TEXT
exec "$server" ./redis.conf --port "$port" --save "" --cacheguard.bf-names yes
