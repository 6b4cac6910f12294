//! The data sets, each of which is loaded once for all the trials that can use it.

use std::collections::BTreeSet;
use std::time::Duration;

use splinter_auth::COST_MIN;
use splinter_bench::OPEN_LOOP_IN_FLIGHT;
use splinter_ml::{Kind, reference};
use splinter_tao::reference::social_graph;
use splinter_workloads::ycsb::{Access, ClosedEconomy, CoreWorkload, Properties, Ycsb};
use splinter_workloads::{
    Aggregate, Applications, Benchmark, Case, Chase, ChaseOptions, Classifiers, Error, LargeValues,
    Logins, Mix, Neighbour, Neighbourhood, Plan, Result, Run, SocialGraph, TaoMix, Target,
    TenantChase, Weights,
};

use crate::effort::Effort;
use crate::job::{Trial, Work};

const SEED: u64 = 1;
const GRAPH_NODES: usize = 4_000;
const GRAPH_EDGES: usize = 22 * GRAPH_NODES;
const POINTS: usize = 4_000;
const USERS: u64 = 20_000;
/// As in the Splinter paper.
const TENANT_SKEW: f64 = 0.1;

/// No account runs dry, after which its transfers would write nothing.
const ECONOMY: &str = "workload=ClosedEconomyWorkload\nrecordcount=10000\ntotalcash=10000000000\n\
    readproportion=0.5\nreadmodifywriteproportion=0.5";
const YCSB_B: &str = "readproportion=0.95\nupdateproportion=0.05\nrequestdistribution=zipfian\n\
    fieldcount=1\nfieldlength=100\nwriteallfields=true";

/// Whether one load serves both. Endless calls outlive their run, so each such run has its own.
pub(crate) fn is_shared(one: &Work, other: &Work) -> bool {
    match (one, other) {
        (Work::Chase { .. } | Work::Varied { .. }, Work::Chase { .. } | Work::Varied { .. }) => {
            true
        }
        (Work::Endless { .. } | Work::Move { .. } | Work::Failover, _) => false,
        (Work::Classifier(one), Work::Classifier(other)) => one == other,
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}

/// A workload whose data is on the server.
pub(crate) enum Loaded {
    Chase(Chase),
    Tenants(TenantChase),
    Endless,
    YcsbB { through_functions: Box<CoreWorkload>, plain: Box<CoreWorkload> },
    Economy(Box<ClosedEconomy>),
    Power(Aggregate),
    Tao(SocialGraph),
    Classifier(Classifiers),
    Logins(Logins),
    Mix(Box<Mix>),
    Spill(LargeValues),
}

impl Loaded {
    /// Loads the data that these works share. There is at least one.
    pub(crate) fn new(works: &[&Work], effort: Effort, target: &Target) -> Result<Self> {
        let keys = effort.keys();
        Ok(match works[0] {
            Work::Chase { .. } | Work::Varied { .. } => {
                Self::Chase(set_up(Chase::new(ChaseOptions::new(keys, 0, 0)), target)?)
            }
            Work::Tenants { .. } => Self::Tenants(set_up(tenants(works, keys), target)?),
            Work::Endless { .. } => Self::Endless,
            Work::Move { .. } | Work::Failover => unreachable!("it has servers of its own"),
            Work::YcsbB { .. } => Self::YcsbB {
                through_functions: set_up(ycsb_b(Access::Functions, keys), target)?.into(),
                plain: set_up(ycsb_b(Access::Plain, keys), target)?.into(),
            },
            Work::Economy { .. } => Self::Economy(set_up(economy(), target)?.into()),
            Work::Power { .. } => Self::Power(set_up(Aggregate::new(keys, 2), target)?),
            Work::Tao { .. } => Self::Tao(set_up(graph(), target)?),
            Work::Classifier(name) => {
                let kinds = Kind::ALL.iter().filter(|kind| kind.name() == *name);
                let kinds: Vec<_> = kinds.map(|&kind| (kind, 1.0)).collect();
                Self::Classifier(set_up(classifiers(&kinds)?, target)?)
            }
            Work::Spill { .. } => Self::Spill(set_up(LargeValues::new(2 * keys), target)?),
            Work::Logins => Self::Logins(set_up(Logins::new(USERS, COST_MIN), target)?),
            Work::Mix => {
                let ml = Some(classifiers(&Weights::PAPER.models())?);
                let parts = Applications { tao: Some(graph()), ml, auth: None };
                Self::Mix(set_up(Mix::new(parts, Weights::PAPER), target)?.into())
            }
        })
    }

    /// Makes a run of one of the works that it was loaded for.
    pub(crate) fn run(
        &mut self,
        trial: &Trial,
        plan: Plan,
        effort: Effort,
        target: &Target,
    ) -> Result<Run> {
        let (load, keys) = (Load { trial, plan, target }, effort.keys());
        match (self, &trial.work) {
            (Self::Chase(chase), &Work::Chase { reads, compute_ns, shift_compute_ns }) => {
                let options = ChaseOptions::new(keys, reads, compute_ns);
                chase.reshape(ChaseOptions { shift_compute_ns, ..options }, target)?;
                load.run(chase)
            }
            (Self::Chase(chase), Work::Varied { reads_before, reads_after, loops_ns }) => {
                load.run(&mut chase.varied([*reads_before, *reads_after], loops_ns, target)?)
            }
            (Self::Tenants(tenants), &Work::Tenants { count, is_plain }) => {
                tenants.select(count);
                tenants.use_plain_gets(is_plain);
                load.run(tenants)
            }
            (Self::Endless, &Work::Endless { calls_per_s, loops_per_s }) => {
                let sizes =
                    Neighbourhood { keys, flood_in_flight: 0, loops_per_s: Some(loops_per_s) };
                let case = Case { name: "spinning", neighbours: &[Neighbour::Spinning] };
                let (rate, in_flight) = (Some(calls_per_s), OPEN_LOOP_IN_FLIGHT);
                Ok(sizes.run(case, target, &Plan { rate, in_flight, clients: 1, ..plan })?.0)
            }
            (Self::YcsbB { plain: ycsb, .. }, Work::YcsbB { is_plain: true })
            | (Self::YcsbB { through_functions: ycsb, .. }, Work::YcsbB { .. }) => {
                load.run(&mut **ycsb)
            }
            (Self::Economy(economy), &Work::Economy { compute_ns }) => {
                economy.compute_in_transfers(compute_ns, target)?;
                load.run(&mut **economy)
            }
            (Self::Power(aggregate), &Work::Power { exponent }) => {
                aggregate.raise_to(exponent);
                load.run(aggregate)
            }
            (Self::Tao(graph), &Work::Tao { has_plain_objects }) => {
                graph.use_plain_gets_for_objects(has_plain_objects);
                load.run(graph)
            }
            (Self::Classifier(classifiers), _) => load.run(classifiers),
            (Self::Spill(values), &Work::Spill { popularity, .. }) => {
                values.popularity = popularity;
                let warm_up = Duration::from_secs(effort.pick(1, 4));
                Load { plan: Plan { warm_up, ..plan }, ..load }.run(values)
            }
            (Self::Logins(logins), _) => load.run(logins),
            (Self::Mix(mix), _) => load.run(&mut **mix),
            (_, work) => unreachable!("{work:?} does not share this data"),
        }
    }
}

/// A run, but for its workload.
struct Load<'a> {
    trial: &'a Trial,
    plan: Plan,
    target: &'a Target,
}

