#!/usr/bin/env bash
# Lints what runs on macOS and Windows for those targets, with warnings denied. It links nothing, so
# it needs neither their SDKs nor a C compiler for them.
#
#   run-scripts/cross-check.sh [TARGET...]
#
# It takes a target's standard library from `rustup target add TARGET`. Without that it needs
# micromamba, and takes the library from conda-forge, or else builds it from the source there.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(--package splinter-client --package splinter-python --package splinter)
targets=("$@")
((${#targets[@]})) || targets=(aarch64-apple-darwin x86_64-pc-windows-msvc)

# Some build scripts run again when RUSTC_BOOTSTRAP changes, which must not disturb other builds.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")/cross
export CARGO_TARGET_DIR
release=$(rustc --version | cut -d ' ' -f 2)
tools=$CARGO_TARGET_DIR/tools-$release
mkdir -p "$tools"

# The build scripts of ring, blake3 and wasmtime compile C. This takes the place of their compiler, assembler
# and archiver, and leaves empty the archive that they look for.
no_c=$tools/no-c
cat >"$no_c" <<'END'
#!/bin/sh
for word; do case $word in *.a) : >"${word#-out:}" ;; esac; done
END
chmod +x "$no_c"

is_installed() { [[ -d $(rustc --print target-libdir --target "$1") ]]; }

# Puts this release's version of a package of conda-forge in a folder of that name.
fetch() {
    [[ -d $tools/$1/lib/rustlib ]] || micromamba create --quiet --yes --no-deps \
        --prefix "$tools/$1" --override-channels --channel conda-forge "$1=$release" >/dev/null
}

for target in "${targets[@]}"; do
    is_installed "$target" && continue
    if ! command -v micromamba >/dev/null; then
        echo "there is no standard library for $target; run: rustup target add $target" >&2
        exit 1
    fi
    # It allows -Zbuild-std. With it set for every target, they share their macros and build scripts.
    export RUSTC_BOOTSTRAP=1
done

for target in "${targets[@]}"; do
    options=(--locked --target "$target")
    if is_installed "$target"; then
        origin=rustup
    elif fetch "rust-std-$target" 2>/dev/null; then
        origin=conda-forge
        options+=(--config "target.$target.rustflags = ['--sysroot', '$tools/rust-std-$target']")
    else
        origin="its source"
        fetch rust-src
        export __CARGO_TESTS_ONLY_SRC_ROOT=$tools/rust-src/lib/rustlib/src/rust/library
        options+=(-Zbuild-std=std)
    fi
    echo "$target, with the standard library from $origin (at $SECONDS s)"
    for features in "" splinter/wasm; do
        env "CC_$target=$no_c" "CC_MASM_ASM_$target=$no_c" "AR_$target=$no_c" \
            cargo clippy --quiet "${options[@]}" "${packages[@]}" --features "$features" -- -D warnings
    done
done
echo "passed (in $SECONDS s)"
