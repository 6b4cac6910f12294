#!/usr/bin/env bash
# Builds Splinter for aarch64 Linux on x86-64, and runs it under qemu-user: the tests of the parts that
# depend on the processor, the behaviour suite, and a client of each target against the other's server.
#
#   run-scripts/aarch64.sh [FILTER...]
#
# It needs jq and Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user. It takes the
# standard library from `rustup target add aarch64-unknown-linux-gnu`, or else builds it from the source
# in conda-forge, which needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

triple=aarch64-unknown-linux-gnu
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
folder=$target/aarch64
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 SPLINTER_TEST_EMULATOR=qemu-aarch64
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu

# Makes a copy of the toolchain that has the target's standard library, built from its source.
# The trusted compiler takes `core` and `alloc` from a sysroot, so -Zbuild-std alone would not do.
make_toolchain() {
    local toolchain=$1 release=$2 sysroot work=$folder/unfinished
    sysroot=$(rustc --print sysroot)
    rm -rf "$work"
    mkdir -p "$work/toolchain"
    micromamba create --quiet --yes --no-deps --prefix "$work/source" \
        --override-channels --channel conda-forge "rust-src=$release" >/dev/null
    printf '%s\n' 'package = { name = "empty", edition = "2024" }' 'lib.path = "lib.rs"' \
        '[workspace]' >"$work/Cargo.toml"
    touch "$work/lib.rs"
    # Functions are linked with LTO, which needs the bitcode.
    RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Cembed-bitcode=yes \
        __CARGO_TESTS_ONLY_SRC_ROOT=$work/source/lib/rustlib/src/rust/library \
        cargo build --quiet --release -Zbuild-std=std,test --target $triple \
        --manifest-path "$work/Cargo.toml" --target-dir "$work/target"
    # Rustc finds its sysroot from where its own files are, and would see through symbolic links.
    cp -al "$sysroot"/{bin,lib} "$work/toolchain" 2>/dev/null ||
        cp -a --remove-destination "$sysroot"/{bin,lib} "$work/toolchain"
    mkdir -p "$work/toolchain/lib/rustlib/$triple/lib"
    mv "$work/target/$triple"/release/deps/*.rlib "$work/toolchain/lib/rustlib/$triple/lib"
    mv "$work/toolchain" "$toolchain"
    rm -rf "$work"
}

# Starts the first program as a server, and has the second call it.
check_pair() (
    server=$1 client=$2 expected=$3
    exec {started}< <(exec $server serve --in-memory --listen 127.0.0.1:0 --json --log-level error)
    trap 'kill $!' EXIT
    read -r -u "$started" line
    SPLINTER_SERVER=$(jq -r .address <<<"$line")
    export SPLINTER_SERVER
    $client ext install kv
    $client invoke kv.increment t n 7 --placement client --explain --json | tee /dev/stderr |
        jq --exit-status ".result == 7 and ($expected)"
)

cargo build --locked --workspace --bin splinter
if [[ ! -d $(rustc --print target-libdir --target $triple) ]]; then
    release=$(rustc -vV | sed -n 's/^release: //p')
    [[ -d $folder/rust-$release ]] || make_toolchain "$folder/rust-$release" "$release"
    export PATH=$folder/rust-$release/bin:$PATH
fi

options=(--locked --target "$triple" --target-dir "$folder" --workspace --exclude splinter-python)
skipped=(
    # Emulated round trips are so long that its twelve tries outlast a channel's two seconds.
    a_reply_that_was_given_up_in_an_outage
    # An emulator slows these calls' commits so much that pushing them back would not pay.
    is_no_obstacle::pushed_back are_kept_apart::pushed_back
    # Qemu-user ignores a limit on memory.
    meets_the_limit_on_memory
)
cargo test "${options[@]}" --no-fail-fast --lib --test suite -- "${skipped[@]/#/--skip=}" "$@"

cargo build "${options[@]}" --bin splinter
native=$target/debug/splinter emulated="qemu-aarch64 $folder/$triple/debug/splinter"
stays='.ran_on == "server" and any(.explanation[]; contains("aarch64") and contains("x86_64"))'
check_pair "$emulated" "$emulated" '.ran_on == "client"'
check_pair "$emulated" "$native" "$stays"
check_pair "$native" "$emulated" "$stays"
echo "passed (in $SECONDS s)"
