//! Sorts one workload's runs into repeats, and finds what was varied between them.

use std::cmp::{Ordering, Reverse};
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::check::within_limit;
use super::run::{Metrics, Run};
use super::setting::{self, Settings};
use crate::{Error, Point, Series};

const CASES_MAX: usize = 1_000;
const VARIED_MAX: usize = 100;

/// Runs that are repeats of one another. There is at least one.
#[derive(Clone)]
pub(super) struct Case<'a>(pub(super) Vec<&'a Run>);

/// Cases that are shown together. There is at least one.
pub(super) struct Comparison<'a> {
    pub(super) cases: Vec<Case<'a>>,
    /// The settings that tell the cases apart.
    pub(super) varied: Vec<&'a str>,
    /// Settings that change whenever one of those does and only then, each with that one.
    pub(super) tied: Vec<(&'a str, &'a str)>,
}

/// A comparison in which every case has a number for one of the varied settings.
pub(super) struct Sweep<'a> {
    pub(super) setting: &'a str,
    pub(super) comparison: Comparison<'a>,
}

/// Cases with the same label: a panel's, or a group of bars'.
pub(super) type Facet<'a, 'b> = (String, Vec<&'b Case<'a>>);

impl<'a> Case<'a> {
    pub(super) fn first(&self) -> &'a Run {
        self.0[0]
    }

    pub(super) fn settings(&self) -> &'a Settings {
        &self.first().settings
    }

    pub(super) fn number(&self, setting: &str) -> Option<f64> {
        self.settings().get(setting)?.as_f64()
    }

    pub(super) fn values(&self, measure: fn(&Metrics) -> Option<f64>) -> Vec<f64> {
        self.0.iter().filter_map(|run| measure(&run.total)).collect()
    }

    pub(super) fn label(&self, settings: &[&str]) -> String {
        setting::label(self.settings(), settings)
    }
}

fn order(one: Option<&Value>, other: Option<&Value>) -> Ordering {
    let number = |value: Option<&Value>| value.and_then(Value::as_f64).unwrap_or(f64::INFINITY);
    number(one).total_cmp(&number(other))
}

/// Each name once, in the order of first appearance.
pub(super) fn in_order<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

/// Numbers the items so that equal ones have equal numbers, in the order of first appearance.
fn classes<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |item| {
        let next = numbers.len();
        *numbers.entry(item).or_insert(next)
    };
    items.map(number).collect()
}

fn gather<T>(items: impl Iterator<Item = T>, classes: Vec<usize>) -> Vec<Vec<T>> {
    let mut groups = Vec::new();
    for (item, class) in items.zip(classes) {
        groups.resize_with(groups.len().max(class + 1), Vec::new);
        groups[class].push(item);
    }
    groups
}

fn differing<'a>(cases: &[Case<'a>]) -> Vec<&'a str> {
    setting::differing(cases.iter().map(Case::settings))
}

impl<'a> Comparison<'a> {
    pub(super) fn of(runs: impl Iterator<Item = &'a Run> + Clone) -> Result<Self, Error> {
        let kinds = classes(runs.clone().map(|run| (&run.placement, run.simulated, &run.settings)));
        let cases: Vec<_> = gather(runs, kinds).into_iter().map(Case).collect();
        within_limit(
            cases.len(),
            CASES_MAX,
            "combinations of placement and settings in a workload",
        )?;
        within_limit(differing(&cases).len(), VARIED_MAX, "settings that vary in a workload")?;
        Ok(Self::new(cases))
    }

    fn new(cases: Vec<Case<'a>>) -> Self {
        let (mut varied, mut tied, mut leaders) = (Vec::new(), Vec::new(), HashMap::new());
        // The label comes last, so that it takes the place of no setting that could be an axis.
        let mut names = differing(&cases);
        names.sort_by_key(|name| *name == "label");
        for name in names {
            let pattern = classes(cases.iter().map(|case| case.settings().get(name)));
            // Two values can be tied by chance, so a label names all that differs between them.
            let is_telling = pattern.iter().any(|class| *class > 1);
            let leader = *leaders.entry(pattern).or_insert(name);
            let is_axis =
                || leader != "machine" && cases.iter().all(|it| it.number(leader).is_some());
            match leader {
                _ if name == "label" && !is_axis() => varied.push(name),
                leader if leader != name && is_telling => tied.push((name, leader)),
                _ => varied.push(name),
            }
        }
        Self { cases, varied, tied }
    }

