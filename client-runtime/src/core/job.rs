//! Attempts that run on this client: their queue, and the backlog that they add up to.

use std::collections::VecDeque;

use smallvec::SmallVec;
use splinter_sandbox::{Attempt, Call, Rules, Step};
use splinter_txn::{KeyHasher, Record};
use splinter_wire::{CallId, Hints, HistoryId};

use super::code::Function;
use super::pace::Pace;
use super::rest::Rest;

/// A job that yields goes back to the front of the queue for this long. Finishing one call at a time keeps latency and
/// conflicts low, and taking turns after that keeps an endless call from blocking the rest.
const TURN_NS: u64 = 2_000_000;

/// For each begun job that ends, this many may start early. More than one lets a queue catch up.
const EARLY_STARTS: u8 = 2;

/// With this many begun jobs, the client has enough to do while others fetch.
const FEW_BEGUN: usize = 32;

const SPARE_CALLS_MAX: usize = 256;

/// One attempt at a call.
pub(crate) struct Job {
    pub(super) id: CallId,
    pub(super) function: Function,
    pub(super) history: HistoryId,
    pub(super) call: Box<Call>,
    /// The entries of the access set that the last fetch asked for, each with the copy that
    /// the client had of it.
    pub(super) asked: SmallVec<[(usize, Option<Record>); 2]>,
    /// A weighted count of the fetches in a row that withheld a value of which there is no copy.
    pub(super) lacks: u8,
    expected_ns: u64,
    /// Its part of the backlog.
    counted_ns: u64,
    /// Its compute when it last came back from a driver.
    paced_ns: u64,
    turn_ends_ns: u64,
}

/// How busy this client is.
#[derive(Clone, Copy)]
pub(super) struct ClientLoad {
    /// How long it needs for its jobs.
    pub(super) backlog_ns: u64,
    /// How long one job takes it, in percent of the compute.
    pub(super) slowness_percent: u32,
    /// From 0, with time to spare, to 1.
    pub(super) pressure: f64,
}

impl Job {
    /// Runs the function for up to `slice_ns`.
    pub(crate) fn run(&mut self, rules: &Rules, slice_ns: u64, now_ns: &mut u64) -> Step {
        self.call.resume(&self.function.library, rules, slice_ns, now_ns)
    }

    /// Tells the server what the attempt has cost, how it ended, and how long its caller has waited.
    pub(super) fn spent(&self, age_ns: u64, was_woken: bool) -> Hints {
        let has_failed = matches!(self.call.outcome(), Some(Err(_)));
        // The time that it has waited for a change is no part of its latency.
        let age_ns = if was_woken { 0 } else { age_ns };
        Hints { compute_ns: self.call.compute_ns(), age_ns, has_failed, was_woken, ..Hints::NONE }
    }
}

pub(super) struct Jobs {
    /// The jobs that have records, which are growing old.
    begun: VecDeque<Box<Job>>,
    /// The others, and those that have used up a turn.
    waiting: VecDeque<Box<Job>>,
    /// How many of those may now go ahead of the begun ones; see [`Jobs::next`].
    early_starts: u8,
    #[expect(clippy::vec_box, reason = "a call moves between this list and a job")]
    spare: Vec<Box<Call>>,
    hasher: KeyHasher,
    /// The compute that all jobs are expected to need still.
    backlog_ns: u64,
    /// The wrapping sum of the compute hints of all pushbacks.
    received_ns: u64,
    reported: [u64; 4],
    reports: u64,
    /// The jobs that are with a driver.
    running: usize,
    pace: Pace,
    pub(super) rest: Rest,
}

impl Jobs {
    pub(super) fn new(hasher: KeyHasher) -> Self {
        Self {
            begun: VecDeque::new(),
            waiting: VecDeque::new(),
            early_starts: 0,
            spare: Vec::new(),
            hasher,
            backlog_ns: 0,
            received_ns: 0,
            reported: [0; 4],
            reports: 0,
            running: 0,
            pace: Pace::default(),
            rest: Rest::NEVER,
        }
    }

    pub(super) fn start(
        &mut self,
        id: CallId,
        function: Function,
        arguments: &[u8],
        attempt: Attempt,
        history: HistoryId,
    ) -> Box<Job> {
        let mut call = self.spare.pop().unwrap_or_else(|| Box::new(Call::new(self.hasher.clone())));
        call.start(&function.library, function.number, arguments, attempt);
        let usual_ns = function.usual_ns();
        let mut job = Box::new(Job {
            id,
            function,
            history,
            call,
            asked: SmallVec::new(),
            lacks: 0,
            expected_ns: 0,
            counted_ns: 0,
            paced_ns: 0,
            turn_ends_ns: TURN_NS,
        });
        self.expect(&mut job, usual_ns);
        job
    }

    /// Sets how much compute a job is expected to take in all.
    pub(super) fn expect(&mut self, job: &mut Job, expected_ns: u64) {
        // No call may compute for an hour, and a bound keeps the sum from overflowing.
        job.expected_ns = expected_ns.min(1 << 42);
        self.count(job, job.expected_ns);
    }

