#!/usr/bin/env bash
# Shows that the simulator catches real bugs. Each patch beside this script is applied in turn to a
# copy of the source, which is built apart from the working tree and must then fail. Those
# named move-* are tried on a cluster.
#
#   run-scripts/planted-bugs/run.sh [NAME...]
#
# PLANTED_BUGS_DIR holds the copy and its build, and PLANTED_BUGS_SEEDS is how many seeds to try.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."

scratch=$(realpath -m "${PLANTED_BUGS_DIR:-target/planted-bugs}")
seeds=${PLANTED_BUGS_SEEDS:-200}
export CARGO_TARGET_DIR=$scratch/target SPLINTER_CACHE_DIR=$scratch/target/splinter-cache

patches=()
for name in "$@"; do patches+=("$here/$name.patch"); done
((${#patches[@]})) || patches=("$here"/*.patch)

rm -rf "$scratch/source"
mkdir -p "$scratch/source"
git ls-files -z --cached --others --exclude-standard |
    tar --null --files-from=- --ignore-failed-read -cf - | tar -xf - -C "$scratch/source"
cd "$scratch/source"
# Cargo goes by file times, and an earlier run may have left a planted bug in the build.
sed -n 's|^+++ b/||p' "$here"/*.patch | xargs touch

build() { cargo build --quiet -p splinter-sim --bin simulate; }
simulate() {
    local mode=()
    [[ $1 != move-* ]] || mode=(--cluster)
    "$CARGO_TARGET_DIR/debug/simulate" "${mode[@]}" --seeds "$seeds" --max-failures 1 >"$scratch/report"
}

build
if ! simulate none || ! simulate move-none; then
    cat "$scratch/report"
    echo "the simulator fails with no bug planted" >&2
    exit 1
fi

missed=0
for patch in "${patches[@]}"; do
    name=$(basename "$patch" .patch)
    patch --quiet --strip=1 --no-backup-if-mismatch --input="$patch"
    build
    # A panic or a hang would not show that the checks of the history work.
    if ! simulate "$name" && finding=$(grep -m1 -E '^seed [0-9]+ failed: (Durable|Once|Atomic|Serializable)' "$scratch/report"); then
        echo "caught $name: ${finding:0:160}"
    else
        cat "$scratch/report"
        echo "MISSED $name" >&2
        missed=1
    fi
    patch --quiet --strip=1 --no-backup-if-mismatch --reverse --input="$patch"
done
exit "$missed"
