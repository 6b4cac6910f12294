//! One version of an extension, as one tenant has it installed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use splinter_artifact::{Manifest, Signature};
use splinter_sandbox::Library;
use splinter_wire::{ErrorKind, Failure};

use crate::profile::FunctionProfile;
use crate::role::LANES;

/// A function's calls bypass a thread once they have run too long there without yielding, twice
/// this close together. Once can be bad luck: a virtual machine's pause counts as CPU time.
const OVERRUNS_WITHIN_NS: u64 = 10_000_000_000;

/// How long they then bypass it. The time doubles whenever it overruns again on its return.
const BYPASS_MIN_NS: u64 = 1_000_000_000;
const BYPASS_MAX_NS: u64 = 64_000_000_000;

pub(crate) struct Extension {
    pub(crate) library: Arc<Library>,
    functions: Box<[Function]>,
}

struct Function {
    /// One for each thread that runs calls.
    profiles: Box<[CachePadded<FunctionProfile>]>,
    /// One for each slow lane.
    bypasses: [Bypass; LANES],
}

#[derive(Default)]
struct Bypass {
    until_ns: AtomicU64,
    length_ns: AtomicU64,
}

impl Extension {
    pub(crate) fn new(library: Arc<Library>, threads: usize) -> Self {
        let function = |_| Function {
            profiles: (0..threads).map(|_| CachePadded::default()).collect(),
            bypasses: Default::default(),
        };
        Self {
            functions: library.artifact().manifest().functions.iter().map(function).collect(),
            library,
        }
    }

    #[inline]
    pub(crate) fn manifest(&self) -> &Manifest {
        self.library.artifact().manifest()
    }

    /// What it counts against its tenant's quota: the artifact, the loaded copy, and the profiles.
    pub(crate) fn footprint(&self) -> i64 {
        let artifact = self.library.artifact();
        let profiles: usize =
            self.functions.iter().map(|function| size_of_val(&*function.profiles)).sum();
        let loaded = match artifact.library().len() {
            bytes if self.manifest().is_module() => splinter_sandbox::machine_code_bytes_max(bytes),
            bytes => bytes,
        };
        (artifact.bytes().len() + loaded + profiles + (16 << 10)) as i64
    }

    pub(crate) fn function(&self, name: &str) -> Result<(u32, &Signature), Failure> {
        let Manifest { name: extension, functions, .. } = self.manifest();
        (0..).zip(functions).find(|(_, function)| function.name == name).ok_or_else(|| {
            let names: Vec<_> = functions.iter().take(32).map(|function| &*function.name).collect();
            let more = if functions.len() > names.len() { " and more" } else { "" };
            let message =
                format!("{extension} has no function {name:?}; it has {}{more}", names.join(", "));
            Failure::new(ErrorKind::NotFound, message)
        })
    }

    #[inline]
    pub(crate) fn profile(&self, function: u32, thread: usize) -> &FunctionProfile {
        &self.functions[function as usize].profiles[thread]
    }

    pub(crate) fn profiles(&self, function: u32) -> impl Iterator<Item = &FunctionProfile> + Clone {
        self.functions[function as usize].profiles.iter().map(|profile| &**profile)
    }

    /// Notes that a call went longer without yielding than the threads before `lane` allow.
    pub(crate) fn note_overrun(&self, function: u32, lane: usize, now_ns: u64) {
        let Bypass { until_ns, length_ns } = &self.functions[function as usize].bypasses[lane];
        let ended_ns = until_ns.load(Relaxed);
        let Some(since_ns) = now_ns.checked_sub(ended_ns) else { return };
        let is_repeated = ended_ns > 0 && since_ns < OVERRUNS_WITHIN_NS;
        let doubled_ns = (2 * length_ns.load(Relaxed)).clamp(BYPASS_MIN_NS, BYPASS_MAX_NS);
        length_ns.store(if is_repeated { doubled_ns } else { 0 }, Relaxed);
        until_ns.store((now_ns + length_ns.load(Relaxed)).max(1), Relaxed);
    }

    /// The slow lane to which this function's calls go directly for now.
    #[inline]
    pub(crate) fn slow_lane(&self, function: u32, now_ns: u64) -> Option<usize> {
        let bypasses = &self.functions[function as usize].bypasses;
        bypasses.iter().rposition(|bypass| now_ns < bypass.until_ns.load(Relaxed))
    }
}
