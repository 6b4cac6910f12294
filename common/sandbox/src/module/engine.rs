//! The process's one engine.

use std::sync::OnceLock;

use wasmtime::{Config, Engine, WasmFeatures};

use super::system::create_engine;

/// The stack for a module's compiled code. What it keeps in its own memory comes on top.
pub(super) const STACK_BYTES: usize = 512 << 10;

static ENGINE: OnceLock<Result<Engine, String>> = OnceLock::new();

pub(super) fn engine() -> Result<&'static Engine, String> {
    let create =
        || create_engine(&mut config()).map_err(|error| format!("there is no engine: {error:#}"));
    ENGINE.get_or_init(create).as_ref().map_err(Clone::clone)
}

/// Has every running module ask its guard whether to go on. A signal handler may call it.
pub(super) fn interrupt() {
    if let Some(Ok(engine)) = ENGINE.get() {
        engine.increment_epoch();
    }
}

/// Only what gives the same result on every processor is allowed.
fn config() -> Config {
    let allowed = WasmFeatures::WASM2.difference(WasmFeatures::GC_TYPES) | WasmFeatures::TAIL_CALL;
    let mut config = Config::new();
    config
        .wasm_features(WasmFeatures::all(), false)
        .wasm_features(allowed, true)
        .cranelift_nan_canonicalization(true)
        .cranelift_debug_verifier(false)
        .epoch_interruption(true)
        .max_wasm_stack(STACK_BYTES)
        .memory_may_move(false)
        // An image would keep a file open for each module.
        .memory_init_cow(false)
        .wasm_backtrace_max_frames(None);
    config
}
