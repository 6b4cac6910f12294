#!/usr/bin/env bash
# Measures the Redis port beside Redis and Valkey, with redis-benchmark on one core and each server in
# turn on another. docs/performance.md gives the method.
#
#   [ONLY=ROW,...] run-scripts/redis-port.sh SPLINTER
#
# The rows are get, set, incr, fcall, fcall-one-key and growth. PEERS names builds of Redis or Valkey,
# as for peers.sh. It needs jq, and takes Redis 8's redis-cli and redis-benchmark from beside the first
# peer, or from the PATH.
# shellcheck disable=SC2016  # The dollars in single quotes are those of awk and jq.
set -euo pipefail
shopt -s inherit_errexit
: "${KEYS:=1000000}" "${ROUNDS:=5}" "${REQUESTS:=4000000}" "${DEPTH:=64}" "${CALLS:=800000}"
: "${ONLY:=get,set,incr,fcall,fcall-one-key,growth}"
export LC_ALL=C

splinter=${1:?name a release build of splinter}
peers=$("$(dirname "$0")/../ycsb/speed/find-peers.sh")
IFS=: read -ra programs <<<"$splinter:$peers"
PATH=$(dirname "${programs[1]}"):$PATH
scratch=$(mktemp -d)
pids=() ports=()
trap 'stop_all; rm -rf "$scratch"' EXIT

fail() { echo "$*" >&2 && exit 1; }

# Starts a server, by its number and with these arguments. Fails if it ends before it logs `pattern`.
launch() {
    local server=$1 pattern=$2
    : >"$scratch/log$server"
    taskset -c 0 "${programs[server]}" "${@:3}" >>"$scratch/log$server" 2>&1 &
    pids[server]=$!
    until grep -q "$pattern" "$scratch/log$server"; do
        kill -0 $! 2>/dev/null || { unset 'pids[server]' && return 1; }
        sleep 0.05
    done
}

start_splinter() {
    launch 0 '"resp"' serve --in-memory --workers 1 --listen 127.0.0.1:0 --resp 127.0.0.1:0 \
        --json --log-level error || fail "$splinter did not start: $(<"$scratch/log0")"
    ports[0]=$(jq -r '.resp | split(":")[1]' "$scratch/log0")
    "$splinter" ext install kv --server "$(jq -r .address "$scratch/log0")" >/dev/null
}

# To a peer, port 0 means none, so it tries random ones.
start_peer() {
    for _ in {1..5}; do
        ports[$1]=$((20000 + RANDOM % 10000))
        launch "$1" 'Ready to accept' --bind 127.0.0.1 --port "${ports[$1]}" --save '' \
            --dir "$scratch" || continue
        redis-cli -e -p "${ports[$1]}" FUNCTION LOAD '#!lua name=counters
            redis.register_function("increment", function(keys, amounts)
                return redis.call("INCRBY", keys[1], amounts[1])
            end)' >/dev/null
        return
    done
    fail "${programs[$1]} did not start: $(<"$scratch/log$1")"
}

# Replaces the servers with new ones, which are halted and hold the "KEY VALUE" lines of `loaded`.
start_all() {
    stop_all
    for server in "${!programs[@]}"; do
        if ((server == 0)); then start_splinter; else start_peer "$server"; fi
        sed 's/^/SET /' "$scratch/loaded" | pipeline "$server" >/dev/null
        kill -STOP "${pids[server]}"
    done
}

stop_all() {
    for pid in "${pids[@]}"; do { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true; done
    pids=()
}

# Sends a server the commands on standard input, and prints its replies without their lengths.
pipeline() {
    {
        tr -d '\r' <&3 | grep -v '^\$[0-9]' &
        { cat && echo QUIT; } >&3
        wait $!
    } 3<>"/dev/tcp/127.0.0.1/${ports[$1]}" | sed '$d'
}

# Sets the row's pipeline depth and number of requests, the format of the values that are loaded, the
# CSV column of its figure, and an awk program that accepts the right "KEY VALUE" lines at the end.
define() {
    depth=$DEPTH requests=$REQUESTS keys=$KEYS range=$KEYS format=0 column=2 unit=requests/s
    check='{ sum += $2 } END { exit NR != keys || sum != requests * (rounds + 1) }'
    case $row in
    get) format=%0100d check='$2 != sprintf("%0100d", NR - 1) { exit 1 } END { if (NR != keys) exit 1 }' ;;
    set) format=%0100d check='$2 == last { set++ } END { exit NR != keys || !set }' ;;
    incr) ;;
    fcall) depth=16 requests=$CALLS ;;
    fcall-one-key) depth=16 requests=$CALLS range=1 ;;
    growth)
        depth=16 requests=$KEYS keys=0 range=2000000000 column=7 unit='ms at p99'
        check='$2 == last { set++ } END { exit set != NR || set < 0.99 * requests }'
        ;;
    *) fail "there is no row $row" ;;
    esac
    # redis-benchmark sends only whole pipelines.
    requests=$(((requests + depth - 1) / depth * depth))
}

