//! The functions and the typed client, with a real server.

use std::fs::File;
use std::path::PathBuf;

use pollster::block_on;
use splinter_artifact::Artifact;
use splinter_client::{Client, ErrorKind, Placement, Result};
use splinter_ml::reference::{FEATURES, GROUP, LABEL, disks};
use splinter_ml::{
    CODE_ABSENT, CODE_MISFIT, CODE_REPLACED, CODE_UNREADABLE, Csv, Dataset, EXTENSION, Kind, Ml,
    Model, Rows, Settings, auc,
};
use splinter_suite::{LiveServer, Way, in_three_ways};

use crate::{assert_has, line, train};

fn connect(live: &LiveServer, placement: Placement) -> Ml {
    let ml = Ml::new(block_on(Client::connect(live.address())).unwrap().with_placement(placement));
    block_on(ml.ensure_installed()).unwrap();
    ml
}

fn start() -> (LiveServer, Ml) {
    let live = LiveServer::new(&[]);
    let ml = connect(&live, Placement::Server);
    (live, ml)
}

fn bits(probabilities: impl IntoIterator<Item = f64>) -> Vec<u64> {
    probabilities.into_iter().map(f64::to_bits).collect()
}

fn expected(model: &Model, rows: &Rows) -> Vec<u64> {
    bits(rows.iter().map(|row| model.probability(row)))
}

/// A model of one feature whose trees have several splits.
fn small(kind: Kind) -> Model {
    train(&line((0..90).map(|x| (f64::from(x), (30..60).contains(&x)))), kind)
}

#[track_caller]
fn assert_refused(result: Result<Vec<f64>>, code: u32, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.application_code(), Some(code), "{error}");
    assert_has(error, &[words]);
}

/// Checks stored points until a call has run in the given way.
fn check_stored(live: &LiveServer, way: Way, model: &Model, rows: &Rows) {
    let (kind, expected) = (model.kind(), expected(model, rows));
    let ids: Vec<_> = (0..rows.len() as u64).collect();
    let mut caller = live.caller(way);
    live.repeat(kind.function(), 1, |_| {
        let answer: Vec<f64> = caller.call(kind.function(), (kind.name(), &ids)).unwrap();
        assert!(bits(answer) == expected, "{kind}, {way:?}");
    });
}

/// Checks points as arguments, each batch until it has ended in the given way.
fn check_given(live: &LiveServer, way: Way, model: &Model, rows: &Rows) {
    let (mut caller, points) = (live.caller(way), rows.iter().collect::<Vec<_>>());
    for (batch, expected) in points.chunks(250).zip(expected(model, rows).chunks(250)) {
        // A call of the usual size may be half done once its arguments are decoded, and so stays.
        let was_placed = [1, 8].into_iter().cycle().take(1000).any(|copies| {
            let arguments = (model.kind().name(), batch.repeat(copies));
            let ended = caller.trace::<Vec<f64>>("ml.predict", arguments);
            let scores = bits(ended.result.unwrap());
            assert!(scores == expected.repeat(copies), "{}, {way:?}", model.kind());
            ended.report.place == way.place()
        });
        assert!(was_placed, "{}, {way:?}", model.kind());
    }
}

in_three_ways!(scores_have_the_bits_of_the_model_in_memory);
fn scores_have_the_bits_of_the_model_in_memory(way: Way) {
    let (live, ml) = start();
    let data = disks(600, 1);
    let mut rows = data.rows().clone();
    [f64::NAN, f64::INFINITY, -1e90].iter().for_each(|&odd| rows.push(&[odd; FEATURES.len()]));
    block_on(ml.put_points((0..).zip(rows.iter()))).unwrap();
    for &kind in Kind::ALL {
        let model = train(&data, kind);
        block_on(ml.put_model(kind.name(), &model)).unwrap();
        check_stored(&live, way, &model, &rows);
        check_given(&live, way, &model, &rows);
    }
}

#[test]
fn a_point_or_model_that_is_absent_or_does_not_fit_is_named() {
    let (_live, ml) = start();
    block_on(ml.put_model("m", &small(Kind::Tree))).unwrap();
    block_on(ml.put_points([(1, &[45.0][..]), (2, &[1.0, 2.0])])).unwrap();
    let classify = |kind, name, id| block_on(ml.classify(kind, name, &[id]));
    assert_eq!(classify(Kind::Tree, "m", 1).unwrap(), [1.0]);
    assert_refused(classify(Kind::Tree, "other", 1), CODE_ABSENT, "no model \"other\"");
    assert_refused(classify(Kind::Lr, "m", 1), CODE_MISFIT, "call ml.tree");
    assert_refused(classify(Kind::Tree, "m", 2), CODE_MISFIT, "point 2 has 2 values");
    block_on(ml.remove_points(&[1])).unwrap();
    assert_refused(classify(Kind::Tree, "m", 1), CODE_ABSENT, "no point 1");
}

