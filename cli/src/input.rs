//! Reads the small files that a command line names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::exit::Usage;

/// Far more than any certificate, secret or artifact, and an end to a device that has none.
const FILE_BYTES_MAX: u64 = 256 << 20;

/// The whole of a file, which may be a pipe.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Usage> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| Usage(format!("cannot read {path:?}: {error}")))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(Usage(format!("{path:?} is over the limit of {} MiB", FILE_BYTES_MAX >> 20)));
    }
    Ok(bytes)
}
