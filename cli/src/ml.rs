//! `ml`: trains classifiers from CSV files, and scores rows with them.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use pollster::block_on;
use serde_json::{Value, json};
use splinter_client::{Client, Placement};
use splinter_console::Usage;
use splinter_console::control::not_found;
use splinter_console::progress::Progress;
use splinter_console::text::{counted, printable};
use splinter_console::{Common, output};
use splinter_ml::{
    Csv, Dataset, Decimal, Description, Kind, Ml, Model, Parsed, ReadError, ReadProgress, Settings,
};

const DEFAULT_NAME: &str = "default";

#[derive(Args)]
pub(crate) struct MlArgs {
    #[command(subcommand)]
    command: MlCommand,
}

#[derive(Subcommand)]
enum MlCommand {
    /// Train a model on three quarters of a CSV file, test it on the rest, and store it
    Train(Box<TrainArgs>),
    /// Score the rows of a CSV file: one probability a line, in row order
    Predict(PredictArgs),
    /// List the stored models
    List,
    /// Remove a model
    Remove {
        /// The model
        name: String,
    },
}

#[derive(Args)]
struct Input {
    /// The CSV file, plain or gzipped, or `-` for standard input
    file: PathBuf,
    /// The file's decimal mark [default: worked out from its numbers]
    #[arg(long, value_name = "MARK", value_parser = decimal_parser())]
    decimal: Option<Decimal>,
}

#[derive(Args)]
struct TrainArgs {
    /// The kind of model: logistic regression, a decision tree or a random forest
    #[arg(long, value_name = "KIND", value_parser = kind_parser())]
    model: Kind,
    /// The column to predict, which has two values
    #[arg(long, value_name = "COLUMN")]
    label: String,
    /// The columns to predict it from
    #[arg(long, required = true, value_delimiter = ',', value_name = "A,B,...")]
    features: Vec<String>,
    /// The name to store the model under, in place of any that has it
    #[arg(long, default_value = DEFAULT_NAME, value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Hold out every fourth value of this column with all its rows, and not random rows
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// Train on every row, and measure no AUC
    #[arg(long, conflicts_with = "group")]
    no_holdout: bool,
    /// The label whose probability is wanted [default: the larger number, or true, or yes]
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    positive: Option<String>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Args)]
#[command(next_help_heading = "Tuning")]
struct Tuning {
    /// lr: the weight of the L2 penalty [default: 1]
    #[arg(long, value_name = "X")]
    l2: Option<f64>,
    /// tree, forest: the most splits from the root to a leaf [default: 8, or 14 in a forest]
    #[arg(long, value_name = "N")]
    depth: Option<u32>,
    /// tree, forest: the fewest rows in a leaf [default: 20, or 5 in a forest]
    #[arg(long, value_name = "N")]
    leaf_rows: Option<u32>,
    /// forest: the number of trees [default: 30]
    #[arg(long, value_name = "N")]
    trees: Option<u32>,
    /// forest: the features tried for each split [default: the square root of their number]
    #[arg(long, value_name = "N")]
    split_features: Option<u32>,
    /// Decides every random choice
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
}

#[derive(Args)]
struct PredictArgs {
    /// The model
    #[arg(long, default_value = DEFAULT_NAME)]
    name: String,
    /// Where the calls run: auto, asfp, server or client
    #[arg(long, default_value_t)]
    placement: Placement,
    #[command(flatten)]
    input: Input,
}

fn kind_parser() -> impl TypedValueParser<Value = Kind> {
    let named = |name: String| Kind::ALL.iter().copied().find(|kind| kind.name() == name);
    PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name()))
        .map(move |name| named(name).expect("it is one of the possible values"))
}

fn decimal_parser() -> impl TypedValueParser<Value = Decimal> {
    PossibleValuesParser::new(["point", "comma"])
        .map(|mark| if mark == "point" { Decimal::Point } else { Decimal::Comma })
}

