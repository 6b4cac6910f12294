//! The ASFP paper's published values beside ours, each with a verdict.

use splinter_client::Placement::{Asfp, Client, Server};
use splinter_plots::{Axis, Kind, Panel, Point, Series, Spread, Unit};

use super::compute::{between_gets, normally_spread};
use super::setups::{Load, Rig, Setup};
use super::shared::computes_ns;
use super::verdict::{Published, Verdict};
use crate::job::Work;
use crate::lab::{Experiment, Lab};
use crate::sample::Sample;

pub(super) const CLAIMS: Experiment = Experiment {
    name: "asfp-claims",
    title: "The ASFP paper's claims, under asfp with k = 2",
    caption: "Each panel has a value that the paper's text gives, and ours. Our bars go from the \
        paper's setup to this one in steps. First the costs change. Then the cores do, and with them \
        the calls in flight, from 32 to 256 for each client core. Last come the real runs of the \
        figure that is named. The first bar that departs from the paper shows which step is the \
        cause. A gain or a loss is reproduced if ours is three quarters to four thirds of the \
        paper's, on a logarithmic scale, and a bound is reproduced if ours keeps it. The verdict is \
        unclear if the median falls short and some repeat does not. The simulator runs only gets and \
        a loop, which stand in for the applications. The loop takes the paper's 450,000 cycles for a \
        password, and the mean of its spread for figure 7. The paper gives no time for the forest \
        and the mix, so 30 µs and 10 µs are assumed.",
    panels: |lab| {
        let judged = ALL.map(|claim| claim.judge(lab));
        for setup in Setup::ALL {
            let verdicts = judged.iter().flat_map(|(_, verdicts)| verdicts);
            let holds = Vec::from_iter(verdicts.filter(|it| it.0 == setup).map(|it| it.1.holds()));
            let (held, claims) = (holds.iter().filter(|&&it| it).count(), holds.len());
            lab.note(format!(
                "{}: {held} of {claims} claims are reproduced or exceeded.",
                setup.name()
            ));
        }
        judged.map(|(panel, _)| panel).into()
    },
};

struct Claim {
    title: &'static str,
    /// What is measured, which is a ratio unless it begins with "Share".
    quantity: &'static str,
    published: Published,
    /// One value for each repeat, or none if the setup cannot run the load.
    measure: fn(&Rig) -> Vec<f64>,
}

const OVER_CLIENT: &str = "Throughput against client";
const OVER_SERVER: &str = "Throughput against server";
const LATENCY: &str = "Median latency against client";

