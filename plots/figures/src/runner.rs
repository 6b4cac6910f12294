//! Makes the runs that the store lacks: the real ones by data set, and then the simulated ones.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::HumanDuration;
use splinter_console::output;
use splinter_console::progress::Progress;
use splinter_console::text::counted;
use splinter_scale::{self as scale, Costs};
use splinter_workloads::{Plan, Run};

use crate::data::{self, Loaded};
use crate::effort::Effort;
use crate::job::{CostsOf, Job, Trial, Work};
use crate::sample::Sample;
use crate::site::Site;
use crate::store::Store;
use splinter_bench::{Failover, Pair};

/// A guess, which the estimate of the time left corrects as it does those of the real runs.
const SIMULATION_TIME: Duration = Duration::from_millis(150);

/// Below this, a window of an open loop might hold no call.
const RATE_MIN: f64 = 1_000.0;

/// One repeat of a job.
struct Step {
    job: Job,
    repeat: u32,
    /// The first figure that asked for it.
    figure: &'static str,
}

struct Runner<'a> {
    effort: Effort,
    store: &'a Store,
    progress: Progress,
    began: Instant,
    /// The runs, and the time that they should take: so far, and in all.
    done: (usize, Duration),
    total: (usize, Duration),
    fitted_costs: Option<Costs>,
}

