//! Removing large files from a real directory.

use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, symlink};

use splinter_log::{Directory, Disk};
use tempfile::TempDir;

const BYTES: u64 = 20 << 20;

fn directory_with_a_large_file() -> (TempDir, Directory) {
    let folder = tempfile::tempdir().unwrap();
    let disk = Directory::lock(folder.path()).unwrap();
    disk.create("large").unwrap().write(BYTES - 3, b"end").unwrap();
    (folder, disk)
}

fn assert_whole(mut file: File) {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    assert_eq!(bytes.len() as u64, BYTES);
    assert!(bytes.ends_with(b"end"));
}

#[test]
fn a_file_that_nobody_uses_is_emptied_before_it_is_closed() {
    let (folder, disk) = directory_with_a_large_file();
    // This kind of descriptor can watch a file, and does not count as a use of it.
    let mut options = OpenOptions::new();
    let watch = options.read(true).custom_flags(libc::O_PATH).open(folder.path().join("large"));
    disk.remove("large").unwrap();
    assert_eq!(watch.unwrap().metadata().unwrap().len(), 0);
    assert_eq!(disk.list().unwrap(), [""; 0]);
}

#[test]
fn a_file_that_is_open_stays_whole() {
    let (folder, disk) = directory_with_a_large_file();
    let reader = File::open(folder.path().join("large")).unwrap();
    disk.remove("large").unwrap();
    assert_whole(reader);
}

#[test]
fn a_file_that_has_another_name_stays_whole() {
    let (folder, disk) = directory_with_a_large_file();
    let [large, hard, soft] = ["large", "hard", "soft"].map(|name| folder.path().join(name));
    fs::hard_link(&large, &hard).unwrap();
    symlink(&hard, soft).unwrap();
    disk.remove("large").unwrap();
    disk.remove("soft").unwrap();
    assert_whole(File::open(hard).unwrap());
}
