//! What is measured for one point, as plain data. A job's JSON is its identity.

use serde::{Serialize, Serializer};
use splinter_client::Placement;
use splinter_scale::{self as scale, CALIBRATION};
use splinter_workloads::{Policy, Popularity};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Job {
    Real(Trial),
    Simulated { point: scale::Point, costs: CostsOf },
}

/// The machine whose costs a simulation charges.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CostsOf {
    Paper,
    ThisMachine,
}

/// The threads of each side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Sides {
    /// `None` on someone else's server.
    pub(crate) workers: Option<usize>,
    pub(crate) clients: usize,
}

/// A real run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Trial {
    pub(crate) work: Work,
    #[serde(serialize_with = "as_text")]
    pub(crate) policy: Policy,
    pub(crate) sides: Sides,
    /// The calls in flight of each client thread, if not as many as suit the workload.
    pub(crate) depth: Option<usize>,
    /// For an open loop, its rate against that of the same trial in a closed loop.
    pub(crate) offered_percent: Option<u32>,
    pub(crate) overload_k: Option<f64>,
    pub(crate) ships_reads: bool,
    /// The window is this many times the usual one.
    pub(crate) windows: u32,
    pub(crate) timeline_ms: Option<u64>,
}

/// The calls of a trial.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Work {
    /// Dependent gets and then a loop, which may change half-way through the window.
    Chase {
        reads: u32,
        compute_ns: u64,
        shift_compute_ns: Option<u64>,
    },
    /// The same with the loop among the gets. Its time is one of several, each with its weight.
    Varied {
        reads_before: u32,
        reads_after: u32,
        loops_ns: Vec<(u64, f64)>,
    },
    /// One read, by a function or a plain get, with the keys divided among tenants.
    Tenants {
        count: usize,
        is_plain: bool,
    },
    /// One read, at a fixed rate, beside a tenant that starts endless calls at another.
    Endless {
        calls_per_s: f64,
        loops_per_s: f64,
    },
    /// YCSB's workload B, through functions or with plain operations.
    YcsbB {
        is_plain: bool,
    },
    /// The closed economy, with a loop in each transfer.
    Economy {
        compute_ns: u64,
    },
    /// The sum of two listed records, raised to a power.
    Power {
        exponent: u32,
    },
    /// The Splinter paper's mix of TAO's operations.
    Tao {
        has_plain_objects: bool,
    },
    /// One kind of classifier, by its name.
    Classifier(&'static str),
    Logins,
    Mix,
    /// Plain gets and puts, while their tenant moves to another server.
    Move {
        write_percent: u32,
    },
    /// Plain gets and puts, while their group changes its primary.
    Failover,
    /// Plain gets of large values, with memory for this share of them.
    Spill {
        memory_percent: u32,
        popularity: Popularity,
    },
}

fn as_text<S: Serializer>(policy: &Policy, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(policy)
}

impl Work {
    pub(crate) fn chase(reads: u32, compute_ns: u64) -> Self {
        Self::Chase { reads, compute_ns, shift_compute_ns: None }
    }
}

impl Trial {
    pub(crate) fn spills(&self) -> bool {
        matches!(self.work, Work::Spill { .. })
    }

    pub(crate) fn new(work: Work, placement: Placement, sides: Sides) -> Self {
        Self {
            work,
            policy: Policy::Placed(placement),
            sides,
            depth: None,
            offered_percent: None,
            overload_k: None,
            ships_reads: true,
            windows: 1,
            timeline_ms: None,
        }
    }

    /// The real run of what a simulated point describes.
    pub(crate) fn like(point: &scale::Point) -> Self {
        let sides = Sides { workers: Some(point.workers), clients: point.clients };
        let chase = Self::new(Work::chase(point.reads, point.compute_ns), Placement::Auto, sides);
        Self { policy: point.policy, depth: Some(point.in_flight / point.clients), ..chase }
    }

    /// The closed loop against which an open loop's rate is set.
    pub(crate) fn at_peak(&self) -> Self {
        Self { offered_percent: None, ..self.clone() }
    }

    /// The runs from which the simulator takes this machine's costs.
    pub(crate) fn calibration() -> impl Iterator<Item = Self> {
        CALIBRATION.iter().map(|point| Self { windows: 2, ..Self::like(point) })
    }
}

impl From<Trial> for Job {
    fn from(trial: Trial) -> Self {
        Self::Real(trial)
    }
}

impl Job {
    pub(crate) fn key(&self) -> String {
        serde_json::to_string(self).expect("a job is plain data")
    }

    /// The jobs whose results this one needs before it can start.
    pub(crate) fn prerequisites(&self) -> Vec<Self> {
        match self {
            Self::Real(trial) if trial.offered_percent.is_some() => vec![trial.at_peak().into()],
            Self::Simulated { costs: CostsOf::ThisMachine, .. } => {
                Trial::calibration().map(Self::Real).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether it chooses the server's workers or settings, or adds tenants.
    pub(crate) fn needs_own_server(&self) -> bool {
        let Self::Real(trial) = self else { return false };
        trial.sides.workers.is_some()
            || trial.overload_k.is_some()
            || !trial.ships_reads
            || matches!(
                trial.work,
                Work::Tenants { .. } | Work::Endless { .. } | Work::Spill { .. }
            )
            || self.needs_etcd()
    }

    /// How often its calls offer to yield while they compute, which is where they can be pushed back.
    pub(crate) fn offers_to_yield(&self) -> Option<&'static str> {
        const LOOP: &str =
            "A loop offers to yield about every 0.25 µs, or 600 of the ASFP paper's cycles.";
        let Self::Real(trial) = self else { return Some(LOOP) };
        match trial.work {
            Work::Chase { .. } | Work::Varied { .. } | Work::Economy { .. } => Some(LOOP),
            Work::Classifier(_) | Work::Mix => {
                Some("A classifier offers to yield before each point, and after every 8 trees.")
            }
            Work::Logins => Some("A password check offers to yield 32 times, evenly spaced."),
            Work::Power { .. } => Some("A call offers to yield every 1,024 multiplications."),
            Work::Tenants { .. }
            | Work::Endless { .. }
            | Work::YcsbB { .. }
            | Work::Tao { .. }
            | Work::Move { .. }
            | Work::Spill { .. }
            | Work::Failover => None,
        }
    }

    pub(crate) fn needs_etcd(&self) -> bool {
        matches!(self, Self::Real(Trial { work: Work::Move { .. } | Work::Failover, .. }))
    }
}
