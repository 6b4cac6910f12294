//! `table`: lists, orders and drops a tenant's tables.

use std::io;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use splinter_client::{ErrorKind, TableInfo, blocking};
use splinter_console::progress::while_waiting;
use splinter_console::text::{counted, printable};
use splinter_console::{Common, output};

#[derive(Subcommand)]
pub(crate) enum TableCommand {
    /// List the tables, their kinds, and how many records they have
    List,
    /// Make a table ordered, and index its records while it is being served
    Order {
        /// The table's name; one that does not exist is made
        name: String,
    },
    /// Remove a table at one instant; its memory is freed in the background
    Drop {
        /// The table's name
        name: String,
        /// Drop it even if it has records, which are lost
        #[arg(long)]
        force: bool,
    },
}

pub(crate) fn run(common: &Common, command: TableCommand) -> Result<()> {
    let client = blocking::Client::from(common.connect()?);
    let (json, text) = match command {
        TableCommand::List => return Ok(list(common, &client.tables()?)?),
        TableCommand::Order { name } => {
            while_waiting("indexing", "it goes on if this is interrupted", || {
                order(&client, &name)
            })?;
            let records = client.range(&name).count()?;
            let text =
                format!("{} is ordered, with {}", printable(&name), counted(records, "record"));
            (json!({ "table": name, "records": records }), text)
        }
        TableCommand::Drop { name, force } => {
            let records = client.drop_table(&name, force)?;
            let text = format!("dropped {}, with {}", printable(&name), counted(records, "record"));
            (json!({ "table": name, "records": records }), text)
        }
    };
    Ok(if common.json { output::json(&json) } else { output::line(text) }?)
}

/// Waits for as long as the server is indexing.
fn order(client: &blocking::Client, name: &str) -> splinter_client::Result<()> {
    loop {
        match client.order_table(name) {
            Err(error)
                if error.kind() == ErrorKind::OutcomeUnknown && is_ordered(client, name)? => {}
            outcome => return outcome,
        }
    }
}

pub(crate) fn is_ordered(client: &blocking::Client, name: &str) -> splinter_client::Result<bool> {
    Ok(client.tables()?.iter().any(|table| table.name == name && table.is_ordered))
}

fn list(common: &Common, tables: &[TableInfo]) -> io::Result<()> {
    if common.json {
        let whole = |table: &TableInfo| {
            let mut json = json!(table);
            json["is_ordered"] = table.is_ordered.into();
            json
        };
        return output::json(&json!({ "tables": Vec::from_iter(tables.iter().map(whole)) }));
    }
    let row = |table: &TableInfo| {
        let kind = match (table.is_ordered, table.indexed_records) {
            (_, Some(indexed)) => format!("being ordered ({indexed} indexed)"),
            (true, None) => "ordered".into(),
            (false, None) => "unordered".into(),
        };
        [table.name.clone(), table.records.to_string(), kind]
    };
    output::table(["table", "records", "kind"], tables.iter().map(row))
}
