#!/usr/bin/env bash
# Tests the WebAssembly tier: the behaviour suite with its extensions as modules, the modules that
# misbehave, the commands and the Python package. It needs etcd, pytest, and clang and lld.
#
# It takes the standard library from `rustup target add wasm32-unknown-unknown`. Without that it needs
# micromamba, and builds the modules with conda-forge's toolchain.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly TARGET=wasm32-unknown-unknown CONDA_RELEASE=1.96
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
modules=$target/modules toolchain=$target/tools/rust-wasm module_path=$PATH
options=(--locked --workspace --features "splinter/wasm splinter-suite/wasm")

if [[ ! -d $(rustc --print target-libdir --target $TARGET) ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "there is no standard library for $TARGET; run: rustup target add $TARGET" >&2
        exit 1
    fi
    packages=(rust "rust-std-$TARGET" "rust-std-$(rustc --print host-tuple)")
    [[ -d $toolchain/lib/rustlib/$TARGET ]] || micromamba create --quiet --yes --no-deps --prefix "$toolchain" \
        --override-channels --channel conda-forge "${packages[@]/%/=$CONDA_RELEASE}" >/dev/null
    module_path=$toolchain/bin:$PATH
fi

# Runs a command that builds modules. The tests of the commands have this cache too.
for_modules() { PATH=$module_path SPLINTER_CACHE_DIR=$target/tmp/splinter-cache "$@"; }

# Builds one of cargo's test programs, and prints its path.
program() {
    cargo test "${options[@]}" --test "$1" --no-run --message-format json-render-diagnostics |
        sed -n 's|.*"executable":"\([^"]*/deps/'"$1"'-[^"]*\)".*|\1|p'
}

commands=$(program commands)
mkdir -p "$modules"
for path in probe rogue sorted waiter first/edition second/edition; do
    for_modules "$target/debug/splinter" ext build --wasm "tests/suite/functions/$path.rs" \
        --out "$modules/${path%/*}.splinter" >/dev/null
done
suite=$(SPLINTER_TEST_MODULES=$modules program suite)

# These are about native code: its ABI, its instructions, its source and its loader.
native_only=(
    a_client_that_has_only_the_first_abi a_trap_instruction_ends_only_its_call
    the_operators_artifact_for_another_machine thousands_of_extensions_are_loaded
)
(cd tests/suite && "$suite" --quiet "${native_only[@]/#/--skip=}")
(cd cli && for_modules "$commands" --quiet --include-ignored wasm:: other_target:: a_module_)

# The package is put together from the workspace's build, since a wheel would build the engine again.
cargo build --quiet "${options[@]}" --lib
rm -rf "$modules/splinter_db"
cp -r client-runtime/python/splinter_db "$modules"
# Python would prefer a library that maturin has left in the checkout.
rm -f "$modules"/splinter_db/*.so
cp "$target/debug/libsplinter_python.so" "$modules/splinter_db/_native.so"
TEST_WASM=1 PYTHONPATH=$modules PYTHONDONTWRITEBYTECODE=1 for_modules pytest --quiet -p no:cacheprovider \
    client-runtime/python/tests/test_wasm.py
