//! Where build products are kept.

use std::env;
use std::fs::DirBuilder;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::error::IoContext;

/// The folder that `SPLINTER_CACHE_DIR` names.
pub(crate) fn chosen_dir() -> Option<PathBuf> {
    env::var_os("SPLINTER_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// The folder in which compiled code is kept by default.
pub fn cache_dir() -> Option<PathBuf> {
    chosen_dir().or_else(user_dir)
}

/// The user's own cache. It holds code that will run, so a shared folder is no fallback.
fn user_dir() -> Option<PathBuf> {
    let xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let home = || env::home_dir().filter(|dir| dir.is_absolute()).map(|dir| dir.join(".cache"));
    Some(xdg.or_else(home)?.join("splinter"))
}

/// Creates a folder for this user alone, if it is missing, and gives its path with no links in it.
pub(crate) fn open_private(dir: &Path) -> Result<PathBuf, Error> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir).doing("create", dir)?;
    dir.canonicalize().doing("open", dir)
}
