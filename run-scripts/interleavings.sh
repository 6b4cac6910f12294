#!/usr/bin/env bash
# Checks the store's latches and its reclamation with loom. Arguments choose tests, as for cargo.
set -euo pipefail
cd "$(dirname "$0")/.."

# Every crate is built differently under this flag, so the build is kept apart.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/loom RUSTFLAGS='--cfg loom'
# Unoptimised, the search takes many minutes.
export CARGO_PROFILE_DEV_OPT_LEVEL=1
cargo test --locked -p splinter-store --lib -- "$@"
