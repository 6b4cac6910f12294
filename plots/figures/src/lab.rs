//! What an experiment draws from. Without samples it only notes the jobs that are asked for, so a
//! figure's one description also says what must be measured.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use splinter_client::Placement;
use splinter_console::text::counted;
use splinter_plots::{Figure, Panel, Point};

use crate::effort::{Effort, Setting};
use crate::job::{Job, Trial, Work};
use crate::sample::{Metric, Sample};
use crate::store::{Saved, Store};

/// One figure.
#[derive(Clone, Copy)]
pub(crate) struct Experiment {
    /// On the command line, and of its files.
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) caption: &'static str,
    pub(crate) panels: fn(&Lab) -> Vec<Panel>,
}

pub(crate) struct Lab<'a> {
    setting: &'a Setting,
    /// By the job's key, one for each repeat.
    samples: HashMap<String, Vec<Sample>>,
    builds: BTreeSet<String>,
    asked: RefCell<Vec<Job>>,
    notes: RefCell<Vec<String>>,
}

impl<'a> Lab<'a> {
    pub(crate) fn without_samples(setting: &'a Setting) -> Self {
        let (samples, builds, asked, notes) = Default::default();
        Self { setting, samples, builds, asked, notes }
    }

    /// A lab with every repeat of these jobs, if the store has them all.
    pub(crate) fn load(setting: &'a Setting, jobs: &[Job], store: &Store) -> Option<Self> {
        let mut lab = Self::without_samples(setting);
        for job in jobs {
            for repeat in 0..setting.effort.repeats() {
                let Saved { build, run } = store.load(job, repeat)?;
                lab.builds.insert(build);
                lab.samples.entry(job.key()).or_default().push(run);
            }
        }
        Some(lab)
    }

    /// The jobs that an experiment needs, each once and after its prerequisites.
    pub(crate) fn jobs_of(&self, experiment: &Experiment) -> Vec<Job> {
        (experiment.panels)(self);
        self.notes.take();
        self.asked.take()
    }

    pub(crate) fn draw(&self, experiment: &Experiment) -> Figure {
        let Experiment { name, title, caption, panels } = *experiment;
        let mut figure = Figure::new(name, title, panels(self)).captioned(caption);
        let jobs = self.asked.take();
        let offers = BTreeSet::from_iter(jobs.iter().filter_map(Job::offers_to_yield));
        let first = jobs.iter().find_map(|job| match job {
            Job::Real(trial) => Some(trial),
            Job::Simulated { .. } => None,
        });
        figure.notes = self.notes.take();
        figure.notes.extend(offers.into_iter().map(String::from));
        figure.notes.extend(first.map(|trial| self.setting.summary(trial.sides, trial.spills())));
        let errors: u64 = self.samples.values().flatten().map(|it| it.total.errors).sum();
        if errors > 0 {
            let calls = counted(errors, "call");
            figure.notes.push(format!("{calls} got no answer, and count in no rate or latency."));
        }
        if self.builds.len() > 1 {
            let builds = self.builds.len();
            figure.notes.push(format!("Its runs come from {builds} builds of the same version."));
        }
        figure
    }

    pub(crate) fn effort(&self) -> Effort {
        self.setting.effort
    }

    /// A trial on the command's cores, with nothing special about it.
    pub(crate) fn trial(&self, work: Work, placement: Placement) -> Trial {
        Trial::new(work, placement, self.setting.sides)
    }

    /// Adds a line to the foot of the picture.
    pub(crate) fn note(&self, note: String) {
        self.notes.borrow_mut().push(note);
    }

    pub(crate) fn samples(&self, job: impl Into<Job>) -> &[Sample] {
        let (job, mut asked) = (job.into(), self.asked.borrow_mut());
        let samples = self.samples.get(&job.key());
        for job in job.prerequisites().into_iter().chain([job]) {
            if !asked.contains(&job) {
                asked.push(job);
            }
        }
        samples.map_or(&[], Vec::as_slice)
    }

    pub(crate) fn values(&self, job: impl Into<Job>, metric: Metric) -> Vec<f64> {
        self.samples(job).iter().map(metric).collect()
    }

    pub(crate) fn point(&self, x: f64, job: impl Into<Job>, metric: Metric) -> Point {
        let job = job.into();
        let is_simulated = matches!(job, Job::Simulated { .. });
        Point::at(x, self.values(job, metric)).simulated(is_simulated)
    }
}