impl Tuning {
    /// An option that the model would ignore is refused.
    fn settings(&self, kind: Kind) -> Result<Settings, Usage> {
        let options = [
            ("--l2", self.l2.is_some(), kind == Kind::Lr),
            ("--depth", self.depth.is_some(), kind != Kind::Lr),
            ("--leaf-rows", self.leaf_rows.is_some(), kind != Kind::Lr),
            ("--trees", self.trees.is_some(), kind == Kind::Forest),
            ("--split-features", self.split_features.is_some(), kind == Kind::Forest),
        ];
        if let Some((flag, ..)) =
            options.iter().find(|(_, is_given, applies)| *is_given && !applies)
        {
            return Err(Usage(format!("{flag} does not apply to --model {kind}")));
        }
        let mut settings = Settings::new(kind);
        settings.l2 = self.l2.unwrap_or(settings.l2);
        settings.depth = self.depth.unwrap_or(settings.depth);
        settings.leaf_rows = self.leaf_rows.unwrap_or(settings.leaf_rows);
        settings.trees = self.trees.unwrap_or(settings.trees);
        settings.split_features = self.split_features;
        settings.seed = self.seed;
        Ok(settings)
    }
}

pub(crate) fn run(common: &Common, MlArgs { command }: MlArgs) -> Result<()> {
    match command {
        MlCommand::Train(args) => train(common, &args),
        MlCommand::Predict(args) => predict(common, &args),
        MlCommand::List => list(common),
        MlCommand::Remove { name } => remove(common, &name),
    }
}

fn open(client: Client) -> Result<Ml> {
    let ml = Ml::new(client);
    if block_on(ml.ensure_installed())? {
        output::note("installed the extension ml");
    }
    Ok(ml)
}

fn train(common: &Common, args: &TrainArgs) -> Result<()> {
    let settings = args.tuning.settings(args.model)?;
    let csv = Csv::new(&args.features).decimal(args.input.decimal);
    let csv = csv.group(args.group.as_deref()).positive(args.positive.as_deref());
    let Parsed { data, notes, .. } =
        read(&args.input.file, |source, progress| csv.read_dataset(source, &args.label, progress))?;
    output::note(format_args!("read {}", counted(data.rows().len() as u64, "row")));
    // Before the long step, so that a missing server or right does not waste it.
    let ml = open(common.connect()?)?;

    let start = Instant::now();
    let (model, held_out_rows) = fit(&data, &settings, !args.no_holdout)?;
    let seconds = start.elapsed().as_secs_f64();
    let replaced = block_on(ml.put_model(&args.name, &model))?;

    let description = model.to_record(&args.name).0;
    if common.json {
        let mut result = described(&description);
        result["held_out_rows"] = held_out_rows.into();
        result["replaced"] = replaced.into();
        result["seconds"] = seconds.into();
        result["notes"] = notes.into();
        return Ok(output::json(&result)?);
    }
    let Description { name, kind, label, positive, training_rows, auc, .. } = description;
    let (rows, stored) =
        (counted(training_rows, "row"), if replaced { "replaced" } else { "stored" });
    output::note(format_args!("trained on {rows} in {seconds:.1} s"));
    let summary =
        format!("{stored} the model {name} ({kind}), which predicts {label} = {positive}");
    output::line(printable(&summary))?;
    if let Some(auc) = auc {
        output::line(format_args!("held-out AUC {auc:.4} on {}", counted(held_out_rows, "row")))?;
    }
    Ok(())
}

/// Trains a model, and returns it with the number of rows that were held out.
fn fit(data: &Dataset, settings: &Settings, holds_out: bool) -> Result<(Model, u64)> {
    let split = holds_out.then(|| data.split(settings.seed));
    let is_forest = settings.kind == Kind::Forest;
    let mut progress = Progress::new("training", is_forest.then_some(settings.trees.into()));
    let training = split.as_ref().map_or(data, |(training, _)| training);
    let trained = Model::train(training, settings, |step| {
        let message = match step.total {
            Some(total) => format!("{} of {}", step.done, counted(total.into(), "tree")),
            None => format!("step {}", step.done),
        };
        progress.advance(step.done.into(), message);
    });
    drop(progress);
    let mut model = trained.map_err(|error| Usage(error.to_string()))?;
    let Some((_, held_out)) = &split else { return Ok((model, 0)) };
    if model.evaluate(held_out).is_none() {
        output::note("note: the held-out rows do not have both classes, so there is no AUC");
    }
    Ok((model, held_out.rows().len() as u64))
}

