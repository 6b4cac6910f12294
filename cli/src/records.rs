//! The plain operations: `ping`, `get`, `put` and `del`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use pollster::block_on;
use serde::Serialize;
use serde_json::json;
use splinter_client::Client;
use splinter_console::Usage;
use splinter_console::control::not_found;
use splinter_console::text::{printable, to_json};
use splinter_console::{Common, output};
use splinter_wire::Limit;

use crate::key::KeyType;
use crate::value::ShownValue;
use crate::{table, tuple};

/// Names one record.
#[derive(Args)]
pub(crate) struct RecordArgs {
    /// The table
    table: String,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// How KEY is written; functions store a lone integer big-endian, at its own width [default: a
    /// tuple if it is written as one and the table is ordered, and otherwise text]
    #[arg(long, value_enum, value_name = "TYPE")]
    key_type: Option<KeyType>,
}

impl RecordArgs {
    /// Reads the key, and connects.
    fn open(&self, common: &Common) -> Result<(Client, Vec<u8>)> {
        let key = self.key_type.unwrap_or(KeyType::Text).parse(&self.key)?;
        let client = common.connect()?;
        match self.key.to_str().filter(|_| self.key_type.is_none()).and_then(tuple::parse) {
            Some(tuple) if table::is_ordered(&client.clone().into(), &self.table)? => {
                Ok((client, tuple))
            }
            _ => Ok((client, key)),
        }
    }

    fn absent(&self) -> anyhow::Error {
        not_found(format!("there is no key {:?} in the table {:?}", self.key, self.table))
    }
}

#[derive(Args)]
pub(crate) struct GetArgs {
    #[command(flatten)]
    record: RecordArgs,
    /// Show a value that a function wrote with `put_as`, as JSON
    #[arg(long)]
    decode: bool,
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

pub(crate) fn get(common: &Common, GetArgs { record, decode }: &GetArgs) -> Result<()> {
    #[derive(Serialize)]
    struct Got {
        value: ShownValue,
    }
    let (client, key) = record.open(common)?;
    let bytes = block_on(client.get(&record.table, key))?.ok_or_else(|| record.absent())?;
    let value = match decode {
        true => ShownValue::decode(&bytes, &record.table, format!("{:?}", record.key))?,
        false => ShownValue::Bytes(bytes),
    };
    Ok(match value {
        value if common.json => output::json(&Got { value }),
        ShownValue::Bytes(bytes) => output::value(&bytes, ""),
        decoded => output::line(to_json(&decoded)?),
    }?)
}

pub(crate) fn put(common: &Common, PutArgs { record, value, ttl }: PutArgs) -> Result<()> {
    let value = if value == "-" { read_input()? } else { value.into_encoded_bytes() };
    let (client, key) = record.open(common)?;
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
    let (client, key) = record.open(common)?;
    if !block_on(client.delete(&record.table, key))? {
        return Err(record.absent());
    }
    if common.json {
        output::json(&json!({ "deleted": true }))?;
    }
    Ok(())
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