    pub(super) fn workload(&self) -> &'a str {
        &self.cases[0].first().workload
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &'a Run> {
        self.cases.iter().flat_map(|case| case.0.iter().copied())
    }

    /// The cases that make lines against a setting, and the others.
    pub(super) fn split(self) -> (Option<Sweep<'a>>, Option<Self>) {
        let candidates = self.varied.iter().filter_map(|&name| {
            let lens = self.line_lens(name);
            let longest = lens.iter().copied().max().filter(|len| *len >= 3)?;
            // With `--rate auto`, only the closed loops line up against another swept setting.
            let alone = lens.iter().filter(|len| **len == 1).count();
            let is_mostly_alone = 2 * alone > lens.iter().sum();
            Some(((is_mostly_alone, Reverse(longest), setting::rank(name)), name))
        });
        let Some((_, setting)) = candidates.min_by_key(|(order, _)| *order) else {
            return (None, Some(self));
        };
        let (swept, rest): (Vec<_>, _) =
            self.cases.into_iter().partition(|it| it.number(setting).is_some());
        let sweep = Sweep { setting, comparison: Self::new(swept) };
        (Some(sweep), (!rest.is_empty()).then(|| Self::new(rest)))
    }

    /// How many points each line against the setting would have. Machines have no order.
    fn line_lens(&self, setting: &str) -> Vec<usize> {
        let others: Vec<_> = self.varied.iter().filter(|name| **name != setting).collect();
        let mut lens = HashMap::new();
        for case in
            self.cases.iter().filter(|it| setting != "machine" && it.number(setting).is_some())
        {
            let rest: Vec<_> = others.iter().map(|name| case.settings().get(**name)).collect();
            *lens.entry((&case.first().placement, case.first().simulated, rest)).or_insert(0) += 1;
        }
        lens.into_values().collect()
    }

    /// The cases by the values of these settings, in rising order.
    pub(super) fn facets(&self, settings: &[&str]) -> Vec<Facet<'a, '_>> {
        let values = |case: &Case<'a>| -> Vec<_> {
            settings.iter().map(|name| case.settings().get(*name)).collect()
        };
        let mut groups = gather(self.cases.iter(), classes(self.cases.iter().map(values)));
        groups.sort_by(|one, other| {
            let pairs = values(one[0]).into_iter().zip(values(other[0]));
            pairs.map(|(one, other)| order(one, other)).fold(Ordering::Equal, Ordering::then)
        });
        // The text "2" and the number 2 read alike, yet their bars must not fall together.
        let mut taken = HashSet::new();
        let facet = |cases: Vec<_>| {
            let mut label = Case::label(cases[0], settings);
            while !taken.insert(label.clone()) {
                label.push('′');
            }
            (label, cases)
        };
        groups.into_iter().map(facet).collect()
    }

    /// A case's entry in a legend.
    pub(super) fn name(&self, case: &Case) -> String {
        let Run { placement, simulated, .. } = case.first();
        match *simulated && self.cases.iter().any(|it| !it.first().simulated) {
            true => format!("{placement} (simulated)"),
            false => placement.clone(),
        }
    }

    /// A series for each placement among the cases, with the points that each case gives.
    pub(super) fn series<P: IntoIterator<Item = Point>>(
        &self,
        cases: &[&Case<'a>],
        points: impl Fn(&Case<'a>) -> P,
    ) -> Vec<Series> {
        let placements = in_order(self.cases.iter().map(|case| case.first().placement.as_str()));
        let kind = |case: &&Case<'a>| (&case.first().placement, case.first().simulated);
        let mut groups = gather(cases.iter().copied(), classes(cases.iter().map(kind)));
        groups.sort_by_cached_key(|group| {
            let (placement, simulated) = kind(&group[0]);
            (placements.iter().position(|it| it == placement), simulated)
        });
        let series = |group: Vec<&Case<'a>>| {
            let Run { placement, simulated, .. } = group[0].first();
            let points = group.iter().flat_map(|case| points(case));
            Series::new(self.name(group[0]), points.map(|it| it.simulated(*simulated)))
                .styled(placement)
        };
        groups.into_iter().map(series).collect()
    }
}
