//! A folder of build products that threads and processes share.
//!
//! An entry is a folder named for its inputs. It is built under a lock and under another name, and
//! renamed once it is on disk, so an entry that exists is whole, and never changes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use crate::Error;
use crate::cache_dir::open_private;
use crate::error::IoContext;

const ENTRY_PREFIX: &str = "toolkit-";
const PARTIAL_PREFIX: &str = "partial-toolkit-";

/// How long an entry outlasts its last use. Each new toolchain or release leaves some behind.
const UNUSED_MAX: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A cache that exists on disk.
pub(crate) struct Cache {
    dir: PathBuf,
}

impl Cache {
    /// Opens the cache in `dir`, which is created for this user alone if it is missing.
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        Ok(Self { dir: open_private(dir)? })
    }

    /// The entry for `inputs`. If there is none, `build` fills an empty folder that becomes it.
    pub(crate) fn entry(
        &self,
        inputs: &[&[u8]],
        build: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        let entry = self.dir.join(format!("{ENTRY_PREFIX}{}", key(inputs)));
        if mark_used(&entry) {
            return Ok(entry);
        }
        let lock_path = self.dir.join("toolkit.lock");
        let lock = File::create(&lock_path).doing("create", &lock_path)?;
        lock.lock().doing("lock", &lock_path)?;
        if mark_used(&entry) {
            return Ok(entry);
        }
        self.sweep();
        let partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempdir_in(&self.dir);
        let mut partial = partial.doing("write to", &self.dir)?;
        build(partial.path())?;
        sync(partial.path())?;
        fs::rename(partial.path(), &entry).doing("create", &entry)?;
        partial.disable_cleanup(true);
        Ok(entry)
    }

    /// Removes what interrupted builds left, and entries long unused. The caller holds the lock.
    /// Whatever cannot be removed only takes up room, so failures are ignored.
    fn sweep(&self) {
        for found in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let name = found.file_name().to_string_lossy().into_owned();
            let unused = found.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if name.starts_with(PARTIAL_PREFIX) {
                let _ = fs::remove_dir_all(found.path());
            } else if name.starts_with(ENTRY_PREFIX) && unused > Some(UNUSED_MAX) {
                // Half an entry must never be left under the name of a whole one.
                let doomed = self.dir.join(format!("{PARTIAL_PREFIX}{name}"));
                let _ = fs::rename(found.path(), &doomed).and_then(|()| fs::remove_dir_all(doomed));
            }
        }
    }
}

fn key(inputs: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new();
    for input in inputs {
        hasher.update(&input.len().to_le_bytes()).update(input);
    }
    hasher.finalize().to_hex()[..32].into()
}

/// Says whether `entry` exists, and if so keeps it from being swept.
fn mark_used(entry: &Path) -> bool {
    let Ok(folder) = File::open(entry) else { return false };
    // A read-only cache serves just as well, and nothing sweeps it.
    let _ = folder.set_modified(SystemTime::now());
    true
}

fn sync(folder: &Path) -> Result<(), Error> {
    for found in WalkDir::new(folder) {
        let found = found.doing("read", folder)?;
        if !found.path_is_symlink() {
            let path = found.path();
            File::open(path).and_then(|file| file.sync_all()).doing("write", path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn fill(folder: &Path) -> Result<(), Error> {
        fs::write(folder.join("product"), "whole").doing("write", folder)
    }

    #[test]
    fn racing_callers_build_an_entry_once() {
        let dir = tempfile::tempdir().unwrap();
        let builds = AtomicU32::new(0);
        let build = |folder: &Path| {
            builds.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(Duration::from_millis(50));
            fill(folder)
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let entry = Cache::open(dir.path()).unwrap().entry(&[b"a"], build).unwrap();
                    assert_eq!(fs::read(entry.join("product")).unwrap(), b"whole");
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn a_failed_build_leaves_no_entry() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(dir.path()).unwrap();
        assert!(cache.entry(&[b"a"], |_| Err(Error::Toolchain("broken".into()))).is_err());
        assert!(cache.entry(&[b"a"], fill).unwrap().join("product").exists());
    }

    #[test]
    fn a_build_sweeps_away_leftovers_and_old_entries_alone() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(dir.path()).unwrap();
        let [old, recent] = [b"a", b"b"].map(|input| cache.entry(&[input], fill).unwrap());
        let leftover = dir.path().join(format!("{PARTIAL_PREFIX}crashed"));
        let foreign = dir.path().join("photos");
        fs::create_dir(&leftover).unwrap();
        fs::create_dir(&foreign).unwrap();
        for path in [&old, &foreign] {
            File::open(path).unwrap().set_modified(SystemTime::now() - 2 * UNUSED_MAX).unwrap();
        }
        cache.entry(&[b"c"], fill).unwrap();
        assert!(!old.exists() && !leftover.exists());
        assert!(recent.exists() && foreign.exists());
    }
}
