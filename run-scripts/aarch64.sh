#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."

triple=aarch64-unknown-linux-gnu
folder=$(realpath -m "${CARGO_TARGET_DIR:-target}")/aarch64
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc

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

if [[ ! -d $(rustc --print target-libdir --target $triple) ]]; then
    release=$(rustc -vV | sed -n 's/^release: //p')
    [[ -d $folder/rust-$release ]] || make_toolchain "$folder/rust-$release" "$release"
    export PATH=$folder/rust-$release/bin:$PATH
fi
