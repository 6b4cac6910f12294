//! Removing a large file without holding up the log.
//!
//! A journalling file system frees all of a file's blocks in one transaction, and every sync
//! waits for that: hundreds of milliseconds for a gigabyte. So they are freed a few at a time.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libc::c_int;

const STEP_BYTES: u64 = 8 << 20;

/// Linux's, which the `libc` crate lacks.
const F_SETSIG: c_int = 10;

/// Removes a file of `directory`. Whoever has it open, or has another name for it, keeps it whole.
pub(crate) fn remove(path: &Path, directory: &File) -> io::Result<()> {
    let file = OpenOptions::new().read(true).write(true).open(path);
    fs::remove_file(path)?;
    // If this fails, closing the file frees the rest.
    drop(file.and_then(|file| shrink(&file, directory)));
    Ok(())
}

fn shrink(file: &File, directory: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if metadata.len() <= STEP_BYTES || metadata.nlink() > 0 {
        return Ok(());
    }
    // Without this sync, a power loss could restore the name of a file that is already truncated.
    directory.sync_all()?;
    ensure_no_other_user(file)?;
    for step in (0..metadata.len().div_ceil(STEP_BYTES)).rev() {
        file.set_len(step * STEP_BYTES)?;
        file.sync_data()?;
    }
    Ok(())
}

/// The kernel grants a write lease only on a file that is open nowhere else.
fn ensure_no_other_user(file: &File) -> io::Result<()> {
    // A lease that is broken raises a signal, and the usual one would end the process.
    let harmless = (F_SETSIG, libc::SIGWINCH);
    for (command, value) in
        [harmless, (libc::F_SETLEASE, libc::F_WRLCK), (libc::F_SETLEASE, libc::F_UNLCK)]
    {
        // SAFETY: the descriptor is open, and these commands take a number.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, value) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
