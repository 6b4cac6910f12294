//! The source of the API, as the build script has packed it, and unpacking such an archive.

use std::path::Path;

use flate2::read::GzDecoder;

use crate::Error;
use crate::error::IoContext;

pub(crate) const API_ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.tar.gz"));

pub(crate) fn unpack(archive: &[u8], folder: &Path) -> Result<(), Error> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive));
    // Cargo compiles a file again only if it is newer than the last build.
    archive.set_preserve_mtime(false);
    archive.unpack(folder).doing("unpack into", folder)
}
