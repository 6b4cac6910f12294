//! Damage to anything that was synced is refused, with the file and the place.

use splinter_log::entry::End;
use splinter_log::memory::MemoryDisk;
use splinter_log::{BLOCK_HEADER_BYTES, Disk, Error, FORMAT, Name};

use crate::author::{Author, Files, place_of_damage, read, read_changed};

const SNAPSHOT: &str = "snapshot-0000000002";
const CLOSED_LOG: &str = "log-0000000002";
const LAST_LOG: &str = "log-0000000003";

/// Where the block or the header that holds a byte begins.
fn start_of(author: &Author, name: &str, place: usize) -> u64 {
    author.starts[name].iter().copied().rfind(|&start| start <= place as u64).unwrap_or(0)
}

#[test]
fn every_flipped_bit_is_refused_at_its_block_unless_nothing_vouches_for_that() {
    for author in (0..2).map(Author::with_directory) {
        let files = author.disk.files();
        for (name, bytes) in &author.data_files() {
            for (place, bit) in (0..bytes.len() * 8).map(|bit| (bit / 8, 1 << (bit % 8))) {
                let result = read_changed(&files, name, |bytes| bytes[place] ^= bit);
                let start = start_of(&author, name, place);
                if name == LAST_LOG && place >= bytes.len() - BLOCK_HEADER_BYTES {
                    let (entries, contents) = result.unwrap();
                    assert_eq!(entries, author.written);
                    assert_eq!(contents.torn_tail.unwrap().offset, start);
                } else {
                    assert_eq!(place_of_damage(result), (name.clone(), start), "byte {place}");
                }
            }
        }
    }
}

#[test]
fn every_cut_of_a_snapshot_or_a_closed_log_is_refused_at_its_block() {
    for author in (0..5).map(Author::with_directory) {
        let files = author.disk.files();
        for name in [SNAPSHOT, CLOSED_LOG] {
            for len in 0..files[name].len() {
                let result = read_changed(&files, name, |bytes| bytes.truncate(len));
                assert_eq!(place_of_damage(result), (name.into(), start_of(&author, name, len)));
            }
        }
    }
}

#[test]
fn the_last_log_may_not_be_shorter_than_its_snapshot_needs() {
    let author = Author::with_directory(0);
    let mut files = author.disk.files();
    files.remove(LAST_LOG);
    for len in 0..author.starts[CLOSED_LOG][1] as usize {
        let result = read_changed(&files, CLOSED_LOG, |bytes| bytes.truncate(len));
        let expected = (CLOSED_LOG.into(), start_of(&author, CLOSED_LOG, len));
        assert_eq!(place_of_damage(result), expected);
    }
}

#[test]
fn bytes_after_a_snapshot_are_refused_and_those_after_a_closed_log_are_not_read() {
    let author = Author::with_directory(0);
    let files = author.disk.files();
    let result = read_changed(&files, SNAPSHOT, |bytes| bytes.push(0));
    assert_eq!(place_of_damage(result), (SNAPSHOT.into(), files[SNAPSHOT].len() as u64));
    let result = read_changed(&files, CLOSED_LOG, |bytes| bytes.extend([7; 99]));
    assert_eq!(result.unwrap().0, author.written);
}

#[test]
fn a_missing_file_that_the_others_need_is_named() {
    let cases: [(&[&str], _); 3] = [
        (&[SNAPSHOT], SNAPSHOT),
        (&[CLOSED_LOG], CLOSED_LOG),
        (&[CLOSED_LOG, LAST_LOG], CLOSED_LOG),
    ];
    for (gone, named) in cases {
        let mut files = Author::with_directory(0).disk.files();
        files.retain(|name, _| !gone.contains(&name.as_str()));
        let result = read(&MemoryDisk::with_files(files));
        assert!(
            matches!(&result, Err(Error::Missing { path }) if path.ends_with(named)),
            "{result:?}"
        );
    }
}

#[test]
fn the_newest_log_is_missed_because_the_one_before_it_was_ended() {
    let (mut author, mut end) = (Author::new(0), Vec::new());
    let mut log = author.begin(Name::log(1), 0);
    author.append_any(&mut log);
    author.begin(Name::log(2), log.end());
    let written = author.written.clone();
    author.note(&End { log_len: 0 }, "End", &mut end);
    author.append(&mut log, &end);
    assert_eq!(read(&author.disk).unwrap().0, written);
    author.disk.remove(CLOSED_LOG).unwrap();
    let result = read(&author.disk);
    assert!(
        matches!(&result, Err(Error::Missing { path }) if path.ends_with(CLOSED_LOG)),
        "{result:?}"
    );
}

#[test]
fn a_file_under_another_name_is_refused() {
    let files = Author::with_directory(0).disk.files();
    for (from, to) in [(CLOSED_LOG, LAST_LOG), (SNAPSHOT, CLOSED_LOG), (CLOSED_LOG, SNAPSHOT)] {
        let result = read_changed(&files, to, |bytes| bytes.clone_from(&files[from]));
        assert_eq!(place_of_damage(result), (to.into(), 0));
    }
}

#[test]
fn a_newer_format_is_refused_by_number_before_any_entry_is_applied() {
    for name in [SNAPSHOT, CLOSED_LOG, LAST_LOG] {
        let mut files = Author::with_directory(0).disk.files();
        let bytes = files.get_mut(name).unwrap();
        // Only the first 16 bytes keep their meaning.
        bytes[12..16].copy_from_slice(&(FORMAT + 1).to_le_bytes());
        bytes[16..].fill(9);
        let result = splinter_log::replay(&MemoryDisk::with_files(files), |_, _| panic!());
        let Err(Error::Newer { path, format }) = result else { panic!("{result:?}") };
        assert_eq!((path, format), (format!("memory/{name}"), FORMAT + 1));
    }
}

#[test]
fn superseded_and_unfinished_files_are_leftovers_and_those_of_others_are_ignored() {
    let author = Author::with_directory(0);
    let leftovers = [Name::log(1).to_string(), Name::snapshot(3).unfinished()];
    let others = ["log-7", "notes.tmp", "lost+found"].map(String::from);
    let mut files: Files = author.disk.files();
    files.extend(leftovers.iter().chain(&others).map(|name| (name.clone(), vec![1])));
    let (entries, contents) = read(&MemoryDisk::with_files(files)).unwrap();
    assert_eq!((entries, contents.leftovers), (author.written, leftovers.into()));
}
