//! One attempt at a call, which can be resumed on any thread or dropped at any moment.

use splinter_api::abi::{self, Range};
use splinter_txn::{AccessSet, Clock, KeyHasher, Observed, prefetch, thread_cpu_ns};
use splinter_wire::request::Address;
use splinter_wire::trace::Trace;
use splinter_wire::{ErrorKind, Failure, Limit, Limits};

use crate::fault::Fault;
use crate::guard::{self, Guard};
use crate::heap::Heap;
use crate::signals::UNWATCHED_NS_MAX;
use crate::state::{Attempt, CallState, ReadAtOnce, Running};
use crate::trace::Tracer;
use crate::{Library, stack};

/// A function's own message is cut to this length.
pub(crate) const MESSAGE_BYTES_MAX: usize = 16 << 10;

/// A call keeps a buffer for arguments of up to this many words for its next use.
const KEPT_ARGUMENT_WORDS: usize = 512;

/// The settings with which a thread runs calls.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The limits on every call.
    pub limits: Limits,
    /// The clock that measures compute.
    pub clock: Clock,
    /// How much CPU time a call may use without yielding before it is [`Step::Abandoned`].
    pub run_ns_max: u64,
    /// Whether the thread gives way to others on its core. Its compute is then read from its CPU
    /// clock, which costs about two microseconds at each switch.
    pub is_background: bool,
}

impl Rules {
    /// Only a client lets a call run for ever in the foreground. It sends one that is abandoned to the server.
    #[cfg(modules)]
    pub(crate) fn are_a_clients(&self) -> bool {
        !self.is_background && self.run_ns_max == u64::MAX
    }
}

/// Where [`Call::resume`] left a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It needs the records that its access set wants.
    Waiting,
    /// Its slice is used up.
    Yielded,
    /// It has an [outcome](Call::outcome), which holds only if its reads still do.
    Ended,
    /// It has called `wait`. It is to be started again when something that it has read changes.
    Watching,
    /// It ran too long without yielding or is no longer wanted, and can only be started again.
    Abandoned,
}

enum Progress {
    Unstarted,
    /// The guest's handle for its future.
    Suspended(usize),
    /// The result lies in the heap.
    Returned(Range),
    Failed(Failure),
    /// It has ended with no outcome to give, and still holds its sets and its heap.
    Concluded,
    Spent,
}

impl Progress {
    #[inline]
    fn outcome(&self) -> Option<Result<&[u8], &Failure>> {
        match self {
            // SAFETY: the result lies in the heap, which is cleared only with the progress.
            Self::Returned(result) => Some(Ok(unsafe { result.bytes() })),
            Self::Failed(failure) => Some(Err(failure)),
            _ => None,
        }
    }
}

/// An attempt at a call, with everything that it holds. It is reused from call to call.
pub struct Call {
    state: CallState,
    progress: Progress,
    /// The library that it was started for.
    library_serial: u64,
    function: u32,
    /// Kept in words, so that a function sees the same alignment wherever it runs.
    arguments: Vec<u64>,
    arguments_len: usize,
    compute_ns: u64,
    /// An estimate of the same from the thread's CPU clock, which leaves out every pause.
    cpu_ns: u64,
}

// SAFETY: the one pointer, to the result, points into the call's own heap.
unsafe impl Send for Call {}

impl Call {
    /// An empty call, to be set up by [`Call::start`].
    pub fn new(hasher: KeyHasher) -> Self {
        let state = CallState {
            accesses: AccessSet::new(hasher),
            heap: Heap::new(),
            drafts: Vec::new(),
            draft_bytes: 0,
            attempt: Attempt::default(),
            extras: None,
            has_used_seed: false,
            read_only: false,
            waits: 0,
            entries_at_wait: 0,
        };
        Self {
            state,
            progress: Progress::Spent,
            library_serial: 0,
            function: 0,
            arguments: Vec::new(),
            arguments_len: 0,
            compute_ns: 0,
            cpu_ns: 0,
        }
    }

