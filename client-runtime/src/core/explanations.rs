//! Why calls ran where they did, while somebody wants to know: in words for every call, or as data
//! for single ones.

use std::collections::HashMap;

use splinter_wire::control::{Decision, Placed};
use splinter_wire::trace::Trace;
use splinter_wire::{CallId, FOREIGN_CODE};

const STEPS_MAX: usize = 64;

#[derive(Default)]
pub(crate) struct Explanations {
    steps: Option<Vec<String>>,
    traces: Option<Box<Traces>>,
    /// What the last call that was asked for it did.
    pub(crate) last_trace: Option<Trace>,
}

#[derive(Default)]
struct Traces {
    /// The key under which the next call is traced.
    next_key: Option<u64>,
    calls: HashMap<u64, CallId>,
    decisions: HashMap<CallId, Option<Decision>>,
}

impl Explanations {
    pub(crate) fn begin(&mut self) {
        self.steps = Some(Vec::new());
    }

    /// The steps since it began.
    pub(crate) fn end(&mut self) -> Vec<String> {
        self.steps.take().unwrap_or_default()
    }

    #[inline]
    pub(super) fn are_wanted(&self) -> bool {
        self.steps.is_some()
    }

    #[inline]
    pub(super) fn add(&mut self, step: &str) {
        if let Some(steps) = self.steps.as_mut().filter(|steps| steps.len() < STEPS_MAX) {
            steps.push(step.into());
        }
    }

    /// Has the next call traced under a key, or with none has it not traced after all.
    pub(crate) fn trace_next(&mut self, key: Option<u64>) {
        self.traces.get_or_insert_default().next_key = key;
    }

    /// Ends a call's trace, and returns the last decision about it.
    pub(crate) fn take_decision(&mut self, key: u64) -> Option<Decision> {
        let traces = self.traces.as_mut()?;
        traces.decisions.remove(&traces.calls.remove(&key)?)?
    }

    #[inline]
    pub(super) fn note_submitted(&mut self, call: CallId) {
        if let Some(traces) = &mut self.traces
            && let Some(key) = traces.next_key.take()
        {
            traces.calls.insert(key, call);
            traces.decisions.insert(call, None);
        }
    }

    /// The place for a call's decision, if it is traced.
    #[inline]
    pub(super) fn trace_of(&mut self, call: CallId) -> Option<&mut Option<Decision>> {
        self.traces.as_mut()?.decisions.get_mut(&call)
    }

    /// Notes that a call goes to the server because no code can run here, perhaps for a `mismatch` of targets.
    #[inline]
    pub(super) fn note_no_code(&mut self, mismatch: Option<&str>) {
        if self.are_wanted() {
            let why = mismatch.unwrap_or("it has no code and may fetch none");
            self.add(&format!("the client asked for the server, since {why}"));
        }
    }

    /// Takes what the server says about a call. It names no targets, so a `mismatch` is put in.
    #[cold]
    pub(super) fn note_told(&mut self, call: CallId, text: &str, mismatch: Option<&str>) {
        let exact = |text: &str| text.replace(FOREIGN_CODE, mismatch.unwrap_or(FOREIGN_CODE));
        let Some(decision) = self.trace_of(call) else { return self.add(&exact(text)) };
        *decision = serde_json::from_str(text)
            .ok()
            .map(|it: Decision| Decision { reason: exact(&it.reason), ..it });
    }

    /// Notes that this client starts a call, and the queues S and C that it has compared, if any.
    #[inline]
    pub(super) fn note_started(&mut self, call: CallId, why: &str, queues_ns: [Option<u64>; 2]) {
        if self.are_wanted() {
            self.add(&format!("the client started it because {why}"));
        }
        if let Some(decision) = self.trace_of(call) {
            let ([server_queue_ns, client_queue_ns], verdict) =
                (queues_ns, Placed::StartedOnClient);
            let said = Decision { verdict, reason: why.into(), ..Decision::default() };
            *decision = Some(Decision { server_queue_ns, client_queue_ns, ..said });
        }
    }

    /// Notes what a call that has ended on this client took.
    #[inline]
    pub(super) fn note_ended(&mut self, call: CallId, ran: &splinter_sandbox::Call) {
        if let Some(Some(decision)) = self.trace_of(call) {
            decision.client_c_ns = Some(ran.compute_ns());
            decision.c_ns.get_or_insert(ran.compute_ns());
            decision
                .n
                .get_or_insert((ran.accesses().read_count() + ran.accesses().write_count()) as u64);
        }
    }
}
