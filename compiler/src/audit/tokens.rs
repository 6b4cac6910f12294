//! Finds forbidden constructs among the tokens of every file, before rustc sees any.
//!
//! Code that a `cfg` removes and the bodies of macros count like any other. A forbidden name is
//! refused only where it can mean the forbidden thing, so a variable may be called `env`.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, Group, Literal, TokenStream, TokenTree};
use splinter_artifact::Source;

use super::patterns::{
    function_attributes, is_bang, is_block, is_for_tests, is_mark, is_prose, is_separator, is_word,
    name_of, shebang,
};
use super::rules;
use crate::package::ROOT;
use crate::{allowed, plan};

/// Bounds the recursion here and in the parser of signatures.
const DEPTH_MAX: usize = 128;
/// Each string within a string is lexed once more.
const QUOTING_MAX: usize = 4;
/// Syn takes quadratic time to read a number.
const NUMBER_BYTES_MAX: usize = 1024;
/// An error takes far more memory than the token that causes it.
const FINDINGS_MAX: usize = 1024;

/// What the scan found, each as an error with its file and line.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) forbidden: Vec<String>,
    /// Files that are not made of tokens. Rustc explains these better.
    pub(crate) malformed: Vec<String>,
    /// It may use `Table::ordered`, which is evaluated as a constant and leaves no sign in a library.
    pub(crate) may_order: bool,
    /// The file and line of each static, to explain a library that has writable data.
    pub(crate) statics: Vec<String>,
    /// The names of optional crates that are used as a crate's would be.
    crate_names: BTreeSet<String>,
    /// Those that the source gives to modules of its own.
    module_names: BTreeSet<String>,
}

impl Findings {
    /// The optional crates that the code seems to use, for a source that lists none.
    pub(crate) fn optional_crates(&self) -> BTreeSet<String> {
        &self.crate_names - &self.module_names
    }
}

/// Scans all files. The lexer keeps every text until its thread ends, so give this its own.
pub(crate) fn scan(source: &Source) -> Findings {
    let mut scan = Scan::default();
    for (file, text) in source.files.iter().filter(|(file, _)| *file != plan::FILE) {
        scan.file = file;
        // Rustc skips such a line, in which the lexer here might see a comment begin.
        if shebang(text).is_some() {
            scan.refuse(Context::default(), 1, "a file of an extension cannot begin with `#!`");
            continue;
        }
        match text.parse() {
            Ok(tokens) => scan.stream(tokens, Context::default()),
            Err(error) => {
                let line = proc_macro2::LexError::span(&error).start().line;
                let error = format!("error: this is not valid Rust\n --> {file}:{line}");
                scan.findings.malformed.push(error);
            }
        }
    }
    if scan.defines_macros {
        scan.findings.forbidden.append(&mut scan.in_strings);
    }
    if scan.takes_names {
        scan.findings.forbidden.append(&mut scan.passed_names);
    }
    scan.findings
}

fn record(errors: &mut Vec<String>, error: String) {
    if errors.len() < FINDINGS_MAX && errors.last() != Some(&error) {
        errors.push(error);
    }
}

/// What surrounds a token.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: usize,
    list: List,
    in_use: bool,
    /// In a `serde(...)` attribute, whose strings the derive parses as code.
    in_serde: bool,
    /// In the definition or the arguments of any macro.
    in_macro: bool,
    /// In those of a macro that may be the author's.
    in_own_macro: bool,
    /// Within this many strings, the outermost of them on `string_line`.
    quoting: usize,
    string_line: usize,
    /// In a string that is code only if a macro puts it into an attribute.
    may_be_text: bool,
    /// In an attribute of a `pub async fn` at the crate's root.
    on_function: bool,
    /// In a module that is marked `#[cfg(test)]`.
    in_tests: bool,
}

/// Which entries of a list are attributes.
#[derive(Clone, Copy, Default, PartialEq)]
enum List {
    #[default]
    None,
    All,
    /// Those of a `cfg_attr`, after its condition.
    AfterFirst,
}

#[derive(Default)]
struct Scan<'a> {
    file: &'a str,
    findings: Findings,
    /// Findings in strings that may be mere text, which count if `defines_macros`.
    in_strings: Vec<String>,
    defines_macros: bool,
    /// Forbidden names given to macros, which count if `takes_names`.
    passed_names: Vec<String>,
    /// Whether a macro calls, imports or applies a name that it is given.
    takes_names: bool,
}

