//! What the server needs of a disk.

use std::io;

/// One flat directory. A change to its names survives a power loss only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// How a message names a file, or with an empty name the directory.
    fn path(&self, name: &str) -> String;

    /// The names of its files.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens a file, which stays usable even if it is removed.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;

    /// The same for a file of which small parts are read now and then, and are not worth caching.
    fn open_uncached(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open(name)
    }

    /// Makes an empty file, in place of any of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;

    /// Renames a file at one instant.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the names durable.
    fn sync(&self) -> io::Result<()>;
}

/// An open file. A change to it survives a power loss only after [`DiskFile::sync`].
pub trait DiskFile: Send + Sync {
    /// Its length.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer`.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Its descriptor, if the system can have several reads of it under way for one thread.
    fn descriptor(&self) -> Option<i32> {
        None
    }

    /// Writes all of `bytes`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Lengthens it with zeroes to at least `size`, so that writes within that find room.
    fn reserve(&self, size: u64) -> io::Result<()>;

    /// The same for a file that is never written. Where reserving takes no room, it fails unless
    /// that much is free.
    fn hold(&self, size: u64) -> io::Result<()> {
        self.reserve(size)
    }

    /// Cuts it to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Makes its bytes and its length durable.
    fn sync(&self) -> io::Result<()>;
}
