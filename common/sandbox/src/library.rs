//! Loading an artifact's library, once for each hash however many tenants and clients use it.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use hashbrown::HashMap;
use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;
use splinter_api::{abi, module_abi};
use splinter_artifact::{Artifact, Hash, Manifest};

#[cfg(modules)]
use crate::module::{self, Module};
use crate::{HAS_MODULES, TARGET};

static LOADED: LazyLock<Mutex<HashMap<Hash, Weak<Library>>>> = LazyLock::new(Mutex::default);

/// Why a library cannot be run here.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// It speaks another ABI.
    #[error("it uses version {0} of the function ABI, and this release runs 1 to {1}")]
    Abi(u32, u32),
    /// It was built for another kind of machine.
    #[error("it was built for {0}, and this is {TARGET}")]
    Target(String),
    /// It is a WebAssembly module, and this build has no engine.
    #[error(
        "it is WebAssembly, which needs a build with the cargo feature `wasm` (`--features wasm`)"
    )]
    NoEngine,
    /// It is a module that breaks a rule, or that could not be compiled.
    #[error("{0}")]
    Module(String),
    /// The system refused it.
    #[error("the system could not load it: {0}")]
    System(String),
}

/// A loaded extension. Its code is unloaded when the last reference goes.
pub struct Library {
    pub(crate) entry: abi::Entry,
    /// The addresses of its machine code.
    pub(crate) text: Range<usize>,
    /// Differs for every load, even of the same artifact at the same address.
    pub(crate) serial: u64,
    artifact: Artifact,
    _handle: Option<Handle>,
    #[cfg(modules)]
    pub(crate) module: Option<Module>,
}

impl Library {
    /// Passes if this build can run what a manifest describes.
    pub fn check(manifest: &Manifest) -> Result<(), LoadError> {
        let newest = if manifest.is_module() { module_abi::VERSION } else { abi::VERSION };
        match manifest.is_module() {
            _ if !(1..=newest).contains(&manifest.abi) => Err(LoadError::Abi(manifest.abi, newest)),
            true if !HAS_MODULES => Err(LoadError::NoEngine),
            false if manifest.target != TARGET => Err(LoadError::Target(manifest.target.clone())),
            _ => Ok(()),
        }
    }

    /// Loads an artifact, or shares the copy that is loaded.
    ///
    /// Native code will run in this process, so it must come from the trusted compiler. A module is
    /// compiled in the background. Until then, a thread that must not wait abandons its calls.
    pub fn load(artifact: Artifact) -> Result<Arc<Self>, LoadError> {
        let library = Self::share(artifact)?;
        #[cfg(modules)]
        module::compile_soon(&library);
        Ok(library)
    }

    /// Has its module, if it has one that waits to be compiled, go before the others.
    pub fn compile_next(self: &Arc<Self>) {
        #[cfg(modules)]
        module::compile_next(self);
    }

    /// As [`Library::load`], but it checks and compiles a module at once, within the limits for a stranger's.
    pub fn admit(artifact: Artifact) -> Result<Arc<Self>, LoadError> {
        let library = Self::share(artifact)?;
        #[cfg(modules)]
        module::admit(&library).map_err(LoadError::Module)?;
        Ok(library)
    }

    /// Whether its calls can run without waiting for a compiler.
    pub fn is_ready(&self) -> Result<bool, LoadError> {
        #[cfg(modules)]
        if let Some(module) = &self.module {
            return Ok(module.outcome().transpose().map_err(LoadError::Module)?.is_some());
        }
        Ok(true)
    }

    fn share(artifact: Artifact) -> Result<Arc<Self>, LoadError> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        Self::check(artifact.manifest())?;
        if let Some(library) = Self::loaded(artifact.hash()) {
            return Ok(library);
        }
        let library = Arc::new(Self::new(artifact, SERIAL.fetch_add(1, Ordering::Relaxed))?);
        LOADED.lock().insert(library.artifact.hash(), Arc::downgrade(&library));
        Ok(library)
    }

    fn new(artifact: Artifact, serial: u64) -> Result<Self, LoadError> {
        #[cfg(modules)]
        if artifact.manifest().is_module() {
            // No signal ends a module where it stands, so it has no text that the guard knows.
            let (entry, text, module) = (module::resume, 1..1, Some(Module::default()));
            return Ok(Self { entry, text, serial, artifact, _handle: None, module });
        }
        let system = |error: io::Error| LoadError::System(error.to_string());
        let (handle, entry) = open(artifact.library(), serial).map_err(system)?;
        Ok(Self {
            entry,
            text: segment_around(entry as usize),
            serial,
            artifact,
            _handle: Some(handle),
            #[cfg(modules)]
            module: None,
        })
    }

    /// The library with this hash, if it is loaded.
    pub fn loaded(hash: Hash) -> Option<Arc<Self>> {
        LOADED.lock().get(&hash).and_then(Weak::upgrade)
    }

    /// How many libraries the process has loaded.
    pub fn count() -> usize {
        LOADED.lock().len()
    }

    /// Starts to load what a call of it touches first, which with many libraries is cold.
    #[inline(always)]
    pub fn warm(&self) {
        splinter_txn::prefetch(self.entry as *const u8);
    }

    /// What it was loaded from.
    #[inline]
    pub fn artifact(&self) -> &Artifact {
        &self.artifact
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        let mut loaded = LOADED.lock();
        let hash = self.artifact.hash();
        if loaded.get(&hash).is_some_and(|library| library.strong_count() == 0) {
            loaded.remove(&hash);
        }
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
