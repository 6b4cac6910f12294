//! Takes the place of the loader and the guard on a system that runs no functions.
//!
//! Neither a [`Library`] nor a guard can exist here. So the client's code for running calls compiles
//! as it is, and the types show that it is never reached.

use std::convert::Infallible;
use std::sync::Arc;

use splinter_artifact::{Artifact, Manifest};

/// The target of this process. No server has it.
pub const TARGET: &str = env!("TARGET");

/// Why a library cannot be run here.
#[derive(Debug, thiserror::Error)]
#[error("functions run only on Linux, and this is {TARGET}")]
#[non_exhaustive]
pub struct LoadError;

/// A loaded extension, of which there are none.
pub struct Library {
    pub(crate) serial: u64,
    never: Infallible,
}

impl Library {
    /// Refuses every manifest.
    pub fn check(_: &Manifest) -> Result<(), LoadError> {
        Err(LoadError)
    }

    /// Refuses every artifact.
    pub fn load(_: Artifact) -> Result<Arc<Self>, LoadError> {
        Err(LoadError)
    }

    /// What it was loaded from.
    pub fn artifact(&self) -> &Artifact {
        match self.never {}
    }
}

/// No signal is used.
pub fn claim_signals() {}

pub(crate) mod guard {
    use splinter_api::abi::Range;

    use crate::Library;
    use crate::fault::Fault;
    use crate::state::Running;

    pub(crate) enum Guard {}

    pub(crate) fn with<T>(_: impl FnOnce(&Guard) -> T) -> T {
        unreachable!("only a call with a library is resumed")
    }

    impl Guard {
        pub(crate) fn arm_yield_timer(&self) {
            match *self {}
        }

        /// # Safety
        ///
        /// It cannot be called.
        pub(crate) unsafe fn enter(
            &self,
            _: &Library,
            _: (u32, usize, Range),
            _: &mut Running<'_>,
            _: u64,
        ) -> Result<usize, Fault> {
            match *self {}
        }

        pub(crate) fn watched_ns(&self) -> u64 {
            match *self {}
        }

        pub(crate) fn take_sampled_ns(&self) -> u64 {
            match *self {}
        }
    }
}

pub(crate) mod signals {
    /// There is no watchdog.
    pub(crate) const UNWATCHED_NS_MAX: u64 = 0;
}

pub(crate) mod stack {
    pub(crate) fn prepare(guard: &super::guard::Guard, _: usize) -> std::io::Result<()> {
        match *guard {}
    }
}
