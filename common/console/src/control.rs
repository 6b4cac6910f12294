//! Asks the server's control thread.

use anyhow::{Result, anyhow};
use pollster::block_on;
use splinter_client::Client;
use splinter_wire::control::{Answer, Command, Extension};
use splinter_wire::{ErrorKind, Failure};

/// Sends a command that has no attachment, and waits for its answer.
pub fn ask(client: &Client, command: Command) -> Result<Answer> {
    Ok(block_on(client.control(&command, &[]))?)
}

/// The error for an answer that belongs to another command.
pub fn unexpected() -> anyhow::Error {
    anyhow!("the server's answer does not fit the command; it may be of another release")
}

/// The tenant's extensions, or only the one called `name`.
pub fn extensions(client: &Client, name: Option<&str>) -> Result<Vec<Extension>> {
    match ask(client, Command::ListExtensions { name: name.map(String::from) })? {
        Answer::Extensions { extensions } => Ok(extensions),
        _ => Err(unexpected()),
    }
}

/// The extension called `name`, which must be installed.
pub fn extension(client: &Client, name: &str) -> Result<Extension> {
    extensions(client, Some(name))?.pop().ok_or_else(|| {
        not_found(format!("there is no extension {name:?}; `splinter ext install` adds one"))
    })
}

/// The error for something that the command line named, and the server does not have.
pub fn not_found(message: String) -> anyhow::Error {
    Failure::new(ErrorKind::NotFound, message).into()
}
