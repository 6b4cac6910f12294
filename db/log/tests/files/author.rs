//! Writes seeded files, and remembers what they hold.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use splinter_log::backup::{Backup, Outgoing};
use splinter_log::entry::{self, *};
use splinter_log::mark::{self, Mark, MarkFile};
use splinter_log::memory::MemoryDisk;
use splinter_log::{BLOCK_HEADER_BYTES, Contents, Disk, Error, Name, Writer, replay};
use splinter_wire::{CallId, Items, List, Put, Reader, Take, Version};

pub(crate) const FILE_HEADER_BYTES: u64 = 44;

pub(crate) type Files = BTreeMap<String, Vec<u8>>;

pub(crate) struct Author {
    pub(crate) random: StdRng,
    pub(crate) disk: MemoryDisk,
    /// Each entry, as `read` should describe it.
    pub(crate) written: Vec<String>,
    /// Where each block of each file begins.
    pub(crate) starts: BTreeMap<String, Vec<u64>>,
}

/// A list as it is read, which describes itself by its items.
fn list<'a, T: Put + Clone + Take<'a>>(items: &[T], bytes: &'a mut Vec<u8>) -> List<'a, T> {
    Items(items.iter().cloned()).put(bytes);
    let list: List<'a, T> = Reader(bytes).field().unwrap();
    assert_eq!(list.clone().count(), items.len());
    list
}

/// A disk with these files, and a mark that demands nothing of them.
pub(crate) fn marked(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> MemoryDisk {
    let disk = MemoryDisk::with_files(files);
    MarkFile::create(&disk, Mark::NEW).unwrap();
    disk
}

impl Author {
    pub(crate) fn new(seed: u64) -> Self {
        let (disk, written, starts) = (marked([]), Vec::new(), BTreeMap::new());
        Self { random: StdRng::seed_from_u64(seed), disk, written, starts }
    }

    /// `snapshot-2`, `log-2` and `log-3`, all synced. An empty block vouches for the last entries.
    pub(crate) fn with_directory(seed: u64) -> Self {
        let mut author = Self::new(seed);
        let mut snapshot = author.begin(Name::snapshot(2), 0);
        author.append_any(&mut snapshot);
        let mut end = Vec::new();
        author.note(&End { log_len: FILE_HEADER_BYTES + 1 }, "End", &mut end);
        author.append(&mut snapshot, &end);
        snapshot.sync().unwrap();
        let mut previous_len = 0;
        for number in [2, 3] {
            let mut log = author.begin(Name::log(number), previous_len);
            for _ in 0..2 {
                author.append_any(&mut log);
                log.sync().unwrap();
            }
            author.append(&mut log, &[]);
            log.sync().unwrap();
            previous_len = log.end();
        }
        author
    }

    /// Marks all that has been written as synced.
    pub(crate) fn mark(&self) -> Mark {
        let contents = read(&self.disk).unwrap().1;
        let mark = Mark { end: *contents.files.last().unwrap(), catalog: contents.catalog };
        MarkFile::open(&self.disk).unwrap().write(mark).unwrap();
        mark
    }

    /// The snapshots and the logs.
    pub(crate) fn data_files(&self) -> Files {
        self.disk.files().into_iter().filter(|(name, _)| name != mark::NAME).collect()
    }

    pub(crate) fn begin(&mut self, name: Name, previous_len: u64) -> Writer {
        let mut file =
            Writer::create(&self.disk, name, self.random.random(), previous_len).unwrap();
        file.publish(&self.disk).unwrap();
        file
    }

    pub(crate) fn append(&mut self, file: &mut Writer, entries: &[u8]) {
        self.starts.entry(file.name().to_string()).or_default().push(file.end());
        file.append(&mut [&[0; BLOCK_HEADER_BYTES], entries].concat()).unwrap();
    }

    /// Appends a block of a few entries, which do not lie in the order of their versions.
    pub(crate) fn append_any(&mut self, file: &mut Writer) {
        let mut entries = Vec::from_iter((0..self.random.random_range(1..4)).map(|_| self.entry()));
        entries.rotate_left(1);
        self.append(file, &entries.concat());
    }

    pub(crate) fn note(
        &mut self,
        body: &(impl Body + std::fmt::Debug),
        kind: &str,
        out: &mut Vec<u8>,
    ) {
        let version = Version(self.written.len() as u64 + 1);
        entry::put(version, body, out);
        self.written.push(format!("{version:?} {kind}({body:?})"));
    }

    /// A number of any width, often at an end of its range.
    fn number(&mut self) -> u64 {
        [0, 1, u64::MAX, self.random.random::<u64>() >> self.random.random_range(0..64)]
            [self.random.random_range(0..4)]
    }

    fn bytes(&mut self) -> Vec<u8> {
        let len = [0, 1, 5, 5, 5, 130][self.random.random_range(0..6)];
        (0..len).map(|_| self.random.random()).collect()
    }

    /// An entry of any kind but `End`, mostly about tenant 1 and its session 1.
    pub(crate) fn entry(&mut self) -> Vec<u8> {
        let [table, key, value] = &[(); 3].map(|()| self.bytes());
        let [a, b, c] = [(); 3].map(|()| self.number());
        let [p, q, r] = self.random.random::<[bool; 3]>();
        let tenant = TenantId(if self.random.random_ratio(7, 8) { 1 } else { a });
        let session = SessionName { tenant, key: if r { 1 } else { b } };
        let answer = if p { Answer::Done(a) } else { Answer::Returned(value) };
        let receipt = Receipt { session: session.key, call: CallId(c), answer };
        let rows = [
            Row { key, value: Some(value), expiry_ms: p.then_some(c) },
            Row { key: value, value: None, expiry_ms: None },
        ];
        let (rows, mut out) = (&rows[..self.random.random_range(0..=2)], Vec::new());
        let items = &mut Vec::new();
        match self.random.random_range(1..=8) {
            1 => {
                let writes = Vec::from_iter(rows.iter().map(|&row| Write { table, row }));
                let (receipt, writes) = (q.then_some(receipt), list(&writes, items));
                self.note(&Commit { tenant, receipt, writes }, "Commit", &mut out);
            }
            2 => {
                let stored = Vec::from_iter(rows.iter().map(|&row| Stored { version: b, row }));
                let records = list(&stored, items);
                self.note(&Records { tenant, table, records }, "Records", &mut out);
            }
            3 => self.note(&Catalog { changes: b"[]", attachment: value }, "Catalog", &mut out),
            4 => self.note(&Opened { session }, "Opened", &mut out),
            5 => self.note(&Kept { tenant, receipt }, "Kept", &mut out),
            6 => {
                let except = list(&[CallId(a), CallId(b)], items);
                let entry = Acknowledged { session, below: CallId(c), except };
                self.note(&entry, "Acknowledged", &mut out);
            }
            7 => self.note(&Closed { session }, "Closed", &mut out),
            _ => self.note(&Promise { is_loose: p }, "Promise", &mut out),
        }
        out
    }
}

/// Replays a directory, and describes each entry.
pub(crate) fn read(disk: &dyn Disk) -> Result<(Vec<String>, Contents), Error> {
    let mut entries = Vec::new();
    let contents = replay(disk, |version, entry| {
        entries.push(format!("{version:?} {entry:?}"));
        Ok(())
    })?;
    Ok((entries, contents))
}

/// The same for files, one of which is first changed.
pub(crate) fn read_changed(
    files: &Files,
    name: &str,
    change: impl FnOnce(&mut Vec<u8>),
) -> Result<(Vec<String>, Contents), Error> {
    let mut files = files.clone();
    change(files.get_mut(name).unwrap());
    let disk = MemoryDisk::with_files(files.clone());
    let result = read(&disk);
    assert!(disk.files() == files, "reading changed something");
    result
}

/// The bytes of a directory's backup, fetched in pieces of at most this size.
pub(crate) fn back_up(disk: &MemoryDisk, piece_bytes: u64) -> Vec<u8> {
    let outgoing = Outgoing::open(disk, &read(disk).unwrap().1.files).unwrap();
    let mut bytes = Vec::new();
    loop {
        let piece = outgoing.read(bytes.len() as u64, piece_bytes).unwrap();
        if piece.is_empty() {
            assert_eq!(bytes.len() as u64, outgoing.size());
            return bytes;
        }
        bytes.extend(piece);
    }
}

pub(crate) fn restore(backup: &[u8], target: &MemoryDisk) -> Result<(), Error> {
    let source = MemoryDisk::with_files([("saved".into(), backup.to_vec())]);
    Backup::open(source.open("saved").unwrap(), "saved")?.restore(|| Ok(target.clone()))
}

/// The file and the offset that an error names.
#[track_caller]
pub(crate) fn place_of_damage<T: std::fmt::Debug>(result: Result<T, Error>) -> (String, u64) {
    match result {
        Err(Error::Damaged { path, offset, .. }) => (path.replace("memory/", ""), offset),
        other => panic!("not refused as damage: {other:?}"),
    }
}