impl Scan<'_> {
    fn error(&self, place: Context, line: usize, message: &str) -> String {
        let (line, note) = match place.quoting {
            0 => (line, ""),
            _ => (
                place.string_line,
                "\nnote: it is in a string that serde's derive can read as code",
            ),
        };
        format!("error: {message}\n --> {}:{line}{note}", self.file)
    }

    fn refuse(&mut self, place: Context, line: usize, message: &str) {
        let error = self.error(place, line, message);
        let list =
            if place.may_be_text { &mut self.in_strings } else { &mut self.findings.forbidden };
        record(list, error);
    }

    fn stream(&mut self, stream: TokenStream, mut place: Context) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let inside_use = place.in_use;
        let is_root = place.depth == 0 && self.file == ROOT;
        let functions = if is_root { function_attributes(&tokens) } else { Vec::new() };
        for (index, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            match token {
                TokenTree::Group(group) => {
                    let on_function = place.on_function || functions.get(index) == Some(&true);
                    self.group(group, before, Context { on_function, ..place });
                }
                TokenTree::Literal(literal) => self.literal(literal, before, place),
                TokenTree::Ident(word) => {
                    let (line, spelling) = (word.span().start().line, word.to_string());
                    // `use<'a>` is a bound.
                    place.in_use |= spelling == "use" && !is_mark(after.first(), '<');
                    let name = spelling.trim_start_matches("r#");
                    self.observe(name, before, after, line, place);
                    self.keyword(&spelling, before, after, line, place);
                    self.name(name, before, after, line, place);
                }
                TokenTree::Punct(mark) => match mark.as_char() {
                    ';' => place.in_use = inside_use,
                    ',' if place.list == List::AfterFirst => place.list = List::All,
                    '$' => {
                        let is_call = after.get(1..).is_some_and(is_bang);
                        self.takes_names |= is_call || place.in_use || place.list == List::All;
                    }
                    _ => {}
                },
            }
        }
    }

    fn group(&mut self, group: &Group, before: &[TokenTree], outer: Context) {
        if outer.depth == DEPTH_MAX {
            let message = format!("brackets are nested beyond the limit of {DEPTH_MAX} levels");
            return self.refuse(outer, group.span_open().start().line, &message);
        }
        let back = |count: usize| before.len().checked_sub(count).map(|index| &before[index]);
        let mut place = Context { depth: outer.depth + 1, list: List::None, ..outer };
        place.in_tests |= is_word(back(2), "mod") && is_for_tests(&before[..before.len() - 2]);
        let after_bang = is_mark(back(1), '!');
        if group.delimiter() == Delimiter::Bracket
            && is_mark(back(1 + usize::from(after_bang)), '#')
        {
            place.list = List::All;
        } else if outer.list == List::All {
            match name_of(back(1)).as_deref() {
                Some("cfg_attr") => place.list = List::AfterFirst,
                Some("unsafe") => place.list = List::All,
                Some("serde") => place.in_serde = true,
                _ => {}
            }
        } else if name_of(back(1)).is_some_and(|key| rules::is_serde_text(&key)) {
            place.in_serde = false;
        }
        if after_bang && !is_mark(back(2), '#') {
            place.in_macro = true;
            place.in_own_macro |= name_of(back(2)).is_some_and(|name| {
                !rules::is_standard_macro(&name) && !matches!(&*name, "if" | "while" | "return")
            });
        } else if is_mark(back(2), '!') && name_of(back(3)).is_some_and(|it| it == "macro_rules") {
            (place.in_macro, place.in_own_macro) = (true, true);
        }
        self.stream(group.stream(), place);
    }

    /// Notes what is no fault, but matters to a later step.
    fn observe(
        &mut self,
        name: &str,
        before: &[TokenTree],
        after: &[TokenTree],
        line: usize,
        place: Context,
    ) {
        let (findings, previous) = (&mut self.findings, before.last());
        findings.may_order |= name == "ordered";
        // `regex!` keeps its pattern in one.
        if name == "static" && !is_mark(previous, '\'') || name == "regex" && is_bang(after) {
            record(&mut findings.statics, format!("{}:{line}", self.file));
        }
        if allowed::is_optional(name) && !place.in_tests {
            if is_word(previous, "mod") {
                findings.module_names.insert(name.into());
            } else if place.in_use || is_separator(after) || is_word(previous, "crate") {
                findings.crate_names.insert(name.into());
            }
        }
    }

    fn keyword(
        &mut self,
        word: &str,
        before: &[TokenTree],
        after: &[TokenTree],
        line: usize,
        place: Context,
    ) {
        let message = match word {
            "unsafe" if is_block(after.first()) => {
                "usage of an `unsafe` block: extensions forbid unsafe code"
            }
            "unsafe" => "usage of `unsafe`: extensions forbid unsafe code",
            "extern"
                if is_block(
                    after.iter().take(2).find(|it| !matches!(it, TokenTree::Literal(_))),
                ) =>
            {
                "an `extern` block is forbidden: an extension imports nothing"
            }
            "extern"
                if is_word(after.first(), "crate")
                    && name_of(after.get(1)).is_some_and(|name| name == "std")
                    && !is_for_tests(before) =>
            {
                "`extern crate std` is forbidden: an extension has no `std`\n\
                 help: for tests, put `#[cfg(test)]` directly before it"
            }
            "extern"
                if is_word(after.first(), "crate")
                    && is_word(after.get(2), "as")
                    && name_of(after.get(3)).is_some_and(|name| {
                        name == "core" || allowed::STANDARD.contains(&&*name)
                    }) =>
            {
                "`extern crate` cannot take the name of `core` or an allowed crate: derives rely on those names"
            }
            "static" if is_word(after.first(), "mut") && !is_mark(before.last(), '\'') => {
                "`static mut` is forbidden: a function cannot keep state between calls"
            }
            // Rustc's lint against unsafe code passes over what another crate's macro writes. No
            // macro can make up this word, so it is refused wherever it stands.
            "macro_export" | "r#macro_export" if !self.file.starts_with("src/") => {
                "`#[macro_export]` is forbidden in a path crate: rustc does not check what another \
                 crate's macro writes for unsafe code\n\
                 help: export a function, or move the macro to the crate that uses it"
            }
            _ => return,
        };
        self.refuse(place, line, message);
    }

    fn name(
        &mut self,
        name: &str,
        before: &[TokenTree],
        after: &[TokenTree],
        line: usize,
        place: Context,
    ) {
        self.defines_macros |= name == "macro_rules" && !place.may_be_text;
        // A macro's own parameter, or a module on the way to something else.
        if is_mark(before.last(), '$') || is_mark(after.first(), ':') {
            return;
        }
        let is_attribute = place.list == List::All && !is_mark(before.last(), '=');
        let is_renamed = place.in_use && is_word(after.first(), "as");
        let (as_macro, as_attribute) = (rules::against_macro(name), rules::against_attribute(name));
        let is_marker = rules::is_marker(name);
        let message = if let Some(why) = as_macro.filter(|_| is_bang(after) || is_renamed) {
            format!("`{name}!` is forbidden: {why}")
        } else if let Some(why) = as_attribute.filter(|_| is_attribute) {
            format!("`#[{name}]` is forbidden: {why}")
        } else if is_marker && is_renamed {
            format!("`#[{name}]` cannot be renamed: the compiler finds it by its name")
        } else if is_marker && is_attribute && !place.on_function {
            format!(
                "`#[{name}]` would have no effect here: it belongs on a `pub async fn` at the \
                 crate's root, outside any module or macro"
            )
        } else {
            if place.in_own_macro && (is_marker || as_macro.or(as_attribute).is_some()) {
                let message = format!(
                    "`{name}` cannot be given to a macro, since a macro here uses what it is \
                     given as the name of a macro, an import or an attribute\n\
                     help: if this is a name of your own, choose another"
                );
                let is_alone = after.first().is_none_or(|next| is_mark(Some(next), ','));
                if !place.may_be_text && (is_alone || as_attribute.is_some()) {
                    let error = self.error(place, line, &message);
                    record(&mut self.passed_names, error);
                }
            }
            return;
        };
        self.refuse(place, line, &message);
    }

    fn literal(&mut self, literal: &Literal, before: &[TokenTree], outer: Context) {
        let (line, spelling) = (literal.span().start().line, literal.to_string());
        if spelling.starts_with(|first: char| first.is_ascii_digit()) {
            if spelling.len() > NUMBER_BYTES_MAX {
                let message = format!("a number is over the limit of {NUMBER_BYTES_MAX} digits");
                self.refuse(outer, line, &message);
            }
            return;
        }
        let key = before.len().checked_sub(2).and_then(|index| name_of(before.get(index)));
        let is_code = outer.in_serde && !key.is_some_and(|key| rules::is_serde_text(&key));
        // In a type or a path, which is all that serde reads, anything forbidden needs brackets.
        if !(is_code || outer.in_macro) || !spelling.contains(['(', '[', '{', '\\']) {
            return;
        }
        let syn::Lit::Str(text) = syn::Lit::new(literal.clone()) else { return };
        if outer.quoting == QUOTING_MAX {
            let message = format!("strings are nested beyond the limit of {QUOTING_MAX} levels");
            return self.refuse(outer, line, &message);
        }
        let place = Context {
            depth: (outer.depth + 1).min(DEPTH_MAX),
            in_macro: true,
            quoting: outer.quoting + 1,
            string_line: if outer.quoting == 0 { line } else { outer.string_line },
            may_be_text: outer.may_be_text || !is_code,
            ..Context::default()
        };
        let text = text.value();
        for text in shebang(&text).into_iter().chain([&*text]) {
            if let Some(tokens) = text.parse().ok().filter(|tokens| !is_prose(tokens)) {
                self.stream(tokens, place);
            }
        }
    }
}
