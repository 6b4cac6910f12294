#!/usr/bin/env bash
# Measures Splinter beside Redis, Valkey and Tarantool. docs/performance.md gives the method.
#
#   run-scripts/peers.sh [OPTION...]          `--help` lists the options
#
# PEERS names server binaries, separated by colons. Without it, micromamba installs the newest Redis
# and Valkey under target/. Tarantool joins them if it is on the PATH. BIN names a folder that has
# `splinter` and `peers`, which are otherwise built.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}

PEERS=$("$root/ycsb/speed/find-peers.sh")
if tarantool=$(command -v tarantool); then
    [[ :$PEERS: == *:$tarantool:* ]] || PEERS+=:$tarantool
else
    echo "tarantool is not on the PATH; on Debian, \`apt-get install tarantool\` gets it" >&2
fi
if [[ -z ${BIN:-} ]]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --bin splinter --bin peers
    BIN=$target/release
fi
IFS=: read -ra peers <<<"$PEERS"
exec "$BIN/peers" "$BIN/splinter" "${peers[@]}" "$@"
