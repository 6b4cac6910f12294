//! Loading an artifact's library, once for each hash however many tenants and clients use it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use hashbrown::HashMap;
use parking_lot::Mutex;
use splinter_api::{abi, module_abi};
use splinter_artifact::{Artifact, Hash, Manifest};

#[cfg(modules)]
use crate::module::{self, Module};
use crate::native::Code;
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
    /// It is native code, and this is not Linux.
    #[error("native code runs only on Linux, and this is {TARGET}")]
    NoLoader,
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
    pub(crate) code: Code,
    /// Differs for every load, even of the same artifact at the same address.
    pub(crate) serial: u64,
    artifact: Artifact,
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
            false if cfg!(not(target_os = "linux")) => Err(LoadError::NoLoader),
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
            let (code, module) = (Code::of_modules(), Some(Module::default()));
            return Ok(Self { code, serial, artifact, module });
        }
        let code = Code::load(artifact.library(), serial);
        Ok(Self {
            code: code.map_err(|error| LoadError::System(error.to_string()))?,
            serial,
            artifact,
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
        self.code.warm();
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
