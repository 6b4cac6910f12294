#!/usr/bin/env bash
# Measures what a growing table, and what snapshots, add to the p99.9 of gets. It needs jq.
#
#   run-scripts/stalls.sh SPLINTER [SCRATCH_FOLDER]
#
# Each run offers RATE gets and puts a second, half of each, on a server of its own. Runs with and
# without the cause take turns.
set -euo pipefail
shopt -s inherit_errexit
: "${KEYS:=1000000}" "${RATE:=200000}" "${WINDOW_S:=3}" "${PAIRS:=5}"

splinter=${1:?name a release build of splinter}
scratch=$(mktemp -d -p "${2:-.}")
trap 'rm -rf "$scratch"' EXIT
printf '%s\n' "recordcount=$KEYS" fieldcount=1 fieldlength=96 requestdistribution=uniform \
    readproportion=0.5 updateproportion=0 >"$scratch/workload"

# Prints the p99.9 of the gets, and the snapshots that were taken.
run() {
    "$splinter" bench ycsb --plain --workload "$scratch/workload" --rate "$RATE" \
        --seconds "$WINDOW_S" --json "$@" 2> >(grep -i error >&2) |
        jq -ce '[(.runs[0].by_function[] | select(.function | test("read|get")).p999_us),
            .disk.snapshots // 0]'
}

growth() { run -p insertproportion=0.5; }
growth_control() { run -p updateproportion=0.5; }

on_disk() { run -p updateproportion=0.5 --data-dir "$scratch" --set "snapshot-log-bytes=$1"; }
snapshots() { on_disk 4096; }
snapshots_control() { on_disk $((1 << 36)); }

for cause in growth snapshots; do
    for ((pair = 0; pair < PAIRS; pair++)); do
        "$cause"
        "${cause}_control"
    done | jq -rs --arg cause "$cause" '
        def spread: sort | "\(.[length / 2 | floor] | round) (\(.[0] | round) to \(.[-1] | round))";
        [range(0; length; 2) as $at | .[$at:$at + 2]]
        | "\($cause): p99.9 \(map(.[0][0]) | spread) µs, control \(map(.[1][0]) | spread), "
            + "added \(map(.[0][0] - .[1][0]) | spread); snapshots \(map(.[0][1]) | spread)"'
done
