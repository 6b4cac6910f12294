//! Compiling and checking a module, in the background unless it is being installed.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::{process, thread};

use parking_lot::Mutex;
use splinter_api::abi::ENTRY_SYMBOL;
use splinter_api::module_abi::MEMORY;
use wasmtime::{Engine, ExternType, FuncType, InstancePre, ValType};

use super::engine::engine;
use super::instance::Exchange;
use super::outline::Outline;
use super::system::machine_code;
use super::{imports, returns};
use crate::Library;

/// The CPU time for compiling a module when it is installed, and again later on whatever machine.
pub(super) const ADMISSION_CPU_S: u64 = 10;
pub(super) const LATER_CPU_S: u64 = 100;

/// The libraries that wait, and the process whose thread works on them. A fork has no such thread.
static QUEUE: Mutex<(VecDeque<Weak<Library>>, Option<u32>)> = Mutex::new((VecDeque::new(), None));

/// A module that has passed every check.
pub(super) struct Compiled {
    pub(super) linked: InstancePre<Exchange>,
    pub(super) outline: Outline,
}

pub(super) fn compile_here(engine: &Engine, module: &[u8]) -> Result<Vec<u8>, String> {
    engine.precompile_module(module).map_err(|error| format!("its module is not valid: {error:#}"))
}

pub(super) fn compile(module: &[u8], cpu_s_max: u64) -> Result<Compiled, String> {
    let (engine, outline) = (engine()?, Outline::of(module)?);
    // Another processor or a later engine may need more for one that has been admitted.
    let slack = if cpu_s_max == LATER_CPU_S { 2 } else { 1 };
    let bytes_max = slack * crate::machine_code_bytes_max(module.len());
    let module =
        returns::interruptible(module, outline.imports).map_err(|error| error.to_string())?;
    let code = machine_code(engine, &module, (cpu_s_max, bytes_max))?;
    // SAFETY: the code is from this very engine, and never from the module's author.
    let module = unsafe { wasmtime::Module::deserialize(engine, code) };
    let module = module.map_err(|error| format!("cannot load its machine code: {error:#}"))?;
    let entry = FuncType::new(engine, [const { ValType::I32 }; 3], [ValType::I32]);
    if !matches!(module.get_export(ENTRY_SYMBOL), Some(ExternType::Func(it)) if FuncType::eq(&it, &entry))
    {
        return Err(format!(
            "its module must export `{ENTRY_SYMBOL}`, a function from three i32 to one"
        ));
    }
    if !matches!(module.get_export(MEMORY), Some(ExternType::Memory(_))) {
        return Err(format!("its module must export its memory as `{MEMORY}`"));
    }
    let linked = imports::linker(engine).instantiate_pre(&module);
    Ok(Compiled {
        linked: linked.map_err(|error| format!("its module cannot be linked: {error:#}"))?,
        outline,
    })
}

/// Has a background thread compile a library's module, if it has one that needs that.
pub(crate) fn compile_soon(library: &Arc<Library>) {
    if library.module.as_ref().is_none_or(|it| it.pool.get().is_some()) {
        return;
    }
    let (waiting, runner) = &mut *QUEUE.lock();
    waiting.push_back(Arc::downgrade(library));
    if *runner != Some(process::id()) {
        let spawned = thread::Builder::new().name("splinter-wasm".into()).spawn(compile_waiting);
        *runner = spawned.is_ok().then(process::id);
    }
}

/// Moves a library that is waiting for that to the front.
pub(crate) fn compile_next(library: &Arc<Library>) {
    let waiting = &mut QUEUE.lock().0;
    let place = waiting.iter().position(|it| it.as_ptr() == Arc::as_ptr(library));
    if let Some(found) = place.and_then(|place| waiting.remove(place)) {
        waiting.push_front(found);
    }
}

fn compile_waiting() {
    let next = || {
        crate::BEFORE_COMPILING.get().inspect(|hook| hook());
        let (waiting, runner) = &mut *QUEUE.lock();
        runner.take_if(|_| waiting.is_empty());
        waiting.pop_front()
    };
    for library in std::iter::from_fn(next).filter_map(|it| it.upgrade()) {
        let (module, artifact) =
            (library.module.as_ref().expect("it was queued"), library.artifact());
        if let Err(why) = module.compile(artifact, LATER_CPU_S) {
            tracing::warn!("cannot run the extension {:?}: {why:?}", artifact.manifest().name);
        }
    }
}
