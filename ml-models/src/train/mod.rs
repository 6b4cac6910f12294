//! Training: checks the data, fills in what is missing, and hands it to the model's own method.

mod logistic;
mod report;
mod settings;
mod trees;

use self::report::MAGNITUDE_MAX;
pub use self::report::{TrainError, TrainProgress};
pub use self::settings::Settings;
use crate::{Dataset, FEATURES_MAX, Kind, Model, Rows};

impl Model {
    /// Trains a model on all of `data`. The same data and settings give the same model.
    ///
    /// A feature's median stands in for its missing values, here and whenever the model is used.
    pub fn train(
        data: &Dataset,
        settings: &Settings,
        mut progress: impl FnMut(TrainProgress),
    ) -> Result<Self, TrainError> {
        let (rows, labels) = (data.rows(), data.labels());
        let features = rows.features();
        if features.len() > FEATURES_MAX {
            return Err(TrainError::TooManyFeatures);
        }
        settings.check(features.len())?;
        if !(labels.contains(&true) && labels.contains(&false)) {
            return Err(TrainError::OneClass { rows: rows.len() });
        }
        let medians: Vec<_> =
            (0..features.len()).map(|feature| median(rows, feature)).collect::<Result<_, _>>()?;
        let filled = |(feature, &median): (usize, &f64)| -> Vec<f64> {
            rows.column(feature)
                .map(|value| if value.is_finite() { value } else { median })
                .collect()
        };
        let columns = medians.iter().enumerate().map(filled).collect();
        let body = match settings.kind {
            Kind::Lr => logistic::fit(columns, labels, settings.l2, &mut progress),
            Kind::Tree | Kind::Forest => trees::grow(columns, labels, settings, &mut progress),
        };
        Ok(Self {
            kind: settings.kind,
            features: features.to_vec(),
            label: data.label.clone(),
            positive: data.positive.clone(),
            training_rows: rows.len() as u64,
            auc: None,
            medians,
            body,
        })
    }
}

fn median(rows: &Rows, feature: usize) -> Result<f64, TrainError> {
    let name = || rows.features()[feature].clone();
    let mut values: Vec<_> = rows.column(feature).filter(|value| value.is_finite()).collect();
    if values.is_empty() {
        return Err(TrainError::EmptyFeature(name()));
    }
    if values.iter().any(|value| value.abs() > MAGNITUDE_MAX) {
        return Err(TrainError::HugeValue(name()));
    }
    values.sort_unstable_by(f64::total_cmp);
    Ok(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
}
