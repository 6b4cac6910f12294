//! Entries that have the right checksums and make no sense are read or refused, in little memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use rand::RngExt;
use splinter_log::entry::{self, Body, Catalog, End, Promise};
use splinter_log::memory::MemoryDisk;
use splinter_log::{Kind, Name};
use splinter_server::machine::Machine;
use splinter_server::{Config, StartError};
use splinter_txn::Clock;
use splinter_wire::{Items, Put, Version};

use crate::author::{Author, FILE_HEADER_BYTES, place_of_damage, read, restore};

/// Notes each thread's largest request.
struct Watched;

thread_local! {
    static LARGEST_BYTES: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_BYTES.set(LARGEST_BYTES.get().max(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    LARGEST_BYTES.set(0);
    let result = work();
    assert!(LARGEST_BYTES.get() <= bytes, "an allocation of {} bytes", LARGEST_BYTES.get());
    result
}

fn encode(version: u64, body: &impl Body) -> Vec<u8> {
    let mut out = Vec::new();
    entry::put(Version(version), body, &mut out);
    out
}

fn catalog(changes: &[String]) -> Vec<u8> {
    let json = format!("[{}]", changes.join(","));
    encode(0, &Catalog { changes: json.as_bytes(), attachment: b"SPLX" })
}

fn tenant(id: u64, name: &str) -> String {
    format!(r#"{{"change":"tenant","id":{id},"name":"{name}","history":1,"quota_bytes":null}}"#)
}

fn file_of(name: Name, blocks: &[Vec<u8>]) -> MemoryDisk {
    let mut author = Author::new(0);
    let mut file = author.begin(name, 0);
    blocks.iter().for_each(|block| author.append(&mut file, block));
    author.disk
}

fn mutate(author: &mut Author, bytes: &mut [u8]) {
    for _ in 0..author.random.random_range(0..3) {
        let (place, any) = (author.random.random_range(0..bytes.len()), author.random.random());
        bytes[place] = [0, 1, 0x7f, 0x80, 0xff, any][author.random.random_range(0..6)];
    }
}

fn mutated_log(seed: u64) -> MemoryDisk {
    let mut author = Author::new(seed);
    let mut entries = (0..6).flat_map(|_| author.entry()).collect::<Vec<_>>();
    mutate(&mut author, &mut entries);
    file_of(Name::log(1), &[catalog(&[tenant(1, "default")]), entries])
}

/// Whether a server starts. One that does starts again, and one that does not has changed nothing.
fn starts(disk: &MemoryDisk) -> bool {
    let config = Config::new().set("workers", "1").unwrap();
    let config = config.set("snapshot-log-bytes", "4096").unwrap();
    let open = || Machine::open(&config, Clock::showing(Arc::default()), 0, disk.clone());
    let before = disk.files();
    match within(4 << 20, open) {
        Ok(mut machine) => {
            (0..3).for_each(|_| machine.step());
            machine.close();
            open().is_ok() || panic!("it started once, and not again")
        }
        Err(error) => {
            let message = StartError::to_string(&error);
            assert!(message.contains("log-0000000001\" is damaged at offset"), "{message}");
            assert_eq!(disk.files(), before);
            false
        }
    }
}

fn assert_both_happen(accepted: impl Iterator<Item = bool>) {
    let (yes, no): (Vec<_>, Vec<_>) = accepted.partition(|&it| it);
    assert!(yes.len() > 10 && no.len() > 10, "{} accepted, {} refused", yes.len(), no.len());
}

#[test]
fn mutated_entries_are_read_or_refused() {
    assert_both_happen((0..5000).map(mutated_log).map(|it| within(1 << 16, || read(&it)).is_ok()));
}

#[test]
fn a_server_starts_from_mutated_entries_or_refuses_them() {
    assert_both_happen((0..600).map(mutated_log).map(|disk| starts(&disk)));
}

#[test]
fn a_server_starts_from_any_changes_to_the_catalog_or_refuses_them() {
    let log = |seed| {
        let random = &mut Author::new(seed).random;
        let change = |_| {
            let id = [0, 1, 1, 2, u64::MAX][random.random_range(0..5)];
            let name = ["default", "other", "", "a/é"][random.random_range(0..4)];
            let key = ["workers", "session-ttl-s", "sync-window-ms", "max-memory-bytes", "what"];
            let value = ["0", "1", "-1", "NaN", "1e300", ""][random.random_range(0..6)];
            let (key, hash) = (key[random.random_range(0..5)], [0; 32]);
            let fields = match random.random_range(0..12) {
                0 => format!(r#""remove_tenant","tenant":{id}"#),
                1 => format!(r#""revoke_token","id":"{name}""#),
                2 => format!(r#""extension","tenant":{id},"name":"{name}""#),
                3 => format!(r#""remove_extension","tenant":{id},"name":"{name}""#),
                4..7 => format!(r#""setting","key":"{key}","value":"{value}""#),
                7..9 => format!(
                    r#""token","id":"{name}","tenant":{id},"rights":4294967295,"label":"",
                    "created_s":{id},"secret_hash":{hash:?}"#
                ),
                _ => return tenant(id, name),
            };
            format!(r#"{{"change":{fields}}}"#)
        };
        file_of(Name::log(1), &[catalog(&Vec::from_iter((0..4).map(change)))])
    };
    assert_both_happen((0..400).map(log).map(|disk| starts(&disk)));
}

#[test]
fn a_backup_with_a_mutated_list_of_files_is_restored_or_refused() {
    assert_both_happen((0..2000).map(|seed| {
        let mut author = Author::with_directory(seed % 4);
        let (extents, files) = (read(&author.disk).unwrap().1.files, author.disk.files());
        let (names, mut list) =
            (Vec::from_iter(extents.iter().map(|it| it.name.to_string())), vec![]);
        Items(names.iter().map(String::as_str)).put(&mut list);
        Items(extents.iter().map(|file| file.len)).put(&mut list);
        author = Author::new(seed);
        mutate(&mut author, &mut list);
        let head = file_of(Name { kind: Kind::Backup, number: 0 }, &[list]);
        let mut backup = head.files().pop_first().unwrap().1;
        backup.extend(names.iter().flat_map(|name| &files[name]));
        within(1 << 16, || restore(&backup, &author.disk))
            .map(|()| read(&author.disk).unwrap())
            .is_ok()
    }));
}

#[test]
fn entries_that_are_out_of_place_are_refused_at_their_block() {
    let (promise, end) = (Promise { is_loose: false }, encode(1, &End { log_len: 0 }));
    let (mut unknown, mut overlong) = (encode(1, &promise), encode(1, &promise));
    unknown[12] = 0xff;
    overlong[0] += 1;
    overlong.push(0);
    for block in [unknown, overlong, encode(u64::MAX, &promise), vec![0xff; 12]] {
        let result = read(&file_of(Name::log(1), &[block]));
        assert_eq!(place_of_damage(result), (Name::log(1).to_string(), FILE_HEADER_BYTES));
    }
    let mut files = file_of(Name::snapshot(1), &[[end, encode(2, &promise)].concat()]).files();
    files.extend(file_of(Name::log(1), &[]).files());
    let result = read(&MemoryDisk::with_files(files));
    assert_eq!(place_of_damage(result), (Name::snapshot(1).to_string(), FILE_HEADER_BYTES));
}
