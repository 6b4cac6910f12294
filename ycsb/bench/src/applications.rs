//! The workloads of `bench ml`, `bench auth` and `bench mix`, from their options.

use std::fmt::Display;
use std::fs::File;

use anyhow::{Result, bail};
use splinter_console::Usage;
use splinter_console::output;
use splinter_console::text::counted;
use splinter_ml::{Csv, Dataset, Kind, reference};
use splinter_workloads::{Applications, Classifiers, Logins, Mix, TaoMix};

use crate::graph;
use crate::options::{CostArgs, DataArgs, MixArgs};

const POINTS: usize = 20_000;
/// As in the ASFP paper.
const USERS: usize = 128_000;

pub(crate) fn auth(args: &CostArgs, users: Option<usize>) -> Logins {
    Logins::new(users.unwrap_or(USERS) as u64, args.cost)
}

pub(crate) fn ml(
    args: &DataArgs,
    kinds: &[(Kind, f64)],
    points: Option<usize>,
    seed: u64,
) -> Result<Classifiers> {
    let data = dataset(args, points, seed)?;
    output::note(format_args!("training on {}", counted(data.rows().len() as u64, "row")));
    Ok(Classifiers::new(data, kinds).map_err(|error| Usage(error.to_string()))?)
}

/// `keys` sizes each application whose data is generated.
pub(crate) fn mix(args: &MixArgs, keys: Option<usize>, seed: u64) -> Result<Mix> {
    let weights = args.weights;
    let (has_tao, kinds) = (weights.tao() > 0.0, weights.models());
    if args.graph.is_some() && !has_tao {
        bail!(Usage("--graph is for tao, which has no weight".into()));
    }
    if args.data.data.is_some() && kinds.is_empty() {
        bail!(Usage("--data is for lr, tree or forest, none of which has a weight".into()));
    }
    let tao = || graph::workload(args.graph.as_deref(), keys, TaoMix::SPLINTER, seed);
    let parts = Applications {
        tao: has_tao.then(tao).transpose()?,
        ml: (!kinds.is_empty()).then(|| ml(&args.data, &kinds, keys, seed)).transpose()?,
        auth: (weights.auth() > 0.0).then(|| auth(&args.cost, keys)),
    };
    Ok(Mix::new(parts, weights).with_tenants(args.own_tenants))
}

fn dataset(args: &DataArgs, points: Option<usize>, seed: u64) -> Result<Dataset> {
    let Some(path) = &args.data else {
        return Ok(reference::disks(points.unwrap_or(POINTS), seed));
    };
    let csv = match &args.features[..] {
        [] => Csv::new(reference::FEATURES),
        features => Csv::new(features),
    };
    let in_file = |fault: &dyn Display| Usage(format!("{}: {fault}", path.display()));
    let file = File::open(path).map_err(|error| in_file(&error))?;
    let parsed = csv
        .read_dataset(file, args.label_column.as_deref().unwrap_or(reference::LABEL), |_| {})
        .map_err(|error| in_file(&error))?;
    parsed.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(parsed.data)
}
