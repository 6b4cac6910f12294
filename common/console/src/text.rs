//! Users' text and bytes, in forms that are safe to print.

use std::fmt::Write;
use std::time::Duration;

use serde::Serialize;
pub use splinter_artifact::values::JsonBytes;

/// Stands for a quantity that has not been measured yet.
pub const UNMEASURED: &str = "-";

/// Whether a terminal would act on `character`, or let it break or reorder a line.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Bytes as one line of text from which they can be recovered.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), |character| character == '\\' || is_control(character))
}

/// Text for a person to read, on one line.
pub fn printable(text: &str) -> String {
    escape(text.as_bytes(), is_control)
}

/// Text for a person to read, with its line ends and tabs kept.
pub fn printable_lines(text: &str) -> String {
    printable_bytes(text.as_bytes())
}

/// As [`printable_lines`], for what may not be UTF-8.
pub fn printable_bytes(bytes: &[u8]) -> String {
    escape(bytes, |character| is_control(character) && !matches!(character, '\n' | '\t'))
}

fn escape(bytes: &[u8], needs_escape: impl Fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(bytes.len());
    let push_escaped = |shown: &mut String, bytes: &[u8]| {
        shown.extend(bytes.escape_ascii().map(char::from));
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if needs_escape(character) {
                push_escaped(&mut shown, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                shown.push(character);
            }
        }
        push_escaped(&mut shown, chunk.invalid());
    }
    shown
}

/// `value` as compact JSON. The control characters that JSON allows in a string are escaped too.
pub fn to_json(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(|json| safe_json(&json))
}

/// Compact JSON with those characters escaped.
pub fn safe_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if is_control(character) {
            write!(shown, "\\u{:04x}", u32::from(character)).expect("a string takes any text");
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A word of a command line, without the user and the password if it has a URL with those.
pub fn without_password(word: &str) -> String {
    match word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)))
    {
        Some((scheme, host)) => format!("{scheme}://***@{host}"),
        None => word.into(),
    }
}

/// A count with its noun, such as `1 edge` or `2 edges`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A time in its most readable unit, such as `80ns` or `1.5ms`.
pub fn time(nanoseconds: u64) -> String {
    let decimals = usize::from(nanoseconds >= 1000);
    format!("{:.decimals$?}", Duration::from_nanos(nanoseconds))
}

/// The same for a time that may not have been measured yet.
pub fn measured_time(nanoseconds: Option<u64>) -> String {
    nanoseconds.map_or(UNMEASURED.into(), time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_differs_from_text_that_looks_like_one() {
        assert_eq!(escaped(b"a\tb\n\xff\0'\""), r#"a\tb\n\xff\x00'""#);
        assert_eq!(escaped(r"a\tb é"), r"a\\tb é");
    }

    #[test]
    fn no_form_lets_a_control_character_through() {
        let text = "\x1b[2J\r\x7f\u{9b}\u{202e}\n";
        assert_eq!(printable(text), r"\x1b[2J\r\x7f\xc2\x9b\xe2\x80\xae\n");
        assert_eq!(printable_lines(text), "\\x1b[2J\\r\\x7f\\xc2\\x9b\\xe2\\x80\\xae\n");
        let json = to_json(&text).unwrap();
        assert!(json.bytes().all(|byte| byte.is_ascii_graphic()), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
