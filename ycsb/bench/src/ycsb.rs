//! `splinter bench ycsb`: a workload from one of YCSB's property files.

use std::fs::File;
use std::process::ExitCode;

use anyhow::Result;
use splinter_console::Usage;
use splinter_console::{Common, output};
use splinter_workloads::ycsb::{Access, Properties, Ycsb};

use crate::measure::measure_copies;
use crate::options::{LoadArgs, YcsbArgs};
use crate::testbed;

pub(crate) fn measure(
    common: &Common,
    mut load: LoadArgs,
    keys: Option<usize>,
    args: &YcsbArgs,
) -> Result<ExitCode> {
    if args.plain {
        load.without_placement("--plain")?;
    }
    let (mut cores, mut economies) = (Vec::new(), Vec::new());
    for copy in testbed::copies(common, &load, || Ok(workload(args, keys)?))? {
        match copy {
            Ycsb::Core(workload) => cores.push(*workload),
            Ycsb::ClosedEconomy(workload) => economies.push(*workload),
        }
    }
    if economies.is_empty() {
        measure_copies(common, &load, cores)
    } else {
        measure_copies(common, &load, economies)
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
