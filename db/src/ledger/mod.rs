//! What makes a call take effect once: each lasting session's ledger of answers.
//!
//! A request that could write claims its call in the ledger, commits, and leaves its answer there,
//! all under one lock. The answer is logged with the writes, and kept until the client
//! acknowledges it. A connection that resumes a session fences the earlier ones, whose calls can
//! then no longer take effect.

mod answers;
mod sessions;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use splinter_log::entry::{self, Acknowledged, Answer, Opened, Receipt, SessionName};
use splinter_store::PendingReceipt;
use splinter_wire::request::ACK_EXCEPTIONS_MAX;
use splinter_wire::{CallId, ErrorKind, Failure, Items, Version};

use self::answers::Answers;
pub(crate) use self::answers::{Kept, Outcome};
pub(crate) use self::sessions::Ledgers;
use crate::allowance::{Allowance, Share};
use crate::durable::Log;

/// With this much kept, a session's requests that could write are refused; likewise a tenant's.
const SESSION_BYTES_MAX: usize = 128 << 20;
const TENANT_BYTES_MAX: usize = 512 << 20;

/// A ledger counts against its tenant in steps of this size. Less is covered by the limit on
/// sessions.
const STEP_BYTES: usize = 64 << 10;

/// The lease number of a session that has ended.
const ENDED: u64 = u64::MAX;

/// A longer result is kept only if its call wrote.
const READ_RESULT_BYTES_MAX: usize = 64 << 10;

/// Which calls are over, by the client's last word.
#[derive(Clone, Default)]
pub(crate) struct Over {
    pub(crate) below: CallId,
    /// In rising order.
    pub(crate) except: Arc<[CallId]>,
}

impl Over {
    #[inline]
    fn covers(&self, call: CallId) -> bool {
        call < self.below && self.except.binary_search(&call).is_err()
    }

    /// What it says of the calls before the first exception beyond the usual number.
    fn shortened(&self) -> Self {
        let (except, rest) = self.except.split_at(ACK_EXCEPTIONS_MAX);
        Self { below: self.below.min(rest[0]), except: except.into() }
    }

    /// More calls are over with every word, so a late one is known by saying less.
    fn is_later_than(&self, other: &Self) -> bool {
        (self.below, other.except.len()) > (other.below, self.except.len())
    }
}

pub(crate) struct Ledger {
    name: SessionName,
    hints: CachePadded<Hints>,
    tenant_bytes: Allowance,
    state: Mutex<State>,
}

/// What spares most requests the lock.
#[derive(Default)]
struct Hints {
    /// No call from this one on is over.
    over_below: AtomicU64,
    /// No call above this one has an answer.
    highest_kept: AtomicU64,
}

#[derive(Default)]
struct State {
    /// The number of the one lease that counts. None has it once the session has ended.
    lease: u64,
    over: Over,
    /// The memory of its exceptions, if they are more than usual.
    over_share: Option<Share>,
    kept: Answers,
    bytes: usize,
    share: Option<Share>,
    is_past_budget: bool,
    /// The version of the session's last entry. Each is above the one before, whichever thread
    /// appends it, so that they are replayed in order.
    logged: Version,
    /// The log holds answers that have been forgotten here.
    owes_ack: bool,
    /// The log had no room for the session's beginning, and holds none of its answers yet.
    owes_opening: bool,
    /// Since when no connection has been seen to have it.
    idle_ns: Option<u64>,
}

/// One connection's hold on a session.
#[derive(Clone)]
pub(crate) struct Lease {
    ledger: Arc<Ledger>,
    number: u64,
}

/// Why a request is not to be served.
pub(crate) enum Duplicate {
    /// Its call has this answer.
    Answered(Kept),
    /// Nobody waits for it.
    Unwanted,
    /// Another connection has resumed the session.
    Fenced,
}

/// The right to give a call its answer.
pub(crate) struct Claim<'a> {
    ledger: &'a Ledger,
    state: MutexGuard<'a, State>,
    call: CallId,
}

impl Lease {
    pub(crate) fn key(&self) -> u64 {
        self.ledger.name.key
    }

    #[inline]
    pub(crate) fn claim(&self, call: CallId) -> Result<Claim<'_>, Duplicate> {
        let state = self.ledger.state.lock();
        if state.lease == ENDED || state.over.covers(call) {
            return Err(Duplicate::Unwanted);
        }
        if state.lease != self.number {
            return Err(Duplicate::Fenced);
        }
        let counts = |kept: &&Kept| !matches!(kept.outcome, Outcome::Forgotten(lease) if lease != self.number);
        match self.may_have_answer(call).then(|| state.kept.get(call)).flatten().filter(counts) {
            Some(kept) => Err(Duplicate::Answered(kept.clone())),
            None => Ok(Claim { ledger: &self.ledger, state, call }),
        }
    }

    #[inline]
    pub(crate) fn may_have_answer(&self, call: CallId) -> bool {
        call.0 <= self.ledger.hints.highest_kept.load(Relaxed)
    }

    /// Whether the client has said that it no longer waits for the call.
    #[inline]
    pub(crate) fn is_over(&self, call: CallId) -> bool {
        call.0 < self.ledger.hints.over_below.load(Relaxed)
            && self.ledger.state.lock().over.covers(call)
    }

    /// Forgets the answers to calls that are over, and returns how many were excepted.
    pub(crate) fn acknowledge(&self, over: &Over, log: &mut Log) -> usize {
        let (ledger, mut state) = (&self.ledger, self.ledger.state.lock());
        let is_long = over.except.len() > ACK_EXCEPTIONS_MAX;
        let take = || ledger.tenant_bytes.take(size_of_val(&*over.except), TENANT_BYTES_MAX / 2);
        let share = is_long.then(take).flatten();
        let over = if is_long && share.is_none() { &over.shortened() } else { over };
        if state.lease != self.number || !over.is_later_than(&state.over) {
            return 0;
        }
        (state.over, state.over_share) = (over.clone(), share);
        ledger.hints.over_below.store(over.below.0, Relaxed);
        let excepted = ledger.forget(&mut state, over.below, &over.except);
        if state.owes_ack {
            let except = Items(state.kept.left_below(over.below));
            let entry = Acknowledged { session: ledger.name, below: over.below, except };
            // If the log has no room, the next acknowledgement says the same and more.
            let logged = log.append_lazily(state.logged, &entry);
            drop(entry);
            if let Ok(version) = logged {
                (state.logged, state.owes_ack) = (version, false);
            }
        }
        excepted
    }
}