fn predict(common: &Common, args: &PredictArgs) -> Result<()> {
    let ml = open(common.connect()?.with_placement(args.placement))?;
    let model = block_on(ml.describe(&args.name))?.ok_or_else(|| no_model(&args.name))?;
    let csv = Csv::new(&model.features).decimal(args.input.decimal);
    let Parsed { data: rows, notes, .. } =
        read(&args.input.file, |source, progress| csv.read_rows(source, progress))?;
    if rows.is_empty() {
        output::note("note: the file has a header and no rows");
    }

    let total = rows.len() as u64;
    let mut progress = Progress::new("scoring", Some(total));
    let advance = |done| progress.advance(done, format!("{done} of {total} rows"));
    let probabilities = block_on(ml.predict(&model, rows.iter(), advance))?;
    drop(progress);

    if common.json {
        let Description { name, label, positive, .. } = model;
        return Ok(output::json(&json!({
            "name": name,
            "label": label,
            "positive": positive,
            "probabilities": probabilities,
            "notes": notes,
        }))?);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    // `Debug` gives the shortest digits that read back exactly, and an exponent for tiny values.
    probabilities.iter().try_for_each(|probability| writeln!(out, "{probability:?}"))?;
    Ok(out.flush()?)
}

fn list(common: &Common) -> Result<()> {
    let models = block_on(open(common.connect()?)?.models())?;
    if common.json {
        let models: Vec<_> = models.iter().map(described).collect();
        return Ok(output::json(&json!({ "models": models }))?);
    }
    let row = |model: Description| {
        [
            model.name,
            model.kind.to_string(),
            format!("{} = {}", model.label, model.positive),
            model.auc.map_or("-".into(), |auc| format!("{auc:.4}")),
            model.training_rows.to_string(),
            model.bytes.to_string(),
            model.features.join(","),
        ]
    };
    let headings = ["name", "model", "predicts", "AUC", "rows", "bytes", "features"];
    Ok(output::table(headings, models.into_iter().map(row))?)
}

fn remove(common: &Common, name: &str) -> Result<()> {
    if !block_on(open(common.connect()?)?.remove_model(name))? {
        return Err(no_model(name));
    }
    if common.json {
        output::json(&json!({ "removed": name }))?;
    }
    Ok(())
}

fn no_model(name: &str) -> anyhow::Error {
    not_found(format!("there is no model {name:?}; `splinter ml list` lists the models"))
}

fn described(model: &Description) -> Value {
    json!({
        "name": model.name,
        "model": model.kind,
        "label": model.label,
        "positive": model.positive,
        "features": model.features,
        "training_rows": model.training_rows,
        "auc": model.auc,
        "bytes": model.bytes,
    })
}

/// Has `parse` read a file or standard input, with progress, and passes on its notes.
fn read<T>(
    file: &Path,
    parse: impl FnOnce(Box<dyn Read>, &mut dyn FnMut(ReadProgress)) -> Result<Parsed<T>, ReadError>,
) -> Result<Parsed<T>> {
    let from_input = file.as_os_str() == "-";
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file() && !from_input);
    let mut progress = Progress::new("reading", metadata.map(|metadata| metadata.len()));
    let mut advance = |read: ReadProgress| progress.advance(read.bytes, counted(read.rows, "row"));
    let (name, parsed) = if from_input {
        ("standard input".into(), parse(Box::new(io::stdin().lock()), &mut advance))
    } else {
        let source = File::open(file).map_err(ReadError::Io);
        (file.display().to_string(), source.and_then(|file| parse(Box::new(file), &mut advance)))
    };
    drop(progress);
    let parsed = parsed.context(name)?;
    parsed.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(parsed)
}
