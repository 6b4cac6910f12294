//! The file `reserve`, which keeps disk space for when the disk is full. Its bytes mean nothing.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::{Disk, DiskFile};

pub(crate) const NAME: &str = "reserve";

/// File systems give space out in blocks, so less than this may free none.
const STEP_BYTES_MIN: u64 = 16 << 10;

/// Whether something failed only for lack of space, so that it can succeed later.
pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Disk space that neither the log nor another program can take, until it is given up.
pub struct Reserve {
    disk: Arc<dyn Disk>,
    /// None until there is such a file.
    file: Mutex<Option<Box<dyn DiskFile>>>,
    /// Those that are giving some up for their own use. It does not grow meanwhile, or it would take that back.
    spenders: AtomicUsize,
}

impl Reserve {
    /// Takes over what an earlier server has held back.
    pub fn open(disk: Arc<dyn Disk>) -> Self {
        Self { file: Mutex::new(disk.open(NAME).ok()), disk, spenders: AtomicUsize::new(0) }
    }

    /// Holds exactly `bytes` back, or fails and holds what it did before.
    pub fn hold(&self, bytes: u64) -> io::Result<()> {
        let mut file = self.file.lock();
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(self.disk.create(NAME)?),
        };
        let size = file.size()?;
        if size > bytes {
            file.truncate(bytes)?;
        } else if size < bytes && self.spenders.load(SeqCst) > 0 {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        file.hold(bytes)
    }

    /// Holds as much of `bytes` back as there is room for.
    pub fn hold_up_to(&self, bytes: u64) {
        let mut held_bytes = self.bytes().min(bytes);
        let mut step_bytes = bytes - held_bytes;
        loop {
            if self.hold(held_bytes + step_bytes).is_ok() {
                held_bytes += step_bytes;
            }
            step_bytes /= 2;
            if held_bytes == bytes || step_bytes < STEP_BYTES_MIN {
                return;
            }
        }
    }

    /// How much is held back.
    pub fn bytes(&self) -> u64 {
        self.file.lock().as_ref().and_then(|file| file.size().ok()).unwrap_or(0)
    }

    /// Gives up to `bytes` back to the file system, and tells whether there were any.
    pub fn release(&self, bytes: u64) -> bool {
        self.file.lock().as_ref().is_some_and(|file| {
            file.size()
                .is_ok_and(|size| size > 0 && file.truncate(size.saturating_sub(bytes)).is_ok())
        })
    }

    /// Does something that takes about `bytes`, out of the reserve if there is no other room.
    pub fn spend<T>(&self, bytes: u64, mut act: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let (mut outcome, mut step_bytes) = (act(), bytes.max(STEP_BYTES_MIN));
        if outcome.as_ref().is_err_and(is_out_of_space) {
            self.spenders.fetch_add(1, SeqCst);
            // It tries again even if there is nothing to give: a hold that failed took all the room for a moment.
            let mut has_more = true;
            while has_more && outcome.as_ref().is_err_and(is_out_of_space) {
                has_more = self.release(step_bytes);
                (outcome, step_bytes) = (act(), step_bytes.saturating_mul(2));
            }
            self.spenders.fetch_sub(1, SeqCst);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::MemoryDisk;

    #[test]
    fn what_the_reserve_gives_up_for_a_write_is_not_taken_back_before_that() {
        let disk = MemoryDisk::default();
        let (reserve, file) = (Reserve::open(Arc::new(disk.clone())), disk.create("file").unwrap());
        disk.set_capacity(Some(1 << 20));
        let write = || {
            reserve.hold_up_to(1 << 20);
            file.write(0, &[1; 100_000])
        };
        reserve.spend(100_000, write).unwrap();
    }

    #[test]
    fn a_reserve_that_cannot_have_all_that_it_wants_takes_what_there_is() {
        for (held_bytes, room_bytes) in [(0, 700_000), (600_000, 900_000), (2 << 20, 2 << 20)] {
            let disk = MemoryDisk::default();
            let reserve = Reserve::open(Arc::new(disk.clone()));
            disk.set_capacity(Some(room_bytes));
            reserve.hold(held_bytes).unwrap();
            reserve.hold_up_to(1 << 20);
            let most = room_bytes.min(1 << 20);
            assert!((most - 2 * STEP_BYTES_MIN..=most).contains(&reserve.bytes()));
        }
    }
}
