#!/usr/bin/env bash
# Builds the clients for x86-64 Windows, and runs them under Wine against a server on this machine:
# some commands, and modules on the client, pushed back and misbehaving.
#
# It needs jq, Debian's wine, wine64 and gcc-mingw-w64-x86-64, and the modules that wasm.sh leaves. It takes
# the standard library from `rustup target add x86_64-pc-windows-gnu`, or else builds it from the source in
# conda-forge, which needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

triple=x86_64-pc-windows-gnu
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
folder=$target/wine
export WINEPREFIX=$folder/prefix WINEDEBUG=-all CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine

# Runs a command of cargo for Windows.
for_windows() (
    options=(--locked --target "$triple" --target-dir "$folder" --features splinter/wasm)
    options+=(--package splinter --package splinter-client)
    if [[ ! -d $(rustc --print target-libdir --target $triple) ]]; then
        release=$(rustc -vV | sed -n 's/^release: //p')
        library=$folder/rust-$release/lib/rustlib/src/rust/library
        [[ -d $library ]] || micromamba create --quiet --yes --no-deps --prefix "$folder/rust-$release" \
            --override-channels --channel conda-forge "rust-src=$release" >/dev/null
        # Every program is linked with these two objects, which do nothing on this processor.
        for object in rsbegin rsend; do x86_64-w64-mingw32-gcc -c -x c /dev/null -o "$folder/$object.o"; done
        export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library
        options+=(-Zbuild-std=std --config "target.$triple.rustflags = ['-L', '$folder']")
    fi
    cargo "$@" "${options[@]}"
)

for_windows build --bin splinter --test elsewhere
cargo build --locked --workspace --features "splinter/wasm splinter-suite/wasm" --bin splinter

# Rust's library needs this function, which Wine 8 lacks.
x86_64-w64-mingw32-gcc -shared -x c - -o "$folder/bcryptprimitives.dll" <<'END'
#include <windows.h>
#include <ntsecapi.h>
BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T len) { return RtlGenRandom(bytes, len); }
END
export WINEPATH=$folder

exec {started}< <(exec "$target/debug/splinter" serve --in-memory --listen 127.0.0.1:0 --json --log-level error \
    --set max-cpu-ms=300)
server=$!
trap 'kill $server' EXIT
read -r -u "$started" line
SPLINTER_SERVER=$(jq -r .address <<<"$line")
export SPLINTER_SERVER

splinter() { wine "$folder/$triple/debug/splinter.exe" "$@"; }
splinter ext install kv >/dev/null
splinter invoke kv.increment t n 7 --placement client --explain --json |
    jq --exit-status '.result == 7 and .ran_on == "server" and any(.explanation[]; contains("windows"))'
splinter ext install "$target/modules/rogue.splinter" >/dev/null
splinter config set overload-k 1e15
for_windows test --test elsewhere
echo "passed (in $SECONDS s)"
