//! Compiling a module for a server: in another process, and only once.
//!
//! Nothing can interrupt the engine's compiler, so only a process of its own can be held to limits.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::sync::OnceLock;

use wasmtime::Engine;

use super::cache;
use crate::module::compiler::{ADMISSION_CPU_S, compile_here};
use crate::module::engine::engine;

const MEMORY_BYTES_MAX: u64 = 2 << 30;

/// The name by which a process knows that it is to compile.
const PROCESS_NAME: &str = "splinter-compile-module";

/// It is set if modules are compiled apart, to the folder of their cache.
static APART: OnceLock<Option<PathBuf>> = OnceLock::new();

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
pub(in crate::module) fn machine_code(
    engine: &Engine,
    module: &[u8],
    (cpu_s_max, bytes_max): (u64, usize),
) -> Result<Vec<u8>, String> {
    let Some(cache_dir) = APART.get() else { return compile_here(engine, module) };
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let key =
        blake3::Hasher::new().update(&settings.finish().to_le_bytes()).update(module).finalize();
    // A module with custom sections has the same key as one without, and a higher limit.
    let cached = cache_dir.as_ref().and_then(|dir| cache::read(dir, key));
    let cache_dir = cache_dir.as_ref().filter(|_| cached.is_none());
    let code = cached.map_or_else(|| compile_in_process(module, cpu_s_max), Ok)?;
    if code.len() > bytes_max {
        return Err("its machine code is more than 10 times the size of its module".into());
    }
    if let Some(Err(error)) = cache_dir.map(|dir| cache::write(dir, key, &code)) {
        tracing::warn!(
            "cannot keep a compiled module, so a restart will compile it again: {error}"
        );
    }
    Ok(code)
}
