//! Operations of one kind on a data set, as a workload for the load generator.

use splinter_client::{Completion, Polled, Session};
use splinter_workloads::{Random, Result, Workload};

use crate::data::{Data, Operation, Work};

/// The workload.
#[derive(Clone, Debug)]
pub struct Requests {
    /// The records.
    pub data: Data,
    /// What is done to them.
    pub work: Work,
    /// The sessions of the tenants among which the keys are dealt, if they are.
    pub sessions: Vec<Session>,
}

impl Requests {
    /// In one tenant.
    pub fn new(data: Data, work: Work) -> Self {
        Self { data, work, sessions: Vec::new() }
    }
}

impl Workload for Requests {
    type Operation = Operation;
    /// How many operations it has drawn.
    type Tracker = u64;

    #[inline]
    fn next(&self, drawn: &mut u64, random: &mut Random) -> Operation {
        *drawn += 1;
        self.data.draw(self.work, random)
    }

    #[inline]
    fn submit(&self, operation: &Operation, tag: u64, client: &mut Polled) {
        if let Some(tenant) = operation.key.checked_rem(self.sessions.len() as u64) {
            client.set_session(self.sessions[tenant as usize]);
        }
        self.data.submit(*operation, tag, client);
    }

    #[inline]
    fn check_answer(&self, _: &mut u64, operation: &Operation, end: &Completion) -> Result<()> {
        self.data.check(*operation, operation.answer_in(end)?)
    }
}
