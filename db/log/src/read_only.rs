//! A file on a system that runs no server, where backups and exports are only read.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use parking_lot::Mutex;

use crate::DiskFile;

fn refusal() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "writing a server's files needs Linux")
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        // The threads that share a file share its position.
        static POSITIONS: Mutex<()> = Mutex::new(());
        let (mut file, _held) = (self, POSITIONS.lock());
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(buffer)
    }

    fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(refusal())
    }

    fn reserve(&self, _: u64) -> io::Result<()> {
        Err(refusal())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(refusal())
    }

    fn sync(&self) -> io::Result<()> {
        Err(refusal())
    }
}
