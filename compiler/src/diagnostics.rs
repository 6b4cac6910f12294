//! Rustc's errors, and the compiler's own in the same form, as text for an extension's author.

use std::fmt;

use serde::Deserialize;

use crate::allowed;
use crate::package::ROOT;

/// How many errors are shown. The first ones matter, and the text may have to cross a network.
const SHOWN_MAX: usize = 20;
const ERROR_BYTES_MAX: usize = 8 << 10;

/// An error in the author's code that rustc does not find, or finds only in the shim.
#[derive(Debug)]
pub(crate) struct SourceError {
    pub(crate) message: String,
    /// The line of the crate's root that it concerns.
    pub(crate) line: usize,
}

impl fmt::Display for SourceError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "error: {}\n --> {ROOT}:{}", self.message, self.line)
    }
}

/// One of rustc's JSON messages.
#[derive(Deserialize)]
pub(crate) struct Diagnostic {
    pub(crate) message: String,
    level: String,
    code: Option<Code>,
    spans: Vec<Span>,
    rendered: String,
}

#[derive(Deserialize)]
struct Code {
    code: String,
}

#[derive(Deserialize)]
struct Span {
    file_name: String,
    line_start: usize,
    is_primary: bool,
}

impl Diagnostic {
    /// The line that it points at, if that is in `file`.
    pub(crate) fn line_in(&self, file: &str) -> Option<usize> {
        let span = self.spans.iter().find(|span| span.is_primary && span.file_name == file)?;
        Some(span.line_start)
    }

    /// Whether it says that a type lacks a trait.
    pub(crate) fn is_missing_trait(&self) -> bool {
        self.code.as_ref().is_some_and(|code| code.code == "E0277")
    }
}

/// The errors of one run of rustc.
pub(crate) struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub(crate) fn parse(stderr: &str) -> Self {
        let parsed = stderr.lines().filter_map(|line| serde_json::from_str(line).ok());
        let is_error = |it: &Diagnostic| {
            it.level.starts_with("error") && !it.message.starts_with("aborting due to")
        };
        Self(parsed.filter(is_error).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any has a place in the code. A linker's failure has none.
    pub(crate) fn point_at_code(&self) -> bool {
        self.0.iter().any(|error| !error.spans.is_empty())
    }

    /// The errors as rustc renders them.
    pub(crate) fn render(&self) -> String {
        self.render_with(|_| None)
    }

    /// The same with no advice, for code that the rules for native extensions do not bind.
    pub(crate) fn render_plainly(&self) -> String {
        list(&Vec::from_iter(self.0.iter().map(|it| &it.rendered)))
    }

    /// The errors, each in the words of `explain` if it has any.
    pub(crate) fn render_with(
        &self,
        explain: impl Fn(&Diagnostic) -> Option<SourceError>,
    ) -> String {
        let text = |it: &Diagnostic| explain(it).map_or(it.rendered.clone(), |it| it.to_string());
        let mut errors: Vec<String> = self.0.iter().map(text).collect();
        errors.dedup();
        list(&errors) + &self.advice()
    }

    /// What rustc cannot know about the rules for extensions.
    fn advice(&self) -> String {
        let mentions = |text| self.0.iter().any(|it| it.rendered.contains(text));
        if mentions("can't find crate for `std`") {
            format!("\n\nnote: an extension has no `std`, so {ROOT} must begin with `#![no_std]`")
        } else if mentions("unlinked crate") || mentions("can't find crate") {
            format!(
                "\n\nnote: an extension can use only core, alloc, splinter_api, {}, and your own \
                 crates by `path`; list them under `[dependencies]` in Cargo.toml",
                allowed::list()
            )
        } else {
            String::new()
        }
    }
}

/// Errors one below the other, cut to a bounded length.
pub(crate) fn list(errors: &[impl ToString]) -> String {
    let cut = |text: String| text[..text.floor_char_boundary(ERROR_BYTES_MAX)].trim_end().into();
    let mut shown: Vec<String> =
        errors.iter().take(SHOWN_MAX).map(|error| cut(error.to_string())).collect();
    if errors.len() > SHOWN_MAX {
        shown.push(format!("and {} more errors", errors.len() - SHOWN_MAX));
    }
    shown.join("\n\n")
}
