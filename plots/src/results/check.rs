//! The limits and checks that apply to several parts of a file of results.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, SCHEMA};

pub(super) const RUNS_MAX: usize = 5_000;
pub(super) const NUMBER_MAX: f64 = 1e18;
const NAME_BYTES_MAX: usize = 4_096;

/// An error names the field at fault.
pub(super) fn typed<T: DeserializeOwned>(json: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(json).map_err(|error| error.to_string())
}

pub(super) fn check_schema(json: &Value) -> Result<(), String> {
    match json["schema"].as_f64() {
        Some(schema) if schema == f64::from(SCHEMA) => Ok(()),
        Some(schema) if schema > f64::from(SCHEMA) => {
            Err(format!("its schema is {schema}, but this release reads {SCHEMA}; upgrade"))
        }
        _ => Err(format!("its `schema` must be the number {SCHEMA}")),
    }
}

pub(super) fn too_large(number: f64) -> String {
    format!("{number:e} is past the limit of {NUMBER_MAX:e}")
}

/// Every row of a table repeats its names, so long ones would fill the disk.
pub(super) fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    match names.into_iter().find(|name| name.len() > NAME_BYTES_MAX) {
        Some(name) => {
            let start: String = name.chars().take(20).collect();
            Err(format!("`{start}…` is longer than {NAME_BYTES_MAX} bytes, the limit"))
        }
        None => Ok(()),
    }
}

pub(super) fn within_limit(count: usize, limit: usize, what: &'static str) -> Result<(), Error> {
    if count > limit { Err(Error::TooMany { what, count, limit }) } else { Ok(()) }
}