    /// Makes this a call of function number `function`.
    #[inline]
    pub fn start(&mut self, library: &Library, function: u32, arguments: &[u8], attempt: Attempt) {
        self.library_serial = library.serial;
        self.function = function;
        self.state.read_only = library.artifact().manifest().functions[function as usize].read_only;
        self.arguments_len = arguments.len();
        self.arguments.resize(arguments.len().div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.arguments)[..arguments.len()].copy_from_slice(arguments);
        self.restart(attempt);
    }

    /// Goes on to another function of the same transaction, which sees the reads and writes so far.
    /// That one cannot wait, since those would be dropped.
    #[cold]
    pub fn start_next(
        &mut self,
        library: &Library,
        function: u32,
        arguments: &[u8],
        attempt: Attempt,
    ) {
        let accesses = self.accesses_at_rest().take();
        self.start(library, function, arguments, attempt);
        let extras = self.state.extras();
        (extras.age_us, extras.earlier_writes) = (u64::MAX, accesses.write_count());
        self.state.accesses = accesses;
    }

    /// The read and write sets of a call that has not begun or has ended. Its outcome may point into
    /// them, and so is dropped.
    pub fn accesses_at_rest(&mut self) -> &mut AccessSet {
        match self.progress {
            Progress::Suspended(_) => panic!("a function points into its sets while it runs"),
            Progress::Returned(_) => self.progress = Progress::Concluded,
            _ => {}
        }
        &mut self.state.accesses
    }

    /// Drops what this attempt has done, and begins another with the same arguments.
    #[inline]
    pub fn restart(&mut self, attempt: Attempt) {
        self.drop_attempt();
        self.state.attempt = attempt;
        (self.compute_ns, self.cpu_ns, self.state.waits, self.state.entries_at_wait) = (0, 0, 0, 0);
        self.progress = Progress::Unstarted;
    }

    /// Frees what the call holds, without running any of its code.
    #[inline]
    pub fn clear(&mut self) {
        self.drop_attempt();
        self.progress = Progress::Spent;
        self.arguments_len = 0;
        if self.arguments.capacity() > KEPT_ARGUMENT_WORDS {
            self.arguments = Vec::new();
        }
    }

    #[inline(always)]
    fn drop_attempt(&mut self) {
        // An attempt that has not begun holds nothing, unless it was given earlier reads.
        let is_untouched = matches!(self.progress, Progress::Spent | Progress::Unstarted);
        if !is_untouched || !self.state.accesses.entries().is_empty() {
            self.clear_state();
        }
        if self.state.extras.is_some() {
            self.drop_extras();
        }
    }

    #[cold]
    fn drop_extras(&mut self) {
        self.state.extras = None;
    }

    #[inline]
    fn clear_state(&mut self) {
        (self.progress, self.state.has_used_seed) = (Progress::Spent, false);
        self.state.accesses.clear();
        self.state.heap.clear();
        if std::mem::take(&mut self.state.draft_bytes) > 0 {
            self.state.drafts = Vec::new();
        }
    }

    /// Runs the function until it waits, ends, or yields after `slice_ns` of compute.
    ///
    /// `now_ns` is the time of the clock in `rules`, and is brought up to date. Passing it from
    /// one call to the next costs one clock reading for each switch.
    #[inline(always)]
    pub fn resume(
        &mut self,
        library: &Library,
        rules: &Rules,
        slice_ns: u64,
        now_ns: &mut u64,
    ) -> Step {
        self.resume_with(None, library, rules, slice_ns, now_ns)
    }

