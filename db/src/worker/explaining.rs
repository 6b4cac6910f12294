//! Telling a caller that has asked why its call ran where it did.

use std::cell::Cell;
use std::time::Duration;

use splinter_placement::{Costs, Verdict};
use splinter_wire::reply::Explanation;
use splinter_wire::{Hints, Placement};

use super::Worker;
use super::connection::Binding;
use super::task::Task;
use crate::node::Role;
use crate::store::highest_read;

/// The last verdict on a call whose caller has asked.
pub(super) type LastVerdict = Box<Cell<Verdict>>;

impl Worker {
    /// What holds for a call until its policy is asked.
    #[cold]
    pub(super) fn first_grounds(&self, binding: &Binding, asked: Placement) -> LastVerdict {
        let short = "it ended within its first slice, or without an await at which to move it";
        Box::new(Cell::new(Verdict::Stays(self.why_unmovable(binding, asked).unwrap_or(short))))
    }

    /// Why no policy is asked about a call, if so.
    pub(super) fn why_unmovable(
        &self,
        binding: &Binding,
        asked: Placement,
    ) -> Option<&'static str> {
        match binding.why_fixed {
            None if !self.node.tuning.pushes_back() => Some("the setting `pushback` is off"),
            None if asked == Placement::Server => Some("the client asked for that"),
            why => why,
        }
    }

    /// Says why, ahead of a call's answer or its pushback.
    #[cold]
    pub(super) fn explain(&mut self, task: &Task, last_verdict: &LastVerdict) {
        let did = match last_verdict.get() {
            Verdict::Moves(why) => format!("pushed it back because {why}"),
            Verdict::Stays(why) if self.role == Role::Worker => format!("ran it because {why}"),
            Verdict::Stays(why) => {
                format!("ran it on a slow lane, as it does not yield, and kept it because {why}")
            }
        };
        let Costs { request_ns, invocation_ns, .. } = self.costs(&task.head.binding);
        let [c, d, i] = [task.call.compute_ns(), request_ns, invocation_ns].map(|ns| match ns {
            0 => "-".into(),
            _ => format!("{:.1?}", Duration::from_nanos(ns)),
        });
        let (n, k) = (task.records(), self.node.tuning.k());
        let text = format!("the server {did}; c = {c}, n = {n}, D = {d}, I = {i}, k = {k}");
        let shown = highest_read(task.call.accesses());
        self.outlet.send(task.head.recipient(), shown, &Explanation { text: &text }, Hints::NONE);
    }
}
