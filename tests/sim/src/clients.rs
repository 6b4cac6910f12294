//! A real client, speaking in the workloads' keys and words.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use splinter_client::{Completion, Placement, Polled};
use splinter_net::Link;
use splinter_net::datagram::Datagrams;
use splinter_net::memory::MemoryCarrier;
use splinter_txn::Clock;

use crate::datagrams::Path;
use crate::history::{Outcome, Request};
use crate::network::Network;
use crate::plan::{ClientPlan, pick};
use crate::tap::{Forger, Sent, Tap};
use crate::{Count, EXTENSION, Planted, Tally};

const TABLE: &str = "t";

pub(crate) const BALLAST_TAG: u64 = u64::MAX;

/// What a client has been seen to do with the datagram channel.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passage {
    NeverOpen,
    Open,
    Lost,
    FallenBack,
}

pub(crate) struct Client {
    pub(crate) plan: ClientPlan,
    pub(crate) polled: Polled,
    /// Its operations that have not ended, by their places in the history.
    pub(crate) in_flight: BTreeSet<usize>,
    /// Its calls that were placed by `auto`.
    pub(crate) adaptive: BTreeSet<usize>,
    /// The one that ended last, until another has followed it.
    pub(crate) last: Option<usize>,
    /// A polled client reads its clock once between polls, and timeouts count from that reading.
    pub(crate) reading_ns: Option<u64>,
    passage: Passage,
}

impl Client {
    /// Begins to connect to a server that is listening.
    pub(crate) fn connect(
        plan: ClientPlan,
        planted: Option<Planted>,
        (network, clock, tally): (Network, Clock, Tally),
        path: Option<&Path>,
        seed: u64,
    ) -> Self {
        let (sent, mut links) = (Sent::default(), 0);
        let eavesdropper = path.map(|path| path.eavesdropper.clone());
        let dial = move || {
            links += 1;
            let mut link = network.dial()?;
            if let Some(planted) = planted {
                link = Box::new(Forger::new(link, planted, links));
            }
            Ok(Box::new(Tap::new(link, eavesdropper.clone(), sent.clone(), tally.clone()))
                as Box<dyn Link>)
        };
        let timeout = Duration::from_nanos(plan.timeout_ns);
        let mut builder = splinter_client::Builder::default().compute_threads(1).timeout(timeout);
        if plan.embeds_code {
            builder = builder.embed(EXTENSION);
        }
        if let Some(path) = path {
            builder = builder.datagrams(Datagrams::over(path.clone()));
        }
        let polled = builder.polled_dialing(dial, Box::new(MemoryCarrier::default()), clock, seed);
        Self::over(plan, polled.expect("the server is listening"))
    }

    pub(crate) fn over(plan: ClientPlan, polled: Polled) -> Self {
        Self {
            plan,
            polled,
            in_flight: BTreeSet::new(),
            adaptive: BTreeSet::new(),
            last: None,
            reading_ns: None,
            passage: Passage::NeverOpen,
        }
    }

    /// Counts what a step has done to its channel, and tells whether it has just fallen back to TCP.
    pub(crate) fn watch_channel(&mut self, is_answered_without_path: bool, tally: &Tally) -> bool {
        let before = self.passage;
        self.passage = match before {
            _ if self.polled.transport() != "tcp" => Passage::Open,
            Passage::Open => Passage::Lost,
            Passage::Lost if is_answered_without_path => Passage::FallenBack,
            _ => before,
        };
        let has_become = |passage| self.passage == passage && before != passage;
        tally.note_if(Count::ChannelsOpened, has_become(Passage::Open));
        tally.note_if(Count::Fallbacks, has_become(Passage::FallenBack));
        tally.note_if(Count::Comebacks, has_become(Passage::Open) && before == Passage::FallenBack);
        has_become(Passage::FallenBack)
    }

    /// Writes a value that no workload reads, and that nobody waits for.
    pub(crate) fn put_ballast(&mut self, bytes: usize) {
        self.polled.put(BALLAST_TAG, "ballast", "only", vec![1; bytes]);
    }

    pub(crate) fn submit(
        &mut self,
        id: usize,
        request: &Request,
        padding: u32,
        random: &mut SmallRng,
    ) {
        let tag = id as u64;
        self.in_flight.insert(id);
        match request {
            Request::Call(function, words) => {
                let yields: u32 = random.random_range(self.plan.yields.clone());
                let placement = pick(random, &self.plan.placements);
                self.adaptive.extend((placement == Placement::Auto).then_some(id));
                self.polled.set_placement(placement);
                self.polled.invoke(tag, &format!("sim.{function}"), ((yields, padding), words));
            }
            Request::Get(key) => self.polled.get(tag, TABLE, key),
            Request::Put(key, word) => {
                let mut value = [1, *word].map(u32::to_le_bytes).concat();
                value.resize(value.len() + padding as usize, 0);
                self.polled.put(tag, TABLE, key, value);
            }
            Request::Delete(key) => self.polled.delete(tag, TABLE, key),
        }
    }
}

/// What a completion says of its request.
pub(crate) fn outcome_of(request: &Request, completion: &Completion) -> Outcome {
    let words = match request {
        Request::Call(..) => completion.result(),
        Request::Get(_) => completion.value().map(|value| words_in(value.unwrap_or_default())),
        Request::Put(..) | Request::Delete(_) => completion.status().map(|()| Vec::new()),
    };
    words.map_or_else(|error| Outcome::Failed(error.kind(), error.to_string()), Outcome::Answered)
}

fn words_in(value: &[u8]) -> Vec<u32> {
    let mut words = value.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let count = words.next().unwrap_or(0);
    words.take(count as usize).collect()
}
