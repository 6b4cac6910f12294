//! Reading values from the disk, for work that waits meanwhile.
//!
//! A fetch lasts for as long as someone holds it. Whoever meets its stub again by then is handed the
//! value, so work that keeps its fetches gets on however little memory there is.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};
use splinter_log::{Name, Overlapped, segment};
use splinter_txn::{Place, Record, RecordRef};
use splinter_wire::{ErrorKind, Failure};

use super::Cold;

/// A read counts once against its tenant's share of the disk, and again for each so many bytes.
const BYTES_PER_READ: usize = 32 << 10;

/// Work asks for no more values once it waits for this much.
const AWAITED_BYTES_MAX: usize = 4 << 20;

/// About what a fetch takes beside its value.
const FETCH_BYTES: usize = 256;

/// The reading of one stub's value.
pub(super) struct Fetch {
    stub: Record,
    reads: Arc<DiskReads>,
    /// The record with its value, or why that cannot be had.
    pub(super) outcome: OnceLock<Result<Record, Failure>>,
    wakers: Mutex<Vec<Waker>>,
    /// The record is to take its stub's place.
    pub(super) is_to_stay: AtomicBool,
}

/// A server's reads from its segments. Each tenant that has any gets an equal share of the disk.
#[derive(Default)]
pub struct DiskReads {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    /// By their files' addresses, which they keep from being used again, and their offsets.
    fetches: HashMap<(usize, u32), Weak<Fetch>>,
    /// Those that have not begun, by their ranks and then in the order of their coming.
    queue: BTreeMap<(u64, u64), Weak<Fetch>>,
    /// The rank of the last that began.
    rank: u64,
    count: u64,
    /// The segments whose failure is in the server's log.
    reported: BTreeSet<u64>,
    is_closed: bool,
}

fn place_of(stub: RecordRef<'_>) -> &Place {
    stub.place().expect("a stub has one")
}

fn address_of(stub: RecordRef<'_>) -> (usize, u32) {
    (Arc::as_ptr(&place_of(stub).file).addr(), place_of(stub).offset)
}

/// A stub's record, if these bytes are its value.
fn with_checked_value(stub: RecordRef<'_>, value: &[u8]) -> Option<Record> {
    let place = place_of(stub);
    (segment::checksum(value) == place.checksum)
        .then(|| stub.with_value(value, Some(place.clone())))
}

/// Reads a stub's record, or says what is wrong with it.
pub(super) fn read_whole(stub: RecordRef<'_>) -> Result<Record, String> {
    let (place, mut value) = (place_of(stub), vec![0; stub.value_len()]);
    (place.file.read)(place.offset.into(), &mut value).map_err(|error| error.to_string())?;
    with_checked_value(stub, &value).ok_or_else(|| segment::BAD_VALUE.into())
}

impl DiskReads {
    /// The fetch of one of a store's stubs. It is queued unless there is one already, which this tells.
    pub(super) fn fetch(self: &Arc<Self>, stub: RecordRef<'_>, store: &Cold) -> (Arc<Fetch>, bool) {
        let mut state = self.state.lock();
        if let Some(fetch) = state.fetches.get(&address_of(stub)).and_then(Weak::upgrade) {
            return (fetch, true);
        }
        let fetch = Arc::new(Fetch {
            stub: stub.hold(),
            reads: self.clone(),
            outcome: OnceLock::new(),
            wakers: Mutex::default(),
            is_to_stay: AtomicBool::new(false),
        });
        let rank = state.rank.max(store.read_rank.load(Relaxed));
        store.read_rank.store(rank + 1 + (stub.value_len() / BYTES_PER_READ) as u64, Relaxed);
        state.count += 1;
        let turn = (rank, state.count);
        state.queue.insert(turn, Arc::downgrade(&fetch));
        state.fetches.insert(address_of(stub), Arc::downgrade(&fetch));
        drop(state);
        store.reads.fetch_add(1, Relaxed);
        self.has_work.notify_one();
        (fetch, false)
    }

    /// Takes the next fetch. With `waits`, there is one unless it has been closed.
    fn next(&self, waits: bool) -> Option<Arc<Fetch>> {
        let mut state = self.state.lock();
        loop {
            match state.queue.pop_first() {
                Some(((rank, _), fetch)) => {
                    state.rank = rank;
                    if let Some(fetch) = fetch.upgrade() {
                        return Some(fetch);
                    }
                }
                None if waits && !state.is_closed => self.has_work.wait(&mut state),
                None => return None,
            }
        }
    }

    /// Makes the next read, and tells whether there was one.
    pub fn read_next(&self) -> bool {
        self.next(false).inspect(|fetch| _ = fetch.finish()).is_some()
    }

