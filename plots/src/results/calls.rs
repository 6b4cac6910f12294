//! The figure of a trace: each call over n and c, with the pushback threshold.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::paging::pages;
use super::trace::{Call, Group, Key, Verdict};
use crate::{Axis, Figure, Kind, Panel, Point, Series, Spread, Unit};

/// How many calls a panel shows. These are three runs' worth.
const SHOWN_MAX: usize = 6_000;
/// How many functions, and how many reasons, are named.
const NAMED_MAX: usize = 6;

/// Each with its name and its style.
const VERDICTS: [(Verdict, &str, &str); 3] = [
    (Verdict::Kept, "kept", "server"),
    (Verdict::PushedBack, "pushed back", "pushed back"),
    (Verdict::StartedOnClient, "started on the client", "client"),
];

const CAPTION: &str = "Each point is a call, with the n and c that it had when it was pushed back, \
    or else when it ended. Calls with the same n are spread across one column, by their verdict.";

const THRESHOLD_NOTE: &str = "The threshold is c = n·D − (D + I), or 0. Each call has its own D and \
    I, so the line is the median over a column's calls, and the band spans least to greatest.";

/// A panel for each group.
pub(super) fn figures(groups: &[Group]) -> Vec<Figure> {
    let varies = |part: fn(&Key) -> &String| {
        groups.iter().any(|group| part(&group.key) != part(&groups[0].key))
    };
    let (workloads_vary, labels_vary) = (varies(|it| &it.workload), varies(|it| &it.label));
    let heading = |key: &Key| {
        let label = if labels_vary { &*key.label } else { "" };
        let workload = if workloads_vary { &*key.workload } else { "" };
        let parts = [label, workload, &key.placement, &key.case].into_iter();
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    };
    let figure = |(part, groups): (String, &[Group])| {
        let Key { workload, label, .. } = &groups[0].key;
        let title = match workloads_vary || workload.is_empty() {
            true => format!("Traced calls{part}"),
            false => format!("{workload}: traced calls{part}"),
        };
        let panels = groups.iter().map(|group| panel(group).titled(heading(&group.key)));
        let mut figure = Figure::new("trace", title, panels).captioned(CAPTION);
        figure
            .caption
            .extend(commonest(groups, |it| &it.reasons).map(|it| format!(" Reasons: {it}.")));
        figure
            .notes
            .extend((!labels_vary && !label.is_empty()).then(|| format!("Label: {label}.")));
        figure.notes.extend(notes(groups));
        figure
    };
    pages(groups).map(figure).collect()
}

fn panel(group: &Group) -> Panel {
    let (all, len) = (&group.calls, group.calls.len().min(SHOWN_MAX));
    let shown: Vec<_> = (0..len).map(|at| &all[at * all.len() / len]).collect();
    let mut series = Vec::from(VERDICTS.map(|(verdict, name, style)| {
        let calls = shown.iter().filter(|call| call.verdict == verdict);
        Series::new(name, calls.map(|call| Point::at(call.n as f64, [call.c_ns]))).styled(style)
    }));
    series.push(threshold(all, &shown));
    series.retain(|series| !series.points.is_empty());
    let x = Axis::linear("Records accessed, n", Unit::None);
    Panel::new(Kind::Scatter, x, Axis::log("Compute, c", Unit::Nanoseconds), series)
}

/// For each n that is shown, the least, the median and the greatest of all its calls' thresholds.
fn threshold(all: &[Call], shown: &[&Call]) -> Series {
    let mut by_n: BTreeMap<_, _> = shown.iter().map(|call| (call.n, Vec::new())).collect();
    for call in all {
        if let Some(thresholds_ns) = by_n.get_mut(&call.n) {
            thresholds_ns.extend(call.threshold_ns);
        }
    }
    let points = by_n.into_iter().filter_map(|(n, thresholds_ns)| {
        let Spread { median, min, max } = Spread::of(&thresholds_ns)?;
        Some(Point::at(n as f64, [min, median, max]))
    });
    Series::new("threshold (median and range)", points).styled("model")
}

fn notes(groups: &[Group]) -> impl Iterator<Item = String> {
    let calls = || groups.iter().flat_map(|group| &group.calls);
    let incomplete: usize = groups.iter().map(|group| group.incomplete).sum();
    let threshold = match calls().any(|call| call.threshold_ns.is_some()) {
        true => THRESHOLD_NOTE,
        false => "No call has a D and an I, so no threshold is drawn.",
    };
    let notes = [
        commonest(groups, |it| &it.functions).map(|it| format!("Functions: {it}.")),
        Some(threshold.into()),
        (incomplete > 0).then(|| {
            let all = incomplete + calls().count();
            format!("Left out for lack of c or n: {incomplete} of {all} calls.")
        }),
        groups.iter().any(|group| group.calls.len() > SHOWN_MAX).then(|| {
            format!("A panel with more than {SHOWN_MAX} calls shows that many, evenly chosen.")
        }),
    ];
    notes.into_iter().flatten()
}

/// The names with the most calls, each with their number.
fn commonest(groups: &[Group], of: fn(&Group) -> &BTreeMap<String, usize>) -> Option<String> {
    let mut totals = BTreeMap::<_, usize>::new();
    for (name, count) in groups.iter().flat_map(of) {
        *totals.entry(name).or_default() += count;
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, count)| Reverse(*count));
    let named = totals.iter().take(NAMED_MAX).map(|(name, count)| format!("{name} ({count})"));
    let rest = (totals.len() > NAMED_MAX).then(|| "and others".into());
    (!totals.is_empty()).then(|| named.chain(rest).collect::<Vec<_>>().join("; "))
}
