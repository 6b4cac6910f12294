//! How much memory the process may use.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use rlimit::Resource;

use crate::role::LANES;

/// A process's limits count what it has mapped and not what it has touched. This is about how much
/// more the server maps with no records: its own threads' stacks, and the first regions for records.
const MAPPED_AHEAD_BYTES: u64 = 176 << 20;

/// About what each thread that runs calls adds to that, as data and as address space.
const THREAD_DATA_BYTES: u64 = 4 << 20;
const THREAD_ADDRESS_BYTES: u64 = 36 << 20;

/// The machine's memory, or what the process's control group or its `ulimit`s allow if that is less.
pub(crate) fn available_bytes() -> u64 {
    static BYTES: LazyLock<u64> =
        LazyLock::new(|| group_limits().chain(process_limits()).fold(physical_bytes(), u64::min));
    *BYTES
}

fn physical_bytes() -> u64 {
    // SAFETY: these only ask.
    let (pages, page_bytes) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    pages.max(0) as u64 * page_bytes.max(0) as u64
}

/// The limits of the group and of those above it, in either version of the hierarchy.
fn group_limits() -> impl Iterator<Item = u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = Path::new("/sys/fs/cgroup");
    let mut files: Vec<_> =
        Path::new(own).ancestors().map(|group| root.join(group).join("memory.max")).collect();
    files.push(root.join("memory/memory.limit_in_bytes"));
    files.into_iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
}

/// A third of what `ulimit -d` and `ulimit -v` leave. Small, medium and large records come from three
/// sources, and each may keep its peak mapped, though the memory itself has been given back.
fn process_limits() -> impl Iterator<Item = u64> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mapped_kib = move |field| -> Option<u64> {
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        line.trim_end_matches("kB").trim().parse().ok()
    };
    let threads = (std::thread::available_parallelism().map_or(1, usize::from) + LANES) as u64;
    let limits = [
        (Resource::DATA, "VmData:", THREAD_DATA_BYTES),
        (Resource::AS, "VmSize:", THREAD_ADDRESS_BYTES),
    ];
    limits.into_iter().filter_map(move |(resource, field, thread_bytes)| {
        let taken = (mapped_kib(field)? << 10) + MAPPED_AHEAD_BYTES + threads * thread_bytes;
        // A limit of 0 would stand for none.
        Some((resource.get_soft().ok()?.saturating_sub(taken) / 3).max(1 << 20))
    })
}
