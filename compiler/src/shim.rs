//! The generated crate that puts an extension's functions behind the ABI's one entry point.
//!
//! It names none of the author's types: each argument's type is inferred from the call. What rustc
//! finds wrong with a line of it is traced back to the parameter or result that the line is for.

use std::collections::BTreeMap;

use splinter_api::abi::ENTRY_SYMBOL;

use crate::diagnostics::{Diagnostic, SourceError};
use crate::interface::{Function, Passing};

/// The name of the shim's source file.
pub(crate) const FILE: &str = "shim.rs";

/// The parts of a shim that depend on what it is built as.
pub(crate) struct Tier {
    preamble: &'static str,
    /// The entry's last parameter, and the statements that make `bytes` the arguments.
    entry: &'static str,
}

pub(crate) const NATIVE: Tier = Tier {
    preamble: r#"#![no_std]
// The precompiled `alloc` has landing pads that call this, though nothing ever unwinds to them.
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Resume() -> ! { unreachable!() }

// Rustc exports every unmangled function, and these are for this library alone.
core::arch::global_asm!(
    ".hidden memcpy", ".hidden memmove", ".hidden memset", ".hidden memcmp", ".hidden bcmp",
    ".hidden _Unwind_Resume",
);"#,
    entry: "bytes: Range) -> usize {",
};

/// It has `std`, since any crate may need that, and with it the handler for panics.
pub(crate) const MODULE: Tier = Tier {
    preamble: r#"fn begin(len: usize) -> Range {
    std::panic::set_hook(Box::new(|it| guest::panicked(it.location(), it.payload_as_str().unwrap_or(""))));
    guest::take_arguments(len)
}"#,
    entry: "len: usize) -> usize { let bytes = if task == 0 { begin(len) } else { Range::of(&[]) };",
};

const COMMON: &str = r#"extern crate alloc;

use splinter_api::{abi::Range, guest};

// An inherent method wins over a trait's, which tells a `Result` from a plain value by its type,
// whatever alias it goes by.
struct Returned<T>(T);

impl<T, E> Returned<Result<T, E>> {
    fn into_result(self) -> Result<T, E> { self.0 }
}

trait Plain<T> {
    fn into_result(self) -> splinter_api::Result<T>;
}

impl<T> Plain<T> for Returned<T> {
    fn into_result(self) -> splinter_api::Result<T> { Ok(self.0) }
}
"#;

/// The part of a function's signature that a line of the shim depends on.
#[derive(Clone, Copy)]
enum Part {
    Parameter(usize),
    Result,
}

/// The source of a shim.
pub(crate) struct Shim<'a> {
    lines: Vec<String>,
    /// By line number, from 1.
    origins: BTreeMap<usize, (&'a Function, Part)>,
}

impl<'a> Shim<'a> {
    /// The shim for `functions`, each with its number in the ABI.
    pub(crate) fn new(functions: &[(usize, &'a Function)], tier: &Tier) -> Self {
        let lines = tier.preamble.lines().chain(COMMON.lines()).map(String::from).collect();
        let mut shim = Self { lines, origins: BTreeMap::new() };
        shim.line("#[unsafe(no_mangle)]");
        shim.line(format!(r#"pub unsafe extern "C" fn {ENTRY_SYMBOL}("#));
        shim.line(format!("function: u32, task: usize, {} match function {{", tier.entry));
        for (number, _) in functions {
            shim.line(format!("{number} => unsafe {{ resume_{number}(task, bytes) }},"));
        }
        shim.line("_ => guest::unknown_function(), } }");
        for &(number, function) in functions {
            shim.resume(number, function);
        }
        shim
    }

    pub(crate) fn text(&self) -> String {
        self.lines.join("\n")
    }

    fn line(&mut self, text: impl Into<String>) {
        self.lines.push(text.into());
    }

    fn line_for(&mut self, function: &'a Function, part: Part, text: impl Into<String>) {
        self.line(text);
        self.origins.insert(self.lines.len(), (function, part));
    }

    fn resume(&mut self, number: usize, function: &'a Function) {
        // Inlined into the entry point, every function would pay for the largest stack frame.
        self.line("#[inline(never)]");
        self.line(format!("unsafe fn resume_{number}(task: usize, bytes: Range) -> usize {{"));
        self.line("unsafe { guest::resume(task, bytes, |db, mut arguments| async move {");
        let parameters = function.signature.parameters.iter().zip(&function.inputs);
        for (index, (parameter, input)) in parameters.enumerate() {
            let held = match input.passing {
                Passing::Owned | Passing::Lent { .. } => "_",
                Passing::LentSlice { .. } => "alloc::vec::Vec<_>",
                Passing::LentText => "alloc::string::String",
            };
            let decode = format!("guest::argument(&mut arguments, {:?})", parameter.name);
            let text = format!("let mut argument_{index}: {held} = {decode};");
            self.line_for(function, Part::Parameter(index), text);
        }
        self.line("guest::no_more(arguments);");
        let call = format!("let returned = extension::{}(db,", function.identifier);
        self.line_for(function, Part::Result, call);
        for (index, input) in function.inputs.iter().enumerate() {
            let borrow = match input.passing {
                Passing::Owned => "",
                Passing::Lent { mutable: false } | Passing::LentSlice { mutable: false } => "&",
                _ => "&mut ",
            };
            self.line_for(function, Part::Parameter(index), format!("{borrow}argument_{index},"));
        }
        self.line_for(function, Part::Result, ").await;");
        self.line_for(function, Part::Result, "guest::finish(Returned(returned).into_result())");
        self.line("}) } }");
    }

    /// Restates an error in the shim as one in the signature that caused it.
    pub(crate) fn explain(&self, error: &Diagnostic) -> Option<SourceError> {
        let &(function, part) = self.origins.get(&error.line_in(FILE)?)?;
        let name = &function.signature.name;
        let (line, problem, help) = match part {
            Part::Parameter(index) => {
                let parameter = &function.signature.parameters[index].name;
                let problem = format!("the parameter `{parameter}` of `{name}` cannot be decoded");
                (function.inputs[index].line, problem, PARAMETER_HELP)
            }
            Part::Result => {
                (function.line, format!("`{name}` cannot be called by a client"), RESULT_HELP)
            }
        };
        let mut message = format!("{problem}: {}", error.message.replace("extension::", ""));
        if error.is_missing_trait() {
            message += help;
        }
        Some(SourceError { message, line })
    }
}

const PARAMETER_HELP: &str = "\nhelp: a parameter's type needs `#[derive(serde::Deserialize)]`, \
    and only `&str` and `&[u8]` can be borrowed inside another type";

const RESULT_HELP: &str = "\nhelp: a result's type needs `#[derive(serde::Serialize)]`, and an \
    error's type must convert into `splinter_api::Error`";