const ALL: [Claim; 18] = [
    Claim {
        title: "Cheap calls of 2 gets beat client by 27% (figure 6)",
        quantity: OVER_CLIENT,
        published: Published::About(1.27),
        measure: |rig| rig.speedup(&Load::chase(2, 0), Client),
    },
    Claim {
        title: "With 3 gets they beat it by 33% (figure 6)",
        quantity: OVER_CLIENT,
        published: Published::About(1.33),
        measure: |rig| rig.speedup(&Load::chase(3, 0), Client),
    },
    Claim {
        title: "With 4 gets they beat it by 42% (figure 6)",
        quantity: OVER_CLIENT,
        published: Published::About(1.42),
        measure: |rig| rig.speedup(&Load::chase(4, 0), Client),
    },
    Claim {
        title: "Class S has no measurable overhead, taken as 2% (figure 6)",
        quantity: OVER_SERVER,
        published: Published::AtLeast(0.98),
        measure: |rig| rig.speedup(&Load::chase(4, 0), Server),
    },
    Claim {
        title: "At its worst compute, pushback is within 15% of client (figure 6)",
        quantity: OVER_CLIENT,
        published: Published::AtLeast(0.85),
        measure: |rig| worst(rig, |compute_ns| Load::chase(2, compute_ns)),
    },
    Claim {
        title: "Of calls of about 1,500 cycles, 87% are pushed back (figure 7)",
        quantity: "Share of the calls that were pushed back",
        published: Published::AtLeast(87.0),
        measure: |rig| {
            let load = Load { work: normally_spread(), ..Load::chase(2, 625).on_machines(1) };
            rig.values(&load, Asfp, Sample::on_client_percent)
        },
    },
    Claim {
        title: "With compute amid the gets, pushback is never behind client (figure 8)",
        quantity: OVER_CLIENT,
        published: Published::AtLeast(1.0),
        measure: |rig| worst(rig, |compute_ns| Load::deep(between_gets(2, compute_ns))),
    },
    Claim {
        title: "Cheap calls take as little as half of client's time (figure 9)",
        quantity: "Median latency against client, one call at a time",
        published: Published::About(0.5),
        measure: |rig| rig.ratio(&Load::chase(2, 0).one_at_a_time(), Client, Sample::p50_us),
    },
    Claim {
        title: "Calls in class C, here of 2 µs, take 15% less time (figure 9)",
        quantity: LATENCY,
        published: Published::About(0.85),
        measure: |rig| rig.ratio(&Load::chase(2, 2_000), Client, Sample::p50_us),
    },
    Claim {
        title: "A forest beats client by 22% (figure 10)",
        quantity: OVER_CLIENT,
        published: Published::About(1.22),
        measure: |rig| rig.speedup(&forest(), Client),
    },
    Claim {
        title: "A forest has 2.3 times the rate of server (figure 10)",
        quantity: OVER_SERVER,
        published: Published::About(2.3),
        measure: |rig| rig.speedup(&forest(), Server),
    },
    Claim {
        title: "Regression and a tree are within 2% of client (figure 10)",
        quantity: OVER_CLIENT,
        published: Published::AtLeast(0.98),
        measure: |rig| {
            let models = ["lr", "tree"].map(|name| Load::application(Work::Classifier(name)));
            least(models.map(|load| rig.speedup(&load, Client)))
        },
    },
    Claim {
        title: "Password checks nearly double (figure 11)",
        quantity: "Throughput against the better of server and client",
        published: Published::About(2.0),
        measure: |rig| {
            let model = Load::chase(1, 187_500).on_machines(1).model;
            let load = Load { model, ..Load::application(Work::Logins) };
            least([Server, Client].map(|side| rig.speedup(&load, side)))
        },
    },
    Claim {
        title: "The mix beats client by 10% (figure 12)",
        quantity: OVER_CLIENT,
        published: Published::About(1.1),
        measure: |rig| rig.speedup(&mix(), Client),
    },
    Claim {
        title: "The mix beats server by 85% (figure 12)",
        quantity: OVER_SERVER,
        published: Published::About(1.85),
        measure: |rig| rig.speedup(&mix(), Server),
    },
    Claim {
        title: "Without its read set, a pushback of 1 µs loses 33% (figure 13)",
        quantity: "Throughput against that with the read set",
        published: Published::About(0.67),
        measure: |rig| {
            let rates = |ships_reads| {
                rig.values(&Load { ships_reads, ..Load::chase(2, 1_000) }, Asfp, Sample::ops_per_s)
            };
            rates(false).iter().zip(rates(true)).map(|(without, with)| without / with).collect()
        },
    },
    Claim {
        title: "Cheap transfers have up to 33% fewer aborts (figure 14)",
        quantity: "Aborts against client",
        published: Published::About(0.67),
        measure: |rig| aborts(rig, 0),
    },
    Claim {
        title: "So do transfers in class C, here of 8 µs (figure 14)",
        quantity: "Aborts against client",
        published: Published::About(0.67),
        measure: |rig| aborts(rig, 8_000),
    },
];

impl Claim {
    fn judge(&self, lab: &Lab) -> (Panel, Vec<(Setup, Verdict)>) {
        let (mut bars, mut verdicts) = (Vec::new(), Vec::new());
        for setup in Setup::ALL {
            let values = (self.measure)(&Rig { lab, setup });
            if let Some(verdict) = self.published.judge(&values) {
                let bar = Point::bar(format!("{}: {verdict}", setup.name()), values);
                bars.push(bar.simulated(setup != Setup::Real));
                verdicts.push((setup, verdict));
            }
        }
        let published = Point::bar("The paper", [self.published.value()]);
        let series =
            [Series::new("published", [published]).styled("model"), Series::new("asfp", bars)];
        let unit = if self.quantity.starts_with("Share") { Unit::Percent } else { Unit::Ratio };
        let (x, y) = (Axis::categories(""), Axis::linear(self.quantity, unit));
        (Panel::new(Kind::Bars, x, y, series).titled(self.title), verdicts)
    }
}

fn forest() -> Load {
    let model = Load::chase(2, 30_000).on_machines(2).model;
    Load { model, ..Load::application(Work::Classifier("forest")) }
}

fn mix() -> Load {
    Load { model: Load::chase(2, 10_000).on_machines(3).model, ..Load::application(Work::Mix) }
}

fn aborts(rig: &Rig, compute_ns: u64) -> Vec<f64> {
    rig.ratio(&Load::deep(Work::Economy { compute_ns }), Client, Sample::aborted_percent)
}

/// The throughput against client at the compute where that is lowest.
fn worst(rig: &Rig, load: fn(u64) -> Load) -> Vec<f64> {
    least(computes_ns(rig.lab).iter().map(|&compute_ns| rig.speedup(&load(compute_ns), Client)))
}

/// The repeats that have the lowest median.
fn least(candidates: impl IntoIterator<Item = Vec<f64>>) -> Vec<f64> {
    let median = |values: &Vec<f64>| Spread::of(values).map_or(f64::INFINITY, |it| it.median);
    candidates
        .into_iter()
        .min_by(|one, other| median(one).total_cmp(&median(other)))
        .unwrap_or_default()
}
