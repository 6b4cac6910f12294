//! Classifies stored points, two in each call, with models that are trained here first.
//!
//! Each answer is held, bit for bit, against the trained model's own score in this process.

use pollster::block_on;
use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;
use splinter_client::{Completion, Polled};
use splinter_ml::{Dataset, Kind, Ml, Model, Settings, TrainError};

use crate::error::expect;
use crate::{Benchmark, Random, Result, Target, USUAL_IN_FLIGHT, Workload, fingerprint};

/// Fixed here, so that a change in the defaults of training does not change the benchmark.
const DEPTH_MAX: u32 = 10;

/// The paper gives no size, but its forest is well in class C. With 30 trees a call ends within its
/// first slice, and so is never moved.
const TREES: u32 = 100;

const TABLES: &[&str] = &["ml.models", "ml.descriptions", "ml.points"];
const POINTS_PER_CALL: usize = 2;
/// A forest costs many times what a cheap call does, so fewer calls make as long a queue.
const FOREST_IN_FLIGHT: usize = 256;

/// Calls that each score two uniformly random points with one of some models.
#[derive(Debug)]
pub struct Classifiers {
    data: Dataset,
    /// Tells this data from other data of its size.
    fingerprint: String,
    models: Vec<Trained>,
    /// Draws an index among the models.
    shares: WeightedAliasIndex<f64>,
    functions: Vec<&'static str>,
}

#[derive(Debug)]
struct Trained {
    model: Model,
    /// The model's score of each point.
    probabilities: Vec<f64>,
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    model: usize,
    points: [usize; POINTS_PER_CALL],
}

impl Classifiers {
    /// Trains a model of each kind on all the rows, which are also the points. There is at least
    /// one kind, and each has a positive weight that decides its share of the calls.
    pub fn new(data: Dataset, kinds: &[(Kind, f64)]) -> Result<Self, TrainError> {
        let train = |&(kind, _): &(Kind, f64)| {
            let mut settings = Settings::new(kind);
            (settings.depth, settings.trees) = (settings.depth.min(DEPTH_MAX), TREES);
            let model = Model::train(&data, &settings, |_| {})?;
            let probabilities = data.rows().iter().map(|row| model.probability(row)).collect();
            Ok(Trained { model, probabilities })
        };
        let values = data.rows().iter().flatten().map(|value| value.to_bits());
        let weights = kinds.iter().map(|&(_, weight)| weight).collect();
        Ok(Self {
            fingerprint: fingerprint::of(values.chain(data.labels().iter().map(|&it| it.into()))),
            models: kinds.iter().map(train).collect::<Result<_, TrainError>>()?,
            shares: WeightedAliasIndex::new(weights).expect("there is a positive weight"),
            functions: kinds.iter().map(|(kind, _)| kind.function()).collect(),
            data,
        })
    }

    #[inline]
    fn points(&self) -> usize {
        self.data.labels().len()
    }

    /// Calls that together score every point with every model.
    fn questions_on_everything(&self) -> Vec<Question> {
        let firsts = (0..self.points()).step_by(POINTS_PER_CALL);
        let groups = firsts.map(|first| std::array::from_fn(|at| (first + at) % self.points()));
        let with_each =
            |points| (0..self.models.len()).map(move |model| Question { model, points });
        groups.flat_map(with_each).collect()
    }
}

impl Workload for Classifiers {
    type Operation = Question;
    type Tracker = ();

    #[inline]
    fn next(&self, (): &mut (), random: &mut Random) -> Question {
        let points = std::array::from_fn(|_| random.random_range(0..self.points()));
        Question { model: random.sample(&self.shares), points }
    }

    #[inline]
    fn submit(&self, question: &Question, tag: u64, client: &mut Polled) {
        let kind = self.models[question.model].model.kind();
        client.invoke(tag, kind.function(), (kind.name(), &question.points[..]));
    }

    #[inline]
    fn check_answer(&self, (): &mut (), question: &Question, end: &Completion) -> Result<()> {
        let Question { model, points } = *question;
        let expected = points.map(|point| self.models[model].probabilities[point]);
        expect(
            format_args!("{} of points {points:?}", self.functions[model]),
            end.result(),
            expected,
        )
    }
}

impl Benchmark for Classifiers {
    fn name(&self) -> &'static str {
        "ml"
    }

    fn params(&self) -> serde_json::Value {
        let models: Vec<_> = self.models.iter().map(|it| it.model.kind().name()).collect();
        serde_json::json!({
            "keys": self.points(), "features": self.data.rows().features().len(),
            "data": self.fingerprint, "models": models, "points_per_call": POINTS_PER_CALL,
        })
    }

    fn data_params(&self) -> &[&'static str] {
        &["keys", "features", "data", "models"]
    }

    fn functions(&self) -> &[&'static str] {
        &self.functions
    }

    fn usual_in_flight(&self, _: usize) -> usize {
        let has_forest = self.models.iter().any(|it| it.model.kind() == Kind::Forest);
        if has_forest { FOREST_IN_FLIGHT } else { USUAL_IN_FLIGHT }
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), TABLES)?;
        let ml = Ml::new(target.blocking()?.as_async().clone());
        target.install("ml", splinter_ml::EXTENSION)?;
        for Trained { model, .. } in &self.models {
            block_on(ml.put_model(model.kind().name(), model))?;
        }
        Ok(block_on(ml.put_points((0..).zip(self.data.rows().iter())))?)
    }

    fn new_tracker(&self) {}

    #[inline]
    fn function_of(&self, question: &Question) -> usize {
        question.model
    }

    fn check_state(&mut self, target: &Target, _: Vec<()>) -> Result<()> {
        target.pipeline(
            &self.questions_on_everything(),
            |question, tag, client| self.submit(question, tag, client),
            |question, completion| self.check_answer(&mut (), question, completion),
        )
    }
}
