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

use splinter_artifact::Source;

pub(crate) use signature::{Function, Passing};

use crate::Error;
use crate::diagnostics::SourceError;
use crate::plan::Plan;
use modules::Crate;
use shapes::Shapes;

const FUNCTIONS_MAX: usize = 1024;

/// Room for the parser to recurse once for each token of the longest item, even when it is built
/// without optimisation. Only the pages that it touches are ever backed by memory.
const STACK_BYTES: usize = outline::ITEM_TOKENS_MAX * (64 << 10);

/// The functions in the order of their source, or else all that is wrong with them.
type Outcome = Result<Vec<Function>, Vec<SourceError>>;

/// Reads the functions of `source`, given the `cfg`s that hold.
pub(crate) fn read(source: &Source, plan: &Plan, cfg: &BTreeSet<String>) -> Result<Outcome, Error> {
    on_own_thread(|| functions(source, plan, cfg))
}

/// Does work that lexes or parses. The lexer keeps every text until its thread ends.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        let reader = thread::Builder::new().name("splinter-parse".into()).stack_size(STACK_BYTES);
        let reader = reader.spawn_scoped(scope, work);
        let reader =
            reader.map_err(|error| Error::Toolchain(format!("cannot start a thread: {error}")))?;
        Ok(reader.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    })
}

fn functions(source: &Source, plan: &Plan, cfg: &BTreeSet<String>) -> Outcome {
    let whole = |message: String| vec![SourceError { message, line: 1 }];
    let parsed = Crate::parse(source, plan, cfg).map_err(|error| vec![error])?;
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
    let (mut functions, mut errors) = (Vec::new(), Vec::new());
    for (signature, attributes) in &parsed.functions {
        match Function::read(signature, attributes, &mut shapes) {
            Ok(function) => functions.push(function),
            Err(error) => errors.push(error),
        }
    }
    if errors.is_empty() { Ok(functions) } else { Err(errors) }
}

// These sources go to the reader alone: rustc would run out of stack or memory on them.
#[cfg(test)]
mod tests {
    use splinter_artifact::Shape;

    use super::*;

    const BYTE: Shape = Shape::Integer { signed: false, bits: 8 };

    fn outcome(root: String) -> Outcome {
        let files = [("src/lib.rs".into(), root)].into();
        read(
            &Source { name: "sample".into(), files },
            &Plan::alone(BTreeSet::new()),
            &BTreeSet::new(),
        )
        .unwrap()
    }

    /// The shapes of `parameters`, given `items`.
    fn shapes(items: &str, parameters: &str) -> Vec<Shape> {
        let functions = outcome(format!("{items} pub async fn f(_: &Db, {parameters}) {{}}"));
        functions.unwrap().remove(0).signature.parameters.into_iter().map(|it| it.shape).collect()
    }

    fn doubling_aliases() -> String {
        let level = |n| format!("type T{n} = (T{0}, T{0});", n - 1);
        (1..=64).map(level).collect::<String>() + "type T0 = u8;"
    }

    #[test]
    fn a_type_that_expands_exponentially_is_opaque_and_spares_the_next() {
        assert_eq!(shapes(&doubling_aliases(), "a: T64, b: T0"), [Shape::Opaque, BYTE]);
    }

    #[test]
    fn many_large_types_together_make_a_bounded_manifest() {
        let shapes = shapes(&doubling_aliases(), &"a: T9,".repeat(500));
        assert!(matches!(shapes[0], Shape::Tuple { .. }) && shapes[499] == Shape::Opaque);
        assert!(serde_json::to_vec(&shapes).unwrap().len() < 4 << 20);
    }

    #[test]
    fn cycles_of_aliases_and_imports_end() {
        let items = "type A = B<A>; type B<T> = B<(T, T)>; use self::C as D; use self::D as C;
            mod m { pub use super::*; pub use crate::m::*; } use m::*;";
        assert_eq!(shapes(items, "a: A, c: C, e: u8"), [Shape::Opaque, Shape::Opaque, BYTE]);
    }

    #[test]
    fn deep_nesting_does_not_exhaust_the_stack() {
        let tokens = outline::ITEM_TOKENS_MAX - 16;
        for depth in [tokens, 100_000] {
            let items = [
                format!("type A = {}u8;", "&".repeat(depth)),
                format!("type A = {}u8{};", "(".repeat(depth), ")".repeat(depth)),
                format!("type A = {}u8{};", "B<".repeat(depth / 3), ">".repeat(depth / 3)),
                format!("type A = [u8; {}0{}];", "{".repeat(depth), "}".repeat(depth)),
                format!("async fn g() {{ {}0{} }}", "(".repeat(depth), ")".repeat(depth)),
                "mod m {".repeat(depth) + &"}".repeat(depth),
            ];
            for items in items {
                assert_eq!(shapes(&items, "a: u8"), [BYTE]);
            }
        }
    }

    #[test]
    fn too_long_a_signature_and_too_many_functions_name_their_limits() {
        let error = |root| outcome(root).err().unwrap().remove(0).message;
        let long = format!("pub async fn f(_: &Db, _: ({})) {{}}", "u8,".repeat(3000));
        assert!(error(long).contains("limit of 4096 tokens"));
        let many = "pub async fn f(_: &Db) {}".repeat(FUNCTIONS_MAX + 1);
        assert!(error(many).contains("limit of 1024 functions"));
    }
}