value_of_round() { printf 'round%095d' "$1"; }

# Sets `words` to the row's command for a server, a round and a key.
compose() {
    local server=$1 round=$2 key=$3
    case $row in
    get | incr) words=("$row" "$key") ;;
    set | growth) words=(SET "$key" "$(value_of_round "$round")") ;;
    fcall*)
        words=(FCALL increment 1 "$key" 1)
        ((server > 0)) || words=(FCALL kv.increment 2 default "$key" 1)
        ;;
    esac
}

# Prints a server's figure in a round. redis-benchmark fails at the first error reply.
measure() {
    local server=$1 round=$2
    compose "$server" "$round" key:__rand_int__
    kill -CONT "${pids[server]}"
    taskset -c 1 redis-benchmark -p "${ports[server]}" -n "$requests" -P "$depth" -r "$range" \
        --seed "$((round + 1))" --csv "${words[@]}" | tail -n 1 | cut -d , -f "$column" | tr -d '"'
    kill -STOP "${pids[server]}"
}

# Reads every record back. All servers were sent the same keys, so they must also agree.
# redis-benchmark reads no results, so a pipeline of the row's commands must then get the same ones.
audit() {
    for server in "${!programs[@]}"; do
        kill -CONT "${pids[server]}"
        redis-cli -p "${ports[server]}" --scan --count 1000 | sort -u >"$scratch/keys"
        sed 's/^/GET /' "$scratch/keys" | pipeline "$server" | paste "$scratch/keys" - >"$scratch/held$server"
        awk -v keys="$keys" -v requests="$requests" -v rounds="$ROUNDS" -v last="$(value_of_round "$1")" \
            "$check" "$scratch/held$server" || fail "$row: ${programs[server]} holds wrong data"
        cmp -s "$scratch/held0" "$scratch/held$server" ||
            fail "$row: $splinter and ${programs[server]} hold different data"
        head -n 48 "$scratch/keys" | sed p | while read -r key; do
            compose "$server" "$1" "$key" && echo "${words[*]}"
        done | pipeline "$server" >"$scratch/replies$server"
        cmp -s "$scratch/replies0" "$scratch/replies$server" ||
            fail "$row: $splinter and ${programs[server]} give different replies"
    done
}

# Sums up the rounds, each an array of the servers' figures.
report() {
    jq -rs --arg row "$row" --arg unit "$unit" '
        def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
        def shown: if . < 1000 then . * 1000 | round / 1000 else round end;
        def spread: "\(median | shown) (\(min | shown) to \(max | shown))";
        def lead: if $unit == "requests/s" then .[0] / (.[1:] | max) else (.[1:] | min) / .[0] end;
        "\($row), \($unit): lead \(map(lead) | spread)",
        (transpose | to_entries[] | "    \($ARGS.positional[.key] | split("/")[-1]): \(.value | spread)")
    ' --args "${programs[@]}"
}

for row in ${ONLY//,/ }; do
    define
    awk -v keys="$keys" "BEGIN { for (i = 0; i < keys; i++) printf \"key:%012d $format\\n\", i, i }" \
        >"$scratch/loaded"
    # Round 0 warms up, and every other round goes backwards.
    for ((round = 0; round <= ROUNDS; round++)); do
        if [[ $round == 0 || $row == growth ]]; then start_all; fi
        for turn in "${!programs[@]}"; do
            server=$((round % 2 ? turn : ${#programs[@]} - 1 - turn))
            figures[server]=$(measure "$server" "$round")
        done
        ((round == 0)) || (IFS=, && echo "[${figures[*]}]")
        if [[ $round == "$ROUNDS" || $row == growth ]]; then audit "$round"; fi
    done >"$scratch/figures"
    report <"$scratch/figures"
done
