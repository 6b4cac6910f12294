//! `invoke` and `watch`: they call a function with arguments from the command line, and print its results.
//!
//! ```text
//! words ──parameters' shapes──▶ values ──▶ the call ──▶ value ──result's shape──▶ text or JSON
//! ```

mod call;
mod trace;

use std::io;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use pollster::block_on;
use serde::Serialize;
use splinter_artifact::Shape;
use splinter_artifact::values::{JsonValue, Value};
use splinter_client::{Place, Placement, Report};
use splinter_console::text::{counted, printable, to_json};
use splinter_console::{Common, output};
use splinter_wire::trace::Trace;

use self::call::Call;
pub(crate) use self::call::{CallArgs, mark_negative_float};

#[derive(Args)]
pub(crate) struct InvokeArgs {
    #[command(flatten)]
    call: CallArgs,
    /// Where the call runs: auto, asfp, server or client
    #[arg(long, default_value_t)]
    placement: Placement,
    /// Also say where the call ran, and why
    #[arg(long)]
    explain: bool,
    /// Also show what it read, wrote and logged. This needs the right to read
    #[arg(long)]
    trace: bool,
    /// Drop its writes, and show them as --trace does
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the answer [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
}

pub(crate) fn run(common: &Common, args: &InvokeArgs) -> Result<()> {
    let client = common.connect()?.with_placement(args.placement);
    let call = Call::new(&client, &args.call)?;
    let timed = args.timeout.map(|seconds| client.with_timeout(Duration::from_secs(seconds)));
    let client = timed.unwrap_or(client);
    if args.explain {
        client.ask_for_explanations();
    }
    let (result, report, trace) = if args.trace || args.dry_run {
        block_on(client.trace(&call.name, &call.arguments, args.dry_run))
    } else {
        let (result, report) = block_on(client.invoke_with_report(&call.name, &call.arguments));
        (result, report, None)
    };
    let explanation = args.explain.then(|| client.take_explanations());
    if !common.json || result.is_err() {
        explanation.iter().for_each(|steps| print_explanation(steps, report));
        trace.iter().for_each(|trace| trace::print(trace, side(report), args.dry_run));
    }
    let result = call.conform(result)?;
    if common.json {
        print_as_json(&result, report, explanation, trace)?;
    } else if call.signature.result != Shape::Unit {
        print_as_text(&result)?;
    }
    Ok(())
}

/// Prints a line for each new result, until it is interrupted or the function fails.
pub(crate) fn watch(common: &Common, args: &CallArgs) -> Result<()> {
    #[derive(Serialize)]
    struct Watched<'a> {
        result: JsonValue<'a>,
    }
    let client = common.connect()?;
    let call = Call::new(&client, args)?;
    let mut results = client.subscribe(&call.name, &call.arguments);
    while let Some(result) = block_on(results.next()) {
        let result = call.conform(result)?;
        match result.plain_text() {
            _ if common.json => output::json(&Watched { result: JsonValue(&result) })?,
            Some(text) => output::line(printable(&text))?,
            None => output::line(to_json(&JsonValue(&result))?)?,
        }
    }
    Ok(())
}

fn print_as_text(result: &Value) -> io::Result<()> {
    match result.plain_text() {
        Some(text) => output::value(text.as_bytes(), "\n"),
        None => output::line(to_json(&JsonValue(result))?),
    }
}

fn side(report: Report) -> &'static str {
    if report.place == Place::Server { "server" } else { "client" }
}

/// It goes to standard error, so that the result stands alone.
fn print_explanation(steps: &[String], report: Report) {
    if steps.is_empty() {
        return output::note("the call did not run");
    }
    let conflicts = counted(report.aborts, "conflict");
    output::note(format_args!("ran on the {}, after {conflicts}", side(report)));
    steps.iter().for_each(|step| output::note(format_args!("  {}", printable(step))));
}

fn print_as_json(
    result: &Value,
    report: Report,
    explanation: Option<Vec<String>>,
    trace: Option<Trace>,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Invoked<'a> {
        result: JsonValue<'a>,
        ran_on: &'static str,
        pushed_back: bool,
        aborts: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        explanation: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        trace: Option<Trace>,
    }
    output::json(&Invoked {
        result: JsonValue(result),
        ran_on: side(report),
        pushed_back: report.place == Place::PushedBack,
        aborts: report.aborts,
        explanation,
        trace,
    })
}
