//! The results, and their tables.

use serde::Serialize;
use splinter_speed::{Spread, table};

use crate::contender::Sample;
use crate::rows::Row;

/// One row's results for one server, or for the disk alone.
#[derive(Serialize)]
pub(crate) struct Entry<'a> {
    row: Row,
    pub(crate) server: &'a str,
    unit: &'static str,
    pub(crate) figures: Vec<f64>,
    runs: Vec<Sample>,
    /// How many times better Splinter was, in the same repeats.
    pub(crate) advantage: Option<Spread>,
}

impl<'a> Entry<'a> {
    pub(crate) fn new(row: Row, server: &'a str) -> Self {
        Self { row, server, unit: row.unit(), figures: vec![], runs: vec![], advantage: None }
    }

    pub(crate) fn push(&mut self, run: Sample) {
        self.figures.push(self.row.figure(&run));
        self.runs.push(run);
    }

    /// How many times better it was than the best of these in each round, if there are any.
    pub(crate) fn lead_over(&self, others: &[&Self]) -> Option<Spread> {
        let least = |(round, &ours)| {
            others.iter().map(|it| self.row.advantage(ours, it.figures[round])).reduce(f64::min)
        };
        self.figures.iter().enumerate().map(least).collect::<Option<Vec<_>>>().map(Spread::of)
    }

    /// The median of a figure over the runs that have it, or an empty cell.
    fn median(&self, figure: impl Fn(&Sample) -> Option<f64>) -> String {
        let figures: Vec<_> = self.runs.iter().filter_map(figure).collect();
        if figures.is_empty() {
            String::new()
        } else {
            format!("{:.0}", Spread::of(figures).median)
        }
    }

    fn line(&self) -> [String; 8] {
        let Self { row, server, unit, figures, advantage, .. } = self;
        let [median, range] = Spread::of(figures.iter().copied()).cells(usize::from(*unit == "µs"));
        // Beside neighbours the CPU time is nearly all theirs, so it is given for each of their calls.
        let cpu = self.median(|run| match row.burns() {
            true => Some(run.cost.server_cpu_ns_per_op * run.ops_per_s / run.others_per_s),
            false => Some(run.cost.server_cpu_ns_per_op),
        });
        let others = self.median(|run| row.burns().then_some(run.others_per_s));
        let [times, spread] = advantage.map(|it| it.cells(2)).unwrap_or_default();
        let name = format!("{}, {unit}", row.name());
        [name, server.to_string(), median, range, cpu, others, times, spread]
    }

    fn synced_line(&self) -> [String; 6] {
        [
            self.row.name(),
            self.server.into(),
            self.median(|run| Some(run.cost.user_ns_per_op)),
            self.median(|run| Some(run.cost.system_ns_per_op)),
            self.median(|run| Some(100.0 * run.cost.busy_share)),
            self.median(|run| run.cost.ops_per_flush),
        ]
    }
}

pub(crate) fn render(entries: &[Entry<'_>]) -> String {
    let header =
        ["row", "server", "median", "range", "CPU ns/op", "burns/s", "Splinter's lead", "range"];
    let mut text = table(header, entries.iter().map(Entry::line))
        + "\nIn Splinter's own line, its lead is over the better of Redis and Valkey in each round.";
    let synced: Vec<_> = entries.iter().filter(|it| it.row.synced_bytes().is_some()).collect();
    if !synced.is_empty() {
        let header = ["row", "server", "user ns/op", "system ns/op", "core busy, %", "ops/flush"];
        text = text + "\n\n" + &table(header, synced.into_iter().map(Entry::synced_line));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lead_is_over_whichever_peer_was_better_in_each_round() {
        for (row, expected) in [(Row::Get, (2.0, 3.0)), (Row::Latency, (1.0 / 12.0, 2.0 / 12.0))] {
            let entry =
                |figures: [f64; 2]| Entry { figures: figures.into(), ..Entry::new(row, "") };
            let [ours, one, other] = [[12.0, 12.0], [6.0, 1.0], [2.0, 4.0]].map(entry);
            let lead = ours.lead_over(&[&one, &other]).unwrap();
            assert_eq!((lead.min, lead.max), expected);
            assert!(ours.lead_over(&[]).is_none());
        }
    }
}
