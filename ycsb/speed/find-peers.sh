#!/usr/bin/env bash
# Prints the servers that Splinter is compared with, separated by colons.
#
# They are those that PEERS names. Without it, micromamba installs the newest Redis and Valkey under
# target/.
set -euo pipefail
target=${CARGO_TARGET_DIR:-$(cd "$(dirname "$0")/../.." && pwd)/target}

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
echo "$PEERS"
