#!/usr/bin/env bash
# Measures what a growing table, and what snapshots, add to the p99.9 of gets. It needs jq.
#
#   run-scripts/stalls.sh SPLINTER [growth|snapshots...]
#
# Each run offers RATE operations a second to a server of its own. Runs with and without the cause
# take turns. The data folder is in memory, or the disk would drown the rest. The window must cover
# a power of two of records, around which all of a table's segments split.
set -euo pipefail
shopt -s inherit_errexit
: "${KEYS:=850000}" "${RATE:=200000}" "${WINDOW_S:=3}" "${PAIRS:=5}" "${SCRATCH:=/dev/shm}"

splinter=${1:?name a release build of splinter}
shift
scratch=$(mktemp -d -p "$SCRATCH")
trap 'rm -rf "$scratch"' EXIT
printf '%s\n' fieldcount=1 fieldlength=96 requestdistribution=uniform updateproportion=0 \
    >"$scratch/workload"

# Prints the p99.9 of the gets, and the snapshots that were taken.
run() {
    "$splinter" bench "$@" --rate "$RATE" --seconds "$WINDOW_S" --json 2> >(grep -i error >&2) |
        jq -c '[first(.runs[0].by_function[] | select(.function | test("read|get")).p999_us)
            // error("the run has no gets"), .disk.snapshots // 0]'
}

ycsb() { run ycsb --plain --workload "$scratch/workload" --keys "$KEYS" "$@"; }
growth() { ycsb -p readproportion=0.5 -p insertproportion=0.5; }
growth_control() { ycsb -p readproportion=1; }

# A snapshot is due once the log is as large as the data, so there is less of that.
on_disk() { run kv --keys $((KEYS / 4)) --data-dir "$scratch" --set "snapshot-log-bytes=$1"; }
snapshots() { on_disk $((32 << 20)); }
snapshots_control() { on_disk $((1 << 36)); }

(($#)) || set -- growth snapshots
for cause in "$@"; do
    [[ $cause =~ ^(growth|snapshots)$ ]] || { echo "there is no cause '$cause'" >&2 && exit 2; }
    for ((pair = 0; pair < PAIRS; pair++)); do
        "$cause"
        "${cause}_control"
    done | jq -rs --arg cause "$cause" '
        def spread: sort | "\(.[length / 2 | floor] | round) (\(.[0] | round) to \(.[-1] | round))";
        [range(0; length; 2) as $at | .[$at:$at + 2]]
        | if $cause == "snapshots" and any(.[0][1] <= .[1][1])
            then error("no snapshot was taken") else . end
        | "\($cause): p99.9 \(map(.[0][0]) | spread) µs, control \(map(.[1][0]) | spread), "
            + "added \(map(.[0][0] - .[1][0]) | spread); snapshots \(map(.[0][1]) | spread)"'
done
