//! `splinter figures`: measures and draws the papers' figures, and some of our own.
//!
//! ```text
//! experiments ─▶ the jobs that they ask for ─▶ runner ─▶ store, a file for each run
//!      ▲                                                   │
//!      └──────────── asked again, they draw ◀──────────────┘
//! ```
//!
//! Figures that ask for the same job share its runs, and a job that the store has is not run again.

mod data;
mod effort;
mod experiments;
mod job;
mod lab;
mod runner;
mod sample;
mod site;
mod store;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};
use splinter_bench::{count, etcd_program};
use splinter_console::Usage;
use splinter_console::{Common, output};
use splinter_plots::{Report, Written};

use self::effort::Effort;
use self::job::Job;
use self::lab::{Experiment, Lab};
use self::site::Site;
use self::store::Store;

/// The options of `splinter figures`.
#[derive(Args)]
pub struct FiguresArgs {
    /// The folder for the figures and their runs; runs that it has already are not made again
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Make one short run of fewer points, in under three minutes
    #[arg(long)]
    quick: bool,
    /// Make only these figures
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = names())]
    only: Vec<String>,
    /// The server's workers [default: half of the cores]
    #[arg(long, value_name = "N", value_parser = count(1..=256))]
    workers: Option<usize>,
    /// The client threads [default: half of the cores]
    #[arg(long, value_name = "N", value_parser = count(1..=256))]
    clients: Option<usize>,
}

fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(experiments::ALL.map(|it| PossibleValue::new(it.name).help(it.title)))
}

/// Runs `splinter figures`, and returns the files that it has written.
pub fn run(common: &Common, args: &FiguresArgs) -> Result<Written> {
    let effort = if args.quick { Effort::Quick } else { Effort::Full };
    let mut site = Site::new(common, args.workers, args.clients)?;
    let setting = site.setting(effort);
    let planner = Lab::without_samples(&setting);
    let chosen = choose(&args.only, &planner, common.server.is_none())?;
    let store = Store::open(&args.out, &setting)?;
    let jobs = chosen.iter().map(|it| (it.name, planner.jobs_of(it)));
    runner::complete(jobs, effort, &mut site, &store)?;
    drop(site);

    // The page is written anew, and must not lose what an earlier command drew in this folder.
    let is_wanted = |experiment: &&Experiment| {
        chosen.iter().any(|it| it.name == experiment.name)
            || args.out.join(experiment.name).with_extension("svg").exists()
    };
    let draw = |it| Some(Lab::load(&setting, &planner.jobs_of(it), &store)?.draw(it));
    let figures = experiments::ALL.into_iter().filter(is_wanted).filter_map(draw);
    let mut report = Report::new("Splinter", serde_json::to_value(&setting.machine)?, figures);
    report.notes.push(setting.method());
    Ok(report.write(&args.out)?)
}

/// The experiments that were named, or else all that the server allows.
fn choose(names: &[String], planner: &Lab, owns_server: bool) -> Result<Vec<&'static Experiment>> {
    let is_named = |it: &&Experiment| names.is_empty() || names.iter().any(|name| name == it.name);
    let is_possible =
        |it: &&Experiment| owns_server || !planner.jobs_of(it).iter().any(Job::needs_own_server);
    let (mut chosen, impossible): (Vec<&Experiment>, Vec<&Experiment>) =
        experiments::ALL.into_iter().filter(is_named).partition(is_possible);
    if !impossible.is_empty() {
        let impossible = impossible.iter().map(|it| it.name).collect::<Vec<_>>().join(", ");
        if !names.is_empty() {
            bail!(Usage(format!("leave --server out: {impossible} must have a server of its own")));
        }
        output::note(format_args!(
            "note: left out, for want of a server of their own: {impossible}"
        ));
    }
    let needs_etcd = |it: &mut &Experiment| planner.jobs_of(it).iter().any(Job::needs_etcd);
    for Experiment { name, .. } in
        chosen.extract_if(.., |it| needs_etcd(it) && etcd_program().is_none())
    {
        if !names.is_empty() {
            bail!(Usage(format!("{name} needs the program `etcd` on the PATH")));
        }
        output::note(format_args!("note: left out, for want of `etcd` on the PATH: {name}"));
    }
    Ok(chosen)
}
