//! Modules on other systems. Nothing shows which pages a call has written to, so each has a new instance.

use std::convert::Infallible;
use std::ops::Range;

use splinter_api::abi;
use wasmtime::{Config, Engine};

use super::engine::{self, STACK_BYTES};
use crate::fault::Fault;
use crate::state::Running;

pub(super) fn create_engine(config: &mut Config) -> wasmtime::Result<Engine> {
    // Mach ports do not survive a fork.
    Engine::new(config.macos_use_mach_ports(false))
}

/// Only clients run here, and their server has held the module to its limits.
pub(super) fn machine_code(
    engine: &Engine,
    module: &[u8],
    _: (u64, usize),
) -> Result<Vec<u8>, String> {
    super::compiler::compile_here(engine, module)
}

/// Runs a call until it is suspended or ends, on a new stack if the thread's own is too short.
pub(crate) fn resume(
    call: &mut Running<'_>,
    position: (u32, usize, abi::Range),
) -> Result<usize, Fault> {
    stacker::maybe_grow(2 * STACK_BYTES, 3 * STACK_BYTES, || super::run(call, position))
}

pub(crate) fn interrupt() {
    engine::interrupt();
}

/// The size of an instance's memory before any growth, all of which may have changed.
pub(super) struct Pages(usize);

impl Pages {
    pub(super) const ARE_TRACKED: bool = false;

    /// # Safety
    ///
    /// It asks nothing here.
    pub(super) unsafe fn new(_: *mut u8, len: usize, _: Range<usize>) -> Result<Self, Infallible> {
        Ok(Self(len))
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        std::iter::once(0..self.0)
    }

    pub(super) fn open_bytes(&self) -> usize {
        self.0
    }
}

pub(super) fn watching<T>(_: *const Pages, action: impl FnOnce() -> T) -> T {
    action()
}
