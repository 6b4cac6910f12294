//! The steps from the ASFP paper's machines to this one, and a load on each of them.

use splinter_client::Placement;
use splinter_scale::Point;
use splinter_workloads::Policy;

use super::applications::WINDOWS;
use super::shared::DEPTH;
use crate::job::{CostsOf, Job, Trial, Work};
use crate::lab::Lab;
use crate::sample::{Metric, Sample};

/// The paper's cores on each client machine, and the calls in flight on each core.
const MACHINE_CORES: usize = 8;
const PAPER_DEPTH: usize = Point::PAPER.in_flight / Point::PAPER.clients;

/// Each is one step further from the paper than the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setup {
    Paper,
    OurCosts,
    OurCores,
    Real,
}

impl Setup {
    pub(super) const ALL: [Self; 4] = [Self::Paper, Self::OurCosts, Self::OurCores, Self::Real];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Paper => "Its cores and costs",
            Self::OurCosts => "Its cores, our costs",
            Self::OurCores => "Our cores and costs",
            Self::Real => "Real runs",
        }
    }
}

pub(super) struct Load {
    pub(super) work: Work,
    /// The calls in flight of each of our client threads, if not as many as suit the work.
    pub(super) depth: Option<usize>,
    /// What stands for it in the simulator, with the paper's cores.
    pub(super) model: Option<Point>,
    pub(super) ships_reads: bool,
}

impl Load {
    pub(super) fn application(work: Work) -> Self {
        Self { work, depth: None, model: None, ships_reads: true }
    }

    pub(super) fn deep(work: Work) -> Self {
        Self { depth: Some(DEPTH), ..Self::application(work) }
    }

    pub(super) fn chase(reads: u32, compute_ns: u64) -> Self {
        let model = Some(Point { reads, compute_ns, ..Point::PAPER });
        Self { model, ..Self::deep(Work::chase(reads, compute_ns)) }
    }

    /// The paper ran it from this many client machines.
    pub(super) fn on_machines(self, machines: usize) -> Self {
        let clients = machines * MACHINE_CORES;
        let model = self.model.map(|it| Point { clients, in_flight: clients * PAPER_DEPTH, ..it });
        Self { model, ..self }
    }

    /// Each client core has one call in flight.
    pub(super) fn one_at_a_time(self) -> Self {
        let model = self.model.map(|it| Point { in_flight: it.clients, ..it });
        Self { model, depth: Some(1), ..self }
    }
}

/// A lab's samples of one setup.
pub(super) struct Rig<'a> {
    pub(super) lab: &'a Lab<'a>,
    pub(super) setup: Setup,
}

impl Rig<'_> {
    fn job(&self, load: &Load, placement: Placement) -> Option<Job> {
        let Load { depth, ships_reads, .. } = *load;
        let trial = Trial { depth, ships_reads, ..self.lab.trial(load.work.clone(), placement) };
        let model =
            load.model.map(|it| Point { policy: Policy::Placed(placement), ships_reads, ..it });
        let (point, costs) = match self.setup {
            Setup::Paper => (model?, CostsOf::Paper),
            Setup::OurCosts => (model?, CostsOf::ThisMachine),
            Setup::OurCores => {
                let (workers, clients) = (trial.sides.workers?, trial.sides.clients);
                let in_flight = clients * depth.unwrap_or(DEPTH);
                (Point { workers, clients, in_flight, ..model? }, CostsOf::ThisMachine)
            }
            Setup::Real if depth.is_none() => {
                return Some(Trial { windows: WINDOWS, ..trial }.into());
            }
            Setup::Real => return Some(trial.into()),
        };
        Some(Job::Simulated { point, costs })
    }

    /// One value for each repeat, or none if this setup cannot run the load.
    pub(super) fn values(&self, load: &Load, placement: Placement, metric: Metric) -> Vec<f64> {
        self.job(load, placement).map_or(Vec::new(), |job| self.lab.values(job, metric))
    }

    /// The values under `asfp`, each over that of `rival` in the same repeat.
    pub(super) fn ratio(&self, load: &Load, rival: Placement, metric: Metric) -> Vec<f64> {
        let [own, rivals] = [Placement::Asfp, rival].map(|it| self.values(load, it, metric));
        own.iter().zip(rivals).map(|(own, rivals)| own / rivals).collect()
    }

    pub(super) fn speedup(&self, load: &Load, rival: Placement) -> Vec<f64> {
        self.ratio(load, rival, Sample::ops_per_s)
    }
}
