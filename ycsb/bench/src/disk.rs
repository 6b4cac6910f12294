//! A data directory for a benchmark's own server: how large it grows, and how fast it is recovered.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use splinter_console::Usage;
use tempfile::TempDir;

use crate::table::grouped;

const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// A new folder, which goes when this is dropped.
pub(crate) struct ScratchDisk {
    folder: TempDir,
    peak_bytes: Arc<AtomicU64>,
}

/// What a series showed of the disk.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct DiskReport {
    /// What the server counted its tenants as holding at the end.
    pub(crate) live_bytes: u64,
    /// The most disk space that the directory was seen to take.
    pub(crate) peak_bytes: u64,
    pub(crate) snapshots: u64,
    pub(crate) syncs: u64,
    pub(crate) sync_ns: u64,
    /// What the server read after it was killed, and how long it took until it listened again.
    pub(crate) recovered_records: u64,
    pub(crate) restart_ns: u64,
}

impl ScratchDisk {
    pub(crate) fn within(parent: &Path) -> Result<Self, Usage> {
        let folder = tempfile::Builder::new().prefix("splinter-bench-").tempdir_in(parent);
        let folder = folder.map_err(|error| Usage(format!("cannot use {parent:?}: {error}")))?;
        Ok(Self { folder, peak_bytes: Arc::default() })
    }

    /// Watches its size from a thread that has the caller's cores.
    pub(crate) fn watch(&self) {
        let (path, peak_bytes) = (self.path().to_owned(), Arc::downgrade(&self.peak_bytes));
        thread::spawn(move || {
            while let Some(peak_bytes) = peak_bytes.upgrade() {
                let files = fs::read_dir(&path).into_iter().flatten().flatten();
                let bytes = files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512));
                peak_bytes.fetch_max(bytes.sum(), Relaxed);
                thread::sleep(LOOK_INTERVAL);
            }
        });
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Relaxed)
    }
}

impl std::fmt::Display for DiskReport {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (megabytes, seconds) = (|bytes| bytes as f64 / 1e6, self.restart_ns as f64 / 1e9);
        write!(
            formatter,
            "The directory took at most {:.1} MB for {:.1} MB of live data. Snapshots: {}; syncs: {}.\n\
             After SIGKILL the server read {} records and changes in {seconds:.2} s ({} a second),\n\
             and the final state passed its check again.",
            megabytes(self.peak_bytes),
            megabytes(self.live_bytes),
            self.snapshots,
            grouped(self.syncs as f64),
            grouped(self.recovered_records as f64),
            grouped(self.recovered_records as f64 / seconds),
        )
    }
}
