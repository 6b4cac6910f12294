#!/usr/bin/env bash
# Lints the fuzz targets, and runs each for some seconds. It needs stable Rust and a C++ compiler.
#
#   run-scripts/fuzz.sh [SECONDS [TARGET...]]
#
# The targets `wasm_imports` and `wasm_module` run only if they are named, since they build the engine.
# What a run learns is kept in tests/fuzz/corpus, and an input that fails in tests/fuzz/artifacts.
# `cargo fuzz run --fuzz-dir tests/fuzz --sanitizer none TARGET` runs the same targets, optimised.
set -euo pipefail
cd "$(dirname "$0")/../tests/fuzz"

seconds=${1:-2}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(find seeds -mindepth 1 -maxdepth 1 ! -name 'wasm_*' -printf '%f\n' | sort)

# The instrumentation that cargo-fuzz asks for. Naming the host keeps it out of build scripts.
host=$(rustc --print host-tuple)
export RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
-Cllvm-args=-sanitizer-coverage-trace-compares"
options=(--locked --target "$host" --target-dir target)
[[ ${targets[*]} != *wasm_* ]] || options+=(--features wasm)

cargo fmt --check
cargo clippy "${options[@]}" -- -D warnings
cargo build "${options[@]}"

for target in "${targets[@]}"; do
    mkdir -p "corpus/$target" "artifacts/$target"
    log="target/$target.log"
    if ! nice "target/$host/debug/$target" "corpus/$target" "seeds/$target" \
        -max_total_time="$seconds" -max_len=4096 -timeout=20 -rss_limit_mb=1024 \
        -artifact_prefix="artifacts/$target/" 2>"$log"; then
        tail -n 40 "$log"
        exit 1
    fi
    echo "$target: $(grep DONE "$log")"
done
