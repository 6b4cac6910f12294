//! Runs WebAssembly modules, behind the same entry as native code.
//!
//! ```text
//! Call::resume ─▶ resume ─▶ an idle instance ─▶ imports ─▶ the host functions of native code
//!                                 ▲    │ the call ends
//!                                 └────┘ the pages that it wrote to are put back
//! ```
//!
//! Nothing in a module is trusted. An instance has one call at a time, and no state but its memory and
//! its exported globals, so once those are put back nothing of that call is left.

mod compiler;
mod engine;
mod imports;
mod instance;
mod outline;
mod pool;
mod returns;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use splinter_api::abi::Range;
use splinter_artifact::Artifact;
use splinter_wire::Limit;

use self::compiler::{ADMISSION_CPU_S, LATER_CPU_S};
pub(crate) use self::compiler::{compile_next, compile_soon};
use self::instance::Saved;
use self::pool::{Lent, Pool};
use self::system::Pages;
#[cfg(target_os = "linux")]
pub(crate) use self::system::take_fault;
#[cfg(target_os = "linux")]
pub use self::system::{compile_apart, compile_if_asked};
pub(crate) use self::system::{interrupt, resume};
use crate::Library;
use crate::fault::Fault;
use crate::guard::{self, Guard};
use crate::state::Running;

const RETRY_AFTER: Duration = Duration::from_secs(60);

/// A library's module.
#[derive(Default)]
pub(crate) struct Module {
    pool: OnceLock<Arc<Pool>>,
    /// It is locked for compiling, and has the last failure with its time.
    failure: Mutex<Option<(Instant, String)>>,
}

impl Module {
    /// Compiles it, unless that has been done. A failure may be the machine's, and so is not kept for good.
    fn compile(&self, artifact: &Artifact, cpu_s_max: u64) -> Result<&Arc<Pool>, String> {
        let mut failure = self.failure.lock();
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        if let Some((_, why)) = failure.as_ref().filter(|(time, _)| time.elapsed() < RETRY_AFTER) {
            return Err(why.clone());
        }
        // Otherwise a worker would work this out.
        artifact.client_hash();
        let compiled = compiler::compile(artifact.library(), cpu_s_max);
        let compiled =
            compiled.inspect_err(|why| *failure = Some((Instant::now(), why.clone())))?;
        Ok(self.pool.get_or_init(|| Pool::new(compiled)))
    }

    /// What has come of compiling it, unless that has yet to end.
    pub(crate) fn outcome(&self) -> Option<Result<(), String>> {
        let failure = || Some(Err(self.failure.try_lock()?.as_ref()?.1.clone()));
        self.pool.get().map(|_| Ok(())).or_else(failure)
    }
}

/// Checks and compiles a library's module, if it has one, and the one that its clients get.
pub(crate) fn admit(library: &Library) -> Result<(), String> {
    let (Some(module), artifact) = (&library.module, library.artifact()) else { return Ok(()) };
    module.compile(artifact, ADMISSION_CPU_S)?;
    let other = artifact.for_clients().filter(|it| it.library() != artifact.library());
    let compiled = other.map(|it| compiler::compile(it.library(), ADMISSION_CPU_S)).transpose();
    compiled.map(drop).map_err(|why| format!("in its copy for clients, {why}"))
}

/// What a suspended call keeps.
pub(crate) enum Suspended {
    Instance(Lent),
    /// Instances were short, so it has given its own back.
    Saved(Box<Saved>),
}

fn run(
    call: &mut Running<'_>,
    (function, task, arguments): (u32, usize, Range),
) -> Result<usize, Fault> {
    let suspended = call.state.extras.as_mut().and_then(|it| it.suspended.take());
    let mut instance = match suspended {
        Some(Suspended::Instance(instance)) => instance,
        Some(Suspended::Saved(saved)) => {
            let mut instance = lend(call)?;
            instance.restore(*saved).map_err(|why| unavailable(call, &why))?;
            instance
        }
        None => {
            let mut instance = lend(call)?;
            let (rules, heap_bytes_max) = (call.module.1, call.limits[Limit::HeapBytes] as usize);
            instance.begin(
                arguments,
                heap_bytes_max,
                rules.clock.is_real() && !rules.is_background && !rules.are_a_clients(),
            );
            instance
        }
    };
    let task = instance.run(call, (function, task as u32, arguments.len as u32))?;
    if task != 0 {
        call.state.heap.set_outside(instance.bytes());
        let keeps = pool::has_plenty();
        let suspended = if keeps {
            instance.count_as_calls();
            Suspended::Instance(instance)
        } else if Pages::ARE_TRACKED {
            Suspended::Saved(instance.save().into())
        } else {
            // It would have to save its whole memory, so the server takes the call.
            return Err(Fault::Overran);
        };
        call.state.extras().suspended = Some(suspended);
    }
    Ok(task as usize)
}

#[inline]
fn lend(call: &mut Running<'_>) -> Result<Lent, Fault> {
    let (library, rules) = call.module;
    let module = library.module.as_ref().expect("this is its entry");
    let pool = match module.pool.get() {
        Some(pool) => pool,
        // Only a thread that takes endless calls may wait for the compiler.
        None if rules.clock.is_real() && !(rules.is_background && rules.run_ns_max == u64::MAX) => {
            return Err(Fault::Overran);
        }
        // On a thread of its own, so that the time is not the call's.
        None => thread::scope(|scope| {
            let compile = || module.compile(library.artifact(), LATER_CPU_S);
            let compiling = thread::Builder::new().spawn_scoped(scope, compile);
            compiling.map_err(|it| it.to_string())?.join().expect("compiling does not panic")
        })
        .map_err(|why| unavailable(call, &why))?,
    };
    pool.lend().map_err(|why| unavailable(call, &why))
}

#[cold]
fn unavailable(call: &mut Running<'_>, why: &str) -> Fault {
    // The watchdog can stop the making of an instance too. And a server may well run what a client cannot.
    if guard::with(Guard::is_stopped) || call.module.1.are_a_clients() {
        return Fault::Overran;
    }
    imports::keep_payload(call, why.as_bytes()).err().unwrap_or(Fault::Unavailable)
}
