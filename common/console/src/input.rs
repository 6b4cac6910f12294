//! Reads the small files that a command line names.

use std::fs::{File, Metadata};
use std::io::Read;
use std::path::Path;

use crate::Usage;

/// Far more than any certificate, secret or artifact, and an end to a device that has none.
const FILE_BYTES_MAX: u64 = 256 << 20;
const TEXT_BYTES_MAX: u64 = 1 << 20;

/// The whole of a file, which may be a pipe.
pub fn read(path: &Path) -> Result<Vec<u8>, Usage> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| Usage(format!("cannot read {path:?}: {error}")))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(Usage(format!("{path:?} is over the limit of {} MiB", FILE_BYTES_MAX >> 20)));
    }
    Ok(bytes)
}

/// The same for a file that holds a secret.
pub fn read_secret(path: &Path) -> Result<Vec<u8>, Usage> {
    check_private(path).and_then(|()| read(path))
}

/// The text of a file that a person wrote, with plain line ends.
pub fn text_of(path: &Path) -> Result<String, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    let file = File::open(path)?;
    if file.take(TEXT_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > TEXT_BYTES_MAX {
        Err("it is over the limit of 1 MiB")?;
    }
    Ok(splinter_text_file::decode_exactly(&bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Refuses a file that every user can read or write. Its group may, which is how keys are shared.
pub fn check_private(path: &Path) -> Result<(), Usage> {
    let file = path.metadata().ok().filter(|it| it.is_file());
    let verb = match file.map_or(0, |it| mode_of(&it)) {
        mode if mode & 0o004 != 0 => "read",
        mode if mode & 0o002 != 0 => "change",
        _ => return Ok(()),
    };
    let path = path.to_string_lossy();
    Err(Usage(format!(
        "{path:?} holds a secret, and every user can {verb} it; run: chmod 600 {}",
        shell_word(&path)
    )))
}

#[cfg(unix)]
fn mode_of(file: &Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(file)
}

/// Windows has access lists instead, which are not checked.
#[cfg(not(unix))]
fn mode_of(_: &Metadata) -> u32 {
    0
}

/// Text as a shell takes it for one word.
pub fn shell_word(text: &str) -> String {
    if text.chars().all(|it| it.is_alphanumeric() || "/._-".contains(it)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
