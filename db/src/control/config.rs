//! `config get`, `config set` and `config unset`.

use splinter_wire::Failure;
use splinter_wire::control::Answer;

use super::job::Caller;
use super::step::{Proposal, Step};
use crate::catalog::Change;
use crate::durable::check_fits;
use crate::node::Node;
use crate::settings::Key;
use splinter_wire::ErrorKind;

pub(super) fn get(node: &Node, wanted: Option<Key>) -> Answer {
    let settings = node.settings.lock();
    let keys = Key::all().filter(|key| wanted.is_none_or(|wanted| wanted == *key));
    Answer::Settings { settings: keys.map(|key| settings.describe(key)).collect() }
}

/// With no value, it takes an earlier one back.
pub(super) fn set(
    node: &Node,
    caller: &Caller,
    name: String,
    value: Option<String>,
) -> Result<Step, Failure> {
    let (key, mut settings) = (Key::named(&name)?, node.settings.lock().clone());
    if key == Key::MinCopies && value.is_some() && node.cluster.is_none() {
        return Err(Failure::new(
            ErrorKind::Invalid,
            "min-copies needs a group; see `serve --group`",
        ));
    }
    let old = settings.settable(key);
    settings.command(key, value.as_deref())?;
    let (new, note) = (settings.settable(key), settings.describe(key).note);
    if key == Key::SpillBytes && new == "0" && node.spill.is_on() {
        check_fits(node.memory.used(), settings.get(Key::MemoryBytes) as u64)
            .map_err(|why| Failure::new(ErrorKind::Invalid, why))?;
    }
    let command = if value.is_some() { "config set" } else { "config unset" };
    let by =
        caller.peer.address.map_or("the operator".into(), |ip| format!("the operator at {ip}"));
    Ok(Proposal::of(vec![Change::Setting { key: name, value }], move |node| {
        tracing::info!(setting = key.name(), old, new, by, note, "{command}");
        get(node, Some(key))
    }))
}
