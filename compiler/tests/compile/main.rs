//! The compiler through its public face. The tests are one program, so that they link once.

mod authoring;
mod confinement;
mod errors;
mod forbidden;
mod functions;
mod library;
mod optional;
mod path_crates;
mod shapes;
mod sources;

use splinter_build::{Artifact, Compiler, Error, Source};

/// The lines before every test's own code, on one line so that its lines count from 2.
const HEADER: &str =
    "#![no_std] use splinter_api::prelude::*; use serde::{Deserialize, Serialize};";

/// Assembles a macro call that no token shows, to reach the checks behind the scan of tokens.
const SPLICE: &str = "macro_rules! splice { ($a:tt $m:tt) => { join!($m, !, $a) } } \
    macro_rules! join { ($m:tt, $b:tt, $a:tt) => { $m $b $a } }";

fn source(root: &str, modules: &[(&str, &str)]) -> Source {
    let modules = modules.iter().map(|&(path, text)| (path.into(), text.into()));
    let root = ("src/lib.rs".into(), format!("{HEADER}\n{root}"));
    Source { name: "sample".into(), files: modules.chain([root]).collect() }
}

fn compile(source: &Source) -> Artifact {
    Compiler::new().compile(source).unwrap_or_else(|error| panic!("{error}"))
}

/// The diagnostics for code that must not compile.
fn rejection(source: &Source) -> String {
    match Compiler::new().compile(source) {
        Err(Error::Rejected { diagnostics, .. }) => diagnostics,
        other => panic!("expected a rejection, but got {other:?}"),
    }
}

#[track_caller]
fn assert_mentions(text: &str, expected: &[&str]) {
    for part in expected {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
