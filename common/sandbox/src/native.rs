//! Native code, loaded into this process.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};
use splinter_api::abi;

/// What the guard enters.
pub(crate) struct Code {
    pub(crate) entry: abi::Entry,
    /// The addresses of its machine code.
    pub(crate) text: Range<usize>,
    _handle: Option<Handle>,
}

impl Code {
    pub(crate) fn load(object: &[u8], serial: u64) -> io::Result<Self> {
        let (handle, entry) = open(object, serial)?;
        Ok(Self { entry, text: segment_around(entry as usize), _handle: Some(handle) })
    }

    /// No signal ends a module where it stands, so it has no text that the guard knows.
    #[cfg(modules)]
    pub(crate) fn of_modules() -> Self {
        Self { entry: crate::module::resume, text: 1..1, _handle: None }
    }

    #[inline(always)]
    pub(crate) fn warm(&self) {
        splinter_txn::prefetch(self.entry as *const u8);
    }
}

/// Loads a shared object from memory, leaving no file and no descriptor behind.
fn open(object: &[u8], serial: u64) -> io::Result<(Handle, abi::Entry)> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"splinter".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nobody else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(object)?;
    // The dynamic loader caches libraries by path, and descriptor numbers are reused. So the serial
    // number is encoded in redundant path components, which makes each path unique.
    let bits = (0..=serial.ilog2()).map(|bit| if serial >> bit & 1 == 1 { ".//" } else { "./" });
    let path = format!("/proc/self/fd/{}{}", bits.collect::<String>(), file.as_raw_fd());
    let explain = |error: libloading::Error| {
        let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
        io::Error::other(format!("{error}{}", cause.unwrap_or_default()))
    };
    // SAFETY: the trusted compiler builds libraries with no initialisers, and with this entry.
    unsafe {
        let handle = Handle::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(explain)?;
        let entry = *handle.get::<abi::Entry>(abi::ENTRY_SYMBOL).map_err(explain)?;
        Ok((handle, entry))
    }
}

/// The loaded segment that holds `address`.
fn segment_around(address: usize) -> Range<usize> {
    unsafe extern "C" fn look(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description of one object, and the pointer that it was given.
        let (info, found) = unsafe { (&*info, &mut *out.cast::<Range<usize>>()) };
        // SAFETY: the description has this many program headers.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        for header in headers.iter().filter(|header| header.p_type == libc::PT_LOAD) {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            let segment = start..start + header.p_memsz as usize;
            if segment.contains(&found.start) {
                *found = segment;
                return 1;
            }
        }
        0
    }
    let mut found = address..address;
    // SAFETY: `look` expects this pointer, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut found).cast()) };
    found
}
