//! A disk in memory, for tests and simulation. It can fill up, fail, and lose power.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::{Rng, RngExt};

use crate::{Disk, DiskFile};

/// The unit in which an unsynced write survives or is lost. It is small so that small writes tear.
const SECTOR_BYTES: usize = 64;

type Names = BTreeMap<String, Arc<Mutex<Content>>>;

#[derive(Default)]
struct Content {
    now: Vec<u8>,
    durable: Vec<u8>,
    /// The two do not differ before this offset.
    clean_len: usize,
}

#[derive(Default)]
struct State {
    names: Names,
    /// The names as of the last sync, and after each change since then.
    earlier_names: Vec<Names>,
    capacity: Option<u64>,
    /// How many more changes are made before the process that makes them dies.
    changes_left: Option<u64>,
    fails_to_sync: bool,
    reserves_nothing: bool,
    syncs: u64,
}

/// A directory in memory. Clones share it.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

struct MemoryFile {
    disk: MemoryDisk,
    content: Arc<Mutex<Content>>,
}

impl State {
    fn used(&self) -> u64 {
        self.names.values().map(|content| content.lock().now.len() as u64).sum()
    }

    fn check_room(&self, bytes: u64) -> io::Result<()> {
        let fits = bytes == 0 || self.capacity.is_none_or(|most| self.used() + bytes <= most);
        if fits { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ENOSPC)) }
    }

    fn names_to_change(&mut self) -> &mut Names {
        self.earlier_names.push(self.names.clone());
        &mut self.names
    }
}

impl MemoryDisk {
    /// The bytes that its files take.
    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    /// How often a file has been synced.
    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    /// Refuses to let its files grow beyond this many bytes in all.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Has reserving succeed and take no room from now on, as it does on ZFS.
    pub fn reserve_nothing(&self) {
        self.0.lock().reserves_nothing = true;
    }

    /// Has every sync fail, or work again.
    pub fn fail_syncs(&self, fails: bool) {
        self.0.lock().fails_to_sync = fails;
    }

    /// Lets this many more changes happen, and none after them, as if the process had died there.
    pub fn halt_after(&self, changes: Option<u64>) {
        self.0.lock().changes_left = changes;
    }

    /// Whether that point has come.
    pub fn has_halted(&self) -> bool {
        self.0.lock().changes_left == Some(0)
    }

    /// Loses any part of what was not synced. Files that are open must not be used again.
    pub fn lose_power(&self, random: &mut impl Rng) {
        let mut state = self.0.lock();
        let mut earlier = std::mem::take(&mut state.earlier_names);
        let changes_kept = random.random_range(0..=earlier.len());
        if changes_kept < earlier.len() {
            state.names = earlier.swap_remove(changes_kept);
        }
        state.names.values().for_each(|content| content.lock().lose_power(random));
    }

    /// Every file's name and bytes.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.lock();
        state
            .names
            .iter()
            .map(|(name, content)| (name.clone(), content.lock().now.clone()))
            .collect()
    }

    /// A disk on which these files are durable.
    pub fn with_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let content = |now: Vec<u8>| Content { durable: now.clone(), clean_len: now.len(), now };
        let names = files.into_iter().map(|(name, bytes)| (name, Arc::new(content(bytes).into())));
        Self(Arc::new(Mutex::new(State { names: names.collect(), ..State::default() })))
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        if let Some(left) = &mut state.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk has halted"))?;
        }
        Ok(state)
    }

    fn change_by_sync(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.change()?;
        if state.fails_to_sync { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(state) }
    }
}

impl Content {
    fn lose_power(&mut self, random: &mut impl Rng) {
        let survival = [0.0, 0.5, 0.95, 1.0][random.random_range(0..4)];
        if random.random_bool(survival) {
            self.durable.resize(self.now.len(), 0);
        }
        let sectors = self.durable.chunks_mut(SECTOR_BYTES).zip(self.now.chunks(SECTOR_BYTES));
        for (old, new) in sectors.skip(self.clean_len / SECTOR_BYTES) {
            let len = old.len().min(new.len());
            if old[..len] != new[..len] && random.random_bool(survival) {
                old[..len].copy_from_slice(&new[..len]);
            }
        }
        self.now.clone_from(&self.durable);
        self.clean_len = self.now.len();
    }
}

impl Disk for MemoryDisk {
    fn path(&self, name: &str) -> String {
        format!("memory/{name}")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let content = self.0.lock().names.get(name).cloned().ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(MemoryFile { disk: self.clone(), content }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.change()?.names_to_change().insert(name.into(), Arc::default());
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change()?;
        let names = state.names_to_change();
        let content = names.remove(from).ok_or(ErrorKind::NotFound)?;
        names.insert(to.into(), content);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change()?.names_to_change().remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn sync(&self) -> io::Result<()> {
        self.change_by_sync()?.earlier_names.clear();
        Ok(())
    }
}

impl MemoryFile {
    fn grow(&self, size: u64) -> io::Result<()> {
        let state = self.disk.change()?;
        let growth = size.saturating_sub(self.size()?);
        if growth == 0 {
            return Ok(());
        }
        state.check_room(growth)?;
        self.content.lock().now.resize(size as usize, 0);
        Ok(())
    }
}

impl DiskFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().now.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let content = self.content.lock();
        io::Read::read_exact(&mut content.now.get(offset as usize..).unwrap_or(&[]), buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.grow(offset + bytes.len() as u64)?;
        let (mut content, offset) = (self.content.lock(), offset as usize);
        content.now[offset..][..bytes.len()].copy_from_slice(bytes);
        content.clean_len = content.clean_len.min(offset);
        Ok(())
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        let reserves_nothing = self.disk.0.lock().reserves_nothing;
        if reserves_nothing { Ok(()) } else { self.grow(size) }
    }

    fn hold(&self, size: u64) -> io::Result<()> {
        self.reserve(size)?;
        let (state, lacking) = (self.disk.0.lock(), size.saturating_sub(self.size()?));
        state.check_room(lacking)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let (_state, mut content) = (self.disk.change()?, self.content.lock());
        content.now.truncate(size as usize);
        content.clean_len = content.clean_len.min(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.change_by_sync()?.syncs += 1;
        let Content { now, durable, clean_len } = &mut *self.content.lock();
        durable.truncate(*clean_len);
        durable.extend_from_slice(&now[*clean_len..]);
        *clean_len = now.len();
        Ok(())
    }
}

impl std::fmt::Debug for MemoryDisk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_set().entries(self.0.lock().names.keys()).finish()
    }
}
