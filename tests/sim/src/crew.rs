//! A workload on some polled clients, simulated or real, with the history that they make.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use splinter_client::{ErrorKind, Place, Polled};
use splinter_txn::Clock;

use crate::clients::{Client, outcome_of};
use crate::history::{Moment, Operation, Outcome, Request};
use crate::plan::ClientPlan;
use crate::violation::{Verdict, require};
use crate::workloads::{Kind, State, Workload};
use crate::{Rule, Violation};

const DEPTH: usize = 4;
const PADDING: u32 = 100;

/// Clients that outwait every fault, and take all placements at random.
pub struct Crew {
    /// What they have asked and been told.
    pub history: Vec<Operation>,
    /// How many of their calls ended on the server, on a client, and after a pushback.
    pub places: [u64; 3],
    workload: Box<dyn Workload>,
    pub(crate) clients: Vec<Client>,
    random: SmallRng,
    clock: Clock,
    order: usize,
}

impl Crew {
    /// Each call yields this often after each read. The tenant must have [`EXTENSION`](crate::EXTENSION).
    pub fn new(
        kind: Kind,
        clients: Vec<Polled>,
        yields: RangeInclusive<u32>,
        clock: Clock,
        seed: u64,
    ) -> Self {
        let (mut random, plan) = (
            SmallRng::seed_from_u64(seed),
            ClientPlan { depth: DEPTH, yields, ..ClientPlan::patient() },
        );
        let clients =
            clients.into_iter().map(|polled| Client::over(plan.clone(), polled)).collect();
        let workload = kind.build(&mut random);
        Self { history: Vec::new(), places: [0; 3], workload, clients, random, clock, order: 0 }
    }

    fn moment(&mut self) -> Moment {
        self.order += 1;
        Moment { order: self.order, time_ns: self.clock.now_ns(), stops: 0 }
    }

    fn submit(&mut self, client: usize, request: Request) {
        let began = self.moment();
        self.clients[client].submit(self.history.len(), &request, PADDING, &mut self.random);
        let outcome = Outcome::Pending;
        self.history.push(Operation {
            client,
            request,
            outcome,
            began,
            ended: began,
            is_revocable: false,
        });
    }

    /// Gives each client that has room another operation.
    pub fn feed(&mut self) {
        for number in 0..self.clients.len() {
            let client = &mut self.clients[number];
            if client.in_flight.len() < client.plan.depth {
                let request = self
                    .workload
                    .next(client.last.take().map(|id| &self.history[id]), &mut self.random);
                self.submit(number, request);
            }
        }
    }

    /// Submits a call that shows the whole state, if the workload has one.
    pub fn survey(&mut self) {
        self.workload.survey().into_iter().for_each(|request| self.submit(0, request));
    }

    /// Polls one client.
    pub fn poll(&mut self, client: usize, wait: Duration) {
        self.clients[client].polled.poll(Some(wait));
        while let Some(completion) = self.clients[client].polled.next_completion() {
            let (id, ended) = (completion.tag as usize, self.moment());
            assert!(self.clients[client].in_flight.remove(&id), "operation {id} ended twice");
            self.clients[client].last = Some(id);
            let operation = &mut self.history[id];
            (operation.outcome, operation.ended) =
                (outcome_of(&operation.request, &completion), ended);
            self.places[match completion.report.place {
                Place::Client => 1,
                Place::PushedBack => 2,
                _ => 0,
            }] += u64::from(matches!(operation.request, Request::Call(..)));
        }
    }

    /// How many operations have yet to end.
    pub fn in_flight(&self) -> usize {
        self.clients.iter().map(|client| client.in_flight.len()).sum()
    }

    /// Submits the puts that make the first state. [`Crew::take_aside`] takes their answers.
    pub fn begin_set_up(&mut self) -> usize {
        self.submit_aside(
            self.workload.set_up().into_iter().map(|(key, word)| Request::Put(key, word)),
        )
    }

    /// Submits a get of each of the workload's keys, likewise.
    pub fn begin_audit(&mut self) -> usize {
        self.submit_aside(self.workload.keys().into_iter().map(Request::Get))
    }

    fn submit_aside(&mut self, requests: impl Iterator<Item = Request>) -> usize {
        let first = self.history.len();
        requests.for_each(|request| self.submit(0, request));
        first
    }

    /// Takes the operations from `first` on out of the history. They must all have been answered.
    pub fn take_aside(&mut self, first: usize) -> Result<State, Violation> {
        self.clients[0].last = None;
        let answer = |operation: Operation| match (&operation.request, operation.answer()) {
            (Request::Get(key) | Request::Put(key, _), Some(words)) => Ok((*key, words.to_vec())),
            _ => Err(Rule::Live.broken(format!("with no fault in the way, {operation}"))),
        };
        self.history.split_off(first).into_iter().map(answer).collect()
    }

    /// Checks the history against the last state. No operation may have failed but in its function.
    pub fn check(&self, state: &State) -> Result<(), Violation> {
        self.check_effects(state)?;
        for operation in &self.history {
            let is_explained = match operation.outcome {
                Outcome::Failed(kind, _) => {
                    kind == ErrorKind::Function && self.workload.may_fail(&operation.request)
                }
                _ => true,
            };
            require!(Explained, is_explained, "no fault accounts for {operation}");
        }
        Ok(())
    }

    pub(crate) fn check_effects(&self, state: &State) -> Verdict {
        self.workload.check(&self.history, state)
    }
}

impl std::fmt::Debug for Crew {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Crew").field("in_flight", &self.in_flight()).finish_non_exhaustive()
    }
}
