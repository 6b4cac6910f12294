#!/usr/bin/env bash
# Runs the deterministic simulator: seeds 0 to 9,999 on every core, unless told otherwise.
#
#   run-scripts/simulate.sh --first 10000 --seeds 500
#   run-scripts/simulate.sh --replay 42
#   run-scripts/simulate.sh --cluster --seeds 500
set -euo pipefail
cd "$(dirname "$0")/.."

# The dev profile keeps the debug assertions and overflow checks.
exec cargo run --quiet --locked -p splinter-sim --bin simulate -- "$@"
