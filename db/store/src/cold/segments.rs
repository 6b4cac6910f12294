//! The segments of a data directory, and when each may go.
//!
//! A segment is *dead* once no record in a table points into it. It is removed then, unless the last
//! snapshot names it or one that is being taken may come to.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use splinter_log::{Disk, DiskFile, Extent, Name, Writer};
use splinter_txn::SegmentFile;

/// The segments of a data directory.
pub struct Segments {
    pub(super) disk: Arc<dyn Disk>,
    /// Counts the snapshots, from 1 for the one that the server started with.
    snapshot: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_number: BTreeMap<u64, Segment>,
    /// The one that is being written, whose last block may have no stubs yet.
    active: Option<u64>,
    /// The highest number that has been given, once the directory has been listed.
    last_number: Option<u64>,
    is_snapshotting: bool,
}

struct Segment {
    file: Arc<SegmentFile>,
    /// How much of it is durable.
    bytes: u64,
    /// What its `live_bytes` would be if all its records were live, or more.
    written_bytes: u64,
    /// Until then compacting it would not help.
    rest_ns: u64,
}

/// How the segments' bytes divide.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// All of them.
    pub all_bytes: u64,
    /// Those of dead segments, which wait for a snapshot.
    pub dead_bytes: u64,
    /// Those of the largest.
    pub largest_bytes: u64,
    pub(super) live_bytes: u64,
}

impl Segment {
    fn is_dead(&self) -> bool {
        self.file.live_bytes.load(SeqCst) == 0
    }

    /// About how much of the file its live records take.
    fn live_bytes(&self) -> u64 {
        let live_bytes = self.file.live_bytes.load(SeqCst).min(self.written_bytes);
        (self.bytes * live_bytes).div_ceil(self.written_bytes.max(1))
    }
}

impl State {
    fn add(
        &mut self,
        number: u64,
        file: Option<Box<dyn DiskFile>>,
        bytes: u64,
    ) -> Arc<SegmentFile> {
        let descriptor = file.as_ref().and_then(|file| file.descriptor());
        let read = move |offset, buffer: &mut [u8]| {
            file.as_ref().ok_or(io::ErrorKind::NotFound)?.read(offset, buffer)
        };
        let (live_bytes, named_by) = Default::default();
        let file = Arc::new(SegmentFile {
            number,
            read: Box::new(read),
            descriptor,
            live_bytes,
            named_by,
        });
        let segment = Segment { file: file.clone(), bytes, written_bytes: bytes, rest_ns: 0 };
        self.by_number.insert(number, segment);
        file
    }
}

