//! Any backup is restored or refused, and what is restored can be read.
//!
//! The pieces are the list of files, a snapshot's one block, and a log's blocks. An empty list
//! stands for the right one.

#![no_main]

use splinter_fuzz::{Damage, directory, file, pieces, read};
use splinter_log::backup::Backup;
use splinter_log::memory::MemoryDisk;
use splinter_log::{Disk, Kind, Name};
use splinter_wire::{Items, Put};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((harm, input)) = Damage::take(input) else { return };
    let [list, snapshot, log @ ..] = &pieces(input)[..] else { return };
    let files = [file(Name::snapshot(2), &[snapshot]), file(Name::log(2), log)];
    let mut list = list.to_vec();
    if list.is_empty() {
        Items(files.iter().map(|(name, _)| name.as_str())).put(&mut list);
        Items(files.iter().map(|(_, bytes)| bytes.len() as u64)).put(&mut list);
    }
    let (name, mut bytes) = file(Name { kind: Kind::Backup, number: 0 }, &[&list]);
    bytes.extend(files.iter().flat_map(|(_, bytes)| bytes));
    let harmed = harm.done_to(&bytes);
    let is_whole = harmed == bytes;
    let source = MemoryDisk::with_files([(name.clone(), harmed)]);
    let Ok(backup) = Backup::open(source.open(&name).unwrap(), &name) else { return };
    let target = MemoryDisk::default();
    if backup.restore(|| Ok(target.clone())).is_err() {
        return assert!(target.files().is_empty());
    }
    assert!(is_whole);
    let listed = backup.list().unwrap().into_iter().map(|name| {
        let file = backup.open(&name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read(0, &mut bytes).unwrap();
        (name, bytes)
    });
    assert!(read(&target).unwrap().0.starts_with(&read(&directory(listed)).unwrap().0));
});
