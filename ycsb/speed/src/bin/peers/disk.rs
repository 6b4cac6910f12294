//! The disk's own limit on synced writes, with no server.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Result;
use splinter_workloads::cores::CoreSet;

use crate::contender::Sample;
use crate::usage::Usage;

const FILE_BYTES: usize = 16 << 20;

/// A loop that writes the bytes of all the operations in flight, and calls `fdatasync`. It goes round
/// a file that is already written, so that no sync waits for the file system to allocate.
pub(crate) struct Disk<'a> {
    folder: &'a Path,
    file: File,
    in_flight: u64,
    batch: Vec<u8>,
    batches_in_file: u64,
}

impl<'a> Disk<'a> {
    pub(crate) fn new(folder: &'a Path, in_flight: usize, bytes_each: usize) -> Result<Self> {
        let mut file = tempfile::tempfile_in(folder)?;
        let batch: Vec<u8> = rand::random_iter().take(in_flight * bytes_each).collect();
        let batches_in_file = FILE_BYTES.div_ceil(batch.len()) as u64;
        (0..batches_in_file).try_for_each(|_| file.write_all(&batch))?;
        file.sync_all()?;
        Ok(Self { folder, file, in_flight: in_flight as u64, batch, batches_in_file })
    }

    /// Runs it on the servers' core.
    pub(crate) fn run(&self, core: usize, length: Duration) -> Result<Sample> {
        let run = || {
            CoreSet::new(&[core]).pin()?;
            let usage = || Usage::of(process::id(), Some(self.folder));
            let (before, start, mut batches) = (usage()?, Instant::now(), 0);
            while batches == 0 || start.elapsed() < length {
                let offset = batches % self.batches_in_file * self.batch.len() as u64;
                self.file.write_all_at(&self.batch, offset)?;
                self.file.sync_data()?;
                batches += 1;
            }
            let operations = batches * self.in_flight;
            let ops_per_s = operations as f64 / start.elapsed().as_secs_f64();
            let cost = usage()?.since(&before, operations);
            Ok(Sample { ops_per_s, cost, p50_us: None, p99_us: None, others_per_s: 0.0 })
        };
        thread::scope(|scope| scope.spawn(run).join().expect("the loop does not panic"))
    }
}
