#!/usr/bin/env bash
# Installs the system packages that are missing for the named needs: setup.sh build server lint ...
set -euo pipefail

has() { command -v "$1" >/dev/null; }

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] ||
        compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

if ! has cargo; then
    echo "cargo is missing: install Rust 1.88 or later, with rustup" >&2
    exit 1
fi

missing=()
for need in "$@"; do
    case $need in
    build)
        has cc || missing+=(gcc libc6-dev)
        has_libclang || missing+=(libclang-dev)
        ;;
    server)
        if [[ ${REDIS_SERVER:-redis-server} == redis-server ]]; then
            has redis-server || missing+=(redis-server)
        elif ! has "$REDIS_SERVER"; then
            echo "REDIS_SERVER is $REDIS_SERVER, which is not a program" >&2
            exit 1
        fi
        ;;
    lint) has shellcheck || missing+=(shellcheck) ;;
    python) python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3 python3-venv) ;;
    node) has npm || missing+=(nodejs npm) ;;
    java)
        has javac || missing+=(default-jdk-headless)
        has mvn || missing+=(maven)
        ;;
    openssl) has openssl || missing+=(openssl) ;;
    fuzz)
        has c++ || missing+=(g++)
        has cargo-fuzz || { echo "Installing with cargo: cargo-fuzz" && cargo install --locked cargo-fuzz; }
        ;;
    bench)
        has valgrind || missing+=(valgrind)
        has "${PEER_MEMCACHED:-memcached}" || missing+=(memcached)
        ;;
    mariadb) has mariadbd || [[ -x /usr/sbin/mariadbd ]] || missing+=(mariadb-server-core) ;;
    postgresql) has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql) ;;
    monitoring)
        has tmux || missing+=(tmux)
        { has prometheus && has promtool; } || missing+=(prometheus)
        ;;
    cross) has aarch64-linux-gnu-gcc || missing+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross) ;;
    qemu) has qemu-aarch64 || missing+=(qemu-user) ;;
    git) has git || missing+=(git) ;;
    *)
        echo "unknown need: $need" >&2
        exit 2
        ;;
    esac
done
((${#missing[@]} > 0)) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
if ! has apt-get || { ((EUID != 0)) && ! has sudo; }; then
    echo "Please install these (Debian's names), then run make again: ${missing[*]}" >&2
    exit 1
fi
echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
