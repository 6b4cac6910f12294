#!/usr/bin/env bash
# Measures the Redis port beside Redis, with redis-benchmark on one core and each server on another.
#
#   run-scripts/redis-port.sh SPLINTER
#
# It needs jq, and redis-server, redis-cli and redis-benchmark on the PATH. The servers take turns.
set -euo pipefail
shopt -s inherit_errexit
: "${KEYS:=1000000}" "${REQUESTS:=2000000}" "${DEPTH:=64}" "${ROUNDS:=5}" "${REDIS_PORT:=16379}"

splinter=${1:?name a release build of splinter}
scratch=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}"; wait; rm -rf "$scratch"' EXIT

mkfifo "$scratch/ready"
taskset -c 0 "$splinter" serve --in-memory --workers 1 --listen 127.0.0.1:0 --resp 127.0.0.1:0 \
    --json --log-level error >"$scratch/ready" &
servers+=($!)
splinter_port=$(head -n 1 "$scratch/ready" | jq -r '.resp | split(":")[1]')
taskset -c 0 redis-server --bind 127.0.0.1 --port "$REDIS_PORT" --save '' --dir "$scratch" \
    >"$scratch/redis.log" &
servers+=($!)
until grep -q 'Ready to accept' "$scratch/redis.log"; do
    kill -0 "${servers[1]}" || { cat "$scratch/redis.log" >&2 && exit 1; }
    sleep 0.1
done

# Prints the requests a second.
run() {
    taskset -c 1 redis-benchmark -p "$1" -t "$2" -n "$3" -P "$DEPTH" -r "$KEYS" -d 100 --csv |
        tail -n 1 | cut -d '"' -f 4
}

for port in "$splinter_port" "$REDIS_PORT"; do
    run "$port" set $((5 * KEYS)) >/dev/null
    echo "port $port has $(redis-cli -p "$port" dbsize) keys" >&2
done
for test in get set incr; do
    for ((round = 0; round < ROUNDS; round++)); do
        echo "[$(run "$splinter_port" $test "$REQUESTS"), $(run "$REDIS_PORT" $test "$REQUESTS")]"
    done | jq -rs --arg test $test '
        def median: sort | .[length / 2 | floor];
        map(.[0] / .[1] * 100 | round / 100) as $leads
        | "\($test): Splinter \(map(.[0]) | median | round)/s, Redis \(map(.[1]) | median | round)/s, "
            + "lead \($leads | median) (\($leads | min) to \($leads | max))"'
done
