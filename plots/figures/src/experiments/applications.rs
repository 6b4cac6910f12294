//! The ASFP paper's applications.

use splinter_ml::Kind as Model;
use splinter_plots::{Axis, Kind, Panel, Point, Series};

use super::shared::{PLACEMENTS, throughput};
use crate::job::{Trial, Work};
use crate::lab::{Experiment, Lab};
use crate::sample::{Calls, Sample};

/// An application's calls are long, so its window is this many times the usual one.
pub(super) const WINDOWS: u32 = 2;

pub(super) const CLASSIFIERS: Experiment = Experiment {
    name: "asfp-10",
    title: "Classifiers (ASFP figure 10)",
    caption: "Each call scores two of 4,000 stored points, of 25 features each. The points are \
        generated, not the paper's disk-failure data. The paper gives no sizes for its models: the \
        tree here is at most 10 deep, and the forest has 100 such trees. There are 1,024 calls in \
        flight, or 256 for the forest.",
    panels: |lab| {
        let models =
            [("lr", "Logistic regression"), ("tree", "Decision tree"), ("forest", "Random forest")];
        models.map(|(name, title)| by_place(lab, &Work::Classifier(name), "").titled(title)).into()
    },
};

pub(super) const LOGINS: Experiment = Experiment {
    name: "asfp-11",
    title: "Password checks (ASFP figure 11)",
    caption: "Each call checks the password of one of 20,000 users, with 64 calls in flight for each \
        client thread. It is standard bcrypt at its lowest cost, which is several times the work of \
        the paper's check.",
    panels: |lab| vec![by_place(lab, &Work::Logins, "")],
};

pub(super) const MIX: Experiment = Experiment {
    name: "asfp-12",
    title: "TAO, a tree and a forest at once (ASFP figure 12)",
    caption: "The three applications get equal shares of 256 calls in flight; the paper gives no \
        shares. They are in one tenant and one closed loop, so their rates stay equal, where the \
        paper's could differ. TAO's calls are 60% obj_get and 40% assoc_range.",
    panels: |lab| {
        let (tree, forest) = (Model::Tree.function(), Model::Forest.function());
        let parts =
            [("tao.", "TAO"), (tree, "Decision tree"), (forest, "Random forest"), ("", "All")];
        parts.map(|(prefix, title)| by_place(lab, &Work::Mix, prefix).titled(title)).into()
    },
};

/// A bar for each placement: the rate of the functions with this prefix, split by where they ended.
fn by_place(lab: &Lab, work: &Work, prefix: &str) -> Panel {
    let series = |name: &str, style, count: fn(&Calls) -> u64| {
        let rate = |sample: &Sample| -> f64 {
            let rows = sample.by_function.iter().filter(|row| row.function.starts_with(prefix));
            let part = |calls: &Calls| count(calls) as f64 / calls.completed().max(1) as f64;
            rows.map(|row| row.calls.ops_per_s * part(&row.calls)).sum()
        };
        let bars = PLACEMENTS.map(|placement| {
            let samples =
                lab.samples(Trial { windows: WINDOWS, ..lab.trial(work.clone(), placement) });
            Point::bar(placement.to_string(), samples.iter().map(rate))
        });
        Series::new(name, bars).styled(style)
    };
    let series = [
        series("ended on the server", "server", |calls| calls.on_server),
        series("ended on the client", "client", |calls| calls.on_client),
    ];
    Panel::new(Kind::StackedBars, Axis::categories(""), throughput(), series)
}
