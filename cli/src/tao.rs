//! `tao`: loads a graph, and reads its lists.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use pollster::block_on;
use serde_json::json;
use splinter_console::progress::Progress;
use splinter_console::text::{JsonBytes, counted};
use splinter_console::{Common, output};
use splinter_tao::{Assoc, EdgeList, QUERY_LEN_MAX, ReadError, ReadProgress, Tao, TimeColumn};

#[derive(Args)]
pub(crate) struct TaoArgs {
    #[command(subcommand)]
    command: TaoCommand,
    /// The type of the associations
    #[arg(long = "type", global = true, default_value_t = 0, value_name = "N")]
    atype: u32,
}

#[derive(Subcommand)]
enum TaoCommand {
    /// Load an edge list: two ids a line, and perhaps a time
    Load {
        /// The file, plain or gzipped, or `-` for standard input
        file: PathBuf,
        /// Add each edge in both directions
        #[arg(long)]
        undirected: bool,
        /// The column of the times, by its number from 1 or its name [default: one that is named as
        /// a time, or holds only Unix times]
        #[arg(long, value_name = "N|NAME|none")]
        time_column: Option<TimeColumn>,
    },
    /// Print how many edges leave a node
    Count {
        /// The node
        id: u64,
    },
    /// Print where a node's edges lead: one id a line, newest first
    Range {
        /// The node
        id: u64,
        /// Stop after this many [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
    },
}

pub(crate) fn run(common: &Common, TaoArgs { command, atype }: TaoArgs) -> Result<()> {
    match command {
        TaoCommand::Load { file, undirected, time_column } => {
            load(common, &file, time_column.unwrap_or_default(), atype, undirected)
        }
        TaoCommand::Count { id } => count(common, id, atype),
        TaoCommand::Range { id, limit } => range(common, id, atype, limit.unwrap_or(u64::MAX)),
    }
}

fn open(common: &Common) -> Result<Tao> {
    let tao = Tao::new(common.connect()?);
    if block_on(tao.ensure_installed())? {
        output::note("installed the extension tao");
    }
    Ok(tao)
}

fn load(
    common: &Common,
    file: &Path,
    time: TimeColumn,
    atype: u32,
    undirected: bool,
) -> Result<()> {
    let start = Instant::now();
    let list = read(file, time)?;
    let edges = list.edges().len() as u64;
    output::note(format_args!("read {}", counted(edges, "edge")));
    for note in list.notes() {
        output::note(format_args!("note: {note}"));
    }
    if list.declared_undirected() && !undirected {
        output::note(
            "note: the file calls itself symmetric and lists each edge once; \
             --undirected adds both directions",
        );
    }

    let added = write(&open(common)?, &list, atype, undirected)?;
    let seconds = start.elapsed().as_secs_f64();
    if common.json {
        output::json(&json!({
            "edges": edges,
            "new_associations": added,
            "undirected": undirected,
            "seconds": seconds,
            "notes": list.notes(),
        }))?;
    } else {
        let (edges, added) = (counted(edges, "edge"), counted(added, "new association"));
        output::line(format_args!("loaded {edges} in {seconds:.1} s: {added}"))?;
    }
    Ok(())
}

fn read(file: &Path, time: TimeColumn) -> Result<EdgeList> {
    let from_input = file.as_os_str() == "-";
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file() && !from_input);
    let mut progress = Progress::new("reading", metadata.map(|metadata| metadata.len()));
    let advance = |read: ReadProgress| progress.advance(read.bytes, counted(read.edges, "edge"));
    if from_input {
        EdgeList::read_with(io::stdin().lock(), time, advance).context("standard input")
    } else {
        let source = File::open(file).map_err(ReadError::Open);
        let list = source.and_then(|source| EdgeList::read_with(source, time, advance));
        list.with_context(|| file.display().to_string())
    }
}

fn write(tao: &Tao, list: &EdgeList, atype: u32, undirected: bool) -> Result<u64> {
    let total = list.edges().len() as u64;
    let mut progress = Progress::new("loading", Some(total));
    let mut written = 0;
    let added = block_on(tao.load(list.edges(), atype, undirected, |edges| {
        written = edges;
        progress.advance(edges, format!("{edges} of {total} edges"));
    }));
    added.with_context(|| {
        format!("the load stopped after {written} of {total} edges, and can be repeated")
    })
}

fn count(common: &Common, id: u64, atype: u32) -> Result<()> {
    let count = block_on(open(common)?.assoc_count(id, atype))?;
    if common.json {
        output::json(&json!({ "id": id, "count": count }))?;
    } else {
        output::line(count)?;
    }
    Ok(())
}

fn range(common: &Common, id: u64, atype: u32, limit: u64) -> Result<()> {
    let tao = open(common)?;
    if common.json {
        let mut assocs = Vec::new();
        for_each_assoc(&tao, id, atype, limit, |Assoc { id2, time, data, .. }| {
            assocs.push(json!({ "id2": id2, "time": time, "data": JsonBytes(&data) }));
            Ok(())
        })?;
        return Ok(output::json(&json!({ "id": id, "associations": assocs }))?);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for_each_assoc(&tao, id, atype, limit, |assoc| writeln!(out, "{}", assoc.id2))?;
    Ok(out.flush()?)
}

/// Goes through the newest `limit` associations of a list, with one call for each page.
fn for_each_assoc(
    tao: &Tao,
    id: u64,
    atype: u32,
    limit: u64,
    mut each: impl FnMut(Assoc) -> io::Result<()>,
) -> Result<()> {
    for position in (0..limit).step_by(QUERY_LEN_MAX) {
        let page = block_on(tao.assoc_range(id, atype, position, limit - position))?;
        let is_last = page.len() < QUERY_LEN_MAX;
        page.into_iter().try_for_each(&mut each)?;
        if is_last {
            break;
        }
    }
    Ok(())
}