    /// The same, but it does not wait for the records that `read_at_once` gives it.
    #[inline(always)]
    pub fn resume_with(
        &mut self,
        read_at_once: Option<ReadAtOnce<'_>>,
        library: &Library,
        rules: &Rules,
        slice_ns: u64,
        now_ns: &mut u64,
    ) -> Step {
        assert_eq!(library.serial, self.library_serial, "a call keeps to one library");
        let task = match self.progress {
            Progress::Unstarted => 0,
            Progress::Suspended(task) => task,
            _ => panic!("a call that has ended was resumed"),
        };
        let cpu_ns_max = rules.limits[Limit::CpuMs] * 1_000_000;
        let cpu_left_ns = cpu_ns_max.saturating_sub(self.used_ns());
        let position = (self.function, task, Range::of(self.arguments()));
        let mut running = Running {
            state: &mut self.state,
            limits: &rules.limits,
            clock: &rules.clock,
            deadline_ns: now_ns.saturating_add(slice_ns),
            read_at_once: read_at_once.map(|read| read as _),
            unawaited: 0,
            yielded: false,
            payload: Range::of(&[]),
            #[cfg(modules)]
            module: (library, rules),
        };
        let cpu_ns = (rules.is_background && rules.clock.is_real()).then(thread_cpu_ns);
        let ran = guard::with(
            #[inline(always)]
            |guard| {
                stack::prepare(guard, rules.limits[Limit::StackBytes] as usize)
                    .map_err(Fault::from)?;
                if cpu_ns.is_some() {
                    guard.arm_yield_timer();
                }
                let run_ns_max = rules.run_ns_max.min(cpu_left_ns);
                // SAFETY: `task` is this call's own, from this library, and its heap and its
                // arguments have not changed since.
                let task = unsafe { guard.enter(library, position, &mut running, run_ns_max) }?;
                running.check_size().map(|()| task)
            },
        );
        let (yielded, payload) = (running.yielded, running.payload);
        self.charge(&rules.clock, now_ns, cpu_ns);
        let failure = match ran {
            Ok(0) => {
                self.progress = Progress::Returned(payload);
                return Step::Ended;
            }
            Ok(task) if self.used_ns() <= cpu_ns_max => {
                self.progress = Progress::Suspended(task);
                if yielded || self.state.accesses.unsettled().is_empty() {
                    return Step::Yielded;
                }
                self.state.count_wait();
                return Step::Waiting;
            }
            Err(Fault::Overran)
                if rules.run_ns_max < cpu_left_ns
                    || guard::with(Guard::watched_ns) < cpu_left_ns =>
            {
                self.drop_attempt();
                return Step::Abandoned;
            }
            Err(Fault::Waits) => {
                self.progress = Progress::Concluded;
                return Step::Watching;
            }
            Ok(_) => self.explain(library, Fault::Overran, payload, &rules.limits),
            Err(fault) => self.explain(library, fault, payload, &rules.limits),
        };
        let failure = self.with_details(failure);
        self.fail(failure);
        Step::Ended
    }

    /// The failure as a caller who may read is told it.
    #[cold]
    fn with_details(&mut self, failure: Failure) -> Failure {
        let CallState { extras: Some(extras), accesses, .. } = &mut self.state else {
            return failure;
        };
        let message = extras.blame.take().and_then(|it| it.add_details(&failure.message, accesses));
        let Some(message) = message else { return failure };
        Failure { message: message.into(), ..*extras.bare_failure.insert(failure) }
    }

    #[inline]
    fn charge(&mut self, clock: &Clock, now_ns: &mut u64, cpu_before_ns: Option<u64>) {
        let began_ns = std::mem::replace(now_ns, clock.now_ns());
        let mut elapsed_ns = now_ns.saturating_sub(began_ns);
        // Time in which the thread was not running is not the call's.
        if let Some(before_ns) = cpu_before_ns {
            elapsed_ns = elapsed_ns.min(thread_cpu_ns() - before_ns);
        } else if elapsed_ns > UNWATCHED_NS_MAX {
            elapsed_ns = elapsed_ns.min(guard::with(|guard| guard.watched_ns()) + UNWATCHED_NS_MAX);
        }
        self.compute_ns += elapsed_ns;
        let sampled_ns = guard::with(Guard::take_sampled_ns);
        let is_exact = cpu_before_ns.is_some() || !clock.is_real();
        self.cpu_ns += if is_exact { elapsed_ns } else { sampled_ns };
    }

