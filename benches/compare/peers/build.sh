#!/bin/sh
# Usage: build.sh CACHE PEER. Leaves the preloadable library at CACHE/PEER.so and a line that
# names its version at CACHE/PEER.version.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cache=$1
peer=$2
vendor=$cache/vendor
work=$cache/$peer.build
library=$work/library.so
rm -rf "$work"
mkdir -p "$work"

from_crate() {
    cargo vendor --quiet --locked --manifest-path "$here/Cargo.toml" "$vendor" >/dev/null
    version="crate $1 $(sed -n 's/^version = "\(.*\)"/\1/p' "$vendor/$1/Cargo.toml" | head -n 1)"
}

# A peer that Debian ships built: installed already, or else unpacked into the cache without root.
from_debian() {
    path=$(dpkg -L "$1" 2>/dev/null | grep "/$2\$" | head -n 1)
    if [ -n "$path" ]; then
        version="Debian $1 $(dpkg-query -W -f '${Version}' "$1")"
    else
        (cd "$work" && apt-get download "$1" && dpkg-deb -x ./*.deb root)
        version="Debian $1 $(dpkg-deb -f "$work"/*.deb Version)"
        path=$(find "$work/root" -name "$2" | head -n 1)
    fi
    cp "$path" "$library"
}

# The settings are those of the project's own config/$1.mk, under the names its sources use.
hardened_malloc() {
    from_crate hardened-malloc-sys
    cd "$vendor/hardened-malloc-sys/vendor/hardened-malloc"
    sed -E -n 's/^(CONFIG_[A-Z_]+) := ([a-z0-9]+).*/\1=\2/p' "config/$1.mk" |
        sed -E 's/^/-D/; p; /CLASS_REGION_SIZE/d; s/^-DCONFIG_/-D/' >"$work/flags"
    echo '-O3 -flto -fPIC -fvisibility=hidden -fno-plt -D_GNU_SOURCE -Iinclude' >>"$work/flags"
    for source in chacha h_malloc memory pages random util; do
        clang-19 -std=c23 "@$work/flags" -c "$source.c" -o "$work/$source.o"
    done
    clang++-19 -std=c++17 -fsized-deallocation "@$work/flags" -c new.cc -o "$work/new.o"
    clang++-19 -O3 -flto -shared -Wl,-z,now,-z,defs,--as-needed "$work"/*.o -o "$library"
}

mimalloc() {
    from_crate libmimalloc-sys
    cd "$vendor/libmimalloc-sys/mimalloc"
    cc -O3 -shared -fPIC -fvisibility=hidden -fno-builtin-malloc -ftls-model=initial-exec \
        -DNDEBUG -DMI_DEBUG=0 -DMI_MALLOC_OVERRIDE=1 -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT "$@" \
        -Iinclude -Isrc src/static.c -pthread -o "$library"
}

case $peer in
hardened_malloc) hardened_malloc default ;;
hardened_light) hardened_malloc light ;;
mimalloc) mimalloc ;;
mimalloc_secure) mimalloc -DMI_SECURE=4 ;;
snmalloc_checks)
    from_crate snmalloc-sys
    cmake -S "$vendor/snmalloc-sys/upstream" -B "$work" -DCMAKE_BUILD_TYPE=Release \
        -DSNMALLOC_BUILD_TESTING=OFF >/dev/null
    cmake --build "$work" --target snmallocshim-checks >/dev/null
    cp "$work/libsnmallocshim-checks.so" "$library"
    ;;
compatmalloc)
    from_crate compatmalloc
    # Built as a root package, which the cache's place inside another workspace would forbid.
    cp -R "$vendor/compatmalloc" "$work/source"
    printf '\n[workspace]\n' >>"$work/source/Cargo.toml"
    CARGO_PROFILE_RELEASE_LTO=true CARGO_PROFILE_RELEASE_CODEGEN_UNITS=1 \
        CARGO_PROFILE_RELEASE_PANIC=abort cargo build --quiet --release \
        --manifest-path "$work/source/Cargo.toml" --target-dir "$work"
    cp "$work/release/libcompatmalloc.so" "$library"
    ;;
scudo) from_debian libclang-rt-19-dev "libclang_rt.scudo_standalone-$(uname -m).so" ;;
jemalloc) from_debian libjemalloc2 libjemalloc.so.2 ;;
*)
    echo "build.sh: no peer is named $peer" >&2
    exit 2
    ;;
esac

echo "$version" >"$cache/$peer.version"
mv "$library" "$cache/$peer.so"
rm -rf "$work"
