//! The embedded artifacts are whole, and offer the functions that scripts call.

use splinter_artifact::Artifact;

/// Every function, with `?` before those that only read.
const OFFERED: &str = "\
?aggregate.sum(list: u64) -> u64
?aggregate.power(list: u64, exponent: u32) -> u64
aggregate.put_list(list: u64, keys: &[u64])
aggregate.put_value(key: u64, value: u64, rest: Option<&[u8]>)
bank.open(id: u64, balance: u64)
?bank.balance(id: u64) -> u64
bank.transfer(from: u64, to: u64, amount: u64)
?bank.total(first: u64, count: u64) -> u64
?chase.run(start: u64, reads: u32, rounds: u64, yielding: bool, every: Option<u64>) -> u64
?chase.run_between(start: u64, before: u32, rounds: u64, after: u32) -> u64
?kv.get(table: &str, key: &[u8]) -> Option<ReadBuf>
kv.put(table: &str, key: &[u8], value: &[u8])
kv.delete(table: &str, key: &[u8]) -> bool
?kv.multiget(table: &str, keys: Vec<&[u8]>) -> Vec<Option<ReadBuf>>
kv.increment(table: &str, key: &[u8], amount: i64) -> i64
kv.compare_and_swap(table: &str, key: &[u8], expected: Option<&[u8]>, new: Option<&[u8]>) -> bool
leaderboard.add(player: &str, points: i64) -> u64
?leaderboard.score(player: &str) -> Option<i64>
?leaderboard.rank(player: &str) -> Option<u64>
?leaderboard.top(count: usize, skip: Option<usize>) -> Vec<(String, i64)>
leaderboard.remove(player: &str) -> bool
queue.push(queue: &str, payload: &[u8], priority: Option<i32>, delay_ms: Option<u64>, attempts: Option<u32>) -> u64
queue.take(queue: &str, wait_ms: Option<u64>, lease_ms: Option<u64>) -> Option<Job>
queue.finish(queue: &str, receipt: &str) -> bool
queue.fail(queue: &str, receipt: &str, delay_ms: Option<u64>) -> bool
queue.extend(queue: &str, receipt: &str, lease_ms: Option<u64>) -> Option<String>
?queue.counts(queue: &str) -> Counts
?queue.dead(queue: &str, most: usize, after: Option<u64>) -> Vec<(u64, Vec<u8>)>
queue.revive(queue: &str, id: u64) -> bool
queue.discard(queue: &str, id: u64) -> bool
?tree.find(key: u64) -> Option<u64>
tree.insert(key: u64, value: u64) -> Option<u64>";

#[test]
fn the_artifacts_offer_their_documented_functions() {
    let mut offered = Vec::new();
    for &(name, bytes) in splinter_ext::ALL {
        let artifact = Artifact::parse(bytes.to_vec()).unwrap();
        assert_eq!(artifact.manifest().name, name);
        for function in &artifact.manifest().functions {
            assert!(!function.doc.is_empty() && !function.server_only, "{function}");
            let mark = if function.read_only { "?" } else { "" };
            offered.push(format!("{mark}{name}.{function}"));
        }
    }
    assert_eq!(offered, OFFERED.lines().collect::<Vec<_>>());
}