    /// What counts against the limit on CPU time. The compute includes short pauses of the thread,
    /// and the estimate is coarse for a short call, so the lower of the two is taken.
    #[inline(always)]
    fn used_ns(&self) -> u64 {
        self.compute_ns.min(self.cpu_ns)
    }

    #[cold]
    fn explain(&self, library: &Library, fault: Fault, payload: Range, limits: &Limits) -> Failure {
        let manifest = library.artifact().manifest();
        let name = format!("{}.{}", manifest.name, manifest.functions[self.function as usize].name);
        // SAFETY: the payload lies in the call's heap, the library or the guest's stack, and no
        // guest has run since it was passed.
        let text = unsafe { payload.bytes() };
        let text = String::from_utf8_lossy(&text[..text.len().min(MESSAGE_BYTES_MAX)]);
        let limit = |limit| (ErrorKind::Limit, format!("{name}: {}", limits.refusal(limit)));
        let (kind, message) = match fault {
            Fault::Failed { status: abi::FAILED, .. } => (ErrorKind::Function, text.into()),
            Fault::Failed { status: abi::FAILED_WITH_CODE, code } => {
                return Failure { code: Some(code), ..Failure::new(ErrorKind::Function, text) };
            }
            Fault::Failed { status: abi::BAD_ARGUMENTS, .. } => {
                (ErrorKind::BadArguments, format!("{name}: {text}"))
            }
            Fault::Failed { .. } => (ErrorKind::Panic, format!("{name} panicked {text}")),
            Fault::Trapped => (ErrorKind::Panic, format!("{name} aborted")),
            #[cfg(modules)]
            Fault::Misbehaved(kind, what) => (kind, format!("{name} {what}")),
            #[cfg(modules)]
            Fault::Unavailable => (ErrorKind::Other, format!("cannot run {name}: {text}")),
            Fault::Limit(which) => limit(which),
            Fault::LongRange => (ErrorKind::Limit, format!("{name}: {}", limits.long_range())),
            Fault::Overran => limit(Limit::CpuMs),
            Fault::BadTableName => {
                let most = abi::TABLE_NAME_BYTES_MAX;
                (ErrorKind::Invalid, format!("{name}: a table's name must have 1 to {most} bytes"))
            }
            Fault::WroteThoughReadOnly => {
                (ErrorKind::Denied, format!("{name} is marked read-only, but tried to write"))
            }
            Fault::WaitedAfterWrite => {
                (ErrorKind::Invalid, format!("{name}: {}", abi::WAIT_AFTER_WRITE))
            }
            Fault::Waits => unreachable!("it is no failure"),
            Fault::System(error) => {
                (ErrorKind::Other, format!("no stack to run {name} on: {error}"))
            }
            Fault::BrokeAbi => (ErrorKind::Other, format!("{name} broke the function ABI")),
        };
        Failure::new(kind, message)
    }

    /// Starts to load what the next `resume` touches first. A batch of calls is larger than the
    /// first-level cache, and these loads would otherwise wait for one another.
    #[inline(always)]
    pub fn warm(&self) {
        if let Progress::Suspended(task) = self.progress {
            prefetch(task as *const u8);
            prefetch((task + 64) as *const u8);
        }
        self.state.accesses.warm();
    }

    /// The encoded result or the failure, once the call has [ended](Step::Ended).
    #[inline]
    pub fn outcome(&self) -> Option<Result<&[u8], &Failure>> {
        self.progress.outcome()
    }

