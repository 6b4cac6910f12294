#!/usr/bin/env bash
# Shows that the simulator catches real bugs. It applies the patches beside this script to a copy of
# the source, and runs the tests in tests/sim/tests/sim/planted.rs there. Each bug acts only on a
# thread that has its name, so one build serves for all.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."

# The copy has a build of its own, so that no bug can reach the real one.
scratch=$(realpath -m "${CARGO_TARGET_DIR:-target}/planted-bugs")
export CARGO_TARGET_DIR=$scratch/target SPLINTER_CACHE_DIR=$scratch/target/splinter-cache

rm -rf "$scratch/source"
mkdir -p "$scratch/source"
git ls-files -z --cached --others --exclude-standard |
    tar --null --files-from=- --ignore-failed-read -cf - | tar -xf - -C "$scratch/source"
cd "$scratch/source"
cat "$here"/*.patch | patch --quiet --strip=1 --fuzz=0
cargo test --locked --quiet -p splinter-sim --test sim -- --ignored planted::
