#!/usr/bin/env bash
# Runs the behaviour suite over udp, memif and af_packet, and then the DPDK crate's own tests.
# `cargo test` runs the suite over tcp. Needs DPDK, iproute2, and root for network namespaces.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
near=splinter-near-$$
far=splinter-far-$$
clean_up() {
    for namespace in "$near" "$far"; do
        if [[ -e /run/netns/$namespace ]]; then ip netns delete "$namespace"; fi
    done
    rm -r "$scratch"
}
trap clean_up EXIT

# With --workspace, dependencies keep the features that `cargo test --workspace` built them with.
cargo test --locked --workspace --features splinter-suite/dpdk,splinter-dpdk/dpdk \
    --lib --test suite --test memif --test af_packet --test tap --test cards \
    --no-run --message-format json-render-diagnostics >"$scratch/built"
executables() {
    sed -n 's|.*"manifest_path":"[^"]*/'"$1"'/Cargo.toml".*"executable":"\([^"]*\)".*|\1|p' "$scratch/built"
}
suite=$(executables suite | grep "/suite-[^/]*$")
mapfile -t dpdk_tests < <(executables dpdk)
((${#dpdk_tests[@]} > 0))

# Here the tests with no socket have a channel in memory, and the others put their names on a roll.
# The tests in channel.rs are the same on every transport.
echo "== udp"
SPLINTER_TEST_TRANSPORT=udp SPLINTER_TEST_ROLL=$scratch/roll "$suite" --quiet --test-threads 4 --skip channel::
mapfile -t tests < <(sort -u "$scratch/roll")
((${#tests[@]} > 0))

# Workers poll DPDK's ports, so few tests run at once.
echo "== memif"
SPLINTER_TEST_TRANSPORT=memif "$suite" --quiet --test-threads 2 --exact "${tests[@]}"

echo "== af_packet"
ip netns add "$near"
ip netns add "$far"
ip -n "$near" link add kernel type veth peer name device netns "$far"
ip -n "$far" link set device up
ip -n "$near" link set lo up
# A veth does not cut up what was sent with GSO.
ip -n "$near" link set kernel gso_max_segs 1 up
ip -n "$near" address add 192.0.2.2/24 dev kernel
SPLINTER_TEST_TRANSPORT=af_packet SPLINTER_TEST_NAMESPACE=/run/netns/$far \
    ip netns exec "$near" "$suite" --quiet --test-threads 2 --exact "${tests[@]}"

echo "== the DPDK crate"
for program in "${dpdk_tests[@]}"; do
    "$program" --quiet --include-ignored
done