    /// Its encoded arguments.
    #[inline]
    pub fn arguments(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.arguments)[..self.arguments_len]
    }

    /// This attempt's time and seed.
    pub fn attempt(&self) -> Attempt {
        self.state.attempt
    }

    /// Tells an attempt that has not begun how old its call is. A wait for no longer returns at once.
    pub fn set_age_us(&mut self, age_us: u64) {
        self.state.extras().age_us = age_us;
    }

    /// The age up to which its call waits, if it is [watching](Step::Watching).
    pub fn longest_us(&self) -> Option<u64> {
        self.state.extras.as_ref()?.longest_us
    }

    /// When its function has asked to be run again, in microseconds since the Unix epoch.
    pub fn wake_at_us(&self) -> Option<u64> {
        self.state.extras.as_ref()?.wake_at_us
    }

    /// Whether another attempt with the same arguments, records and time may do something else.
    pub fn has_used_seed(&self) -> bool {
        self.state.has_used_seed
    }

    /// Has an attempt that has not begun record what it does.
    pub fn begin_trace(&mut self, now_ns: u64) {
        self.state.extras().tracer = Some(Tracer::new(now_ns));
    }

    /// That record, once.
    pub fn take_trace(&mut self, clock: &Clock) -> Option<Trace> {
        let CallState { extras, accesses, attempt, .. } = &mut self.state;
        let trace = extras.as_mut()?.tracer.take()?.finish(accesses, attempt.now_us, clock);
        Some(Trace { compute_ns: self.compute_ns, ..trace })
    }

    /// c: the time that this attempt has spent in the function's code.
    #[inline]
    pub fn compute_ns(&self) -> u64 {
        self.compute_ns
    }

    /// Its CPU time, which is sampled and so is 0 for most short calls.
    pub fn cpu_ns(&self) -> u64 {
        self.cpu_ns
    }

    /// How often this attempt has awaited records. On a client each wait is one request.
    pub fn waits(&self) -> u64 {
        self.state.waits
    }

    /// Roughly how much memory it keeps alive.
    pub fn bytes(&self) -> usize {
        let CallState { accesses, heap, draft_bytes, .. } = &self.state;
        self.arguments_len + accesses.bytes() + heap.bytes() + draft_bytes
    }

    /// Its read and write sets.
    #[inline]
    pub fn accesses(&self) -> &AccessSet {
        &self.state.accesses
    }

    /// Records what the read of entry number `entry` found.
    #[inline(always)]
    pub fn observe(&mut self, entry: usize, observed: Observed) {
        self.state.accesses.observe(entry, observed);
    }

    /// The same for a read that may be of a range, whose page then comes as a held record.
    #[inline]
    pub fn observe_any(&mut self, entry: usize, observed: Observed) {
        match (self.state.accesses.entries()[entry].is_range(), observed) {
            (true, Observed::Held(answer)) => self.state.accesses.observe_range(entry, answer),
            (true, _) => {}
            (false, observed) => self.observe(entry, observed),
        }
    }

    /// Records a read that the server made before it pushed the call back.
    pub fn observe_earlier(&mut self, address: Address<'_>, observed: Observed) {
        let entry = self.state.accesses.touch_at(address);
        self.observe_any(entry, observed);
    }

    /// Ends it with a failure, such as that of a read which the store refuses.
    pub fn fail(&mut self, failure: Failure) {
        self.state.accesses.drop_writes();
        self.progress = Progress::Failed(failure);
    }

    /// See [`AccessSet::hold`].
    pub fn hold(&mut self) {
        self.state.accesses.hold();
    }

    /// The read and write sets of a call that has ended, and its outcome for a caller who may read or
    /// one who may not. Until then the function points into the sets.
    #[inline]
    pub fn to_commit(&mut self, may_read: bool) -> (&mut AccessSet, Result<&[u8], &Failure>) {
        let outcome = self.progress.outcome().expect("only a call that has ended commits");
        let CallState { accesses, extras, .. } = &mut self.state;
        let bare = || extras.as_ref()?.bare_failure.as_ref().filter(|_| !may_read);
        (accesses, outcome.map_err(|failure| bare().unwrap_or(failure)))
    }
}
