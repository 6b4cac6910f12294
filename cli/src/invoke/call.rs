//! A function and its arguments as they are typed, and the values that its signature makes of them.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;
use splinter_artifact::Signature;
use splinter_artifact::values::{self, Arguments, Value};
use splinter_client::{Client, ErrorKind};
use splinter_console::control::{self, not_found};
use splinter_wire::Failure;

/// Marks a word as a value. No word of a real command line can hold it.
const VALUE_MARK: &str = "\0";

#[derive(Args)]
pub(crate) struct CallArgs {
    /// The function; `splinter ext list` shows them
    #[arg(value_name = "EXTENSION.FUNCTION", value_parser = FunctionName::parse)]
    function: FunctionName,
    /// Its arguments: text and numbers as they are, and lists, maps and structs as JSON
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    arguments: Vec<OsString>,
    /// All the arguments as one JSON array, in which `null` is `None`
    #[arg(long = "args", value_name = "JSON", conflicts_with = "arguments")]
    json_arguments: Option<String>,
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

/// A call of an installed function.
pub(super) struct Call {
    /// `extension.function`.
    pub(super) name: String,
    pub(super) signature: Signature,
    pub(super) arguments: Arguments,
    extension: String,
}

impl Call {
    pub(super) fn new(client: &Client, args: &CallArgs) -> Result<Self> {
        let FunctionName { extension, function } = &args.function;
        let signature = signature(client, &args.function)?;
        let words: Vec<_> = args.arguments.iter().map(unmarked).collect();
        let arguments = match &args.json_arguments {
            Some(json) => values::convert_json(&signature.parameters, json.as_bytes()),
            None => values::convert(&signature.parameters, &words),
        };
        let arguments = arguments.map_err(|why| misfit(&why, extension, &signature))?;
        let (name, extension) = (format!("{extension}.{function}"), extension.clone());
        Ok(Self { name, signature, arguments, extension })
    }

    /// Its result in the shape that its signature gives.
    pub(super) fn conform(&self, result: splinter_client::Result<Value>) -> Result<Value> {
        match result {
            // A shape does not show every rule of its type, such as the length of an array.
            Err(error) if error.kind() == ErrorKind::BadArguments => {
                Err(misfit(error.message(), &self.extension, &self.signature).into())
            }
            result => Ok(result?.conformed(&self.signature.result)),
        }
    }
}

fn misfit(why: &str, extension: &str, signature: &Signature) -> Failure {
    Failure::new(ErrorKind::BadArguments, format!("{why}\nthe function is {extension}.{signature}"))
}

fn signature(client: &Client, name: &FunctionName) -> Result<Signature> {
    let FunctionName { extension, function } = name;
    let functions = control::extension(client, extension)?.manifest.functions;
    functions.iter().find(|signature| signature.name == *function).cloned().ok_or_else(|| {
        let names: Vec<_> = functions.iter().map(|signature| signature.name.as_str()).collect();
        not_found(format!("{extension} has no function {function:?}; it has {}", names.join(", ")))
    })
}
