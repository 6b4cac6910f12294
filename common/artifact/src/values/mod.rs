//! Arguments and results for callers with no Rust types: the command line, the Redis port and Python.

mod arguments;
mod json;
mod value;

pub use arguments::{convert, convert_json, convert_word};
pub use json::{JsonBytes, JsonValue};
pub use value::{Arguments, Value, entry_shapes};

/// The one field of the JSON object that stands for bytes that are not text.
pub const BASE64_MARK: &str = "base64";
