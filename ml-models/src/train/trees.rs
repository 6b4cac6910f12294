//! Grows trees by Gini impurity (CART). A leaf keeps its share of positive rows.
//!
//! Each tree of a forest sees a bootstrap sample of the rows, and at each split a random few of the
//! features.

use super::{Settings, TrainProgress};
use crate::Kind;
use crate::model::{Body, Node};
use crate::random::Random;

pub(super) fn grow(
    columns: Vec<Vec<f64>>,
    labels: &[bool],
    settings: &Settings,
    progress: &mut dyn FnMut(TrainProgress),
) -> Body {
    let is_forest = settings.kind == Kind::Forest;
    let features_tried = match settings.split_features {
        _ if !is_forest => columns.len(),
        Some(count) => count as usize,
        None => columns.len().isqrt(),
    };
    let mut builder = TreeBuilder {
        columns: &columns,
        features_tried,
        leaf_rows: settings.leaf_rows as usize,
        random: Random::new(settings.seed),
        sorted: Vec::new(),
    };
    let total = if is_forest { settings.trees } else { 1 };
    let grow_one = |done| {
        let draws = if is_forest { builder.bootstrap(labels.len()) } else { vec![1; labels.len()] };
        let tree = builder.node(&mut samples(&draws, labels), settings.depth);
        progress(TrainProgress { done, total: Some(total) });
        tree
    };
    Body::Trees((1..=total).map(grow_one).collect())
}

/// A row as one tree sees it.
#[derive(Clone, Copy)]
struct Sample {
    row: usize,
    counts: ClassCounts,
}

fn samples(draws: &[u32], labels: &[bool]) -> Vec<Sample> {
    let sample = |row: usize| {
        let positive = if labels[row] { draws[row] } else { 0 };
        Sample { row, counts: ClassCounts { all: draws[row], positive } }
    };
    (0..draws.len()).filter(|&row| draws[row] > 0).map(sample).collect()
}

/// Rows, each counted as often as it was drawn.
#[derive(Clone, Copy, Default)]
struct ClassCounts {
    all: u32,
    positive: u32,
}

impl ClassCounts {
    fn plus(self, other: Self) -> Self {
        Self { all: self.all + other.all, positive: self.positive + other.positive }
    }

    fn minus(self, other: Self) -> Self {
        Self { all: self.all - other.all, positive: self.positive - other.positive }
    }

    fn share(self) -> f64 {
        f64::from(self.positive) / f64::from(self.all)
    }

    /// In proportion to the Gini impurity times the number of rows.
    fn impurity(self) -> f64 {
        self.share() * f64::from(self.all - self.positive)
    }
}

struct Split {
    feature: usize,
    threshold: f64,
    impurity: f64,
}

struct TreeBuilder<'a> {
    columns: &'a [Vec<f64>],
    features_tried: usize,
    leaf_rows: usize,
    random: Random,
    /// Room to sort a node's rows by one feature.
    sorted: Vec<(f64, ClassCounts)>,
}

impl TreeBuilder<'_> {
    /// How often each row comes up in as many draws as there are rows.
    fn bootstrap(&mut self, rows: usize) -> Vec<u32> {
        let mut draws = vec![0; rows];
        (0..rows).for_each(|_| draws[self.random.below(rows)] += 1);
        draws
    }

    fn node(&mut self, samples: &mut [Sample], depth_left: u32) -> Node {
        let total =
            samples.iter().fold(ClassCounts::default(), |sum, sample| sum.plus(sample.counts));
        let may_split = depth_left > 0 && total.impurity() > 0.0;
        let Some(Split { feature, threshold, .. }) =
            may_split.then(|| self.best_split(samples, total)).flatten()
        else {
            return Node::Leaf { probability: total.share() };
        };
        let goes_right = |sample: &Sample| self.columns[feature][sample.row] > threshold;
        // A stable sort keeps the rows in the order of memory.
        samples.sort_by_key(goes_right);
        let (left, right) = samples.split_at_mut(samples.partition_point(|one| !goes_right(one)));
        let [left, right] = [left, right].map(|side| Box::new(self.node(side, depth_left - 1)));
        Node::Split { feature, threshold, left, right }
    }

    /// The best split along a random few features, or along the first of the others that has one.
    fn best_split(&mut self, samples: &[Sample], total: ClassCounts) -> Option<Split> {
        let mut features: Vec<_> = (0..self.columns.len()).collect();
        self.random.shuffle(&mut features);
        let (tried, others) = features.split_at(self.features_tried);
        let mut cut_along = |&feature: &usize| self.cut_along(feature, samples, total);
        let best = tried.iter().filter_map(&mut cut_along).min_by(Split::compare);
        best.or_else(|| others.iter().find_map(cut_along))
    }

    /// The best split along one feature that leaves enough rows on each side.
    fn cut_along(
        &mut self,
        feature: usize,
        samples: &[Sample],
        total: ClassCounts,
    ) -> Option<Split> {
        let column = &self.columns[feature];
        self.sorted.clear();
        self.sorted.extend(samples.iter().map(|sample| (column[sample.row], sample.counts)));
        self.sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));

        let allowed = self.leaf_rows..=samples.len().checked_sub(self.leaf_rows)?;
        let mut left = ClassCounts::default();
        let cuts = (1..).zip(self.sorted.windows(2)).filter_map(|(left_rows, pair)| {
            let (below, above) = (pair[0].0, pair[1].0);
            left = left.plus(pair[0].1);
            (below < above && allowed.contains(&left_rows)).then(|| Split {
                feature,
                threshold: between(below, above),
                impurity: left.impurity() + total.minus(left).impurity(),
            })
        });
        cuts.min_by(Split::compare)
    }
}

impl Split {
    fn compare(&self, other: &Self) -> std::cmp::Ordering {
        self.impurity.total_cmp(&other.impurity)
    }
}

/// A threshold that parts two values, even if no float lies between them.
fn between(below: f64, above: f64) -> f64 {
    Some(below.midpoint(above)).filter(|&middle| middle < above).unwrap_or(below)
}
