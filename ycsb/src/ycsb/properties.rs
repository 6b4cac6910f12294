//! A workload's properties, each with the place where it was given.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Read;
use std::ops::RangeInclusive;

use java_properties::{LineContent, PropertiesIter};
use splinter_text_file::{Lines, excerpt};

/// The largest file of properties that is read. YCSB's own have a few kilobytes.
const FILE_BYTES_MAX: usize = 1 << 20;

/// Why properties do not make a workload that can run.
#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    /// The file is not text.
    #[error(transparent)]
    Text(#[from] splinter_text_file::Error),
    /// A property is wrong or missing, or asks for what cannot be done.
    #[error("{0}")]
    Invalid(String),
}

type Result<T> = std::result::Result<T, SpecError>;

/// The contents of a workload file in the syntax of Java's properties, and what overrides them.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    /// By [`canonical`] name. A property leaves when it is used.
    unused: BTreeMap<String, Property>,
    /// What the user should know about the way that they were understood.
    pub(super) notes: Vec<String>,
}

/// One property, as it was written.
#[derive(Clone, Debug)]
pub(super) struct Property {
    name: String,
    pub(super) value: String,
    origin: Origin,
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    Line(usize),
    Option(&'static str),
}

impl Properties {
    /// Reads a file. Of two lines with one name, the later counts.
    pub fn read(file: impl Read) -> Result<Self> {
        let (text, mut properties) = (without_comments(file)?, Self::default());
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| {
                let line = error.line_number().unwrap_or_default();
                SpecError::Invalid(format!("line {line}: a character's code must follow \\u"))
            })?;
            if let LineContent::KVPair(name, value) = line.content() {
                let new = Property::new(name, value, Origin::Line(line.line_number()));
                let old = properties.unused.insert(canonical(name), new.clone());
                let overridden = old.filter(|old| old.value != new.value);
                properties.notes.extend(overridden.map(|old| format!("{new} overrides {old}")));
            }
        }
        Ok(properties)
    }

    /// Sets a property from the command line. Messages name the `option` as its origin.
    pub fn set(&mut self, option: &'static str, name: &str, value: &str) {
        self.unused.insert(canonical(name), Property::new(name, value, Origin::Option(option)));
    }

    pub(super) fn peek(&self, name: &str) -> Option<Property> {
        self.unused.get(name).cloned()
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Property> {
        self.unused.remove(name)
    }

    /// Takes a whole number.
    pub(super) fn count(&mut self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parse(name, &expected, |text| text.parse().ok().filter(|it| range.contains(it)))
    }

    /// Takes a real number.
    pub(super) fn real(&mut self, name: &str, range: RangeInclusive<f64>) -> Result<Option<f64>> {
        let expected = format!("a number from {:?} to {:?}", range.start(), range.end());
        self.parse(name, &expected, |text| text.parse().ok().filter(|it| range.contains(it)))
    }

    /// Takes one of a few words, in any case. The first is the default.
    pub(super) fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let find = |text: &str| choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        let found = self.parse(name, &format!("one of {}", words.join(", ")), find)?;
        Ok(found.unwrap_or(&choices[0]).1)
    }

    /// Takes `true` or `false`.
    pub(super) fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        let parse = |text: &str| text.to_ascii_lowercase().parse().ok();
        Ok(self.parse(name, "true or false", parse)?.unwrap_or(default))
    }

    /// Takes whatever `parse` accepts. `expected` describes that.
    pub(super) fn parse<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |property: Property| {
            parse(&property.value).ok_or_else(|| property.refuse(format!("expected {expected}")))
        };
        self.take(name).map(parse).transpose()
    }

    /// Takes all that nothing has used, in the order of the file, with their canonical names.
    pub(super) fn take_unused(&mut self) -> Vec<(String, Property)> {
        let mut unused: Vec<_> = std::mem::take(&mut self.unused).into_iter().collect();
        unused.sort_by_key(|(_, property)| match property.origin {
            Origin::Line(line) => line,
            Origin::Option(_) => usize::MAX,
        });
        unused
    }
}

