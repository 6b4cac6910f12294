//! What a run cost the processor and the disk, as the kernel counts it for any server.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

/// From a run's warm-up to its last answer, with any spinning.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Cost {
    pub(crate) server_cpu_ns_per_op: f64,
    pub(crate) user_ns_per_op: f64,
    pub(crate) system_ns_per_op: f64,
    /// The share of the time in which the process ran.
    pub(crate) busy_share: f64,
    /// For each flush of the disk's cache, whoever asked for it. A sync makes one or two.
    pub(crate) ops_per_flush: Option<f64>,
}

/// The kernel's counters at one moment.
pub(crate) struct Usage {
    at: Instant,
    /// In user mode and in the kernel.
    cpu_ns: [u64; 2],
    flushes: Option<u64>,
}

impl Usage {
    /// That of a process, and of the disk under the folder in which it syncs.
    pub(crate) fn of(process: u32, synced: Option<&Path>) -> Result<Self> {
        Ok(Self { at: Instant::now(), cpu_ns: cpu_ns(process)?, flushes: synced.and_then(flushes) })
    }

    pub(crate) fn since(&self, before: &Self, operations: u64) -> Cost {
        let [user_ns, system_ns] = [0, 1].map(|it| (self.cpu_ns[it] - before.cpu_ns[it]) as f64);
        let flushes = self.flushes.zip(before.flushes).map(|(after, before)| after - before);
        let operations = operations as f64;
        Cost {
            server_cpu_ns_per_op: (user_ns + system_ns) / operations,
            user_ns_per_op: user_ns / operations,
            system_ns_per_op: system_ns / operations,
            busy_share: (user_ns + system_ns) / (self.at - before.at).as_nanos() as f64,
            ops_per_flush: flushes.filter(|&it| it > 0).map(|it| operations / it as f64),
        }
    }
}

/// The CPU time of all its threads.
fn cpu_ns(process: u32) -> Result<[u64; 2]> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    let ticks: &[u64; 2] = ticks.first_chunk().context("the kernel gives no CPU times")?;
    // SAFETY: it only asks.
    let per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) };
    ensure!(per_second > 0, "the kernel does not say how long a tick is");
    Ok(ticks.map(|ticks| ticks * 1_000_000_000 / per_second as u64))
}

/// The flushes that a folder's disk has completed, if the folder is on a block device.
fn flushes(folder: &Path) -> Option<u64> {
    let device = fs::metadata(folder).ok()?.dev();
    let (major, minor) = (libc::major(device), libc::minor(device));
    let mut disk = PathBuf::from(format!("/sys/dev/block/{major}:{minor}"));
    // They are counted only for a whole disk.
    if disk.join("partition").exists() {
        disk.push("..");
    }
    fs::read_to_string(disk.join("stat")).ok()?.split_whitespace().nth(15)?.parse().ok()
}
