//! A repair keeps all that lies before the harm, and knows whether the catalog is among the rest.

use splinter_log::entry::{self, Promise};
use splinter_log::memory::MemoryDisk;
use splinter_log::repair::Loss;
use splinter_log::{Error, mark};
use splinter_wire::Version;

use crate::author::{Author, Files, read};

const SNAPSHOT: &str = "snapshot-0000000002";
const LOGS: [&str; 2] = ["log-0000000002", "log-0000000003"];

/// The loss, and the entries that are kept.
fn find(disk: &MemoryDisk) -> Result<Option<(Loss, Vec<String>)>, Error> {
    Loss::find(disk, Vec::new, |kept, version, entry| {
        kept.push(format!("{version:?} {entry:?}"));
        Ok(())
    })
}

fn accept(loss: &Loss, disk: &MemoryDisk) -> Result<Vec<String>, Error> {
    let mut entries = Vec::new();
    entry::put(Version(1000), &Promise { is_loose: true }, &mut entries);
    loss.accept(disk, &entries, 7).map(|set_aside| set_aside.names)
}

/// The directory with each log cut in many places, and with each log or the mark deleted.
fn harmed(author: &Author) -> Vec<Files> {
    author.mark();
    let (files, mut harmed) = (author.disk.files(), Vec::new());
    for name in [LOGS[0], LOGS[1], mark::NAME] {
        let cuts = (0..files[name].len()).step_by(if name == mark::NAME { 600 } else { 13 });
        for len in cuts.map(Some).chain([None]) {
            let mut files = files.clone();
            let bytes = files.remove(name).unwrap();
            files.extend(len.map(|len| (name.into(), bytes[..len].into())));
            harmed.push(files);
        }
    }
    harmed
}

#[test]
fn a_repair_keeps_a_prefix_and_sets_the_other_bytes_aside() {
    for author in (0..10).map(Author::with_directory) {
        for files in harmed(&author) {
            let disk = MemoryDisk::with_files(files.clone());
            let (loss, kept) = find(&disk).unwrap().unwrap();
            assert!(disk.files() == files && author.written.starts_with(&kept));
            let lost = &author.written[kept.len()..];
            let has_mark = files.get(mark::NAME).is_some_and(|bytes| bytes.len() == 1024);
            assert!(has_mark || lost.is_empty());
            let has_catalog = lost.iter().any(|entry| entry.contains(" Catalog("));
            assert_eq!(loss.may_include_catalog, has_catalog || !has_mark);

            let (set_aside, after) = (accept(&loss, &disk).unwrap(), disk.files());
            let log_bytes = LOGS.iter().filter(|log| **log >= &*loss.from.name.to_string());
            let log_bytes: usize = log_bytes.flat_map(|log| files.get(*log)).map(Vec::len).sum();
            let aside_bytes: usize = set_aside.iter().map(|name| after[name].len()).sum();
            assert_eq!(aside_bytes + loss.from.len as usize, log_bytes);
            let entries = read(&disk).unwrap().0;
            assert!(entries.starts_with(&kept) && entries[kept.len()].contains("(1000) Promise"));
            assert!(find(&disk).unwrap().is_none());
        }
    }
}

#[test]
fn a_repair_that_is_interrupted_lets_no_server_start_and_can_be_run_again() {
    let mut author = Author::with_directory(1);
    for files in harmed(&author).into_iter().step_by(3) {
        for changes in 0.. {
            let disk = MemoryDisk::with_files(files.clone());
            let (loss, kept) = find(&disk).unwrap().unwrap();
            disk.halt_after(Some(changes));
            let is_done = accept(&loss, &disk).is_ok();
            disk.halt_after(None);
            disk.lose_power(&mut author.random);
            if let Some((again, _)) = find(&disk).unwrap() {
                assert!(!is_done && again.may_include_catalog >= loss.may_include_catalog);
                accept(&again, &disk).unwrap();
            }
            let entries = read(&disk).unwrap().0;
            assert!(entries.starts_with(&kept) && entries[kept.len()].contains("(1000) Promise"));
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn a_repair_finishes_on_a_disk_with_no_room_for_what_it_cuts_off() {
    let author = Author::with_directory(0);
    author.mark();
    let mut files = author.disk.files();
    let log = files.get_mut(LOGS[1]).unwrap();
    log[50] ^= 1;
    log.resize(1 << 20, 1);
    let disk = MemoryDisk::with_files(files);
    disk.set_capacity(Some(disk.used() + (64 << 10)));
    let (loss, kept) = find(&disk).unwrap().unwrap();
    assert!(loss.accept(&disk, &[], 7).unwrap().is_partial);
    assert!(read(&disk).unwrap().0 == kept && disk.used() < 1 << 20);
}

#[test]
fn a_harmed_snapshot_is_not_repaired() {
    let mut files = Author::with_directory(0).disk.files();
    files.get_mut(SNAPSHOT).unwrap().pop();
    let result = find(&MemoryDisk::with_files(files));
    assert!(matches!(result, Err(Error::Damaged { path, .. }) if path.ends_with(SNAPSHOT)));
}
