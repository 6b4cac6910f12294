//! Binary classifiers that are stored as records: logistic regression, a tree and a forest.
//!
//! A point is one number for each of the model's features. One that is null or not finite is
//! missing, and the model's median for that feature stands in for it.

#![no_std]

extern crate alloc;

mod format;
mod record;
mod types;

use splinter_api::prelude::*;

use self::record::{Record, Word};
pub use self::types::*;

const MODELS: Table = Table::new("ml.models");
const DESCRIPTIONS: Table = Table::new("ml.descriptions");
const POINTS: Table = Table::new("ml.points");

/// Classifies stored points with a logistic regression, and returns a probability for each.
#[read_only]
pub async fn lr(db: &Db, model: &str, ids: Vec<u64>) -> Result<Vec<f64>> {
    classify(db, Kind::Lr, model, &ids).await
}

/// Classifies stored points with a decision tree, and returns a probability for each.
#[read_only]
pub async fn tree(db: &Db, model: &str, ids: Vec<u64>) -> Result<Vec<f64>> {
    classify(db, Kind::Tree, model, &ids).await
}

/// Classifies stored points with a random forest, and returns a probability for each.
#[read_only]
pub async fn forest(db: &Db, model: &str, ids: Vec<u64>) -> Result<Vec<f64>> {
    classify(db, Kind::Forest, model, &ids).await
}

/// Classifies the given points with a model of any kind. With a fingerprint, it fails if the model
/// has been replaced.
#[read_only]
pub async fn predict(
    db: &Db,
    model: &str,
    points: Vec<Vec<Option<f64>>>,
    fingerprint: Option<u64>,
) -> Result<Vec<f64>> {
    let stored = read_model(db, model).await?;
    let record = Record::open(&stored)?;
    if fingerprint.is_some_and(|expected| expected != record.fingerprint) {
        let why = format!("the model {model:?} was replaced while it was in use");
        return Err(Error::with_code(CODE_REPLACED, why));
    }
    let mut probabilities = Vec::with_capacity(points.len());
    let mut point = Vec::new();
    for (number, values) in (1..).zip(&points) {
        if values.len() != record.features() {
            return Err(misfit(number, values.len(), &record));
        }
        point.clear();
        point.extend(words(values));
        probabilities.push(record.probability(db, &point).await?);
    }
    Ok(probabilities)
}

/// Stores points under their ids, in place of any that are there.
pub async fn put_points(db: &Db, points: Vec<(u64, Vec<Option<f64>>)>) -> Result<()> {
    for (id, values) in points {
        db.put(POINTS, id, words(&values).collect::<Vec<_>>().as_flattened())?;
        db.yield_now().await;
    }
    Ok(())
}

/// Removes points, if they are there.
pub async fn remove_points(db: &Db, ids: Vec<u64>) -> Result<()> {
    for id in ids {
        db.delete(POINTS, id)?;
        db.yield_now().await;
    }
    Ok(())
}

/// Stores a model under its description's name, and returns whether it replaced one.
pub async fn put_model(db: &Db, description: Description, record: &[u8]) -> Result<bool> {
    let opened = Record::open(record)?;
    let described = (description.kind, description.features.len(), description.fingerprint);
    if described != (opened.kind, opened.features(), opened.fingerprint) {
        return Err(Error::with_code(CODE_MISFIT, "the description is of another model"));
    }
    let name = description.name.as_str();
    let replaced = db.get(DESCRIPTIONS, name).await?.is_some();
    db.put(MODELS, name, record)?;
    db.put_as(DESCRIPTIONS, name, &description)?;
    Ok(replaced)
}

/// Tells what a model is, and which features it takes.
#[read_only]
pub async fn describe(db: &Db, model: &str) -> Result<Option<Description>> {
    let Some(stored) = db.get(DESCRIPTIONS, model).await? else { return Ok(None) };
    stored.decode().map(Some).map_err(|_| record::damaged())
}

/// Removes a model, and returns whether it was there.
pub async fn remove_model(db: &Db, model: &str) -> Result<bool> {
    let was_there = db.get(DESCRIPTIONS, model).await?.is_some();
    db.delete(MODELS, model)?;
    db.delete(DESCRIPTIONS, model)?;
    Ok(was_there)
}

async fn classify(db: &Db, kind: Kind, model: &str, ids: &[u64]) -> Result<Vec<f64>> {
    let stored = read_model(db, model).await?;
    let record = Record::open(&stored)?;
    if record.kind != kind {
        let why = format!("the model {model:?} is no {kind}; call {}", record.kind.function());
        return Err(Error::with_code(CODE_MISFIT, why));
    }
    let points = db.multiget(POINTS, ids.iter().copied()).await?;
    let mut probabilities = Vec::with_capacity(ids.len());
    for (&id, point) in ids.iter().zip(&points) {
        let absent = || Error::with_code(CODE_ABSENT, format_args!("there is no point {id}"));
        let (point, []) = point.as_ref().ok_or_else(absent)?.as_chunks() else {
            return Err(Error::with_code(CODE_UNREADABLE, format_args!("point {id} is damaged")));
        };
        if point.len() != record.features() {
            return Err(misfit(id, point.len(), &record));
        }
        probabilities.push(record.probability(db, point).await?);
    }
    Ok(probabilities)
}

async fn read_model(db: &Db, name: &str) -> Result<ReadBuf> {
    let absent = || Error::with_code(CODE_ABSENT, format_args!("there is no model {name:?}"));
    db.get(MODELS, name).await?.ok_or_else(absent)
}

fn words(values: &[Option<f64>]) -> impl Iterator<Item = Word> {
    values.iter().map(|value| value.unwrap_or(f64::NAN).to_le_bytes())
}

#[cold]
fn misfit(point: u64, values: usize, record: &Record<'_>) -> Error {
    let features = record.features();
    let why = format!("point {point} has {values} values, and the model takes {features}");
    Error::with_code(CODE_MISFIT, why)
}
