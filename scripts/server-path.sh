#!/usr/bin/env bash
# Prints the path of a conda-forge program such as redis-server=8.8, which it installs first if need be.
set -euo pipefail

package=${1:?usage: server-path.sh PACKAGE=VERSION}
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/cacheguard/${package/=/-}
program=${package%=*}
server=$prefix/bin/${program/mysql-server/mysqld}

if [[ ! -x $server ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed to install $package from conda-forge; install it, then run make again" >&2
        exit 1
    fi
    echo "Installing $package from conda-forge into $prefix" >&2
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2
fi
echo "$server"
