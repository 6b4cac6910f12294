//! The kinds of value that options of `serve` have: paths, addresses, and the text of small files.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use splinter_text_file::decode_exactly;

const FILE_BYTES_MAX: u64 = 1 << 20;

pub(super) fn path(word: &OsStr, folder: &Path) -> Result<PathBuf, &'static str> {
    if word.is_empty() { Err("must not be empty") } else { Ok(folder.join(word)) }
}

pub(super) fn address(word: &OsStr) -> Result<String, String> {
    let has_port = |text: &&str| {
        text.rsplit_once(':')
            .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    let address = word.to_str().filter(has_port).map(String::from);
    address.ok_or_else(|| format!("must be HOST:PORT, such as \"127.0.0.1:7450\", not {word:?}"))
}

pub(super) fn text_of(path: &Path) -> Result<String, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    if file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES_MAX {
        Err("it is over the limit of 1 MiB")?;
    }
    Ok(decode_exactly(&bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}
