#!/usr/bin/env bash
# Makes the real runs that the many-core simulator is fitted to and checked against, in about three
# minutes. It needs a release build and two idle cores.
#
#   run-scripts/scale.sh target/release/splinter runs
#   cargo run --release -p splinter-scale -- check runs/*.json
set -euo pipefail
if (($# != 2)); then
    echo "usage: $0 SPLINTER FOLDER" >&2
    exit 2
fi
splinter=$1 folder=$2
mkdir -p "$folder"

# Takes the placements, the reads, the compute and the calls in flight.
chase() {
    "$splinter" bench chase --workers 1 --clients 1 --keys 200000 --seconds 0.5 --placement "$1" \
        --reads "$2" --compute-ns "$3" --in-flight "$4" --out "$folder/$round-$2-$3-$4.json" >/dev/null
}

# Each round has both kinds of run, so that the machine's drift is in both.
for round in 1 2 3 4 5; do
    # The fit's: `CALIBRATION` in ycsb/scale/src/fit.rs.
    chase server,client 1 0 1024
    chase server 8 0 1024
    chase client 4 0 1024
    chase server 1 0 1
    chase server 1 50000 64

    for shape in "2 0 32" "16 0 256" "2 2500 1024" "4 10000 256" "2 100000 256" "4 1000000 16"; do
        # shellcheck disable=SC2086
        chase server,client,split:50,asfp,auto $shape
    done
done
