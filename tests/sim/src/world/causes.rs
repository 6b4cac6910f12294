//! The check that no operation fails, or is left in doubt, without a fault to account for it.

use splinter_client::ErrorKind;

use super::World;
use crate::Count;
use crate::history::{Operation, Outcome};
use crate::violation::{Verdict, require};

impl World {
    pub(super) fn check_causes(&self) -> Verdict {
        for (id, operation) in self.recorder.history.iter().enumerate() {
            let Outcome::Failed(kind, _) = operation.outcome else { continue };
            let Operation { began, ended, .. } = *operation;
            let is_late = ended.time_ns >= self.deadlines_ns[&id];
            let met_failed_sync = self.host.tainted_until_ns >= Some(began.time_ns);
            let was_cancelled = self.cancelled.contains(&id);
            let (has_cause, count) = match kind {
                ErrorKind::Function => {
                    (self.recorder.model().may_fail(&operation.request), Count::FunctionErrors)
                }
                ErrorKind::Storage => {
                    (met_failed_sync || self.host.has_been_full, Count::StorageErrors)
                }
                ErrorKind::Timeout | ErrorKind::Unreachable => (is_late, Count::Timeouts),
                ErrorKind::Cancelled => (was_cancelled, Count::Cancellations),
                ErrorKind::OutcomeUnknown => {
                    let is_direct = is_late || was_cancelled || met_failed_sync;
                    self.tally.note_if(Count::LostSessions, !is_direct);
                    (is_direct || self.may_have_lost_session(operation), Count::UnknownOutcomes)
                }
                _ => (false, Count::Operations),
            };
            require!(Explained, has_cause, "no fault accounts for {operation}");
            self.tally.note(count);
        }
        Ok(())
    }

    /// Sessions are lost when they expire, and with a sync window at every crash. So is one whose
    /// clean stop found no room to say that it was clean.
    fn may_have_lost_session(&self, operation: &Operation) -> bool {
        let stops = &self.host.stops[..operation.ended.stops];
        let has_crashed = stops.contains(&true) || (self.host.has_been_full && !stops.is_empty());
        self.plan.has_short_sessions || (self.plan.sync_window_ms > 0 && has_crashed)
    }
}
