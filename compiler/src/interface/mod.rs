//! Reads an extension's functions, and the shapes of their types, from source that rustc accepts.
//!
//! ```text
//! outline ──▶ modules ──▶ resolve ──▶ shapes ──▶ signature
//! (items)     (names)     (types)
//! ```
//!
//! This runs in the caller's process on anyone's text, so its stack and its time are bounded. It
//! does not expand macros: a function that a macro writes is not found, and such a type is opaque.

mod attributes;
mod definition;
mod modules;
mod outline;
mod resolve;
mod shapes;
mod signature;

use std::collections::BTreeSet;
use std::{panic, thread};

pub(crate) use signature::{Function, Passing};

use crate::diagnostics::Complaint;
use crate::{Error, Source};
use modules::Crate;
use shapes::Shapes;

const FUNCTIONS_MAX: usize = 1024;

/// Room for the parser to recurse once for each token of the longest item, even when it is built
/// without optimisation. Only the pages that it touches are ever backed by memory.
const STACK_BYTES: usize = outline::ITEM_TOKENS_MAX * (64 << 10);

/// The functions in the order of their source, or else all that is wrong with them.
type Verdict = Result<Vec<Function>, Vec<Complaint>>;

/// Reads the functions of `source`, given the `cfg`s that hold.
pub(crate) fn read(source: &Source, cfg: &BTreeSet<String>) -> Result<Verdict, Error> {
    // The lexer also keeps every text that it has seen, until its thread ends.
    thread::scope(|scope| {
        let reader = thread::Builder::new().name("splinter-parse".into()).stack_size(STACK_BYTES);
        let reader = reader.spawn_scoped(scope, || functions(source, cfg));
        let reader =
            reader.map_err(|error| Error::Toolchain(format!("cannot start a thread: {error}")))?;
        Ok(reader.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    })
}

fn functions(source: &Source, cfg: &BTreeSet<String>) -> Verdict {
    let whole = |message: String| vec![Complaint { message, line: 1 }];
    let parsed = Crate::parse(source, cfg).map_err(|complaint| vec![complaint])?;
    if parsed.functions.is_empty() {
        return Err(whole(
            "the extension has no functions: write at least one `pub async fn name(db: &Db)` at \
             the crate's root, outside any module or macro"
                .into(),
        ));
    }
    if parsed.functions.len() > FUNCTIONS_MAX {
        return Err(whole(format!("the extension is over the limit of {FUNCTIONS_MAX} functions")));
    }
    let mut shapes = Shapes::new(&parsed);
    let (mut functions, mut complaints) = (Vec::new(), Vec::new());
    for (signature, attributes) in &parsed.functions {
        match Function::read(signature, attributes, &mut shapes) {
            Ok(function) => functions.push(function),
            Err(complaint) => complaints.push(complaint),
        }
    }
    if complaints.is_empty() { Ok(functions) } else { Err(complaints) }
}
