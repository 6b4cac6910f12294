//! `import`: copies the strings of a Redis database into a table.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use splinter_console::text::{JsonBytes, counted, printable};
use splinter_console::{Common, output};
use splinter_transfer::{RedisImport, RedisSource, Skipped, import_from_redis};

#[derive(Args)]
pub(crate) struct ImportArgs {
    /// `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS. Prefer the variable
    /// REDISCLI_AUTH for the password: other users can see a command line
    #[arg(long, value_name = "URL")]
    from_redis: String,
    /// The table to write to; the Redis port serves `default`
    #[arg(long, default_value = "default")]
    table: String,
    /// Import even if the table has records; those with the same keys are replaced
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(
    common: &Common,
    ImportArgs { from_redis, table, force }: &ImportArgs,
) -> Result<()> {
    let source = RedisSource::connect(from_redis)?;
    let RedisImport { records, skipped, skipped_keys, other_databases } =
        import_from_redis(source, &common.connect()?, table, *force)?;
    for number in &other_databases {
        output::note(format_args!(
            "note: database {number} has keys too; end the URL with /{number} for those"
        ));
    }
    let skipped_count = skipped.values().sum();
    if common.json {
        let described =
            |Skipped { key, reason }: &Skipped| json!({ "key": JsonBytes(key), "reason": reason });
        return Ok(output::json(&json!({
            "table": table,
            "records": records,
            "skipped": skipped_count,
            "skipped_by_reason": skipped,
            "skipped_keys": Vec::from_iter(skipped_keys.iter().map(described)),
            "other_databases": other_databases,
        }))?);
    }
    let reasons =
        Vec::from_iter(skipped.iter().map(|(reason, count)| format!("{reason}: {count}")));
    let reasons =
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
    let (records, skipped) = (counted(records, "string"), counted(skipped_count, "key"));
    let line = format!("imported {records} into the table {table}, and skipped {skipped}{reasons}");
    Ok(output::line(printable(&line))?)
}