    /// Makes reads until it is closed, up to `depth` at once if the system can.
    pub fn serve(&self, depth: usize) {
        let mut reads = Overlapped::<Arc<Fetch>>::new(depth)
            .inspect_err(|error| tracing::warn!("cold values will be read one at a time: {error}"))
            .ok();
        loop {
            let is_idle = reads.as_ref().is_none_or(Overlapped::is_empty);
            let fetch = reads.as_ref().is_none_or(Overlapped::has_room).then(|| self.next(is_idle));
            match (fetch.flatten(), &mut reads) {
                (Some(fetch), reads) => {
                    let (stub, place) = (fetch.stub.get(), place_of(fetch.stub.get()));
                    match reads.as_mut().zip(place.file.descriptor) {
                        Some((reads, file)) => {
                            reads.push(file, place.offset.into(), stub.value_len(), fetch.clone())
                        }
                        None => _ = fetch.finish(),
                    }
                }
                (None, Some(reads)) if !is_idle => reads.advance(|fetch, value| {
                    let whole = value.and_then(|value| with_checked_value(fetch.stub.get(), value));
                    // One that has failed is made again, to learn why.
                    whole.map(|whole| fetch.outcome.set(Ok(whole)));
                    _ = fetch.finish();
                }),
                (None, _) => return,
            }
        }
    }

    /// Has nobody wait for more.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_work.notify_all();
    }
}

impl Fetch {
    /// Reads the value, or waits for the thread that is doing so.
    fn finish(&self) -> &Result<Record, Failure> {
        let outcome = self.outcome.get_or_init(|| self.read());
        let wakers = std::mem::take(&mut *self.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
        outcome
    }

    fn read(&self) -> Result<Record, Failure> {
        let (place, what) = match read_whole(self.stub.get()) {
            Ok(whole) => return Ok(whole),
            Err(what) => (place_of(self.stub.get()), what),
        };
        let (name, offset) = (Name::segment(place.file.number), place.offset);
        if self.reads.state.lock().reported.insert(name.number) {
            tracing::error!("cannot read a record from {name} at offset {offset}: {what}");
        }
        let message = format!(
            "the server cannot read a record from its file {name} at offset {offset}: {what}"
        );
        Err(Failure::new(ErrorKind::Storage, message))
    }

    /// Whether it has ended. If not, `waker` is told when it has.
    fn poll(&self, waker: &Waker) -> bool {
        let mut wakers = self.wakers.lock();
        let has_ended = self.outcome.get().is_some();
        wakers.extend((!has_ended).then(|| waker.clone()));
        has_ended
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let (fetches, address) =
            (&mut self.reads.state.lock().fetches, address_of(self.stub.get()));
        // Another may have taken its place.
        if fetches.get(&address).is_some_and(|it| it.strong_count() == 0) {
            fetches.remove(&address);
        }
    }
}

/// The values that some work waits for, or has waited for. It keeps this until it ends.
#[derive(Default)]
pub struct Fetches {
    all: ManuallyDrop<Vec<Arc<Fetch>>>,
    bytes: usize,
}

impl Fetches {
    pub(super) fn of(fetch: Arc<Fetch>) -> Self {
        Self {
            bytes: FETCH_BYTES + fetch.stub.get().plain_size(),
            all: ManuallyDrop::new(vec![fetch]),
        }
    }

    /// Holds those of `others` too.
    pub fn extend(&mut self, others: &Self) {
        self.all.extend(others.all.iter().cloned());
        self.bytes += others.bytes;
    }

    /// The memory that they take once they have been read.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= AWAITED_BYTES_MAX
    }

    /// Whether all have ended. If not, `waker` is told when it is worth asking again.
    pub fn poll(&self, waker: &Waker) -> bool {
        // The last mostly ends last.
        self.all.iter().rev().all(|fetch| fetch.poll(waker))
    }
}

impl Drop for Fetches {
    /// Out of line, so that dropping a task that has none stays short.
    #[inline(never)]
    fn drop(&mut self) {
        drop(std::mem::take(&mut *self.all));
    }
}

impl fmt::Debug for Fetches {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Fetches").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

/// A record that is held, and whose value is being read if it was a stub.
pub struct Whole(pub(super) Result<Record, Arc<Fetch>>);

impl Whole {
    /// Whether [`Whole::record`] would return at once.
    pub fn is_ready(&self) -> bool {
        self.0.as_ref().err().is_none_or(|fetch| fetch.outcome.get().is_some())
    }

    /// The record, once the disk has answered.
    pub fn record(&self) -> Result<RecordRef<'_>, Failure> {
        let fetch = match &self.0 {
            Ok(record) => return Ok(record.get()),
            Err(fetch) => fetch,
        };
        fetch.finish().as_ref().map(Record::get).map_err(|it| with_key(it, fetch.stub.get()))
    }
}

/// A failure to read a record for someone who did not ask for it by its key, and may see that.
pub(super) fn with_key(failure: &Failure, stub: RecordRef<'_>) -> Failure {
    let key = stub.key().escape_ascii();
    Failure::new(failure.kind, format!("{failure}. Its key is \"{key}\"; delete or overwrite it"))
}
