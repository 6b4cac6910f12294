//! A model's requests, as a workload for the load generator.

use std::cell::RefCell;

use rand::RngExt;
use splinter_client::{Completion, Placement, Polled, Selection};
use splinter_workloads::{Random, Result, Workload};

use crate::history::{ORDERED_KEYS, Outcome, Request};
use crate::models::Model;
use crate::plan::{ClientPlan, pick};

const ORDERED: &str = "ordered";

fn table_of(key: &u32) -> &'static str {
    if ORDERED_KEYS.contains(key) { ORDERED } else { "t" }
}

/// It checks no single answer, since the model checks the whole history afterwards.
pub(crate) struct Requests {
    pub(crate) model: RefCell<Box<dyn Model>>,
    /// The bytes by which each value is padded.
    pub(crate) padding: u32,
    /// The last result that a subscriber has had, which the next begins from.
    pub(crate) last_result: RefCell<Option<Completion>>,
}

/// What a client sends.
pub(crate) enum Submission {
    /// A call runs with this placement, and yields this often after each read.
    Request { request: Request, placement: Placement, yields: u32 },
    /// A put of this many bytes that no model reads. It stays out of the history.
    Ballast(usize),
}

/// What a client's next request depends on.
pub(crate) struct ClientState {
    pub(crate) plan: ClientPlan,
    /// The request that ended last, until another has followed it.
    pub(crate) last: Option<Request>,
}

impl Submission {
    /// Chooses how a client makes a request.
    pub(crate) fn of(request: Request, plan: &ClientPlan, random: &mut Random) -> Self {
        let (yields, placement) = match request {
            Request::Call(..) => {
                (random.random_range(plan.yields.clone()), pick(random, &plan.placements))
            }
            _ => (0, Placement::Server),
        };
        Self::Request { request, placement, yields }
    }
}

impl Workload for Requests {
    type Operation = Submission;
    type Tracker = ClientState;

    fn next(
        &self,
        ClientState { plan, last }: &mut ClientState,
        random: &mut Random,
    ) -> Submission {
        let mut request = self.model.borrow_mut().next(last.take().as_ref(), random);
        if let (Request::Watch(seen), Some(last)) = (&mut request, &*self.last_result.borrow()) {
            *seen = last.result().expect("only results are kept");
        }
        Submission::of(request, plan, random)
    }

    fn submit(&self, submission: &Submission, tag: u64, client: &mut Polled) {
        let (request, placement, yields) = match submission {
            Submission::Request { request, placement, yields } => (request, placement, yields),
            Submission::Ballast(bytes) => {
                return client.put(tag, "ballast", "only", vec![1; *bytes]);
            }
        };
        match request {
            Request::Call(function, words) => {
                client.set_placement(*placement);
                client.invoke(tag, &format!("sim.{function}"), ((yields, self.padding), words));
            }
            Request::Get(key) => client.get(tag, table_of(key), key),
            Request::Put(key, word) => {
                let mut value = [1, *word].map(u32::to_le_bytes).concat();
                value.resize(value.len() + self.padding as usize, 0);
                client.put(tag, table_of(key), key, value);
            }
            Request::Delete(key) => client.delete(tag, table_of(key), key),
            &Request::Range([low, high, is_reversed, skip, limit]) => {
                let rows = Selection::ALL.from(low).before(high);
                let rows = rows.skip(skip as usize).limit(limit as usize);
                client.range(tag, ORDERED, &if is_reversed != 0 { rows.rev() } else { rows });
            }
            Request::Watch(_) => {
                let last = self.last_result.borrow();
                client.next_result(tag, "sim.progress", ((2, 0),), last.as_ref());
            }
            Request::Order => client.order_table(tag, ORDERED),
        }
    }

    fn check_answer(
        &self,
        client: &mut ClientState,
        submission: &Submission,
        _: &Completion,
    ) -> Result<()> {
        if let Submission::Request { request, .. } = submission {
            client.last = Some(request.clone());
        }
        Ok(())
    }
}

/// What a completion says of its request.
pub(crate) fn outcome_of(request: &Request, completion: &Completion) -> Outcome {
    let words = match request {
        Request::Call(..) | Request::Watch(_) => completion.result(),
        Request::Get(_) => completion.value().map(|value| words_in(value.unwrap_or_default())),
        Request::Range(_) => completion.rows().map(|rows| rows.flat_map(words_of_row).collect()),
        Request::Put(..) | Request::Delete(_) | Request::Order => {
            completion.status().map(|()| Vec::new())
        }
    };
    words.map_or_else(|error| Outcome::Failed(error.kind(), error.to_string()), Outcome::Answered)
}

fn words_of_row((key, value): (&[u8], &[u8])) -> Vec<u32> {
    let key = u32::from_be_bytes(key.try_into().expect("a key is one word"));
    [vec![key], words_in(value)].concat()
}

fn words_in(value: &[u8]) -> Vec<u32> {
    let mut words = value.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let count = words.next().unwrap_or(0);
    words.take(count as usize).collect()
}
