//! Splits a line into cells. A CSV reader does not serve: most edge lists are set apart by runs of
//! blanks, and their headings often by something other than their edges.

use smallvec::SmallVec;

pub(super) type Cells<'a> = SmallVec<[&'a str; 8]>;

/// The cells of a line, without quotes, surrounding blanks or empty cells at the end.
///
/// The first comma, semicolon, bar or tab is the line's separator; without one, blanks are.
pub(super) fn split(line: &str) -> Cells<'_> {
    let line = without_comment(line);
    let separator = unquoted(line).map(|(_, c)| c).find(|c| matches!(c, ',' | ';' | '|' | '\t'));
    let mut cells = match separator {
        Some('\t') => Some(split_at(line, |c| c == '\t', false))
            .filter(|cells| !mixes_spaces_with_tabs(cells))
            .unwrap_or_else(|| split_at(line, char::is_whitespace, false)),
        Some(separator) => split_at(line, |c| c == separator, true),
        None => split_at(line, char::is_whitespace, false),
    };
    while cells.last() == Some(&"") {
        cells.pop();
    }
    cells
}

/// Whether a cell holds several numbers, as in KONECT's `1 2\t1 946684800`.
fn mixes_spaces_with_tabs(cells: &[&str]) -> bool {
    let numeric = |c: char| c.is_ascii_digit() || matches!(c, ' ' | '.' | '-');
    // After the ids, the same text could be one time with its digits in groups.
    cells.iter().take(2).any(|cell| cell.contains(' ') && cell.chars().all(numeric))
}

fn without_comment(line: &str) -> &str {
    let begins_comment = |&(index, c): &(usize, char)| {
        let stands_alone = || line[index + 1..].chars().next().is_none_or(char::is_whitespace);
        matches!(c, '#' | '%') && line[..index].ends_with(char::is_whitespace) && stands_alone()
    };
    unquoted(line).find(begins_comment).map_or(line, |(index, _)| line[..index].trim_end())
}

fn split_at(line: &str, is_separator: impl Fn(char) -> bool, keep_empty: bool) -> Cells<'_> {
    let separators = unquoted(line).filter(|&(_, c)| is_separator(c));
    let mut cells = Cells::new();
    let mut start = 0;
    for (end, separator) in separators.chain([(line.len(), ' ')]) {
        let cell = line[start..end].trim();
        if keep_empty || !cell.is_empty() {
            let inside_quotes = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"'));
            cells.push(inside_quotes.map_or(cell, str::trim));
        }
        start = end + separator.len_utf8();
    }
    cells
}

/// The characters outside double quotes, with their offsets.
fn unquoted(line: &str) -> impl Iterator<Item = (usize, char)> {
    let mut quoted = false;
    line.char_indices().filter(move |&(_, c)| {
        quoted ^= c == '"';
        !quoted
    })
}