#[test]
fn a_prediction_never_mixes_two_models() {
    let (live, ml) = start();
    assert!(!block_on(ml.put_model("m", &small(Kind::Tree))).unwrap());
    let description = block_on(ml.describe("m")).unwrap().unwrap();
    let replace = |_| {
        let record = small(Kind::Forest).to_record("m");
        assert!(live.client.invoke::<bool>("ml.put_model", record).unwrap());
    };
    let predicted = block_on(ml.predict(&description, [&[1.0][..]; 1000], replace));
    assert_refused(predicted, CODE_REPLACED, "replaced");
}

#[test]
fn a_damaged_record_gives_a_probability_or_an_error_but_never_a_panic() {
    let (live, _ml) = start();
    let predict = |record: &[u8]| -> Result<Vec<f64>> {
        live.client.put("ml.models", "m", record).unwrap();
        live.client.invoke("ml.predict", ("m", [[0.0], [45.0], [89.0]]))
    };
    for kind in [Kind::Lr, Kind::Tree] {
        let whole = small(kind).to_record("m").1;
        for len in 0..whole.len() {
            assert_refused(predict(&whole[..len]), CODE_UNREADABLE, "damaged");
        }
        let words = [0, 1, 2, 3, 1 << 32, 1 << 61, u64::MAX, 2.0_f64.to_bits()];
        for (at, word) in (0..whole.len()).step_by(8).flat_map(|at| words.map(|word| (at, word))) {
            let mut record = whole.clone();
            record[at..at + 8].copy_from_slice(&word.to_le_bytes());
            match predict(&record) {
                Ok(answer) => assert!(answer.iter().all(|one| (0.0..=1.0).contains(one))),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Function, "{error}"),
            }
        }
        let newer = [&whole[..8], &2_u64.to_le_bytes(), &whole[16..]].concat();
        assert_refused(predict(&newer), CODE_UNREADABLE, "format 2");
    }
}

#[test]
fn exactly_the_queries_are_read_only() {
    let artifact = Artifact::parse(EXTENSION.to_vec()).unwrap();
    let functions = artifact.manifest().functions.iter();
    let mut names: Vec<_> = functions.filter(|one| one.read_only).map(|one| &one.name).collect();
    names.sort_unstable();
    assert_eq!(names, ["describe", "forest", "lr", "predict", "tree"]);
}

/// The SMART readings, split by drive.
fn real_disks() -> (Dataset, Dataset) {
    let folder =
        PathBuf::from(std::env::var_os("SPLINTER_TEST_DATA").expect("the variable is set"));
    let file = File::open(folder.join("smart/harddrive.csv.gz")).unwrap();
    let data =
        Csv::new(FEATURES).group(Some(GROUP)).read_dataset(file, LABEL, |_| {}).unwrap().data;
    assert_eq!(data.rows().len(), 68_411);
    data.split(0)
}

#[test]
#[ignore = "needs the folder of real inputs in SPLINTER_TEST_DATA"]
fn the_forest_scores_well_on_real_disks_with_other_seeds_and_at_scikit_learns_depth() {
    let ((training, held_out), mut settings) = (real_disks(), Settings::new(Kind::Forest));
    let default = settings.depth;
    for choice in [(default, 1), (default, 2), (default, 3), (10, 0)] {
        (settings.depth, settings.seed) = choice;
        let auc = Model::train(&training, &settings, |_| {}).unwrap().evaluate(&held_out).unwrap();
        assert!(auc >= 0.935 - 0.02, "{choice:?}: {auc}");
    }
}

#[test]
#[ignore = "needs the folder of real inputs in SPLINTER_TEST_DATA"]
fn real_disks_score_as_well_as_in_scikit_learn_and_alike_in_every_placement() {
    let (training, held_out) = real_disks();
    let rows = held_out.rows();
    let (live, ml) = start();
    block_on(ml.put_points((0..).zip(rows.iter()))).unwrap();

    for (kind, scikit_learn) in [(Kind::Lr, 0.719), (Kind::Tree, 0.884), (Kind::Forest, 0.935)] {
        let model = train(&training, kind);
        block_on(ml.put_model(kind.name(), &model)).unwrap();
        let description = block_on(ml.describe(kind.name())).unwrap().unwrap();
        for placement in [Placement::Server, Placement::Client, Placement::Asfp, Placement::Auto] {
            let ml = connect(&live, placement);
            let scores = block_on(ml.predict(&description, rows.iter(), |_| {})).unwrap();
            let auc = auc(scores.iter().copied().zip(held_out.labels().iter().copied())).unwrap();
            assert!(auc >= scikit_learn - 0.02, "{kind}: {auc}");
            assert!(bits(scores) == expected(&model, rows), "{kind}, {placement}");
        }
        check_given(&live, Way::PushedBack, &model, rows);
        check_stored(&live, Way::Server, &model, rows);
        check_stored(&live, Way::Client, &model, rows);
    }
}
