//! `invoke`: calls a function with arguments from the command line, and prints its result.
//!
//! ```text
//! words ──parameters' shapes──▶ values ──▶ the call ──▶ value ──result's shape──▶ text or JSON
//! ```

use std::ffi::OsString;
use std::io;

use anyhow::Result;
use clap::Args;
use pollster::block_on;
use serde::Serialize;
use splinter_artifact::values::{JsonValue, Value};
use splinter_artifact::{Shape, Signature};
use splinter_client::{Client, ErrorKind, Place, Placement, Report};
use splinter_console::control::{self, not_found};
use splinter_console::text::{counted, printable, to_json};
use splinter_console::{Common, output};
use splinter_wire::Failure;

/// Marks a word as a value. No word of a real command line can hold it.
const VALUE_MARK: &str = "\0";

#[derive(Args)]
pub(crate) struct InvokeArgs {
    /// The function; `splinter ext list` shows them
    #[arg(value_name = "EXTENSION.FUNCTION", value_parser = FunctionName::parse)]
    function: FunctionName,
    /// Its arguments: text and numbers as they are, and lists, maps and structs as JSON
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    arguments: Vec<OsString>,
    /// All the arguments as one JSON array, in which `null` is `None`
    #[arg(long = "args", value_name = "JSON", conflicts_with = "arguments")]
    json_arguments: Option<String>,
    /// Where the call runs: auto, asfp, server or client
    #[arg(long, default_value_t)]
    placement: Placement,
    /// Also say where the call ran, and why
    #[arg(long)]
    explain: bool,
}

#[derive(Clone)]
struct FunctionName {
    extension: String,
    function: String,
}

impl FunctionName {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text.split_once('.') {
            Some((extension, function)) if !extension.is_empty() && !function.is_empty() => {
                Ok(Self { extension: extension.into(), function: function.into() })
            }
            _ => Err("expected an extension and one of its functions, such as `kv.get`"),
        }
    }
}

/// Keeps clap from taking a float such as `-inf` or `-1e-9` for a run of short options.
pub(crate) fn mark_negative_float(word: &OsString) -> OsString {
    match word.to_str() {
        Some(text) if text.starts_with('-') && text.parse::<f64>().is_ok() => {
            format!("{VALUE_MARK}{text}").into()
        }
        _ => word.clone(),
    }
}

fn unmarked(word: &OsString) -> &[u8] {
    let word = word.as_encoded_bytes();
    word.strip_prefix(VALUE_MARK.as_bytes()).unwrap_or(word)
}

pub(crate) fn run(common: &Common, args: &InvokeArgs) -> Result<()> {
    let client = common.connect()?.with_placement(args.placement);
    let FunctionName { extension, function } = &args.function;
    let signature = signature(&client, &args.function)?;
    let misfit = |why: &str| {
        let message = format!("{why}\nthe function is {extension}.{signature}");
        Failure::new(ErrorKind::BadArguments, message)
    };

    let words: Vec<_> = args.arguments.iter().map(unmarked).collect();
    let arguments = match &args.json_arguments {
        Some(json) => {
            splinter_artifact::values::convert_json(&signature.parameters, json.as_bytes())
        }
        None => splinter_artifact::values::convert(&signature.parameters, &words),
    };
    let arguments = arguments.map_err(|why| misfit(&why))?;
    let name = format!("{extension}.{function}");
    if args.explain {
        client.ask_for_explanations();
    }
    let (result, report) = block_on(client.invoke_with_report::<Value>(&name, arguments));
    let explanation = args.explain.then(|| client.take_explanations());
    if let Some(steps) = explanation.as_ref().filter(|_| !common.json || result.is_err()) {
        print_explanation(steps, report);
    }
    let result = match result {
        // A shape does not show every rule of its type, such as the length of an array.
        Err(error) if error.kind() == ErrorKind::BadArguments => Err(misfit(error.message()))?,
        result => result?.conformed(&signature.result),
    };

    if common.json {
        print_as_json(&result, report, explanation)?;
    } else if signature.result != Shape::Unit {
        print_as_text(&result)?;
    }
    Ok(())
}

fn signature(client: &Client, name: &FunctionName) -> Result<Signature> {
    let FunctionName { extension, function } = name;
    let Some(installed) = control::extensions(client, Some(extension))?.pop() else {
        return Err(not_found(format!(
            "there is no extension {extension:?}; `splinter ext install` adds one"
        )));
    };
    let functions = installed.manifest.functions;
    functions.iter().find(|signature| signature.name == *function).cloned().ok_or_else(|| {
        let names: Vec<_> = functions.iter().map(|signature| signature.name.as_str()).collect();
        not_found(format!("{extension} has no function {function:?}; it has {}", names.join(", ")))
    })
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
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Invoked<'a> {
        result: JsonValue<'a>,
        ran_on: &'static str,
        pushed_back: bool,
        aborts: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        explanation: Option<Vec<String>>,
    }
    output::json(&Invoked {
        result: JsonValue(result),
        ran_on: side(report),
        pushed_back: report.place == Place::PushedBack,
        aborts: report.aborts,
        explanation,
    })
}
