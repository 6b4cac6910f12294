//! The file of `--trace`: a line of JSON for each call that was sampled.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;
use splinter_workloads::{Run, TracedCall};

use crate::results::SCHEMA;
use crate::spread;

#[derive(Serialize)]
struct Line<'a> {
    schema: u32,
    /// The run's position in the results.
    run: usize,
    workload: &'a str,
    placement: &'a str,
    /// The run's swept settings, in words.
    case: &'a str,
    label: Option<&'a str>,
    #[serde(flatten)]
    call: &'a TracedCall,
}

pub(crate) fn write(path: &Path, runs: &[Run]) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for (index, (run, case)) in runs.iter().zip(&spread::labels(runs)).enumerate() {
        let (workload, placement, label) = (&run.workload, &run.placement, run.label.as_deref());
        for call in run.trace.iter() {
            let line = Line { schema: SCHEMA, run: index, workload, placement, case, label, call };
            serde_json::to_writer(&mut file, &line)?;
            writeln!(file)?;
        }
    }
    file.flush()
}
