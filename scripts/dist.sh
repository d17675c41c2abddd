#!/usr/bin/env bash
# Packs the library and the tool into DIRECTORY: an archive, and a Debian package if dpkg-deb is at hand.
set -euo pipefail
umask 022

usage="usage: dist.sh LIBRARY TOOL MACHINE DIRECTORY"
library=${1:?$usage} tool=${2:?$usage} machine=${3:?$usage} directory=${4:?$usage}
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
unit=cli/cacheguard-follow@.service
maintainer="${DEBFULLNAME:-The cacheguard authors} <${DEBEMAIL:-packages@cacheguard.invalid}>"
monitoring=(monitoring/alerts.yml monitoring/dashboard.json)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$directory"

announce() {
    (cd "$directory" && sha256sum "$1" >"$1.sha256")
    echo "Wrote $directory/$1"
}

write_archive() {
    local name=cacheguard-$version-linux-$machine
    install -D -t "$stage/$name" "$library" "$tool"
    install -D -t "$stage/$name/scripts" scripts/remove-keys.sh
    install -D -m 644 -t "$stage/$name/monitoring" "${monitoring[@]}"
    cp -R redis.conf.example README.md CHANGELOG.md SECURITY.md LICENSE docs "$stage/$name"
    (cd "$stage/$name" && sha256sum libcacheguard.so cacheguard redis.conf.example README.md LICENSE >SHA256SUMS)
    tar -C "$stage" --owner=0 --group=0 -czf "$directory/$name.tar.gz" "$name"
    announce "$name.tar.gz"
}

write_package() {
    local root=$stage/package architecture=${machine/x86_64/amd64} glibc
    architecture=${architecture/aarch64/arm64}
    glibc=$(readelf --version-info "$library" "$tool" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
    install -D -t "$root/usr/lib/redis/modules" "$library"
    install -D -t "$root/usr/bin" "$tool"
    install -D -t "$root/usr/share/cacheguard" scripts/remove-keys.sh
    install -D -m 644 -t "$root/usr/share/cacheguard" "${monitoring[@]}"
    install -D -m 644 -t "$root/usr/lib/systemd/system" "$unit"
    install -D -m 644 LICENSE "$root/usr/share/doc/cacheguard/copyright"
    cp -R redis.conf.example README.md CHANGELOG.md SECURITY.md docs "$root/usr/share/doc/cacheguard"
    "$machine-linux-gnu-strip" --strip-unneeded "$root/usr/lib/redis/modules/libcacheguard.so"
    install -D -m 644 -t "$root/usr/share/man/man1" cli/cacheguard.1
    printf 'cacheguard (%s) stable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- %s  %s\n' "$version" "$maintainer" \
        "$(date --rfc-email ${SOURCE_DATE_EPOCH:+"--date=@$SOURCE_DATE_EPOCH"})" >"$root/usr/share/doc/cacheguard/changelog"
    gzip -9n "$root/usr/share/man/man1/cacheguard.1" "$root/usr/share/doc/cacheguard/changelog"
    mkdir "$root/DEBIAN"
    cat >"$root/DEBIAN/control" <<TEXT
Package: cacheguard
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Section: database
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1
Suggests: redis-server | valkey-server
Description: Redis module that keeps a database alive behind a cache
 It changes no server's configuration. Add this line to redis.conf:
 loadmodule /usr/lib/redis/modules/libcacheguard.so
TEXT
    dpkg-deb --root-owner-group --build "$root" "$directory/cacheguard_${version}_$architecture.deb" >/dev/null
    announce "cacheguard_${version}_$architecture.deb"
}

write_archive
if command -v dpkg-deb >/dev/null; then write_package; fi
