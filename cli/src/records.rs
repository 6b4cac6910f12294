//! The plain operations: `ping`, `get`, `put`, `del` and `scan`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use pollster::block_on;
use serde::Serialize;
use serde_json::json;
use splinter_client::blocking;
use splinter_console::Usage;
use splinter_console::control::not_found;
use splinter_console::text::{JsonBytes, escaped, printable};
use splinter_console::{Common, output};
use splinter_wire::Limit;

use crate::key::{KeyType, ShownKey};

/// Names one record.
#[derive(Args)]
pub(crate) struct RecordArgs {
    /// The table
    table: String,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// How KEY is written; functions store an integer big-endian, at its own width
    #[arg(long, value_enum, default_value_t, value_name = "TYPE")]
    key_type: KeyType,
}

impl RecordArgs {
    fn key(&self) -> Result<Vec<u8>, Usage> {
        self.key_type.parse(&self.key)
    }

    fn absent(&self) -> anyhow::Error {
        not_found(format!("there is no key {:?} in the table {:?}", self.key, self.table))
    }
}

#[derive(Args)]
pub(crate) struct PutArgs {
    #[command(flatten)]
    record: RecordArgs,
    /// The value, or `-` to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// Remove the record after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    ttl: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct ScanArgs {
    /// The table
    table: String,
    /// How to show the keys; functions store an integer big-endian, at its own width
    #[arg(long, value_enum, default_value_t, value_name = "TYPE")]
    key_type: KeyType,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub(crate) fn ping(common: &Common) -> Result<()> {
    let client = common.connect_to_either()?;
    let start = Instant::now();
    block_on(client.ping())?;
    let (address, round_trip_us) = (client.first_address(), start.elapsed().as_micros() as u64);
    if common.json {
        output::json(&json!({ "address": address, "round_trip_us": round_trip_us }))?;
    } else {
        output::line(format_args!("pong from {} in {round_trip_us} µs", printable(address)))?;
    }
    Ok(())
}

pub(crate) fn get(common: &Common, record: &RecordArgs) -> Result<()> {
    let key = record.key()?;
    let value = block_on(common.connect()?.get(&record.table, key))?;
    let value = value.ok_or_else(|| record.absent())?;
    if common.json {
        output::json(&json!({ "value": JsonBytes(&value) }))?;
    } else {
        output::value(&value, "")?;
    }
    Ok(())
}

pub(crate) fn put(common: &Common, PutArgs { record, value, ttl }: PutArgs) -> Result<()> {
    let key = record.key()?;
    let value = if value == "-" { read_input()? } else { value.into_encoded_bytes() };
    let client = common.connect()?;
    match ttl {
        Some(ttl) => block_on(client.put_for(&record.table, key, &value, ttl))?,
        None => block_on(client.put(&record.table, key, &value))?,
    }
    if common.json {
        output::json(&json!({ "bytes": value.len() }))?;
    }
    Ok(())
}

pub(crate) fn del(common: &Common, record: &RecordArgs) -> Result<()> {
    let key = record.key()?;
    if !block_on(common.connect()?.delete(&record.table, key))? {
        return Err(record.absent());
    }
    if common.json {
        output::json(&json!({ "deleted": true }))?;
    }
    Ok(())
}

pub(crate) fn scan(common: &Common, args: &ScanArgs) -> Result<()> {
    let client = blocking::Client::from(common.connect()?);
    let records = client.scan(&args.table).take(args.limit.unwrap_or(usize::MAX));
    if common.json {
        // A scan that fails half way must not leave half an object before the error's.
        let records: Vec<_> = records.collect::<Result<_, _>>()?;
        return Ok(print_as_json(&records, args.key_type)?);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for record in records {
        let (key, value) = record?;
        writeln!(out, "{}\t{}", args.key_type.show(&key), escaped(value))?;
    }
    Ok(out.flush()?)
}

fn print_as_json(records: &[(Vec<u8>, Vec<u8>)], key_type: KeyType) -> io::Result<()> {
    #[derive(Serialize)]
    struct Record<'a> {
        key: ShownKey<'a>,
        value: JsonBytes<'a>,
    }
    #[derive(Serialize)]
    struct Scanned<'a> {
        records: Vec<Record<'a>>,
    }
    let records = records
        .iter()
        .map(|(key, value)| Record { key: key_type.show(key), value: JsonBytes(value) });
    output::json(&Scanned { records: records.collect() })
}

/// Reads standard input, but no further than it takes for any server to refuse the value.
fn read_input() -> Result<Vec<u8>> {
    let (_, _, allowed) = Limit::ValueBytes.setting();
    let mut value = Vec::new();
    let read = io::stdin().take(allowed.end() + 1).read_to_end(&mut value);
    read.context(Usage("cannot read the value from standard input".into()))?;
    Ok(value)
}

fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a positive number of seconds")
}
