//! The library through its public face. Linking is slow, so every test is in this one binary.

mod csv;
mod functions;
mod training;

use splinter_ml::{Dataset, Kind, Model, Rows, Settings};

fn train(data: &Dataset, kind: Kind) -> Model {
    Model::train(data, &Settings::new(kind), |_| {}).unwrap()
}

/// A data set of one feature, `x`.
fn line(points: impl IntoIterator<Item = (f64, bool)>) -> Dataset {
    let (mut rows, mut labels) = (Rows::new(["x"]), Vec::new());
    for (x, label) in points {
        rows.push(&[x]);
        labels.push(label);
    }
    Dataset::new(rows, labels)
}

#[track_caller]
fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in: {text}");
}
