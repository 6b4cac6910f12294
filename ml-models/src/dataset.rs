//! Labelled rows, and their split into a part to train on and a part to test on.

use std::collections::BTreeSet;

use crate::Rows;
use crate::random::Random;

const HELD_OUT_ONE_IN: usize = 4;

/// Rows, each with the answer that a model should give for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    rows: Rows,
    labels: Vec<bool>,
    groups: Option<Vec<String>>,
    pub(crate) label: String,
    pub(crate) positive: String,
}

impl Dataset {
    /// Joins rows with their labels, of which `true` is the positive class.
    ///
    /// # Panics
    ///
    /// Unless there is one label for each row.
    pub fn new(rows: Rows, labels: Vec<bool>) -> Self {
        assert_eq!(labels.len(), rows.len(), "each row has one label");
        Self { rows, labels, groups: None, label: "label".into(), positive: "true".into() }
    }

    /// Names the label and its positive class, for a model's description.
    #[must_use]
    pub fn with_label(self, label: impl Into<String>, positive: impl Into<String>) -> Self {
        Self { label: label.into(), positive: positive.into(), ..self }
    }

    /// Says which rows belong together, as those of one drive do, so that no split parts them.
    ///
    /// # Panics
    ///
    /// Unless there is one group name for each row.
    #[must_use]
    pub fn with_groups(self, groups: Vec<String>) -> Self {
        assert_eq!(groups.len(), self.rows.len(), "each row has one group");
        Self { groups: Some(groups), ..self }
    }

    /// The rows.
    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// For each row, whether it is positive.
    pub fn labels(&self) -> &[bool] {
        &self.labels
    }

    /// The rows to train on, and about a quarter that is held out.
    ///
    /// Groups are sorted as text, and the first, the fifth and so on are held out, whatever the
    /// seed. Without groups, it is a random quarter of each class, rounded down.
    pub fn split(&self, seed: u64) -> (Self, Self) {
        let held_out = match &self.groups {
            Some(groups) => every_fourth_group(groups),
            None => quarter_of_each_class(&self.labels, seed),
        };
        (self.select(|row| !held_out[row]), self.select(|row| held_out[row]))
    }

    fn select(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        let kept = || (0..self.rows.len()).filter(|&row| is_kept(row));
        let mut rows = Rows::new(self.rows.features());
        kept().for_each(|row| rows.push(self.rows.row(row)));
        Self {
            rows,
            labels: kept().map(|row| self.labels[row]).collect(),
            groups: self.groups.as_ref().map(|all| kept().map(|row| all[row].clone()).collect()),
            label: self.label.clone(),
            positive: self.positive.clone(),
        }
    }
}

fn every_fourth_group(groups: &[String]) -> Vec<bool> {
    let sorted: BTreeSet<_> = groups.iter().collect();
    let chosen: BTreeSet<_> = sorted.into_iter().step_by(HELD_OUT_ONE_IN).collect();
    groups.iter().map(|group| chosen.contains(group)).collect()
}

fn quarter_of_each_class(labels: &[bool], seed: u64) -> Vec<bool> {
    let mut order: Vec<_> = (0..labels.len()).collect();
    Random::new(seed).shuffle(&mut order);
    let mut seen = [0; 2];
    let mut held_out = vec![false; labels.len()];
    for row in order {
        let seen = &mut seen[usize::from(labels[row])];
        *seen += 1;
        held_out[row] = *seen % HELD_OUT_ONE_IN == 0;
    }
    held_out
}
