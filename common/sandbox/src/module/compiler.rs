//! Compiling a module: in the background, and for a server in another process and only once.
//!
//! Nothing can interrupt the engine's compiler, so only a process of its own can be held to limits.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::sync::{Arc, OnceLock, Weak};
use std::{env, thread};

use parking_lot::Mutex;
use splinter_api::abi::ENTRY_SYMBOL;
use splinter_api::module_abi::MEMORY;
use wasmtime::{Engine, ExternType, FuncType, InstancePre, ValType};

use super::engine::engine;
use super::instance::Exchange;
use super::outline::Outline;
use super::{cache, imports, returns};
use crate::Library;

/// The CPU time for compiling a module when it is installed, and again later on whatever machine.
pub(super) const ADMISSION_CPU_S: u64 = 10;
pub(super) const LATER_CPU_S: u64 = 100;

const MEMORY_BYTES_MAX: u64 = 2 << 30;

/// The name by which a process knows that it is to compile.
const PROCESS_NAME: &str = "splinter-compile-module";

/// It is set if modules are compiled apart, to the folder of their cache.
static APART: OnceLock<Option<PathBuf>> = OnceLock::new();

/// The libraries that wait, and the process whose thread works on them. A fork has no such thread.
static QUEUE: Mutex<(VecDeque<Weak<Library>>, Option<u32>)> = Mutex::new((VecDeque::new(), None));

/// A module that has passed every check.
pub(super) struct Compiled {
    pub(super) linked: InstancePre<Exchange>,
    pub(super) outline: Outline,
}

/// Has modules compiled by another run of this program, whose `main` must begin with
/// [`compile_if_asked`], and their code kept in `cache_dir`. Whoever can write there decides what runs.
pub fn compile_apart(cache_dir: Option<PathBuf>) {
    APART.get_or_init(|| cache_dir);
}

/// If this process was started to compile a module, it does that and exits.
pub fn compile_if_asked() {
    let mut words = env::args_os();
    if words.next().is_none_or(|name| name != PROCESS_NAME) {
        return;
    }
    let compile = |cpu_s_max| -> Result<(), Box<dyn std::error::Error>> {
        let limits = [
            (libc::RLIMIT_CORE, 0),
            (libc::RLIMIT_CPU, cpu_s_max),
            (libc::RLIMIT_DATA, MEMORY_BYTES_MAX),
        ];
        // SAFETY: the one pointer is to a local. Only a limit that is lower already is refused.
        unsafe {
            for (kind, most) in limits {
                libc::setrlimit(kind, &libc::rlimit { rlim_cur: most, rlim_max: most });
            }
            libc::nice(10);
        }
        let mut module = Vec::new();
        io::stdin().read_to_end(&mut module)?;
        Ok(io::stdout()
            .lock()
            .write_all(&compile_here(engine()?, &module)?)
            .and_then(|()| io::stdout().flush())?)
    };
    let cpu_s_max = words.next().and_then(|it| it.to_str()?.parse().ok());
    let outcome = compile(cpu_s_max.unwrap_or(ADMISSION_CPU_S));
    process::exit(outcome.inspect_err(|why| eprint!("{why}")).is_err().into());
}

fn compile_here(engine: &Engine, module: &[u8]) -> Result<Vec<u8>, String> {
    engine.precompile_module(module).map_err(|error| format!("its module is not valid: {error:#}"))
}

fn compile_in_process(module: &[u8], cpu_s_max: u64) -> Result<Vec<u8>, String> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PROCESS_NAME).arg(cpu_s_max.to_string()).env_clear();
    let failed = |error: io::Error| format!("cannot run the compiler: {error}");
    let pipes = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = pipes.spawn().map_err(failed)?;
    // If it has ended early, its status says why.
    drop(child.stdin.take().expect("it is piped").write_all(module));
    let output = child.wait_with_output().map_err(failed)?;
    let memory_gib = MEMORY_BYTES_MAX >> 30;
    match (output.status.success(), output.status.signal()) {
        (true, _) => Ok(output.stdout),
        (false, None) => Err(String::from_utf8_lossy(&output.stderr).into()),
        (false, Some(_)) => Err(format!(
            "compiling its module was stopped; the limits are {cpu_s_max} s of CPU time and {memory_gib} GiB of memory"
        )),
    }
}

/// The machine code of a module, unless that takes too long to make or is too large.
fn machine_code(
    engine: &Engine,
    module: &[u8],
    (cpu_s_max, bytes_max): (u64, usize),
) -> Result<Vec<u8>, String> {
    let Some(cache_dir) = APART.get() else { return compile_here(engine, module) };
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let key =
        blake3::Hasher::new().update(&settings.finish().to_le_bytes()).update(module).finalize();
    if let Some(code) = cache_dir.as_ref().and_then(|dir| cache::read(dir, key)) {
        return Ok(code);
    }
    let code = compile_in_process(module, cpu_s_max)?;
    if code.len() > bytes_max {
        return Err("its machine code is more than 10 times the size of its module".into());
    }
    if let Some(Err(error)) = cache_dir.as_ref().map(|dir| cache::write(dir, key, &code)) {
        tracing::warn!(
            "cannot keep a compiled module, so a restart will compile it again: {error}"
        );
    }
    Ok(code)
}

pub(super) fn compile(module: &[u8], cpu_s_max: u64) -> Result<Compiled, String> {
    let (engine, outline) = (engine()?, Outline::of(module)?);
    let bytes_max = crate::machine_code_bytes_max(module.len());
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
    crate::BEFORE_COMPILING.get().inspect(|hook| hook());
    let next = || {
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
