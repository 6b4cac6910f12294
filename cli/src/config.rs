//! `config`: shows and changes the settings of a running server.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use splinter_console::control::{ask, unexpected};
use splinter_console::text::printable;
use splinter_console::{Common, output};
use splinter_wire::control::{Answer, Command, Setting};

const SAMPLE: &str = include_str!("../deploy/splinter.toml");

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Show one setting or all, and where each value comes from
    Get {
        /// The setting, such as overload-k
        key: Option<String>,
    },
    /// Change a setting
    Set {
        /// The setting, such as overload-k
        key: String,
        /// Its value; a size may have a unit, as in 8KiB
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Take back a `config set`
    Unset {
        /// The setting
        key: String,
    },
    /// Print a file for `serve --config`, with every default explained
    Sample,
}

pub(crate) fn run(common: &Common, command: ConfigCommand) -> Result<()> {
    let all = matches!(command, ConfigCommand::Get { key: None });
    let command = match command {
        ConfigCommand::Sample if common.json => {
            return Ok(output::json(&json!({ "sample": SAMPLE }))?);
        }
        ConfigCommand::Sample => return Ok(output::line(SAMPLE.trim_end())?),
        ConfigCommand::Get { key } => Command::GetConfig { key },
        ConfigCommand::Set { key, value } => Command::SetConfig { key, value: Some(value) },
        ConfigCommand::Unset { key } => Command::SetConfig { key, value: None },
    };
    let Answer::Settings { settings } = ask(&common.connect_to_server()?, command)? else {
        return Err(unexpected());
    };
    if common.json {
        return Ok(output::json(&json!({ "settings": settings }))?);
    }
    if all {
        let row = |it: &Setting| [&it.key, &it.value, &it.source, &it.about].map(String::clone);
        output::table(["setting", "value", "source", "about"], settings.iter().map(row))?;
    }
    for Setting { key, value, source, note, .. } in &settings {
        if !all {
            output::line(printable(&format!("{key} = {value} ({source})")))?;
        }
        if let Some(note) = note {
            output::note(format_args!("note: {key}: {note}"));
        }
    }
    Ok(())
}
