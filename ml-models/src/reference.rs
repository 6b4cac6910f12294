//! Data for benchmarks and tests that have no file. They check the functions' answers against
//! [`Model::probability`](crate::Model::probability), which shares no code with them.

use crate::random::Random;
use crate::{Dataset, Rows};

/// The 25 SMART attributes with which the ASFP paper predicts that a disk will fail.
#[rustfmt::skip]
pub const FEATURES: [&str; 25] = [
    "GList1", "PList", "Servo1", "Servo2", "Servo3", "Servo5", "ReadError1", "ReadError2",
    "ReadError3", "FlyHeight5", "FlyHeight6", "FlyHeight7", "FlyHeight8", "FlyHeight9",
    "FlyHeight10", "FlyHeight11", "FlyHeight12", "ReadError18", "ReadError19", "Servo7", "Servo8",
    "ReadError20", "GList2", "GList3", "Servo10",
];

/// The label's column in the paper's data set.
pub const LABEL: &str = "class";
/// The column that tells the drives apart in the paper's data set.
pub const GROUP: &str = "serial";

/// Made-up readings of [`FEATURES`], whole numbers below 1,000, of which about a third are positive.
///
/// The label depends on a sum, on two features together, and on chance, so every kind of model
/// learns something and trees grow to their full depth.
pub fn disks(rows: usize, seed: u64) -> Dataset {
    let mut random = Random::new(seed);
    let mut readings = Rows::new(FEATURES);
    let mut labels = Vec::with_capacity(rows);
    for _ in 0..rows {
        let row = FEATURES.map(|_| random.below(1000) as f64);
        let wear = (2.0 * row[0] + row[1] + row[6] - row[9] - 1500.0) / 400.0;
        let fault = if (row[3] > 500.0) == (row[22] > 500.0) { 0.0 } else { -2.0 };
        readings.push(&row);
        labels.push(random.chance(crate::model::sigmoid(wear + fault)));
    }
    Dataset::new(readings, labels).with_label(LABEL, "1")
}