impl Load<'_> {
    fn run(&self, workload: &mut impl Benchmark) -> Result<Run> {
        // An open loop may have as many, so that its peak is that of the closed loop.
        let Plan { clients, .. } = self.plan;
        let in_flight =
            self.trial.depth.map_or(workload.usual_in_flight(clients), |it| it * clients);
        splinter_workloads::run(workload, self.target, &Plan { in_flight, ..self.plan })
    }
}

fn set_up<W: Benchmark>(mut workload: W, target: &Target) -> Result<W> {
    workload.set_up(target).map(|()| workload)
}

fn tenants(works: &[&Work], keys: u64) -> TenantChase {
    let counts = works.iter().filter_map(|work| match work {
        Work::Tenants { count, .. } => Some(*count),
        _ => None,
    });
    let counts = Vec::from_iter(BTreeSet::from_iter(counts));
    TenantChase::new(ChaseOptions::new(keys, 1, 0), &counts, TENANT_SKEW)
}

fn ycsb(properties: &str, access: Access) -> Ycsb {
    let made = Properties::read(properties.as_bytes()).and_then(|it| Ycsb::new(it, access));
    made.expect("these properties are valid").0
}

fn ycsb_b(access: Access, keys: u64) -> CoreWorkload {
    match ycsb(&format!("{YCSB_B}\nrecordcount={keys}\ntable=ycsb{access:?}"), access) {
        Ycsb::Core(workload) => *workload,
        Ycsb::ClosedEconomy(_) => unreachable!("the default class is the core workload"),
    }
}

fn economy() -> ClosedEconomy {
    match ycsb(ECONOMY, Access::Functions) {
        Ycsb::ClosedEconomy(economy) => *economy,
        Ycsb::Core(_) => unreachable!("the properties name the closed economy"),
    }
}

fn graph() -> SocialGraph {
    SocialGraph::new(&social_graph(GRAPH_NODES, GRAPH_EDGES, SEED), TaoMix::SPLINTER, SEED)
}

fn classifiers(kinds: &[(Kind, f64)]) -> Result<Classifiers> {
    Classifiers::new(reference::disks(POINTS, SEED), kinds)
        .map_err(|it| Error::Unfit(it.to_string()))
}
