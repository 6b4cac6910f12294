//! A call that has been taken from its request, and is not yet a task or in a queue.

use std::cell::Cell;
use std::sync::Arc;

use splinter_placement::{Verdict, policy};
use splinter_wire::{Hints, Placement, Route};

use super::accounts::AGE_NS_MAX;
use super::thread::ThreadState;
use crate::session::Binding;
use crate::task::{Head, Inquiry};

pub(super) struct Taken {
    pub(super) binding: Arc<Binding>,
    pub(super) route: Route,
    /// The placement that its client has asked for.
    pub(super) asked: Placement,
    /// How long it has been with its client, by that client's word.
    pub(super) age_ns: u64,
    /// Its timeout, or 0 for the usual one.
    pub(super) timeout_ns: u64,
}

impl Taken {
    #[inline(always)]
    pub(super) fn new(
        binding: Arc<Binding>,
        route: Route,
        asked: Placement,
        hints: &Hints,
    ) -> Self {
        Self { binding, route, asked, age_ns: hints.age_ns, timeout_ns: hints.timeout_ns }
    }

    #[inline(always)]
    pub(super) fn client_ns(&self) -> u64 {
        self.age_ns.min(AGE_NS_MAX)
    }

    /// Makes it a call that is answered later, so an ordered connection must wait for it.
    #[inline(always)]
    pub(super) fn into_head(self, hints: &Hints, thread: &ThreadState) -> Head {
        let Self { binding, route, asked, age_ns, timeout_ns } = self;
        binding.peer.await_reply();
        let pushes_back = thread.node.tuning.pushes_back();
        let may_move = binding.why_fixed.is_none() && pushes_back;
        let placement = if may_move { asked } else { Placement::Server };
        Head {
            flow: binding.tenant().index as u32,
            route,
            placement,
            follows_algorithm_1: policy(placement).is_some_and(|it| it.follows_algorithm_1()),
            aborts: hints.aborts.min(u32::MAX.into()),
            arrived_ns: thread.now_ns,
            client_ns: age_ns,
            timeout_ns,
            expected_ns: binding.profile(thread.index).compute_ns.get(),
            held: None,
            inquiry: (hints.explain || hints.trace)
                .then(|| inquiry(&binding, asked, pushes_back, hints)),
            waiting: None,
            script: None,
            binding,
        }
    }
}

/// Why a call stays on the server, until its policy is asked.
#[cold]
pub(super) fn inquiry(
    binding: &Binding,
    asked: Placement,
    pushes_back: bool,
    hints: &Hints,
) -> Box<Inquiry> {
    let short = "it ended within its first slice, or without an await at which to move it";
    let verdict = Verdict::Stays(binding.why_unmovable(asked, pushes_back).unwrap_or(short));
    Box::new(Inquiry {
        wants_words: hints.explain,
        wants_json: hints.trace,
        wants_trace: false,
        is_dry_run: false,
        verdict: Cell::new(verdict),
        grounds: Cell::new(None),
    })
}
