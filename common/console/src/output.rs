//! Printing. Nothing here panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

pub use crate::text::printable_lines;
use crate::text::{printable, printable_bytes, to_json};

/// The version of the JSON that the commands print.
const SCHEMA: u32 = 1;

/// Writes a line of the result. The caller escapes whatever in it came from a user.
pub fn line(text: impl Display) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{text}")?;
    out.flush()
}

/// Writes to standard error. A command does not fail for want of a reader there.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{}", printable_lines(&text.to_string()));
}

/// Writes the fields of `body`, after `schema`, as one object on one line.
pub fn json(body: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    line(to_json(&Document { schema: SCHEMA, body })?)
}

/// Writes a user's value: to a terminal as a printable line, and elsewhere exactly, then `ending`.
pub fn value(bytes: &[u8], ending: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        return line(printable_bytes(bytes.strip_suffix(b"\n").unwrap_or(bytes)));
    }
    out.write_all(bytes)?;
    out.write_all(ending.as_bytes())?;
    out.flush()
}

/// Writes aligned columns under their headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    line(aligned(headings, rows))
}

/// The same columns as text.
pub fn aligned<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
