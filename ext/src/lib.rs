//! The small extensions that come with Splinter, each as the bytes of its artifact.
//!
//! Their source is in `functions/`, where each file describes its tables and its error codes.

macro_rules! artifact {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".splinter"))
    };
}

/// `aggregate`: sums the records that another record lists.
pub const AGGREGATE: &[u8] = artifact!("aggregate");

/// `bank`: transfers between accounts, whose total never changes.
pub const BANK: &[u8] = artifact!("bank");

/// `chase`: a chosen number of dependent reads, and then a chosen amount of computation.
pub const CHASE: &[u8] = artifact!("chase");

/// `kv`: the plain operations as functions, with an increment and a compare-and-swap.
pub const KV: &[u8] = artifact!("kv");

/// `leaderboard`: scores, ranks and pages of the best, on an ordered table.
pub const LEADERBOARD: &[u8] = artifact!("leaderboard");

/// `queue`: jobs with priorities, delays, leases, retries and dead letters, for workers that wait.
pub const QUEUE: &[u8] = artifact!("queue");

/// `tree`: an ordered map, as a B+ tree with one node in each record.
pub const TREE: &[u8] = artifact!("tree");

/// Every extension above, with its name.
pub const ALL: &[(&str, &[u8])] = &[
    ("aggregate", AGGREGATE),
    ("bank", BANK),
    ("chase", CHASE),
    ("kv", KV),
    ("leaderboard", LEADERBOARD),
    ("queue", QUEUE),
    ("tree", TREE),
];
