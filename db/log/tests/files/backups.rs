//! A backup restores whole, or not at all.

use splinter_log::memory::MemoryDisk;
use splinter_log::{BLOCK_HEADER_BYTES, Error, FORMAT};
use splinter_wire::Version;

use crate::author::{Author, FILE_HEADER_BYTES, back_up, place_of_damage, read, restore};

/// What was backed up, and then the entry that makes the next start begin new histories.
fn restored(author: &Author) -> Vec<String> {
    let version = Version(author.written.len() as u64 + 1);
    let promise = format!("{version:?} Promise(Promise {{ is_loose: true }})");
    [&author.written[..], &[promise, format!("{version:?} Restored(Restored)")]].concat()
}

#[test]
fn a_backup_fetched_in_pieces_of_any_size_restores_durably() {
    for seed in 0..50 {
        let (mut author, target) = (Author::with_directory(seed), MemoryDisk::default());
        restore(&back_up(&author.disk, 1 + seed * seed), &target).unwrap();
        target.lose_power(&mut author.random);
        assert_eq!(read(&target).unwrap().0, restored(&author));
    }
}

#[test]
fn every_flipped_bit_is_refused_at_its_block_and_nothing_is_written() {
    let (author, target) = (Author::with_directory(1), MemoryDisk::default());
    let (backup, extents) = (back_up(&author.disk, 4096), read(&author.disk).unwrap().1.files);
    let mut base = backup.len() as u64 - extents.iter().map(|file| file.len).sum::<u64>();
    let mut starts = vec![0, FILE_HEADER_BYTES];
    for file in extents {
        starts.push(base);
        starts.extend(author.starts[&file.name.to_string()].iter().map(|start| base + start));
        base += file.len;
    }
    assert_eq!(starts.last(), Some(&((backup.len() - BLOCK_HEADER_BYTES) as u64)));
    for (place, bit) in (0..backup.len() * 8).map(|bit| (bit / 8, 1 << (bit % 8))) {
        let mut flipped = backup.clone();
        flipped[place] ^= bit;
        let start = *starts.iter().rfind(|&&start| start <= place as u64).unwrap();
        assert_eq!(place_of_damage(restore(&flipped, &target)), ("saved".into(), start));
    }
    assert!(target.files().is_empty());
}

#[test]
fn a_backup_of_any_other_length_is_refused() {
    let (backup, target) = (back_up(&Author::with_directory(2).disk, 4096), MemoryDisk::default());
    let longer = [&backup[..], &[0; 30]].concat();
    for len in (0..longer.len()).filter(|&len| len != backup.len()) {
        let (path, offset) = place_of_damage(restore(&longer[..len], &target));
        assert!(path == "saved" && offset <= len as u64);
    }
    assert!(target.files().is_empty());
}

#[test]
fn a_newer_backup_is_refused_by_number() {
    let newer = [&b"splinterback"[..], &(FORMAT + 1).to_le_bytes(), &[9; 99]].concat();
    let result = restore(&newer, &MemoryDisk::default());
    assert!(
        matches!(result, Err(Error::Newer { format, .. }) if format == FORMAT + 1),
        "{result:?}"
    );
}

#[test]
fn a_restore_overwrites_no_data() {
    let (backup, target) =
        (back_up(&Author::with_directory(3).disk, 4096), Author::with_directory(4));
    let before = target.disk.files();
    assert!(matches!(restore(&backup, &target.disk), Err(Error::NotEmpty { .. })));
    assert_eq!(target.disk.files(), before);
}

#[test]
fn a_restore_that_stops_at_any_operation_shows_all_or_nothing_and_can_be_run_again() {
    for seed in 0..20 {
        let mut author = Author::with_directory(seed);
        let (backup, expected) = (back_up(&author.disk, 4096), restored(&author));
        let mut stops_at = |changes: u64| {
            let target = MemoryDisk::default();
            // The second try stops too, a little earlier or later.
            for changes in [changes, changes ^ (seed % 8)] {
                target.halt_after(Some(changes));
                let result = restore(&backup, &target);
                target.halt_after(None);
                if seed % 4 > 0 {
                    target.lose_power(&mut author.random);
                }
                match read(&target) {
                    Ok((entries, _)) if entries == expected => return result.is_err(),
                    Ok((_, contents)) => assert!(contents.files.is_empty() && result.is_err()),
                    Err(Error::HalfRestored { .. }) => assert!(result.is_err()),
                    Err(other) => panic!("seed {seed}, after {changes}: {other}"),
                }
            }
            restore(&backup, &target).unwrap();
            assert_eq!(read(&target).unwrap().0, expected);
            true
        };
        let stops = Vec::from_iter((0..40).map(&mut stops_at));
        assert!(stops[0] && !stops[39], "every operation is among the first 40");
    }
}
