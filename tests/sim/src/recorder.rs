//! Drives a model on some polled clients, simulated or real, and records the history.

use std::cell::Ref;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use splinter_client::{ErrorKind, Place, Placement, Polled, Report};
use splinter_txn::Clock;
use splinter_workloads::{Generator, Random, Start};

use crate::history::{Moment, ORDERED_KEYS, Operation, Outcome, Request};
use crate::models::{Kind, Model, State};
use crate::plan::ClientPlan;
use crate::violation::{Verdict, require};
use crate::workload::{ClientState, Requests, Submission, outcome_of};
use crate::{Rule, Violation};

/// Once the faults are over, every client has found its server and been woken within this time.
pub(crate) const WAKING_NS_MAX: u64 = 40 * splinter_virtual::SECOND;

struct Client {
    generator: Generator<Requests>,
    /// For the tag of each of its operations in flight, the place in the history.
    in_flight: BTreeMap<u64, usize>,
}

/// An operation that has just ended.
#[derive(Debug)]
pub struct Recorded {
    /// Its place in the history.
    pub id: usize,
    /// The placement that it was given.
    pub placement: Placement,
    /// What its client reported.
    pub report: Report,
}

/// A load generator for each client, and the history that they make together.
pub struct Recorder {
    /// What the clients have asked and been told.
    pub history: Vec<Operation>,
    /// How often the server has stopped, which every moment notes.
    pub(crate) stops: usize,
    /// How many beginnings and ends there have been.
    pub(crate) moments: usize,
    /// Where each call ended.
    places: Vec<Place>,
    workload: Requests,
    clients: Vec<Client>,
    clock: Clock,
}

impl Recorder {
    /// One with no clients, whose values are padded by this many bytes. The tenant must have
    /// [`EXTENSION`](crate::EXTENSION).
    pub fn new(kind: Kind, padding: u32, clock: Clock, random: &mut Random) -> Self {
        let workload =
            Requests { model: kind.build(random).into(), padding, last_result: None.into() };
        Self {
            history: Vec::new(),
            stops: 0,
            moments: 0,
            places: Vec::new(),
            workload,
            clients: Vec::new(),
            clock,
        }
    }

    /// Adds a client that keeps four operations in flight, and takes all placements at random.
    /// Each call yields this often after each read.
    pub fn add_client(&mut self, client: Polled, yields: RangeInclusive<u32>) -> usize {
        self.add_planned(client, ClientPlan { depth: 4, yields, ..ClientPlan::patient() })
    }

    pub(crate) fn add_planned(&mut self, client: Polled, plan: ClientPlan) -> usize {
        let generator = Generator::new(vec![client], ClientState { plan, last: None }, 0);
        self.clients.push(Client { generator, in_flight: BTreeMap::new() });
        self.clients.len() - 1
    }

    pub(crate) fn remove_last_client(&mut self) {
        self.clients.pop();
    }

    pub(crate) fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub(crate) fn polled(&mut self, client: usize) -> &mut Polled {
        self.clients[client].generator.connection()
    }

    pub(crate) fn plan_of(&self, client: usize) -> &ClientPlan {
        &self.clients[client].generator.tracker.plan
    }

