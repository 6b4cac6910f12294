#!/usr/bin/env bash
# Runs the bank over UDP in every placement, while the kernel drops a tenth of the datagrams each
# way. It needs ip, nft, jq and util-linux, and root or user namespaces.
#
#   run-scripts/lossy.sh [SPLINTER]
#
# With no binary named, it builds the dev profile's.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
    (($#)) || cargo build --locked --manifest-path "$(dirname "$0")/../cli/Cargo.toml"
    splinter=${1:-${CARGO_TARGET_DIR:-$(dirname "$0")/../target}/debug/splinter}
    as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    # The namespaces have no names, and their processes die with this one, so nothing outlives it.
    setpriv --pdeathsig KILL unshare "${as_root[@]}" --net --pid --mount-proc --kill-child \
        bash "$0" --inside "$splinter" &
    wait $!
    exit
fi

splinter=$2
unset "${!SPLINTER_@}"
export PATH=$PATH:/usr/sbin:/sbin
server_ip=192.0.2.1 client_ip=192.0.2.2

read -r holder < <(unshare --net sh -c 'echo $$; exec sleep infinity')
on_server() { nsenter --target "$holder" --net "$@"; }
on_client() { "$@"; }

# Packets are dropped as they arrive, so the sender sees no error. With one segment at most, what
# was sent with GSO is cut up before it crosses, and each drop is of one datagram.
set_up() {
    local side=$1 address=$2
    "on_$side" ip address add "$address/24" dev "$side"
    "on_$side" ip link set "$side" gso_max_segs 1 up
    "on_$side" nft -f - <<'RULES'
table ip lossy {
    counter arrived {}
    counter merged {}
    counter dropped {}
    chain input {
        type filter hook input priority 0
        meta l4proto udp counter name arrived
        meta l4proto udp meta length > 1500 counter name merged
        meta l4proto udp numgen random mod 10 == 0 counter name dropped drop
    }
}
RULES
}
ip link add client type veth peer name server netns "$holder"
set_up server $server_ip
set_up client $client_ip

secret=$(</proc/sys/kernel/random/uuid)
read -r _ < <(SPLINTER_ADMIN_TOKEN=$secret on_server "$splinter" serve --in-memory --workers 1 \
    --listen $server_ip:7450 --udp $server_ip:7450 --plaintext --json)
export SPLINTER_TOKEN=$secret
at=(--server "$server_ip:7450" --json)

# This fails by itself if an answer or a balance is wrong, or if a client leaves the channel.
bench=$(timeout 120 "$splinter" bench bank "${at[@]}" --transport udp --keys 1000 --in-flight 256 \
    --seconds 2 --warm-up 0.2)
port=$("$splinter" stats "${at[@]}" | jq '.server.workers[0].port')

# expect WHAT FILTER JSON
expect() {
    jq --exit-status "$2" <<<"$3" >/dev/null && return
    echo "lossy: expected that $1" >&2
    exit 1
}

jq --raw-output '.runs[] | "\(.placement): \(.ended_in_window) transfers, p99 \(.p99_us) us"' <<<"$bench"
expect "every placement ran" '[.runs[].placement] == ["server", "client", "asfp", "auto"]' "$bench"
expect "the bank was exact" 'all(.runs[]; .verified and .errors == 0)' "$bench"
expect "it kept moving on the channel" 'all(.runs[]; .transport == "udp" and .ended_in_window > 256)' "$bench"

for side in client server; do
    counts=$("on_$side" nft --json list counters |
        jq '[.nftables[].counter // empty | {(.name): .packets}] | add')
    jq --raw-output --arg side $side '"to the \($side): \(.dropped) of \(.arrived) datagrams dropped"' <<<"$counts"
    expect "datagrams came to the $side singly" '.merged == 0' "$counts"
    expect "about a tenth were dropped" '.dropped > 20 and (.dropped / .arrived | . > 0.05 and . < 0.15)' "$counts"
done

jq --raw-output '"the server sent \(.sent) datagrams, \(.resent) of them again"' <<<"$port"
expect "the server sent lost datagrams again" '.resent > .sent / 50' "$port"
