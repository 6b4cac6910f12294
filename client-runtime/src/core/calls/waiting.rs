//! The stages in which a call waits for a change.

use splinter_wire::{CallId, Reply};

use crate::core::io::Io;
use crate::core::job::Job;
use crate::core::output::call_output;
use crate::core::pending::{CallStage, Invocation, Pending, Work};

use super::Calls;

impl Calls {
    /// Takes a call to a stage in which it waits for a change.
    pub(super) fn wait<T>(&mut self, pending: Box<Pending<T>>, stage: CallStage, io: &mut Io<T>) {
        self.waiting += 1;
        self.ask(pending, stage, io);
    }

    /// Takes the server's word that a call has begun to wait there.
    pub(in crate::core) fn note_waiting<T>(&mut self, id: CallId, io: &mut Io<T>) {
        let Some(mut pending) = io.operations.take(id) else { return };
        if let Work::Call(call @ Invocation { stage: CallStage::AtServer, .. }) = &mut pending.work
        {
            self.count_return(call);
            (call.stage, self.waiting) = (CallStage::WaitingAtServer, self.waiting + 1);
        }
        io.operations.keep(pending);
    }

    /// Runs a call again that has waited here. A change that woke it is no conflict.
    #[cold]
    pub(super) fn end_watch<T>(
        &mut self,
        mut pending: Box<Pending<T>>,
        job: Box<Job>,
        reply: Reply<'_>,
        io: &mut Io<T>,
    ) {
        self.waiting -= 1;
        if let Reply::Stale(_) = reply {
            self.extensions.forget(pending.route.session, &job.function.library);
        }
        self.jobs.recycle(job);
        let call = pending.call();
        match reply {
            Reply::Done(_) => {
                call.was_woken = true;
                let place = call.report.place;
                self.start_here(pending, place, io);
            }
            Reply::Conflict(_) | Reply::Stale(_) => self.retry(pending, io),
            reply => self.finish(pending, call_output(reply), io),
        }
    }
}
