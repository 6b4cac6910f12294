//! The configuration file: TOML with no sections, whose keys are settings and options of `serve`.

use std::collections::BTreeMap;
use std::path::Path;

use splinter_console::Usage;
use splinter_console::input::text_of;
use splinter_server::{Config, nearest_name};
use splinter_text_file::excerpt;
use toml::{Spanned, Value};

use super::options::Options;

/// Adds a file's settings to `config`, and returns that with the file's options.
pub(super) fn read(path: &Path, mut config: Config) -> Result<(Config, Options), Usage> {
    let text = text_of(path).map_err(|why| Usage(format!("cannot read {path:?}: {why}")))?;
    // The parser's own report quotes the line, which might hold a secret.
    let fault = |offset: usize, why: &str| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Usage(format!("{path:?}, line {line}: {why}"))
    };
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let why = format!("this is not TOML: {}", error.message());
        fault(error.span().map_or(0, |span| span.start), &why)
    })?;
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|(key, _)| key.span().start);
    let (mut options, folder) = (Options::default(), path.parent().unwrap_or(Path::new("")));
    for (key, value) in entries {
        let (name, fault) = (&**key.get_ref(), |why: String| fault(key.span().start, &why));
        let word = word_of(name, value).map_err(fault)?;
        if Options::names().any(|option| option == name) {
            options
                .set(name, word.as_ref(), folder)
                .map_err(|why| fault(format!("{name} {why}")))?;
        } else {
            config = config.set_from_file(name, &word).map_err(|error| fault(error.to_string()))?;
        }
    }
    Ok((config, options))
}

/// The value of a known key, as a flag would give it.
fn word_of(name: &str, value: Value) -> Result<String, String> {
    let names: Vec<_> = Options::names().chain(Config::setting_names()).collect();
    match value {
        Value::Table(_) => Err(format!("the file has no sections; remove \"{}\"", excerpt(name))),
        _ if !names.contains(&name) => {
            let nearest = nearest_name(name, &names);
            Err(format!("there is no key \"{}\"; the nearest is {nearest}", excerpt(name)))
        }
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(truth) => Ok(truth.to_string()),
        Value::Array(_) | Value::Datetime(_) => {
            Err(format!("{name} must be text, a number, true or false"))
        }
    }
}
