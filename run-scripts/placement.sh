#!/usr/bin/env bash
# Measures `auto` against the best fixed split and against `asfp` at its best k. It needs jq.
#
#   run-scripts/placement.sh SPLINTER [PART...]
#
# The parts are listed in docs/placement.md, and the default is all of them, which takes about
# twelve minutes. These variables narrow or lengthen it.
set -euo pipefail
shopt -s inherit_errexit
: "${READS:=1 2 4 16}" "${COMPUTE_NS:=0 1000 5000 20000 200000 1000000}" "${LOOPS:=yielding rigid}"
: "${PAIRS:=7}" "${WINDOW_S:=0.15}" "${WARM_UP_S:=0.06}"
: "${KEYS:=100000}" "${KS:=2 8 32}"

splinter=${1:?name a release build of splinter}
shift
splits=$(printf 'split:%s,' {0..100..10})
rows=$(mktemp)
trap 'rm -f "$rows"' EXIT

bench() {
    "$splinter" bench "$@" --seconds "$WINDOW_S" --warm-up "$WARM_UP_S" --json 2> >(grep -i error >&2)
}

# The median over the rounds of one run's field, divided by that of another in the same round.
# Every other round runs backwards, and is turned round here.
# shellcheck disable=SC2016
definitions='
    def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
    def rounds: .runs | group_by(.repeat) | to_entries
        | map(if .key % 2 == 0 then .value else .value | reverse end);
    def ratio($over; $under; field): rounds | map((.[$over] | field) / (.[$under] | field)) | median;
    def percent: 100 * . | round;'
query() { jq -r "$definitions $1"; }

row() { printf '%-34s %9s %9s %6s %8s %6s %3s\n' "$@"; }

# Finds the best split and the best k, each in one sweep, and then measures them in fresh runs.
# `auto` always has the default k, so it meets `asfp` through the split.
compare() {
    local name=$1 best medians rate auto control k asfp
    shift
    [[ -s $rows ]] || row point best calls/s 'auto %' 'itself %' 'asfp %' k
    best=$(bench "$@" --placement "${splits%,}" | query '.runs | max_by(.ops_per_s).placement')
    medians=$(bench "$@" --placement "auto,$best,$best" --repeats "$PAIRS" |
        query '[(rounds | map(.[1].ops_per_s) | median | round),
            (ratio(0; 1; .ops_per_s) | percent), (ratio(2; 1; .ops_per_s) | percent)] | @tsv')
    read -r rate auto control <<<"$medians"
    k=$(for k in $KS; do bench "$@" --placement asfp --overload-k "$k"; done |
        jq -rs 'map(.runs[0]) | max_by(.ops_per_s).overload_k')
    asfp=$(bench "$@" --placement "asfp,$best" --overload-k "$k" --repeats "$PAIRS" |
        query 'ratio(0; 1; .ops_per_s) | percent')
    row "$name" "$best" "$rate" "$auto" "$control" "$asfp" "$k"
    echo "[$auto, $control, $asfp]" >>"$rows"
}

chase() {
    local reads=$1 compute_ns=$2 loop=$3 in_flight=$4 options=()
    [[ $loop == yielding ]] || options=(--no-yield)
    compare "n=$reads c=$compute_ns $loop x$in_flight" chase --keys "$KEYS" --reads "$reads" \
        --compute-ns "$compute_ns" --in-flight "$in_flight" "${options[@]}"
}

grid() {
    local reads compute_ns loop
    for reads in $READS; do
        for compute_ns in $COMPUTE_NS; do
            for loop in $LOOPS; do
                # A loop of a microsecond ends within its first slice either way.
                [[ $loop == yielding ]] || ((compute_ns > 1000)) || continue
                # No more than 32 ms of work are in flight, so that a short window is steady.
                chase "$reads" "$compute_ns" "$loop" $((compute_ns > 31250 ? 32000000 / compute_ns : 1024))
            done
        done
    done
}

mix() { compare mix mix; }

