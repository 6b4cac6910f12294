//! `splinter bench ycsb`: a workload from one of YCSB's property files.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use splinter_workloads::ycsb::{Access, Properties, Ycsb};

use super::options::LoadArgs;
use crate::exit::Usage;
use crate::{Common, output};

/// The options of `splinter bench ycsb`.
#[derive(Args)]
pub(super) struct YcsbArgs {
    /// The workload's properties, such as YCSB's workloada
    #[arg(long, short = 'P', value_name = "FILE")]
    workload: PathBuf,
    /// Set a property, whatever the file says; --keys sets recordcount
    #[arg(long = "property", short, value_name = "KEY=VALUE", value_parser = property)]
    properties: Vec<(String, String)>,
    /// Use gets and puts of whole records instead of functions
    #[arg(long)]
    plain: bool,
}

pub(super) fn measure(
    common: &Common,
    mut load: LoadArgs,
    keys: Option<usize>,
    args: &YcsbArgs,
) -> Result<ExitCode> {
    if args.plain {
        load.without_placement("--plain")?;
    }
    let (mut cores, mut economies) = (Vec::new(), Vec::new());
    for copy in super::rig::copies(common, &load, || Ok(workload(args, keys)?))? {
        match copy {
            Ycsb::Core(workload) => cores.push(*workload),
            Ycsb::ClosedEconomy(workload) => economies.push(*workload),
        }
    }
    if economies.is_empty() {
        super::measure_copies(common, &load, cores)
    } else {
        super::measure_copies(common, &load, economies)
    }
}

/// Reads the file, applies the overrides, and tells the user what is not followed as written.
fn workload(args: &YcsbArgs, keys: Option<usize>) -> Result<Ycsb, Usage> {
    let in_file =
        |fault: &dyn std::fmt::Display| Usage(format!("{}: {fault}", args.workload.display()));
    let file = File::open(&args.workload).map_err(|error| in_file(&error))?;
    let mut properties = Properties::read(file).map_err(|error| in_file(&error))?;
    for (name, value) in &args.properties {
        properties.set("-p", name, value);
    }
    if let Some(keys) = keys {
        properties.set("--keys", "recordcount", &keys.to_string());
    }
    let access = if args.plain { Access::Plain } else { Access::Functions };
    let (workload, notes) = Ycsb::new(properties, access).map_err(|error| in_file(&error))?;
    notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(workload)
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or("expected KEY=VALUE, such as recordcount=100000")?;
    Ok((name.into(), value.into()))
}