    pub(crate) fn model(&self) -> Ref<'_, Box<dyn Model>> {
        self.workload.model.borrow()
    }

    fn moment(&mut self) -> Moment {
        self.moments += 1;
        Moment { order: self.moments, time_ns: self.clock.now_ns(), stops: self.stops }
    }

    /// Submits `request`, or else the model's next, and returns its place in the history.
    fn submit(&mut self, client: usize, request: Option<Request>, random: &mut Random) -> usize {
        let (id, began) = (self.history.len(), self.moment());
        let (Client { generator, in_flight }, start) =
            (&mut self.clients[client], Start::default());
        let (tag, submission) = match request {
            Some(request) => {
                let submission = Submission::of(request, &generator.tracker.plan, random);
                generator.submit(&self.workload, submission, start)
            }
            None => generator.submit_next(&self.workload, random, start),
        };
        let Submission::Request { request, .. } = submission else {
            unreachable!("it is no ballast")
        };
        in_flight.insert(tag, id);
        let (request, outcome) = (request.clone(), Outcome::Pending);
        self.history.push(Operation {
            client,
            request,
            outcome,
            began,
            ended: began,
            is_revocable: false,
        });
        id
    }

    /// Gives a client another operation if it has room, and returns its place in the history.
    pub fn feed(&mut self, client: usize, random: &mut Random) -> Option<usize> {
        let in_flight = self.clients[client].in_flight.values();
        let under_way = in_flight.filter(|&&id| !self.history[id].request.may_wait()).count();
        let has_room = under_way < self.plan_of(client).depth;
        has_room.then(|| self.submit(client, None, random))
    }

    /// Has the first client make the call that shows the whole state, if the model has one.
    pub fn survey(&mut self, random: &mut Random) {
        let survey = self.model().survey();
        if survey.is_some() {
            self.submit(0, survey, random);
        }
    }

    /// Writes a value that no model reads.
    pub(crate) fn put_ballast(&mut self, client: usize, bytes: usize) {
        let generator = &mut self.clients[client].generator;
        generator.submit(&self.workload, Submission::Ballast(bytes), Start::default());
    }

    /// Polls one client, and records the operations that have ended.
    pub fn poll(&mut self, client: usize, wait: Option<Duration>) -> Vec<Recorded> {
        let mut recorded = Vec::new();
        self.clients[client].generator.poll(wait);
        while let Some(ended) = self.clients[client].generator.next_ended(&self.workload) {
            let Submission::Request { request, placement, .. } = ended.operation else { continue };
            let id = self.clients[client].in_flight.remove(&ended.tag).expect("it was in flight");
            self.history[id].outcome = outcome_of(&request, &ended.completion);
            self.history[id].ended = self.moment();
            self.places.extend(
                matches!(request, Request::Call(..)).then_some(ended.completion.report.place),
            );
            recorded.push(Recorded { id, placement, report: ended.completion.report });
            if matches!(request, Request::Watch(_)) && ended.completion.status().is_ok() {
                self.workload.last_result.replace(Some(ended.completion));
            }
        }
        recorded
    }

    /// How many calls have ended in this place.
    pub fn calls_at(&self, place: Place) -> u64 {
        self.places.iter().filter(|it| **it == place).count() as u64
    }

    /// How many operations have yet to end, ballast included.
    pub fn in_flight(&self) -> usize {
        self.clients.iter().map(|client| client.generator.in_flight()).sum()
    }

    /// The places in the history of the operations that have yet to end, client by client.
    pub(crate) fn pending(&self) -> impl Iterator<Item = usize> {
        self.clients.iter().flat_map(|it| BTreeSet::from_iter(it.in_flight.values().copied()))
    }

    /// Those operations, each on a new line.
    pub(crate) fn list_pending(&self) -> String {
        self.pending().map(|id| format!("\n  {}", self.history[id])).collect()
    }

    /// Has the client of a pending operation take it back.
    pub(crate) fn cancel(&mut self, id: usize) {
        let Client { generator, in_flight } = &mut self.clients[self.history[id].client];
        let (tag, _) = in_flight.iter().find(|(_, other)| **other == id).expect("it is pending");
        generator.connection().cancel(*tag);
    }

    /// The requests that make the model's first state.
    pub fn set_up_requests(&self) -> Vec<Request> {
        let records = self.model().set_up();
        let order = records.iter().any(|(key, _)| ORDERED_KEYS.contains(key));
        let puts = records.into_iter().map(|(key, word)| Request::Put(key, word));
        puts.chain(order.then_some(Request::Order)).collect()
    }

    /// The request that ends all waits, if the model has one.
    pub(crate) fn closing_requests(&self) -> Vec<Request> {
        self.model().closing().into_iter().collect()
    }

    /// A get of each of the model's keys, and then a range of the whole ordered table.
    pub fn audit_requests(&self) -> Vec<Request> {
        let all = Request::Range([0, u32::MAX, 0, 0, u32::MAX]);
        self.model().keys().into_iter().map(Request::Get).chain([all]).collect()
    }

    /// Submits requests that are to stay out of the history, and returns the place of the first.
    /// Once they have ended, [`Recorder::take_aside`] takes them out.
    pub fn submit_aside(
        &mut self,
        client: usize,
        requests: Vec<Request>,
        random: &mut Random,
    ) -> usize {
        let first = self.history.len();
        requests.into_iter().for_each(|request| _ = self.submit(client, Some(request), random));
        first
    }

    /// Takes the operations from `first` on out of the history, and returns what their gets read.
    /// They must all have succeeded, and a range must agree with the gets before it.
    pub fn take_aside(&mut self, first: usize) -> Result<State, Violation> {
        let mut state = State::new();
        for operation in self.history.split_off(first) {
            self.clients[operation.client].generator.tracker.last = None;
            let failed = || Rule::Live.broken(format!("with no fault in the way, {operation}"));
            let words = operation.answer().ok_or_else(failed)?;
            match operation.request {
                Request::Get(key) => _ = state.insert(key, words.to_vec()),
                Request::Range(_) => {
                    let rows = state.range(ORDERED_KEYS).filter(|(_, words)| !words.is_empty());
                    let rows = rows.flat_map(|(key, words)| [&[*key], &words[..]].concat());
                    let rows = Vec::from_iter(rows);
                    require!(Atomic, rows == words, "gets found {rows:?}, but {operation}");
                }
                _ => {}
            }
        }
        Ok(state)
    }

    /// Checks the history against the last state. No operation may have failed but in its function.
    pub fn check(&self, state: &State) -> Result<(), Violation> {
        self.check_effects(state)?;
        for operation in &self.history {
            let is_explained = match operation.outcome {
                Outcome::Failed(kind, _) => {
                    kind == ErrorKind::Function && self.model().may_fail(&operation.request)
                }
                _ => true,
            };
            require!(Explained, is_explained, "no fault accounts for {operation}");
        }
        Ok(())
    }

    /// The same, whatever has failed.
    pub(crate) fn check_effects(&self, state: &State) -> Verdict {
        self.model().check(&self.history, state)
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Recorder")
            .field("in_flight", &self.in_flight())
            .finish_non_exhaustive()
    }
}
