//! One process at a time has a data directory.

use std::fs::{self, File};

use splinter_log::{Directory, Error};

/// On NFS a lock on the directory stays on its host, so the lock on the file is all that another
/// host sees.
#[test]
fn the_lock_on_a_regular_file_is_enough_to_keep_others_out() {
    let folder = tempfile::tempdir().unwrap();
    let first = Directory::lock(folder.path()).unwrap();
    let other_host = File::options().write(true).open(folder.path().join("lock")).unwrap();
    other_host.try_lock().unwrap_err();
    drop(first);
    other_host.try_lock().unwrap();
    assert!(matches!(Directory::lock(folder.path()), Err(Error::Locked { .. })));
    other_host.unlock().unwrap();
    Directory::lock(folder.path()).unwrap();
}

#[test]
fn deleting_the_file_lets_no_other_process_of_the_host_in() {
    let folder = tempfile::tempdir().unwrap();
    let _first = Directory::lock(folder.path()).unwrap();
    fs::remove_file(folder.path().join("lock")).unwrap();
    assert!(matches!(Directory::lock(folder.path()), Err(Error::Locked { .. })));
}
