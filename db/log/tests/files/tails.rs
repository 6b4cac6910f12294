//! What a crash leaves of a log is read as a prefix of its blocks, with all that were synced.

use splinter_log::entry::Catalog;
use splinter_log::{BLOCK_HEADER_BYTES, Name, TornTail, Writer};
use splinter_wire::Version;

use crate::author::{Author, FILE_HEADER_BYTES, marked, place_of_damage, read, read_changed};

const LOG: &str = "log-0000000001";

/// A log with two blocks that were synced, and three that were not.
struct Interrupted {
    author: Author,
    bytes: Vec<u8>,
    synced: usize,
    /// Where each block ends, and how many entries there are by then.
    ends: Vec<(usize, usize)>,
}

impl Interrupted {
    fn new(seed: u64) -> Self {
        let (mut author, mut ends) = (Author::new(seed), Vec::new());
        let mut log = author.begin(Name::log(1), 0);
        for block in 0..5 {
            author.append_any(&mut log);
            ends.push((log.end() as usize, author.written.len()));
            if block < 2 {
                log.sync().unwrap();
            }
        }
        let bytes = author.disk.files().remove(LOG).unwrap();
        Self { author, bytes, synced: log.synced() as usize, ends }
    }

    /// Exactly the blocks before the first change are read, the rest is reported, and the log can
    /// go on from there.
    fn check(&self, left: Vec<u8>) {
        let is_intact = |(end, _): &&(usize, usize)| left.get(..*end) == Some(&self.bytes[..*end]);
        let &(end, count) = self.ends.iter().rfind(is_intact).unwrap();
        assert!(end >= self.synced);
        let torn = left[end..].iter().rposition(|&byte| byte != 0).map(|last| TornTail {
            path: format!("memory/{LOG}"),
            offset: end as u64,
            len: last as u64 + 1,
        });
        let disk = marked([(LOG.into(), left)]);
        let (entries, contents) = read(&disk).unwrap();
        assert_eq!(entries, self.author.written[..count]);
        assert_eq!((contents.files[0].len, contents.torn_tail), (end as u64, torn));
        let mut log = Writer::reopen(&disk, Name::log(1), end as u64).unwrap();
        log.append(&mut [0; BLOCK_HEADER_BYTES]).unwrap();
        let (again, contents) = read(&disk).unwrap();
        assert_eq!((again, contents.files[0].len, contents.torn_tail), (entries, log.end(), None));
    }
}

#[test]
fn what_is_written_is_read_back_in_the_order_of_its_versions() {
    for seed in 0..200 {
        let author = Author::with_directory(seed);
        let (entries, contents) = read(&author.disk).unwrap();
        assert_eq!((&entries, contents.torn_tail), (&author.written, None), "seed {seed}");
        assert_eq!(contents.version, Version(entries.len() as u64));
    }
}

#[test]
fn an_unsynced_tail_may_be_cut_anywhere_with_or_without_reserved_room_after_it() {
    for log in (0..6).map(Interrupted::new) {
        for len in log.synced..=log.bytes.len() {
            log.check(log.bytes[..len].to_vec());
            log.check([&log.bytes[..len], &[0; 600]].concat());
        }
    }
}

#[test]
fn an_unsynced_tail_may_lose_any_set_of_its_sectors() {
    const SECTORS: usize = 9;
    for (log, filler) in (0..6).map(Interrupted::new).zip([0, 0xb1].into_iter().cycle()) {
        let sector_bytes = (log.bytes.len() - log.synced).div_ceil(SECTORS);
        for lost in 0..1 << SECTORS {
            let mut left = log.bytes.clone();
            let sectors = left[log.synced..].chunks_mut(sector_bytes).enumerate();
            sectors.filter(|(it, _)| lost >> it & 1 == 1).for_each(|(_, it)| it.fill(filler));
            log.check(left);
        }
    }
}

#[test]
fn a_loss_of_power_keeps_all_that_was_synced() {
    for mut log in (0..300).map(Interrupted::new) {
        log.author.disk.lose_power(&mut log.author.random);
        log.check(log.author.disk.files().remove(LOG).unwrap());
    }
}

/// Tears a block whose value holds a block that vouches for it, made for this salt and for a place
/// this far from where it lies.
fn tear_around_an_imitation(salt: u64, shift: usize) -> Result<bool, splinter_log::Error> {
    let log_of = |salt: u64, entries: &[u8]| {
        let mut author = Author::new(0);
        let mut log = Writer::create(&author.disk, Name::log(1), salt, 0).unwrap();
        log.publish(&author.disk).unwrap();
        author.append(&mut log, entries);
        (author, log)
    };
    let entry = |attachment: &[u8]| {
        let mut out = Vec::new();
        splinter_log::entry::put(Version(1), &Catalog { changes: b"", attachment }, &mut out);
        out
    };
    let lead = entry(&[]).len();
    let (mut imitator, mut log) = log_of(salt, &vec![0; lead + shift]);
    log.sync().unwrap();
    imitator.append(&mut log, &[]);
    let imitation = &imitator.disk.files()[LOG][log.synced() as usize..];
    let files = log_of(1, &entry(imitation)).0.disk.files();
    let torn = read_changed(&files, LOG, |bytes| bytes[FILE_HEADER_BYTES as usize] = 0)?;
    Ok(torn.0.is_empty() && torn.1.torn_tail.is_some())
}

#[test]
fn a_value_that_imitates_a_block_needs_both_the_salt_and_the_place() {
    assert!(tear_around_an_imitation(2, 0).unwrap());
    assert!(tear_around_an_imitation(1, 1).unwrap());
    assert_eq!(place_of_damage(tear_around_an_imitation(1, 0)), (LOG.into(), FILE_HEADER_BYTES));
}

#[test]
fn a_block_that_vouches_is_found_even_across_the_reads_of_the_search() {
    for gap in (1 << 20) - 25..=(1 << 20) + 1 {
        let mut author = Author::new(0);
        let mut log = author.begin(Name::log(1), 0);
        author.append(&mut log, &vec![0; gap - BLOCK_HEADER_BYTES]);
        log.sync().unwrap();
        author.append(&mut log, &[]);
        let result = read_changed(&author.disk.files(), LOG, |bytes| bytes[100] = 1);
        assert_eq!(place_of_damage(result), (LOG.into(), FILE_HEADER_BYTES), "a gap of {gap}");
    }
}
