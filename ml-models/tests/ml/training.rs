//! The trainers, against answers that can be worked out by hand.

use splinter_ml::reference::disks;
use splinter_ml::{Dataset, Kind, Model, Rows, Settings, auc};

use crate::{assert_has, line, train};

fn train_with(data: &Dataset, kind: Kind, change: impl FnOnce(&mut Settings)) -> Model {
    let mut settings = Settings::new(kind);
    change(&mut settings);
    Model::train(data, &settings, |_| {}).unwrap()
}

/// A hundred rows at each `x`, of which the given number are positive.
fn shares(at: &[(f64, u32)]) -> Dataset {
    line(at.iter().flat_map(|&(x, positives)| (0..100).map(move |row| (x, row < positives))))
}

#[test]
fn a_regression_finds_the_shares_at_any_scale_and_offset() {
    for (low, high) in [(0.0, 1.0), (1e-9, 2e-9), (1.7e15, 1.7e15 + 2.0), (5e90, -5e90)] {
        let model = train_with(&shares(&[(low, 20), (high, 70)]), Kind::Lr, |it| it.l2 = 1e-9);
        assert!((model.probability(&[low]) - 0.2).abs() < 1e-6, "{low}");
        assert!((model.probability(&[high]) - 0.7).abs() < 1e-6, "{high}");
    }
}

#[test]
fn the_penalty_balances_the_errors_on_rows_that_a_line_separates() {
    let probability = train(&shares(&[(-1.0, 0), (1.0, 100)]), Kind::Lr).probability(&[1.0]);
    let weight = (probability / (1.0 - probability)).ln();
    assert!((200.0 * (1.0 - probability) - weight).abs() < 1e-6, "{probability}");
}

#[test]
fn a_constant_feature_and_a_copied_one_do_no_harm() {
    let plain = shares(&[(0.0, 20), (1.0, 70)]);
    let mut rows = Rows::new(["constant", "x", "copy"]);
    plain.rows().iter().for_each(|x| rows.push(&[0.1, x[0], x[0]]));
    let data = Dataset::new(rows, plain.labels().to_vec());
    for &kind in Kind::ALL {
        assert!((train(&data, kind).probability(&[9.0, 1.0, 1.0]) - 0.7).abs() < 0.03, "{kind}");
    }
}

#[test]
fn a_tree_cuts_halfway_and_keeps_to_its_depth_and_leaf_size() {
    let data = shares(&[(0.0, 10), (2.0, 30), (4.0, 90)]);
    let at = |model: Model| [1.0, 1.01, 3.0, 3.01].map(|x| model.probability(&[x]));
    assert_eq!(at(train(&data, Kind::Tree)), [0.1, 0.3, 0.3, 0.9]);
    assert_eq!(at(train_with(&data, Kind::Tree, |it| it.depth = 1)), [0.2, 0.2, 0.2, 0.9]);
    assert_eq!(at(train_with(&data, Kind::Tree, |it| it.leaf_rows = 100)), [0.1, 0.3, 0.3, 0.9]);
    assert_eq!(at(train_with(&data, Kind::Tree, |it| it.leaf_rows = 101)), [130.0 / 300.0; 4]);
}

#[test]
fn a_tree_parts_neighbouring_floats() {
    for low in [1.0_f64, 1.0_f64.next_up()] {
        let model = train(&shares(&[(low, 0), (low.next_up(), 100)]), Kind::Tree);
        assert_eq!([low, low.next_up()].map(|x| model.probability(&[x])), [0.0, 1.0]);
    }
}

#[test]
fn the_median_stands_in_for_a_missing_value() {
    let data = shares(&[(0.0, 0), (f64::NAN, 100), (1.0, 50), (1000.0, 0)]);
    let model = train(&data, Kind::Tree);
    assert_eq!([1.0, f64::NAN].map(|x| model.probability(&[x])), [0.75, 0.75]);
}

#[test]
fn every_kind_learns_and_the_seed_decides_the_forest() {
    let (training, held_out) = disks(4000, 1).split(0);
    for &kind in Kind::ALL {
        let auc = train(&training, kind).evaluate(&held_out).unwrap();
        assert!(auc > 0.7, "{kind}: {auc}");
    }
    let forest = |seed| train_with(&held_out, Kind::Forest, |it| it.seed = seed);
    assert!(forest(1) == forest(1) && forest(1) != forest(2));
}

#[test]
fn a_seed_gives_the_same_forest_in_every_release() {
    let forest = train_with(&disks(500, 1).split(2).0, Kind::Forest, |it| it.seed = 3);
    assert_eq!(forest.to_record("").0.fingerprint, 3_302_108_605_129_410_955);
}

#[test]
fn every_fourth_group_in_text_order_is_held_out() {
    let groups = (1..=12).chain(1..=12);
    let data = line(groups.clone().map(|group| (f64::from(group), true)));
    let (training, held_out) = data.with_groups(groups.map(|it| it.to_string()).collect()).split(7);
    let held_out: Vec<_> = held_out.rows().iter().map(|row| row[0]).collect();
    assert_eq!((training.rows().len(), held_out), (18, vec![1.0, 2.0, 6.0, 1.0, 2.0, 6.0]));
}

#[test]
fn without_groups_a_quarter_of_each_class_is_held_out() {
    let data = line((0..108).map(|row| (f64::from(row), row < 8)));
    let held_out = data.split(1).1;
    assert_eq!(held_out.labels().iter().filter(|&&label| label).count(), 2);
    assert_eq!(held_out.rows().len(), 27);
    assert_ne!(held_out, data.split(2).1);
}

#[test]
fn there_is_no_auc_for_one_class() {
    assert_eq!(auc([(0.1, true), (0.2, true)]), None);
    assert_eq!(auc([(0.1, true), (0.2, false)]), Some(0.0));
}

#[test]
fn what_cannot_be_trained_on_is_named() {
    let refusal = |data, settings| Model::train(&data, &settings, |_| {}).unwrap_err();
    let mut settings = Settings::new(Kind::Forest);
    assert_has(refusal(shares(&[(1.0, 0)]), settings), &["100 rows", "both classes"]);
    assert_has(refusal(shares(&[(f64::NAN, 5)]), settings), &["\"x\" is empty"]);
    assert_has(refusal(shares(&[(1e200, 5)]), settings), &["\"x\"", "1e100"]);
    settings.split_features = Some(2);
    assert_has(refusal(shares(&[(1.0, 5)]), settings), &["for a split", "from 1 to 1"]);
}
