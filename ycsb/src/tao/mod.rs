//! A social graph under TAO's operations, with friend suggestions as the heavy calls.

mod answers;
mod mix;
mod model;
mod reads;
mod writes;

use std::cmp::Reverse;

use rand::{RngExt, SeedableRng};
use rand_distr::weighted::WeightedAliasIndex;
use splinter_client::{Completion, Polled};
use splinter_tao::reference::Graph;
use splinter_tao::{Edge, EdgeList, Tao};

use self::answers::{OBJECT_TYPE, PAGE_LEN, expect_list, expect_stored_object, object_data};
use self::mix::{FUNCTIONS, KINDS, Kind};
pub use self::mix::{SUGGEST_FRIENDS, TaoMix};
use self::model::{Asker, FRIEND, Person, SUGGESTIONS_LEN};
use self::reads::Read;
use self::writes::{Cells, Tracker, Write};
use crate::error::expect;
use crate::{Benchmark, Process, Random, Result, Target, USUAL_IN_FLIGHT, Workload};

/// With more, suggestions take so long on the server that a short window ends before they have
/// filled it, which flatters that placement.
const SUGGESTING_IN_FLIGHT: usize = 256;

const OBJECTS: &str = "tao.objects";
const TABLES: &[&str] = &[OBJECTS, "tao.inverses", "tao.lists", "tao.chunks", "tao.links"];

/// An undirected graph with an object at each node, and a mix of calls on it.
#[derive(Debug)]
pub struct SocialGraph {
    mix: TaoMix,
    kinds: WeightedAliasIndex<f64>,
    edges: Vec<Edge>,
    /// Tells this graph from others of its size.
    fingerprint: String,
    people: Vec<Person>,
    askers: Vec<Asker>,
    cells: Cells,
    has_plain_objects: bool,
    /// The three largest degrees that the store reported, as `(id, degree)`.
    largest_degrees: Vec<(u64, u64)>,
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub struct Operation(Call);

#[derive(Clone, Copy, Debug)]
enum Call {
    Read(Read),
    Write(Write),
    Suggest { asker: usize },
}

impl SocialGraph {
    /// Computes the right answers for a graph of at least one edge. The seed decides who asks for
    /// suggestions.
    pub fn new(edges: &EdgeList, mix: TaoMix, seed: u64) -> Self {
        assert!(!edges.edges().is_empty(), "a graph needs an edge");
        let graph = Graph::new(edges, true);
        let mut askers = Vec::new();
        if mix.suggest_percent > 0.0 {
            askers = model::askers(&graph, edges, &mut Random::seed_from_u64(seed));
        }
        let absent_id = (0..=u64::MAX).rfind(|&id| graph.degree(id) == 0);
        Self {
            mix,
            kinds: mix.distribution(),
            edges: model::timed_edges(edges),
            fingerprint: model::fingerprint(edges),
            people: model::people(&graph, edges),
            askers,
            cells: Cells::new(absent_id.expect("no graph has every id"), Process::ONLY),
            has_plain_objects: false,
            largest_degrees: Vec::new(),
        }
    }

    /// Has later runs read objects with a plain get, in place of `obj_get`.
    pub fn use_plain_gets_for_objects(&mut self, is_plain: bool) {
        self.has_plain_objects = is_plain;
    }

    /// The object that a read gets with a plain operation, if it does.
    #[inline]
    fn plain_object(&self, read: &Read) -> Option<u64> {
        self.has_plain_objects.then(|| read.object(&self.people)).flatten()
    }

    /// How many nodes the graph has.
    pub fn nodes(&self) -> usize {
        self.people.len()
    }

    /// The three largest degrees as `(id, degree)`. Set-up reads every node's from the store, and
    /// fails unless all are right.
    pub fn largest_degrees(&self) -> &[(u64, u64)] {
        &self.largest_degrees
    }

    fn read_degrees(&self, target: &Target) -> Result<Vec<(u64, u64)>> {
        let mut degrees = Vec::with_capacity(self.people.len());
        target.pipeline(
            &self.people,
            |person, tag, client| {
                client.invoke(tag, Kind::AssocCount.function(), (person.id, FRIEND));
            },
            |Person { id, friends }, completion| {
                let degree = completion.result();
                degrees.extend(degree.iter().map(|&degree| (*id, degree)));
                expect(format_args!("the degree of node {id}"), degree, friends.len() as u64)
            },
        )?;
        Ok(degrees)
    }
}

impl Workload for SocialGraph {
    type Operation = Operation;
    type Tracker = Tracker;

