//! What an artifact says about itself.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Shape;

/// The target of an extension whose library is a WebAssembly module.
pub const MODULE_TARGET: &str = "wasm32-unknown-unknown";

/// The text of an extension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The extension's name.
    pub name: String,
    /// Its files, by their paths within the crate. The root is `src/lib.rs`.
    pub files: BTreeMap<String, String>,
}

/// The description of a compiled extension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The extension's name.
    pub name: String,
    /// The version of the function ABI that the library speaks.
    pub abi: u32,
    /// The target triple that the library was built for.
    pub target: String,
    /// The version of the Rust compiler that built it.
    pub rustc: String,
    /// Its functions. A function's place here is its number in the ABI.
    pub functions: Vec<Signature>,
}

impl Manifest {
    /// Whether the library is a WebAssembly module.
    pub fn is_module(&self) -> bool {
        self.target == MODULE_TARGET
    }
}

/// How a function is called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The function's name within its extension.
    pub name: String,
    /// The first paragraph of its documentation, on one line.
    #[serde(default)]
    pub doc: String,
    /// Its parameters, without the `Db`.
    pub parameters: Vec<Parameter>,
    /// The type of its result as the author wrote it, without `Result`.
    pub result_type: String,
    /// The shape of its result.
    pub result: Shape,
    /// It never runs on a client.
    #[serde(default)]
    pub server_only: bool,
    /// It may not write.
    #[serde(default)]
    pub read_only: bool,
}

/// One parameter of a function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its type as the author wrote it.
    #[serde(rename = "type")]
    pub type_text: String,
    /// The values that it takes.
    pub shape: Shape,
}

impl fmt::Display for Signature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}(", self.name)?;
        for (index, Parameter { name, type_text, .. }) in self.parameters.iter().enumerate() {
            write!(formatter, "{}{name}: {type_text}", if index == 0 { "" } else { ", " })?;
        }
        match self.result {
            Shape::Unit => write!(formatter, ")"),
            _ => write!(formatter, ") -> {}", self.result_type),
        }
    }
}
