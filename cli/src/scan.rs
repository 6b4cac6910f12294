//! `scan`: prints a table's records, in order if it is ordered.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use splinter_client::blocking::{Client, Range};
use splinter_console::text::{escaped, to_json};
use splinter_console::{Common, Usage, output};

use crate::key::{KeyType, ShownKey};
use crate::tuple::{self, Tuple};
use crate::value::ShownValue;

#[derive(Args)]
pub(crate) struct ScanArgs {
    /// The table
    table: String,
    /// How keys are shown and written [default: tuples as tuples in an ordered table, and otherwise text]
    #[arg(long, value_enum, value_name = "TYPE")]
    key_type: Option<KeyType>,
    /// Only the keys that begin with these bytes, or with the parts of a tuple such as '("chess",)'
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    prefix: Option<OsString>,
    /// Only this key and greater ones
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    from: Option<OsString>,
    /// Only the keys that are less than this one
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    before: Option<OsString>,
    /// Begin at the greatest key
    #[arg(long)]
    rev: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Show values that a function wrote with `put_as`, as JSON
    #[arg(long)]
    decode: bool,
}

type Record = splinter_client::Result<(Vec<u8>, Vec<u8>)>;

pub(crate) fn run(common: &Common, args: &ScanArgs) -> Result<()> {
    let client = Client::from(common.connect()?);
    let needs_order =
        args.rev || args.prefix.is_some() || args.from.is_some() || args.before.is_some();
    let limit = args.limit.unwrap_or(usize::MAX);
    if !needs_order && !crate::table::is_ordered(&client, &args.table)? {
        let key_type = args.key_type.unwrap_or(KeyType::Text);
        return print(common, args, client.scan(&args.table).take(limit), |key| key_type.show(key));
    }
    let rows = args.range(&client)?.limit(limit).scan();
    let records = rows.map(|row| row.map(|row| (row.key().into(), row.value().into())));
    print(common, args, records, |key| match (args.key_type, Tuple::of(key)) {
        (None, Some(tuple)) => ShownKey::Tuple(tuple),
        (key_type, _) => key_type.unwrap_or(KeyType::Text).show(key),
    })
}

impl ScanArgs {
    fn range(&self, client: &Client) -> Result<Range> {
        let mut range = client.range(&self.table);
        // None of these needs to know a tuple from a lone key.
        let narrowings: [fn(Range, Vec<u8>) -> Range; 3] =
            [Range::prefix, Range::from, Range::before];
        for (typed, narrow) in [&self.prefix, &self.from, &self.before].into_iter().zip(narrowings)
        {
            if let Some(typed) = typed {
                range = narrow(range, self.bound(client, typed)?);
            }
        }
        Ok(if self.rev { range.rev() } else { range })
    }

    fn bound(&self, client: &Client, typed: &OsString) -> Result<Vec<u8>> {
        if let Some(key_type) = self.key_type {
            return Ok(key_type.parse(typed)?);
        }
        if let Some(key) = typed.to_str().and_then(tuple::parse) {
            return Ok(key);
        }
        // Text sorts before every tuple, so it would give none of them or all.
        let first = client.range(&self.table).first()?;
        match first.as_ref().and_then(|row| Tuple::of(row.key())) {
            Some(tuple) => Err(Usage(format!(
                "the table's keys are tuples, such as {tuple}, and {typed:?} is none; write a tuple \
                 in quotes for the shell, or give --key-type"
            ))
            .into()),
            None => Ok(KeyType::Text.parse(typed)?),
        }
    }
}

fn print(
    common: &Common,
    args: &ScanArgs,
    records: impl Iterator<Item = Record>,
    show: impl Fn(&[u8]) -> ShownKey<'_>,
) -> Result<()> {
    #[derive(Serialize)]
    struct Shown<'a> {
        key: ShownKey<'a>,
        value: &'a ShownValue,
    }
    #[derive(Serialize)]
    struct Scanned<'a> {
        records: Vec<Shown<'a>>,
    }
    let records = records.map(|record| {
        let (key, bytes) = record?;
        let value = match args.decode {
            true => ShownValue::decode(&bytes, &args.table, show(&key))?,
            false => ShownValue::Bytes(bytes),
        };
        anyhow::Ok((key, value))
    });
    if common.json {
        // A scan that fails half way must not leave half an object before the error's.
        let records: Vec<_> = records.collect::<Result<_, _>>()?;
        let shown = records.iter().map(|(key, value)| Shown { key: show(key), value });
        return Ok(output::json(&Scanned { records: shown.collect() })?);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for record in records {
        let (key, value) = record?;
        let value = match value {
            ShownValue::Bytes(bytes) => escaped(bytes),
            decoded => to_json(&decoded)?,
        };
        writeln!(out, "{}\t{value}", show(&key))?;
    }
    Ok(out.flush()?)
}
