//! A file that gets its name only once it is complete and has been checked.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use splinter_console::Usage;
use splinter_log::Name;
use tempfile::NamedTempFile;

/// A copy of a server's data that is being written. Only its owner can read it.
pub struct Draft<'a> {
    path: &'a Path,
    file: NamedTempFile,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Usage + Copy {
    move |error| Usage(format!("cannot write {path:?}: {error}"))
}

impl<'a> Draft<'a> {
    /// Begins a file that is to replace whatever is at `path`.
    pub fn new(path: &'a Path) -> Result<Self> {
        if path.as_os_str() == "-" || path.metadata().is_ok_and(|there| !there.is_file()) {
            Err(Usage(format!("{path:?} is no regular file; name the file to write")))?;
        }
        // In a data directory, it would replace a server's file or be taken for one.
        if path.file_name().and_then(|name| Name::parse(name.to_str()?)).is_some() {
            let message =
                format!("{path:?} is named like a server's own files; choose another name");
            Err(Usage(message))?;
        }
        Ok(Self { path, file: NamedTempFile::new_in(folder_of(path)).map_err(unwritable(path))? })
    }

    /// Adds the next bytes.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(|| format!("cannot write {:?}", self.path))
    }

    /// Has `check` read it back, and then gives it its name durably.
    pub fn publish<T>(self, check: impl FnOnce(File) -> Result<T>) -> Result<T> {
        let (Self { path, file }, unwritable) = (&self, unwritable(self.path));
        file.as_file().sync_all().map_err(unwritable)?;
        // The fault is the server's, and not that of a file which the user gave.
        let checked = check(file.reopen()?)
            .map_err(|error| anyhow!("the server's files fail their check: {error}"))?;
        let folder = folder_of(path);
        self.file.persist(self.path).map_err(|failed| unwritable(failed.error))?;
        // Windows does not open a folder as a file.
        if cfg!(unix) {
            File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
        }
        Ok(checked)
    }
}