impl Property {
    fn new(name: &str, value: &str, origin: Origin) -> Self {
        Self { name: name.trim().into(), value: value.trim().into(), origin }
    }

    /// Says what is wrong, and names a habit from other formats if that may be the cause.
    pub(super) fn refuse(&self, reason: impl Display) -> SpecError {
        let hint = match &self.value {
            value if value.contains('#') => "; a comment needs a line of its own",
            value if value.starts_with(['"', '\'']) => "; leave the quotes out",
            _ => "",
        };
        SpecError::Invalid(format!("{self}: {reason}{hint}"))
    }
}

impl Display for Property {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, value) = (excerpt(&self.name), excerpt(&self.value));
        match self.origin {
            Origin::Line(line) => write!(formatter, "{name}={value} (line {line})"),
            Origin::Option(option) => write!(formatter, "{name}={value} (from {option})"),
        }
    }
}

/// YCSB's forks spell one property as `totalcash`, `totalCash` and `total_cash`.
fn canonical(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "")
}

/// The text with its comment lines left empty. Java does not look inside them, but the parser would
/// stumble over the `\u` of `# see C:\users`.
fn without_comments(file: impl Read) -> Result<String> {
    let (mut lines, mut text, mut len) = (Lines::open(file)?, String::new(), 0);
    while let Some(line) = lines.next_line()? {
        len += line.text.len() + 1;
        if len > FILE_BYTES_MAX {
            let message = format!("this is no workload file: it has over {FILE_BYTES_MAX} bytes");
            return Err(SpecError::Invalid(message));
        }
        if !line.content().starts_with(['#', '!']) {
            text += line.content();
        }
        text.push('\n');
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(file: &[u8]) -> Vec<String> {
        let unused = Properties::read(file).unwrap().take_unused();
        unused.iter().map(|(_, property)| property.to_string()).collect()
    }

    #[test]
    fn javas_separators_escapes_and_continued_lines_are_understood() {
        let file = b"# C:\\users\\\na = 1 \n! note\n  b:2\nc 3\nd=4\\\n   5\ne=\\u0036\nf=7\\";
        let expected = ["a=1 (line 2)", "b=2 (line 4)", "c=3 (line 5)", "d=45 (line 6)"];
        assert_eq!(shown(file), [&expected[..], &["e=6 (line 8)", "f=7 (line 9)"]].concat());
    }

    #[test]
    fn the_way_a_file_was_saved_makes_no_difference() {
        let utf16: Vec<_> =
            "\u{feff}a=1\r\nb=2".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let marked = "\u{feff}a=1\r\nb=\u{a0}2\u{a0}\r\n\x1a".as_bytes();
        for file in [&b"a=1\rb=2\r"[..], b"a=1\nb=2\n# caf\xe9", marked, &utf16] {
            assert_eq!(shown(file), ["a=1 (line 1)", "b=2 (line 2)"]);
        }
    }

    #[test]
    fn the_last_spelling_of_a_name_counts_and_a_repeat_is_noted() {
        let mut properties = Properties::read(&b"total_cash=1\ntotalCash=2\nx=1"[..]).unwrap();
        properties.set("-p", "X", "3");
        assert_eq!(properties.notes, ["totalCash=2 (line 2) overrides total_cash=1 (line 1)"]);
        assert_eq!(properties.count("totalcash", 0..=9).unwrap(), Some(2));
        assert_eq!(properties.count("x", 0..=9).unwrap(), Some(3));
    }

    #[test]
    fn a_broken_escape_names_its_line_and_an_endless_file_is_given_up() {
        let refusal = |file: &mut dyn Read| Properties::read(file).unwrap_err().to_string();
        assert!(refusal(&mut &b"\ntable=a\\user"[..]).starts_with("line 2: "));
        assert!(refusal(&mut std::io::repeat(b'\n')).contains("no workload file"));
    }
}