impl Segments {
    pub(super) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, snapshot: AtomicU64::new(1), state: Mutex::default() }
    }

    /// A segment that the snapshot which is being loaded names. If it is missing, its records cannot be read.
    pub fn named(&self, number: u64) -> io::Result<Arc<SegmentFile>> {
        let mut state = self.state.lock();
        if let Some(segment) = state.by_number.get(&number) {
            return Ok(segment.file.clone());
        }
        let name = Name::segment(number).to_string();
        let file = match self.disk.open_uncached(&name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tracing::error!(
                    "{} is missing, so its records cannot be read",
                    self.disk.path(&name)
                );
                None
            }
            file => Some(file?),
        };
        let bytes = file.as_ref().map_or(Ok(0), |file| file.size())?;
        let file = state.add(number, file, bytes);
        file.named_by.store(self.snapshot.load(SeqCst), SeqCst);
        Ok(file)
    }

    /// The numbers and the names of the directory's segments, finished or not.
    fn listed(&self) -> io::Result<Vec<(u64, String)>> {
        let numbered = |name: String| Some((Name::parse_segment(Name::stem(&name))?.number, name));
        Ok(self.disk.list()?.into_iter().filter_map(numbered).collect())
    }

    /// Removes those of an earlier run that the snapshot, which has been loaded, does not name. The logs
    /// have all that they held.
    pub fn remove_strays(&self) -> io::Result<()> {
        let (mut strays, state) = (self.listed()?, self.state.lock());
        strays.retain(|(number, _)| !state.by_number.contains_key(number));
        if !strays.is_empty() {
            // An older snapshot may name them, and must not come back.
            self.disk.sync()?;
        }
        strays.iter().try_for_each(|(_, name)| self.disk.remove(name))
    }

    /// Begins a segment, which becomes the active one.
    pub(super) fn create(&self, salt: u64) -> io::Result<(Writer, Arc<SegmentFile>)> {
        let last_number = self.state.lock().last_number;
        let known = self.state.lock().by_number.last_key_value().map_or(0, |it| *it.0);
        let listed = || Ok(self.listed()?.iter().map(|it| it.0).fold(known, u64::max));
        let name = Name::segment(last_number.map_or_else::<io::Result<_>, _, _>(listed, Ok)? + 1);
        let made = Writer::create(&*self.disk, name, salt, 0).and_then(|mut writer| {
            writer.publish(&*self.disk)?;
            Ok((writer, self.disk.open_uncached(&name.to_string())?))
        });
        let (writer, file) = made.inspect_err(|_| {
            drop([name.unfinished(), name.to_string()].map(|name| self.disk.remove(&name)));
        })?;
        let mut state = self.state.lock();
        (state.active, state.last_number) = (Some(name.number), Some(name.number));
        Ok((writer, state.add(name.number, Some(file), 0)))
    }

    /// Notes that the active segment has grown to `bytes`, by records whose keys and values take `more`.
    pub(super) fn note_written(&self, number: u64, bytes: u64, more_bytes: u64) {
        let mut state = self.state.lock();
        let segment = state.by_number.get_mut(&number).expect("the active one is kept");
        (segment.bytes, segment.written_bytes) = (bytes, segment.written_bytes + more_bytes);
    }

    pub(super) fn seal(&self) {
        self.state.lock().active = None;
    }

    /// How their bytes divide.
    pub fn usage(&self) -> Usage {
        let (mut usage, state) = (Usage::default(), self.state.lock());
        for (number, segment) in &state.by_number {
            usage.all_bytes += segment.bytes;
            usage.live_bytes += segment.live_bytes();
            usage.largest_bytes = usage.largest_bytes.max(segment.bytes);
            if segment.is_dead() && state.active != Some(*number) {
                usage.dead_bytes += segment.bytes;
            }
        }
        usage
    }

    /// The segments that could be compacted, each with its live bytes and its size.
    pub(super) fn compactable(
        &self,
        now_ns: u64,
        may_be_named: bool,
    ) -> Vec<(Arc<SegmentFile>, u64, u64)> {
        let state = self.state.lock();
        let segments = state.by_number.values().filter(|it| !it.is_dead() && it.rest_ns <= now_ns);
        let segments = segments.filter(|it| may_be_named || !self.is_named(it));
        segments.map(|it| (it.file.clone(), it.live_bytes(), it.bytes)).collect()
    }

    pub(super) fn rest(&self, number: u64, until_ns: u64) {
        self.state.lock().by_number.entry(number).and_modify(|it| it.rest_ns = until_ns);
    }

    /// Keeps every segment, from before a snapshot reads its first record.
    pub fn begin_snapshot(&self) {
        self.state.lock().is_snapshotting = true;
    }

    /// Notes that the snapshot which is being taken points into a segment.
    pub fn note_named(&self, file: &SegmentFile) {
        let snapshot = self.snapshot.load(SeqCst) + 1;
        if file.named_by.load(SeqCst) != snapshot {
            file.named_by.store(snapshot, SeqCst);
        }
    }

    /// Notes that the snapshot has been given up, or else that it has replaced the last one.
    pub fn end_snapshot(&self, is_finished: bool) {
        let mut state = self.state.lock();
        self.snapshot.fetch_add(is_finished.into(), SeqCst);
        state.is_snapshotting = false;
    }

    /// The segments that the last snapshot may name, as far as they are durable.
    pub fn extents(&self) -> Vec<Extent> {
        let state = self.state.lock();
        let named = state.by_number.iter().filter(|(_, it)| self.is_named(it));
        named.map(|(&number, it)| Extent { name: Name::segment(number), len: it.bytes }).collect()
    }

    fn is_named(&self, segment: &Segment) -> bool {
        segment.file.named_by.load(SeqCst) >= self.snapshot.load(SeqCst)
    }

    /// Removes the dead segments that nothing needs.
    pub fn remove_dead(&self) {
        let mut state = self.state.lock();
        let State { by_number, active, is_snapshotting: false, .. } = &mut *state else { return };
        let may_go = |number: &u64, it: &mut Segment| {
            it.is_dead() && *active != Some(*number) && !self.is_named(it)
        };
        let dead = Vec::from_iter(by_number.extract_if(.., may_go));
        drop(state);
        for (number, segment) in dead {
            // A file that is not open is freed a part at a time.
            drop(segment);
            let name = Name::segment(number).to_string();
            if let Err(error) = self.disk.remove(&name) {
                tracing::warn!("cannot remove {}: {error}", self.disk.path(&name));
            }
        }
    }
}
