//! How much memory the process may use.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// The machine's memory, or the limit of the process's control group if that is lower.
pub(crate) fn available_bytes() -> u64 {
    static BYTES: LazyLock<u64> = LazyLock::new(|| group_limits().fold(physical_bytes(), u64::min));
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
