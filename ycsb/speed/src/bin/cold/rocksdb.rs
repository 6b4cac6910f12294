//! RocksDB in this process, through its C interface. It is loaded when asked for, so no build needs it.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use anyhow::{Result, bail, ensure};
use libloading::Library;
use rand::SeedableRng;
use splinter_workloads::{LargeValues, Random};

type Handle = *mut c_void;
type Fault = *mut *mut c_char;

/// Calls `rocksdb_NAME` with arguments of these types.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $type:ty),*) $(-> $output:ty)?) => {
        $library.get::<unsafe extern "C" fn($($type),*) $(-> $output)?>(concat!("rocksdb_", $name).as_bytes())?($($argument),*)
    };
}

pub(crate) struct RocksDb {
    db: Handle,
    close: unsafe extern "C" fn(Handle),
    reading: Handle,
    writing: Handle,
    get: unsafe extern "C" fn(Handle, Handle, *const u8, usize, *mut usize, Fault) -> *mut u8,
    put: unsafe extern "C" fn(Handle, Handle, *const u8, usize, *const u8, usize, Fault),
}

// SAFETY: a database and its options may be used by many threads at once.
unsafe impl Sync for RocksDb {}

/// Gives what `act` returns, unless that reports a fault.
fn checked<T>(act: impl FnOnce(Fault) -> Result<T>) -> Result<T> {
    let mut fault = ptr::null_mut();
    let outcome = act(&raw mut fault);
    if !fault.is_null() {
        // SAFETY: a fault is a C string.
        bail!("RocksDB: {}", unsafe { CStr::from_ptr(fault) }.to_string_lossy());
    }
    outcome
}

impl RocksDb {
    /// Makes a database with these records, and compacts it. An eighth of the memory is for its two
    /// memtables, and the rest is its cache, which also holds its indexes and Bloom filters.
    pub(crate) fn load(
        library: &Path,
        folder: &Path,
        memory_bytes: u64,
        keys: u64,
    ) -> Result<Self> {
        let (folder, part) = (CString::new(folder.as_os_str().as_bytes())?, memory_bytes / 16);
        let settings = CString::new(format!(
            "create_if_missing=true;compression=kNoCompression;use_direct_reads=true;\
             use_direct_io_for_flush_and_compaction=true;write_buffer_size={part};max_write_buffer_number=2;\
             block_based_table_factory={{block_cache={};cache_index_and_filter_blocks=true;\
             pin_l0_filter_and_index_blocks_in_cache=true;filter_policy=bloomfilter:10:false}}",
            14 * part
        ))?;
        // SAFETY: the types are those of `rocksdb/c.h`, and the library is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(library)?));
            let options = call!(library, "options_create"() -> Handle);
            checked(|fault| {
                call!(library, "get_options_from_string"(options => Handle, settings.as_ptr() => *const c_char, options => Handle, fault => Fault));
                Ok(())
            })?;
            let this = Self {
                db: checked(|fault| {
                    Ok(
                        call!(library, "open"(options => Handle, folder.as_ptr() => *const c_char, fault => Fault) -> Handle),
                    )
                })?,
                reading: call!(library, "readoptions_create"() -> Handle),
                writing: call!(library, "writeoptions_create"() -> Handle),
                close: *library.get(b"rocksdb_close")?,
                get: *library.get(b"rocksdb_get")?,
                put: *library.get(b"rocksdb_put")?,
            };
            (0..keys).try_for_each(|key| this.put(key))?;
            call!(library, "compact_range"(this.db => Handle, ptr::null() => *const u8, 0 => usize, ptr::null() => *const u8, 0 => usize));
            Ok(this)
        }
    }

    fn put(&self, key: u64) -> Result<()> {
        let (key, value) = (key.to_be_bytes(), LargeValues::value(key));
        checked(|fault| {
            // SAFETY: the lengths are those of the two arrays.
            unsafe {
                (self.put)(
                    self.db,
                    self.writing,
                    key.as_ptr(),
                    key.len(),
                    value.as_ptr(),
                    value.len(),
                    fault,
                )
            };
            Ok(())
        })
    }

    fn check(&self, key: u64) -> Result<()> {
        let (bytes, mut len) = (key.to_be_bytes(), 0);
        // SAFETY: a value has the length that is reported, and is the caller's to free.
        checked(|fault| unsafe {
            let value =
                (self.get)(self.db, self.reading, bytes.as_ptr(), bytes.len(), &raw mut len, fault);
            let is_right =
                !value.is_null() && slice::from_raw_parts(value, len) == LargeValues::value(key);
            libc::free(value.cast());
            ensure!(is_right, "RocksDB has a wrong value for key {key}");
            Ok(())
        })
    }

    /// The operations a second of so many threads, in a window after a warm-up as long.
    pub(crate) fn run(
        &self,
        workload: &LargeValues,
        threads: usize,
        window: Duration,
        seed: u64,
    ) -> Result<f64> {
        let began = Instant::now();
        let work = |thread: usize| {
            let (mut random, mut count) = (Random::seed_from_u64(seed << 8 | thread as u64), 0_u64);
            while let elapsed = began.elapsed()
                && elapsed < 2 * window
            {
                let (key, writes) = workload.choose(&mut random);
                if writes { self.put(key) } else { self.check(key) }?;
                count += u64::from(elapsed >= window);
            }
            anyhow::Ok(count)
        };
        let count = thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..threads).map(|thread| scope.spawn(move || work(thread))));
            threads.into_iter().map(|it| it.join().expect("it does not panic")).sum::<Result<u64>>()
        });
        Ok(count? as f64 / window.as_secs_f64())
    }
}

impl Drop for RocksDb {
    fn drop(&mut self) {
        // SAFETY: nothing uses it any more.
        unsafe { (self.close)(self.db) }
    }
}