    #[inline]
    fn next(&self, tracker: &mut Tracker, random: &mut Random) -> Operation {
        Operation(match KINDS[random.sample(&self.kinds)] {
            Kind::Suggest => Call::Suggest { asker: random.random_range(0..self.askers.len()) },
            kind => match Read::draw(kind, &self.people, random) {
                Some(read) => Call::Read(read),
                None => Call::Write(self.cells.draw(kind, tracker, random)),
            },
        })
    }

    #[inline]
    fn submit(&self, Operation(call): &Operation, tag: u64, client: &mut Polled) {
        match call {
            Call::Read(read) => match self.plain_object(read) {
                Some(id) => client.get(tag, OBJECTS, id),
                None => read.submit(&self.people, tag, client),
            },
            Call::Write(write) => write.submit(tag, client),
            Call::Suggest { asker } => {
                let id = self.askers[*asker].id;
                client.invoke(tag, SUGGEST_FRIENDS, (id, FRIEND, SUGGESTIONS_LEN));
            }
        }
    }

    #[inline]
    fn check_answer(
        &self,
        tracker: &mut Tracker,
        Operation(call): &Operation,
        completion: &Completion,
    ) -> Result<()> {
        match call {
            Call::Read(read) => match self.plain_object(read) {
                Some(id) => expect_stored_object(id, completion),
                None => read.check(&self.people, completion),
            },
            Call::Write(write) => write.check(tracker, completion),
            Call::Suggest { asker } => {
                let Asker { id, suggestions } = &self.askers[*asker];
                let what = format_args!("{SUGGEST_FRIENDS} of node {id}");
                expect_list(what, completion, suggestions.iter().copied())
            }
        }
    }
}

impl Benchmark for SocialGraph {
    fn name(&self) -> &'static str {
        "tao"
    }

    fn params(&self) -> serde_json::Value {
        let largest = self.largest_degrees.iter();
        let largest = largest.map(|(id, degree)| serde_json::json!({"id": id, "degree": degree}));
        serde_json::json!({
            "nodes": self.nodes(), "edges": self.edges.len(), "graph": self.fingerprint,
            "mix": self.mix.name,
            "suggest_percent": self.mix.suggest_percent, "write_percent": self.mix.write_percent,
            "askers": self.askers.len(), "page_len": PAGE_LEN,
            "largest_degrees": largest.collect::<Vec<_>>(),
        })
    }

    fn data_params(&self) -> &[&'static str] {
        &["nodes", "edges", "graph"]
    }

    fn functions(&self) -> &[&'static str] {
        FUNCTIONS
    }

    fn usual_in_flight(&self, _: usize) -> usize {
        if self.askers.is_empty() { USUAL_IN_FLIGHT } else { SUGGESTING_IN_FLIGHT }
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), TABLES)?;
        self.cells.restart(Process::ONLY);
        let tao = Tao::new(target.blocking()?.as_async().clone());
        target.install("tao", splinter_tao::EXTENSION)?;
        pollster::block_on(tao.load(&self.edges, FRIEND, true, |_| {}))?;
        target.pipeline(
            &self.people,
            |Person { id, .. }, tag, client| {
                client.invoke(tag, "tao.obj_put", (id, OBJECT_TYPE, &object_data(*id)[..]));
            },
            |_, completion| Ok(completion.status()?),
        )?;
        let mut degrees = self.read_degrees(target)?;
        degrees.sort_unstable_by_key(|&(id, degree)| (Reverse(degree), id));
        self.largest_degrees = degrees.into_iter().take(3).collect();
        Ok(())
    }

    fn attach(&mut self, _: &serde_json::Value, process: Process, _: &Target) -> Result<()> {
        self.cells.restart(process);
        Ok(())
    }

    fn new_tracker(&self) -> Tracker {
        Tracker::default()
    }

    #[inline]
    fn function_of(&self, Operation(call): &Operation) -> usize {
        match call {
            Call::Read(read) => read.kind() as usize,
            Call::Write(write) => write.kind as usize,
            Call::Suggest { .. } => Kind::Suggest as usize,
        }
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        self.cells.check_state(target, trackers)?;
        target.pipeline(
            &Read::of_everything(&self.people),
            |read, tag, client| read.submit(&self.people, tag, client),
            |read, completion| read.check(&self.people, completion),
        )
    }
}