    /// Brings the backlog up to date with a slice that a job has run.
    pub(super) fn account(&mut self, job: &mut Job, step: Step, now_ns: u64) {
        let spent_ns = job.call.compute_ns();
        self.running -= 1;
        let is_busy = step == Step::Yielded || self.running > 0 || self.has_ready();
        self.pace.count(now_ns, spent_ns - std::mem::replace(&mut job.paced_ns, spent_ns), is_busy);
        if matches!(step, Step::Ended | Step::Watching) {
            self.early_starts = if job.call.waits() > 0 { EARLY_STARTS } else { 0 };
            job.function.record(spent_ns);
            return self.count(job, 0);
        }
        // A call that is overdue is taken to be half done.
        self.count(job, job.expected_ns.checked_sub(spent_ns).unwrap_or(spent_ns));
    }

    fn count(&mut self, job: &mut Job, left_ns: u64) {
        self.backlog_ns = self.backlog_ns - job.counted_ns + left_ns;
        job.counted_ns = left_ns;
    }

    /// A new connection has been told nothing, and has pushed nothing back.
    pub(super) fn forget_reports(&mut self) {
        (self.received_ns, self.reported) = (0, [0; 4]);
    }

    pub(super) fn count_pushback(&mut self, compute_ns: u64) {
        self.received_ns = self.received_ns.wrapping_add(compute_ns);
    }

    #[inline]
    pub(super) fn load(&self, threads: usize, now_ns: u64) -> ClientLoad {
        let percent = self.pace.percent(now_ns).unwrap_or(100 / threads.clamp(1, 100) as u32);
        let backlog_ns = self.backlog_ns.saturating_mul(percent.into()) / 100;
        ClientLoad {
            backlog_ns,
            slowness_percent: percent.max(100),
            pressure: self.rest.pressure(),
        }
    }

    /// The pushbacks that the backlog includes, unless the server knows all this already.
    pub(super) fn news(&mut self, load: ClientLoad, round_trip_ns: u64) -> Option<u64> {
        let now = [load.backlog_ns, load.slowness_percent.into(), self.received_ns, round_trip_ns];
        (std::mem::replace(&mut self.reported, now) != now).then_some(self.received_ns)
    }

    pub(super) fn next_report(&mut self) -> CallId {
        self.reports += 1;
        CallId(self.reports)
    }

    pub(super) fn push_new(&mut self, job: Box<Job>, now_ns: u64) {
        self.pace.begin(now_ns);
        self.waiting.push_back(job);
    }

    /// Queues a job whose reads are growing old, ahead of those that have not begun.
    pub(super) fn push_begun(&mut self, job: Box<Job>, now_ns: u64) {
        self.pace.begin(now_ns);
        match self.begun.len() < FEW_BEGUN {
            true => self.begun.push_back(job),
            // It is still in the cache. No job starts early meanwhile, so the others get their turn.
            false => self.begun.push_front(job),
        }
    }

    pub(super) fn push_yielded(&mut self, mut job: Box<Job>) {
        if job.call.compute_ns() < job.turn_ends_ns {
            self.early_starts = 0;
            return self.begun.push_front(job);
        }
        job.turn_ends_ns = job.call.compute_ns() + TURN_NS;
        self.waiting.push_back(job);
    }

    /// Begun jobs go first, except that new ones start early while they outnumber a few begun ones.
    /// Otherwise all new jobs would start together once the last begun one had ended, and the client
    /// would idle while they all waited for their records.
    fn next(&mut self) -> Option<Box<Job>> {
        let is_new = |job: &mut Box<Job>| {
            job.call.compute_ns() == 0 && job.call.accesses().read_count() == 0
        };
        if self.early_starts > 0 && self.begun.len() < self.waiting.len().min(FEW_BEGUN) {
            self.early_starts -= 1;
            if let Some(job) = self.waiting.pop_front_if(is_new) {
                return Some(job);
            }
        }
        self.begun.pop_front().or_else(|| self.waiting.pop_front())
    }

    /// The next job that somebody still waits for, which must come back to [`Jobs::account`].
    pub(super) fn pop(&mut self, is_wanted: impl Fn(&Job) -> bool) -> Option<Box<Job>> {
        while let Some(job) = self.next() {
            if is_wanted(&job) {
                self.running += 1;
                return Some(job);
            }
            self.recycle(job);
        }
        if self.running == 0 {
            self.pace.end();
        }
        None
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        self.backlog_ns > 0
    }

    pub(super) fn has_ready(&self) -> bool {
        !(self.begun.is_empty() && self.waiting.is_empty())
    }

    pub(super) fn recycle(&mut self, mut job: Box<Job>) {
        self.count(&mut job, 0);
        if self.spare.len() < SPARE_CALLS_MAX {
            job.call.clear();
            self.spare.push(job.call);
        }
    }
}
