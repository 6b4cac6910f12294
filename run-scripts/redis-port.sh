#!/usr/bin/env bash
# Measures the Redis port beside Redis, with redis-benchmark on one core and each server on another.
#
#   run-scripts/redis-port.sh SPLINTER
#
# It needs jq, and redis-server, redis-cli and redis-benchmark on the PATH. The servers take turns.
# PEER names another server, such as valkey-server.
set -euo pipefail
shopt -s inherit_errexit
: "${KEYS:=1000000}" "${REQUESTS:=2000000}" "${DEPTH:=64}" "${ROUNDS:=5}" "${REDIS_PORT:=16379}"
: "${CALLS:=800000}" "${CALL_DEPTH:=16}" "${PEER:=redis-server}"

splinter=${1:?name a release build of splinter}
scratch=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}"; wait; rm -rf "$scratch"' EXIT

mkfifo "$scratch/ready"
taskset -c 0 "$splinter" serve --in-memory --workers 1 --listen 127.0.0.1:0 --resp 127.0.0.1:0 \
    --json --log-level error >"$scratch/ready" &
servers+=($!)
read -r address splinter_port < <(head -n 1 "$scratch/ready" | jq -r '"\(.address) \(.resp | split(":")[1])"')
taskset -c 0 "$PEER" --bind 127.0.0.1 --port "$REDIS_PORT" --save '' --dir "$scratch" \
    >"$scratch/redis.log" &
servers+=($!)
until grep -q 'Ready to accept' "$scratch/redis.log"; do
    kill -0 "${servers[1]}" || { cat "$scratch/redis.log" >&2 && exit 1; }
    sleep 0.1
done

# Prints the requests a second. The arguments are the port, and then redis-benchmark's own.
run() {
    taskset -c 1 redis-benchmark -r "$KEYS" --csv -p "$@" | tail -n 1 | cut -d '"' -f 4
}

plain() { run "$1" -t "$2" -n "${3:-$REQUESTS}" -P "$DEPTH" -d 100; }

# Increments a counter by a function. Each case has a table of its own, or a database on the peer.
call() {
    local port=$1 number=$2 key=$3 words=(FCALL kv.increment 2 "counters$2" "$3" 1)
    [[ $port == "$splinter_port" ]] || words=(--dbnum "$number" FCALL increment 1 "$key" 1)
    run "$port" -n "$CALLS" -P "$CALL_DEPTH" "${words[@]}"
}

# Fails unless each server's counters add up to the calls that were made.
check_counters() {
    local sum='local sum = 0
        for _, key in ipairs(redis.call("KEYS", "*")) do sum = sum + redis.call("GET", key) end
        return sum' expected=$(((ROUNDS + 1) * CALLS)) ours theirs
    ours=$("$splinter" scan "counters$1" --server "$address" | awk '{ sum += $2 } END { printf "%d", sum }')
    theirs=$(redis-cli -p "$REDIS_PORT" -n "$1" EVAL "$sum" 0)
    ((ours == expected && theirs == expected)) ||
        { echo "the counters add up to $ours and $theirs, and not $expected" >&2 && exit 1; }
}

# Has the servers take turns at a command, whose first argument is the port.
compare() {
    local name=$1 command=$2 round
    shift 2
    for ((round = 0; round < ROUNDS; round++)); do
        echo "[$($command "$splinter_port" "$@"), $($command "$REDIS_PORT" "$@")]"
    done | jq -rs --arg name "$name" '
        def median: sort | .[length / 2 | floor];
        map(.[0] / .[1] * 100 | round / 100) as $leads
        | "\($name): Splinter \(map(.[0]) | median | round)/s, the peer \(map(.[1]) | median | round)/s, "
            + "lead \($leads | median) (\($leads | min) to \($leads | max))"'
}

for port in "$splinter_port" "$REDIS_PORT"; do
    plain "$port" set $((5 * KEYS)) >/dev/null
    echo "port $port has $(redis-cli -p "$port" dbsize) keys" >&2
done
for test in get set incr; do compare $test plain $test; done

"$splinter" ext install kv --server "$address" >/dev/null
redis-cli -p "$REDIS_PORT" FUNCTION LOAD '#!lua name=counters
    redis.register_function("increment", function(keys, amounts)
        return redis.call("INCRBY", keys[1], amounts[1])
    end)' >/dev/null
number=0
for key in key:__rand_int__ one; do
    number=$((number + 1))
    for port in "$splinter_port" "$REDIS_PORT"; do call "$port" $number $key >/dev/null; done
    compare "fcall $key" call $number $key
    check_counters $number
done