impl Claim<'_> {
    /// Passes if there is room for another answer.
    #[inline]
    pub(crate) fn check_budget(&mut self) -> Result<(), Failure> {
        if self.state.is_past_budget {
            self.ledger.account(&mut self.state);
        }
        if !self.state.is_past_budget {
            return Ok(());
        }
        let message = "too many answers are kept that the client has not acknowledged";
        Err(Failure::new(ErrorKind::Overloaded, message))
    }

    /// The answer to log with the call's commit.
    #[inline]
    pub(crate) fn receipt<'r>(
        &mut self,
        result: Option<&'r [u8]>,
        log: &mut Log,
    ) -> PendingReceipt<'r> {
        if self.state.owes_opening {
            self.ledger.log_opening(&mut self.state, log);
        }
        PendingReceipt {
            session: self.ledger.name.key,
            call: self.call,
            after: self.state.logged,
            result,
        }
    }

    /// What is kept of a call's result.
    #[inline]
    pub(crate) fn outcome_of(&self, result: &[u8], has_written: bool) -> Outcome {
        let is_kept = has_written || result.len() <= READ_RESULT_BYTES_MAX;
        if is_kept { Outcome::Returned(SmallVec::from_slice(result)) } else { self.forgotten() }
    }

    pub(crate) fn forgotten(&self) -> Outcome {
        Outcome::Forgotten(self.state.lease)
    }

    #[inline]
    pub(crate) fn keep(mut self, kept: Kept) {
        if kept.is_logged {
            // A beginning that came after an answer would make recovery take a part for the whole.
            (self.state.logged, self.state.owes_opening) = (kept.shown, false);
        }
        self.ledger.keep(&mut self.state, self.call, kept);
    }
}

impl Ledger {
    #[inline]
    fn keep(&self, state: &mut State, call: CallId, kept: Kept) {
        let steps = state.bytes / STEP_BYTES;
        state.bytes += kept.bytes();
        state.bytes -= state.kept.insert(call, kept).map_or(0, |earlier| earlier.bytes());
        let highest = &self.hints.highest_kept;
        highest.store(highest.load(Relaxed).max(call.0), Relaxed);
        if state.bytes / STEP_BYTES != steps {
            self.account(state);
        }
    }

    /// Forgets the answers below a call, and returns how many of them were excepted.
    fn forget(&self, state: &mut State, below: CallId, except: &[CallId]) -> usize {
        let (State { kept, bytes, owes_ack, .. }, mut excepted) = (&mut *state, 0);
        kept.retain_below(below, |call, kept| {
            let stays = except.binary_search(&call).is_ok();
            excepted += usize::from(stays);
            if !stays {
                *bytes -= kept.bytes();
                *owes_ack |= kept.is_logged;
            }
            stays
        });
        self.account(state);
        excepted
    }

    #[cold]
    fn log_opening(&self, state: &mut State, log: &mut Log) {
        let logged = log.append(state.logged, &Opened { session: self.name });
        state.owes_opening = logged.is_err();
        state.logged = logged.unwrap_or(state.logged);
    }

    /// Brings the ledger's part of its tenant's budget up to date.
    fn account(&self, state: &mut State) {
        let counted = state.bytes / STEP_BYTES * STEP_BYTES;
        state.share = None;
        state.share = (counted > 0).then(|| self.tenant_bytes.insist(counted));
        state.is_past_budget = state.bytes >= SESSION_BYTES_MAX
            || (counted > 0 && self.tenant_bytes.used() >= TENANT_BYTES_MAX);
    }

    /// Appends the entries that make this session in a snapshot.
    pub(crate) fn describe(&self, out: &mut Vec<u8>) {
        let state = self.state.lock();
        // It has ended since it was listed, and what is left of its answers is not all of them.
        if state.lease == ENDED {
            return;
        }
        entry::put(Version(0), &Opened { session: self.name }, out);
        for (call, kept) in state.kept.iter().filter(|(_, kept)| kept.is_logged) {
            let answer = match &kept.outcome {
                Outcome::Done(removed) => Answer::Done(*removed),
                Outcome::Returned(result) => Answer::Returned(result),
                Outcome::Failed(_) | Outcome::Forgotten(_) => unreachable!("those wrote nothing"),
            };
            let receipt = Receipt { session: self.name.key, call, answer };
            entry::put(Version(0), &entry::Kept { tenant: self.name.tenant, receipt }, out);
        }
    }
}