few() {
    local callers loop
    for callers in 2 4; do
        for loop in $LOOPS; do chase 2 1000000 "$loop" "$callers"; done
    done
}

# Prints a field under `auto`, and under `server` a second time, in percent of that under `server`.
against_server() {
    local name=$1 field=$2
    shift 2
    bench "$@" --placement auto,server,server --repeats "$PAIRS" | query "
        \"$name: server \(rounds | map(.[1] | $field) | median | round), \"
        + \"auto \(ratio(0; 1; $field) | percent)%, itself \(ratio(2; 1; $field) | percent)%\""
}

busy() {
    local percent compute_ns
    for percent in 90 95; do
        for compute_ns in 20000 200000 1000000; do
            # Loading the code, once, takes 5 ms, which the application then makes up for twentyfold.
            WINDOW_S=0.4 WARM_UP_S=0.5 against_server \
                "calls/s at c=$compute_ns, client $percent% busy" .ops_per_s chase \
                --keys "$KEYS" --compute-ns "$compute_ns" --in-flight 32 --client-busy "$percent"
        done
    done
}

# Each rate keeps one worker about a tenth busy.
light() {
    local load
    for load in 0:10000 20000:4000 200000:500; do
        against_server "median ns at c=${load%:*}, ${load#*:} calls/s" '1000 * .p50_us' chase \
            --keys "$KEYS" --compute-ns "${load%:*}" --rate "${load#*:}"
    done
}

uneven() {
    local field options=(chase --keys "$KEYS" --heavy 5:1000000 --in-flight 64)
    against_server "calls/s with 5% heavy" .ops_per_s "${options[@]}"
    for field in p50_us p99_us; do
        against_server "cheap calls' $field" \
            "(.by_function[] | select(.function == \"chase.run\").$field)" "${options[@]}"
    done
}

# The time after which no two intervals in a row are below 90% of the median rate of the last
# 300 ms, and that rate against a run that had the second workload all along.
shifts() {
    local shift steady options=(chase --keys "$KEYS" --in-flight 128 --placement auto --repeats "$PAIRS")
    for shift in 0:200000 200000:0 20000:1000 1000:20000; do
        steady=$(bench "${options[@]}" --compute-ns "${shift#*:}" | query '.runs | map(.ops_per_s) | median')
        # shellcheck disable=SC2016
        WINDOW_S=1.2 bench "${options[@]}" --compute-ns "${shift%:*}" \
            --shift-compute-ns "${shift#*:}" --timeline-ms 20 | query '
            [.runs[] | .shift_ms as $at | [.timeline[] | select(.start_ms >= $at).ops_per_s]
                | (.[-15:] | median) as $rate | . as $rates
                | [20 * ([0, (range(2; length + 1) | select($rates[. - 2:.] | max < 0.9 * $rate))]
                    | max), $rate]]
            | transpose | "c='"${shift/:/ to }"': settled after \(.[0] | median) ms, at worst "
                + "\(.[0] | max), at \(.[1] | median / '"$steady"' | percent)% of the steady rate"'
    done
}

bank() {
    local keys
    for keys in 10 100 1000; do
        bench bank --keys "$keys" --in-flight 64 --placement auto,client --repeats "$PAIRS" | query "
            def aborts(\$side): rounds | map(.[\$side] | 1000 * .aborts / .completed) | median | round;
            \"aborts in 1,000 calls on $keys accounts: auto \(aborts(0)), client \(aborts(1))\""
    done
}

all=(grid mix few busy light uneven shifts bank)
(($#)) || set -- "${all[@]}"
for part in "$@"; do
    [[ " ${all[*]} " == *" $part "* ]] || { echo "there is no part '$part'" >&2 && exit 2; }
done
for part in "$@"; do "$part"; done
# shellcheck disable=SC2016
jq -s . "$rows" | query 'transpose | ["auto", "itself", "asfp"] as $names | to_entries[]
    | "\($names[.key]): median \(.value | median)%, from \(.value | min) to \(.value | max)"'
