//! The kinds of value that options of `serve` have: paths and addresses.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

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
