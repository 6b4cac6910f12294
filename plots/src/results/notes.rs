//! What a reader must know to trust a figure: its settings, and what was amiss in its runs.

use std::collections::BTreeSet;

use serde_json::Value;

use super::case::{Comparison, in_order};
use super::run::Run;
use super::setting;
use crate::Figure;

/// How a warning starts, and whether a run earns it.
type Warning<'a> = (&'a str, &'a dyn Fn(&Run) -> bool);

pub(super) fn annotate(mut figure: Figure, comparison: &Comparison, machines: &[Value]) -> Figure {
    let Comparison { cases, varied, tied } = comparison;
    let is_fixed = |name: &&str| {
        !varied.contains(name)
            && tied.iter().all(|(it, _)| it != name)
            && (*name != "machine" || machines.len() > 1)
    };
    let mut fixed: Vec<_> =
        cases[0].settings().keys().map(String::as_str).filter(is_fixed).collect();
    fixed.sort_by_key(|name| setting::rank(name));
    if fixed.contains(&"label") {
        fixed.retain(|name| *name != "label");
        figure.notes.push(format!("Label: {}.", cases[0].label(&["label"])));
    }
    let (foremost, others): (Vec<_>, Vec<_>) =
        fixed.into_iter().partition(|name| setting::is_foremost(name) || *name == "machine");
    if !foremost.is_empty() {
        figure.notes.push(format!("Settings: {}.", cases[0].label(&foremost)));
    }
    if !others.is_empty() {
        figure.caption += &format!(" Other settings: {}.", cases[0].label(&others));
    }
    for leader in in_order(tied.iter().map(|(_, leader)| *leader)) {
        let own = tied.iter().filter(|(_, it)| *it == leader).map(|(name, _)| setting::word(name));
        let own = own.collect::<Vec<_>>().join(", ");
        figure.notes.push(format!("Changed along with {}: {own}.", setting::word(leader)));
    }
    figure.notes.extend(warnings(comparison, machines));
    figure
}

fn warnings(comparison: &Comparison, machines: &[Value]) -> Vec<String> {
    let is_debug = |run: &Run| {
        let number = run.settings["machine"].as_u64().expect("every run's machine has a number");
        machines[number as usize - 1]["debug_build"] == true
    };
    let warnings: [Warning; 6] = [
        ("A check FAILED in", &|run| run.failure.is_some()),
        ("Answers or final state are unverified in", &|run| {
            run.verified == Some(false) && run.failure.is_none()
        }),
        ("Calls ended in errors, which no latency counts, in", &|run| {
            run.total.errors.0 > Some(0.0)
        }),
        ("A setting of the server changed during", &|run| {
            run.settings.keys().any(|name| name.starts_with("changed_settings."))
        }),
        ("The client was the bottleneck in", &|run| run.bottleneck.as_deref() == Some("client")),
        ("A debug build made", &is_debug),
    ];
    let all = comparison.runs().count();
    let warning = |(fault, has_it): Warning| {
        let runs: Vec<_> = comparison.runs().filter(|run| has_it(run)).collect();
        let placements = in_order(runs.iter().map(|run| run.placement.as_str())).join(", ");
        match runs.len() {
            0 => None,
            count if count == all => Some(format!("{fault} every run.")),
            count => Some(format!("{fault} {count} of {all} runs, under {placements}.")),
        }
    };
    warnings.into_iter().filter_map(warning).collect()
}

/// A field that this release does not know may be a setting, so repeats that differ in one are named.
pub(super) fn on_pooling(comparison: &Comparison) -> Option<String> {
    let mut names = BTreeSet::new();
    for case in &comparison.cases {
        for (one, other) in case.0.iter().map(|run| (&run.unknown, &case.first().unknown)) {
            let differs = |name: &&String| one.get(*name) != other.get(*name);
            names.extend(one.keys().chain(other.keys()).filter(differs).map(String::as_str));
        }
    }
    (!names.is_empty()).then(|| {
        format!(
            "Runs of {} that count as repeats differ in fields that this release does not know: \
             {}. If one is a setting, move it into `params`.",
            comparison.workload(),
            Vec::from_iter(names).join(", ")
        )
    })
}
