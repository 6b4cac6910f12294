#!/usr/bin/env bash
# Measures Splinter beside Redis and Valkey. docs/performance.md gives the method.
#
#   run-scripts/peers.sh [OPTION...]          `--help` lists the options
#
# PEERS names server binaries, separated by colons. Without it, micromamba installs the newest of
# both under target/. BIN names a folder that has `splinter` and `peers`, which are otherwise built.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}

if [[ -z ${PEERS:-} ]]; then
    for package in redis-server valkey-server; do
        # The two packages have files of the same names, so each gets a prefix.
        prefix=$target/peers/$package
        if [[ ! -x $prefix/bin/$package ]]; then
            command -v micromamba >/dev/null ||
                { echo "install micromamba, or set PEERS to a redis-server" >&2 && exit 2; }
            micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$package" >&2
        fi
        PEERS=${PEERS:+$PEERS:}$prefix/bin/$package
    done
fi
if [[ -z ${BIN:-} ]]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --bin splinter --bin peers
    BIN=$target/release
fi
IFS=: read -ra peers <<<"$PEERS"
exec "$BIN/peers" "$BIN/splinter" "${peers[@]}" "$@"
