//! The real disk of a server.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::uncached::Uncached;
use crate::{Disk, DiskFile, Error, removal};

/// An empty file, which is never removed: two processes could then each lock one of that name.
const LOCK: &str = "lock";

/// A real directory, which no other process has for as long as this lives.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// The lock on the directory itself holds even if the file is deleted.
    handle: File,
    /// On NFS only a lock on a regular file keeps other hosts out.
    lock: File,
}

impl Directory {
    /// Takes a directory, and makes it if it is missing. Only its owner may read what is made.
    pub fn lock(path: &Path) -> Result<Self, Error> {
        let shown = path.display().to_string();
        let path = std::path::absolute(path).map_err(Error::at(&shown))?;
        let handle = make(&path).and_then(|()| File::open(&path)).map_err(Error::at(&shown))?;
        let refusal = |error| match error {
            TryLockError::WouldBlock => Error::Locked { path: shown.clone() },
            TryLockError::Error(cause) => Error::at(&shown)(cause),
        };
        handle.try_lock().map_err(refusal)?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let lock = options.open(path.join(LOCK));
        let lock = lock.map_err(Error::at(path.join(LOCK).display().to_string()))?;
        let directory = Self { path, handle, lock };
        directory.lock.try_lock().map_err(refusal)?;
        Ok(directory)
    }

    /// Lets another server take the directory. Nothing may be written through this one afterwards.
    pub fn unlock(&self) {
        // Closing is not enough while a child that is being started still has the descriptor.
        drop([self.lock.unlock(), self.handle.unlock()]);
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.unlock();
    }
}

/// Makes a directory and its missing parents, durably.
fn make(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Disk for Directory {
    fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let names = fs::read_dir(&self.path)?.map(|entry| entry.map(name));
        names.filter(|name| !name.as_ref().is_ok_and(|name| name == LOCK)).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OpenOptions::new().read(true).write(true).open(self.path.join(name))?))
    }

    fn open_uncached(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        match OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(self.path.join(name))
        {
            // Some file systems have no way past their cache.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => self.open(name),
            file => Ok(Box::new(Uncached(file?))),
        }
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(true).mode(0o600);
        Ok(Box::new(options.open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        removal::remove(&self.path.join(name), &self.handle)
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        let old = self.size()?;
        if size <= old {
            return Ok(());
        }
        loop {
            // SAFETY: the descriptor is open, and no memory is passed.
            match unsafe { libc::posix_fallocate(self.as_raw_fd(), old as _, (size - old) as _) } {
                0 => return Ok(()),
                libc::EINTR => {}
                code => {
                    // A failed reservation may keep part of the space, which would leave the disk
                    // completely full.
                    drop(self.set_len(old));
                    return Err(io::Error::from_raw_os_error(code));
                }
            }
        }
    }

    fn hold(&self, size: u64) -> io::Result<()> {
        self.reserve(size)?;
        // ZFS only lengthens the file.
        let lacking_bytes = size.saturating_sub(self.metadata()?.blocks() * 512);
        if lacking_bytes == 0 {
            return Ok(());
        }
        // SAFETY: it is a struct of integers.
        let mut status: libc::statvfs = unsafe { std::mem::zeroed() };
        // SAFETY: the descriptor is open, and the pointer is to a live value of the right type.
        if unsafe { libc::fstatvfs(self.as_raw_fd(), &raw mut status) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let has_room = status.f_bavail.saturating_mul(status.f_frsize) >= lacking_bytes;
        if has_room { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ENOSPC)) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