/// Returns once the store has every repeat of each figure's jobs.
pub(crate) fn complete(
    figures: impl Iterator<Item = (&'static str, Vec<Job>)>,
    effort: Effort,
    site: &mut Site,
    store: &Store,
) -> Result<()> {
    let steps = missing(schedule(figures, effort), store);
    let time = steps.iter().map(|step| nominal_time(&step.job, effort)).sum();
    let mut runner = Runner {
        effort,
        store,
        progress: Progress::new("measuring", None),
        began: Instant::now(),
        done: Default::default(),
        total: (steps.len(), time),
        fitted_costs: None,
    };
    for steps in steps.chunk_by(|one, other| share_data(&one.job, &other.job)) {
        match &steps[0].job {
            Job::Real(trial @ Trial { work: Work::Failover, .. }) => {
                runner.measure_failover(&steps[0], trial, site)?
            }
            Job::Real(trial @ Trial { work: Work::Move { write_percent }, .. }) => {
                runner.measure_move(&steps[0], trial, *write_percent, site)?;
            }
            Job::Real(_) => runner.measure(steps, site)?,
            Job::Simulated { point, costs } => runner.simulate(&steps[0], point, *costs)?,
        }
    }
    Ok(())
}

fn share_data(one: &Job, other: &Job) -> bool {
    matches!((one, other), (Job::Real(one), Job::Real(other))
        if one.sides == other.sides && data::is_shared(&one.work, &other.work))
}

/// The order of the runs. The placements of one point are neighbours, and every other repeat goes
/// backwards, so that drift in the machine favours none.
fn schedule(figures: impl Iterator<Item = (&'static str, Vec<Job>)>, effort: Effort) -> Vec<Step> {
    let mut jobs: Vec<(Job, &str)> = Vec::new();
    for (figure, job) in figures.flat_map(|(name, jobs)| jobs.into_iter().map(move |it| (name, it)))
    {
        if jobs.iter().all(|(known, _)| *known != job) {
            jobs.push((job, figure));
        }
    }
    let has_same_work = |one: &Job, other: &Job| matches!((one, other), (Job::Real(a), Job::Real(b)) if a.work == b.work);
    let mut steps = Vec::new();
    for (index, (job, figure)) in jobs.iter().enumerate() {
        let first = |is_alike: &dyn Fn(&Job, &Job) -> bool| {
            jobs.iter().position(|(other, _)| is_alike(job, other)).unwrap_or(index) as isize
        };
        let (is_simulated, data) = (matches!(job, Job::Simulated { .. }), first(&share_data));
        let work = first(&has_same_work);
        steps.extend((0..effort.repeats()).map(|repeat| {
            let direction = if repeat % 2 == 0 { 1 } else { -1 };
            let rank = (is_simulated, data, repeat, direction * work, direction * index as isize);
            (rank, Step { job: job.clone(), repeat, figure })
        }));
    }
    steps.sort_by_key(|(rank, _)| *rank);
    steps.into_iter().map(|(_, step)| step).collect()
}

/// The steps that are still to be made. It tells the user what becomes of the others.
fn missing(mut steps: Vec<Step>, store: &Store) -> Vec<Step> {
    let (total, mut of_other_builds) = (steps.len(), 0);
    steps.retain(|step| {
        let saved = store.load::<Sample>(&step.job, step.repeat);
        of_other_builds += u64::from(saved.as_ref().is_some_and(|it| it.build != store.build()));
        saved.is_none()
    });
    let (to_make, saved) = (counted(steps.len() as u64, "run"), total - steps.len());
    output::note(format_args!("{to_make} to make, and {saved} saved already"));
    if of_other_builds > 0 {
        output::note(format_args!(
            "warning: another build of this version made {of_other_builds} of the saved runs; to \
             measure anew, name another --out"
        ));
    }
    steps
}

fn nominal_time(job: &Job, effort: Effort) -> Duration {
    match job {
        Job::Real(trial) => effort.warm_up() + effort.window() * trial.windows,
        Job::Simulated { .. } => SIMULATION_TIME,
    }
}

impl Runner<'_> {
    /// Loads the data that some real steps share, and makes them.
    fn measure(&mut self, steps: &[Step], site: &mut Site) -> Result<()> {
        let trials = steps.iter().filter_map(|step| match &step.job {
            Job::Real(trial) => Some(trial),
            Job::Simulated { .. } => None,
        });
        let trials: Vec<_> = trials.collect();
        let works: Vec<_> = trials.iter().map(|trial| &trial.work).collect();
        let server = site.server(trials[0])?;
        let loaded = server.drive(|target| Loaded::new(&works, self.effort, target));
        let mut loaded = loaded.with_context(|| format!("cannot set {} up", steps[0].figure))?;
        for (step, trial) in steps.iter().zip(trials) {
            let what = format!("a run for {} under {}", step.figure, trial.policy);
            let plan = self.plan(trial, step.repeat)?;
            server.configure(trial)?;
            let run = server.drive(|target| loaded.run(trial, plan, self.effort, target));
            let run = run.with_context(|| format!("{what} broke off"))?;
            if let Some(failure) = &run.failure {
                bail!("a check failed in {what}: {failure}");
            }
            self.finish(step, &run)?;
        }
        Ok(())
    }

    fn measure_move(
        &mut self,
        step: &Step,
        trial: &Trial,
        write_percent: u32,
        site: &Site,
    ) -> Result<()> {
        let options = site.cluster();
        let (pair, clients) = (Pair::start(&options)?, options.divide(Pair::SERVERS)[0].clients);
        let mut workload =
            pair.0.load(self.effort.pick(200_000, 2_000_000), write_percent.into())?;
        let run =
            pair.measure(&mut workload, &Plan { clients, ..self.plan(trial, step.repeat)? })?;
        self.finish_checked(step, &run)
    }

    fn measure_failover(&mut self, step: &Step, trial: &Trial, site: &Site) -> Result<()> {
        let (options, workload) = (site.cluster(), (self.effort.pick(20_000, 200_000), 50.0));
        let clients = options.divide(Failover::SERVERS)[0].clients;
        let plan = Plan { clients, ..self.plan(trial, step.repeat)? };
        self.finish_checked(step, &Failover::measure(&options, workload, &plan)?)
    }

    fn finish_checked(&mut self, step: &Step, run: &Run) -> Result<()> {
        if let Some(failure) = &run.failure {
            bail!("a check failed in a run for {}: {failure}", step.figure);
        }
        self.finish(step, run)
    }

    fn plan(&self, trial: &Trial, repeat: u32) -> Result<Plan> {
        let rate = |percent| {
            let peak = self.store.load::<Sample>(&trial.at_peak().into(), 0);
            let peak = peak.context("the run that sets an open loop's rate has gone")?.run;
            anyhow::Ok((peak.ops_per_s() * f64::from(percent) / 100.0).max(RATE_MIN))
        };
        Ok(Plan {
            warm_up: self.effort.warm_up(),
            rate: trial.offered_percent.map(rate).transpose()?,
            clients: trial.sides.clients,
            repeat,
            timeline: trial.timeline_ms.map(Duration::from_millis),
            ..Plan::new(trial.policy, self.effort.window() * trial.windows)
        })
    }

    fn simulate(&mut self, step: &Step, point: &scale::Point, costs: CostsOf) -> Result<()> {
        let costs = match (costs, self.fitted_costs) {
            (CostsOf::Paper, _) => Costs::PAPER,
            (CostsOf::ThisMachine, Some(costs)) => costs,
            (CostsOf::ThisMachine, None) => *self.fitted_costs.insert(self.fit_costs()?),
        };
        let point = scale::Point { seed: point.seed + u64::from(step.repeat), ..*point };
        let outcome = scale::run(&point, &costs);
        let mut run = serde_json::json!(outcome.with_context(|| format!("in {}", step.figure))?);
        run["params"] = serde_json::json!({ "costs": costs });
        self.finish(step, &run)
    }

    fn fit_costs(&self) -> Result<Costs> {
        let repeats = |trial: Trial| {
            let job = Job::Real(trial);
            (0..self.effort.repeats())
                .filter_map(move |repeat| self.store.load::<Run>(&job, repeat))
        };
        let runs: Vec<_> = Trial::calibration().flat_map(repeats).map(|saved| saved.run).collect();
        Ok(Costs::fit(&runs)?)
    }

    fn finish(&mut self, step: &Step, run: &impl serde::Serialize) -> Result<()> {
        self.store.save(&step.job, step.repeat, run)?;
        self.done = (self.done.0 + 1, self.done.1 + nominal_time(&step.job, self.effort));
        let ((done, time_done), (total, time)) = (self.done, self.total);
        let left = self.began.elapsed().mul_f64((time - time_done).div_duration_f64(time_done));
        let (figure, left) = (step.figure, HumanDuration(left));
        self.progress
            .advance(done as u64, format!("{done} of {total} runs, {figure}, about {left} left"));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use splinter_client::Placement::{Client, Server};

    use super::*;
    use crate::job::Sides;

    #[test]
    fn shared_jobs_run_once_with_their_data_and_their_rivals() {
        let sides = Sides { workers: Some(1), clients: 1 };
        let job = |work, placement| Job::Real(Trial::new(work, placement, sides));
        let [a, b, c, d] = [(1, Server), (2, Server), (1, Client), (2, Client)]
            .map(|(reads, placement)| job(Work::chase(reads, 0), placement));
        let mix = job(Work::Mix, Server);
        let figures = [("one", [&a, &b, &mix]), ("other", [&c, &a, &d])];
        let figures = figures.into_iter().map(|(name, jobs)| (name, jobs.map(Job::clone).into()));
        let steps = schedule(figures, Effort::Full);
        let order: Vec<_> = steps.iter().map(|step| &step.job).collect();
        assert_eq!(order, [&a, &c, &b, &d, &d, &b, &c, &a, &a, &c, &b, &d, &mix, &mix, &mix]);
    }
}
