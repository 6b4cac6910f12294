//! Users' text, in forms that stay text in a page, a spreadsheet or a file's name.

const STEM_LEN_MAX: usize = 80;

/// Replaces what XML forbids, or what could break or reorder a line.
pub(crate) fn plain(text: &str) -> String {
    let replace = |character: char| match character {
        '\t' | '\n' | '\r' => ' ',
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => '\u{fffd}',
        _ if character.is_control() => '\u{fffd}',
        _ => character,
    };
    text.chars().map(replace).collect()
}

/// The content of an HTML element.
pub(crate) fn markup(text: &str) -> String {
    svg::node::Text::new(plain(text)).to_string()
}

/// A CSV field that no spreadsheet takes for a formula.
pub(crate) fn field(text: &str) -> String {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// Lower-case letters, digits, `_` and inner `-`: a name that is one file on every file system.
pub(crate) fn stem(text: &str) -> String {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let mut stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    stem.truncate(STEM_LEN_MAX);
    if stem.is_empty() { "figure".into() } else { stem.trim_end_matches('-').to_ascii_lowercase() }
}
