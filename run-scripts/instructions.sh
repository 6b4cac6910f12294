#!/usr/bin/env bash
# Counts the server's instructions for each operation with callgrind, and holds them against
# ycsb/speed/instructions.tsv. Unlike times, the counts repeat on a noisy machine.
#
#   run-scripts/instructions.sh [--record]
#
# It fails if a count has moved by more than 3% either way, so that the record stays a tight bound.
# After a deliberate change, or a new compiler, --record writes the counts there. It needs valgrind.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."

readonly OPERATIONS=20480 TOLERANCE_PERCENT=3 RECORD=ycsb/speed/instructions.tsv
[[ $# == 0 || $* == --record ]] || { echo "usage: $0 [--record]" >&2 && exit 2; }

cargo build --quiet --locked --release --bin counted
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

count() {
    valgrind --quiet --tool=callgrind --collect-atstart=no --toggle-collect=counted_step \
        --callgrind-out-file="$scratch/$1" "${CARGO_TARGET_DIR:-target}/release/counted" "$1" $OPERATIONS
    echo $(($(sed -n 's/^totals: //p' "$scratch/$1") / OPERATIONS))
}

status=0
while read -r name recorded; do
    counted=$(count "$name")
    printf '%s\t%s\n' "$name" "$counted" >>"$scratch/record"
    change=$((100 * (counted - recorded))) verdict=
    if ((${change#-} > TOLERANCE_PERCENT * recorded)); then verdict='  <- has moved' status=1; fi
    printf '%-10s %6d instructions, and %d on record%s\n' "$name" "$counted" "$recorded" "$verdict"
done <"$RECORD"
if (($#)); then cp "$scratch/record" "$RECORD"; else exit $status; fi
