//! How much room text takes, worked out without a font at hand.

use crate::text::plain;

/// These have the same widths.
pub(super) const FAMILIES: &str = "Helvetica, Arial, 'Liberation Sans', sans-serif";

/// Of the characters from the space to the tilde, in hundredths of the size.
const WIDTHS: [u8; 95] = [
    28, 28, 36, 56, 56, 89, 67, 19, 33, 33, 39, 58, 28, 33, 28, 28, 56, 56, 56, 56, 56, 56, 56, 56,
    56, 56, 28, 28, 58, 58, 58, 56, 102, 67, 67, 72, 72, 67, 61, 78, 72, 28, 50, 67, 56, 83, 72,
    78, 67, 78, 72, 67, 61, 72, 67, 94, 67, 67, 61, 28, 28, 28, 47, 56, 33, 56, 56, 50, 56, 56, 28,
    56, 56, 22, 22, 50, 22, 83, 56, 56, 56, 56, 33, 50, 28, 56, 50, 72, 50, 50, 50, 33, 26, 33, 58,
];

/// Leaves room for the wider font of a viewer that has none of the families.
const SLACK: f64 = 1.14;

/// A size and weight of text.
#[derive(Clone, Copy)]
pub(super) struct Font {
    pub(super) size: f64,
    pub(super) is_bold: bool,
}

impl Font {
    pub(super) const TITLE: Self = Self { size: 16.0, is_bold: true };
    pub(super) const HEADING: Self = Self { size: 13.0, is_bold: true };
    pub(super) const LABEL: Self = Self { size: 13.0, is_bold: false };
    pub(super) const TICK: Self = Self { size: 12.0, is_bold: false };
    pub(super) const NOTE: Self = Self { size: 11.0, is_bold: false };

    pub(super) fn line_height(self) -> f64 {
        self.size * 1.3
    }

    fn advance(self, character: char) -> f64 {
        let hundredths = match character {
            ' '..='~' => WIDTHS[character as usize - 32],
            'µ' | '×' => 58,
            _ => 100,
        };
        f64::from(hundredths) / 100.0 * self.size * SLACK * if self.is_bold { 1.12 } else { 1.0 }
    }

    pub(super) fn width(self, text: &str) -> f64 {
        text.chars().map(|character| self.advance(character)).sum()
    }

    /// As many of the characters as fit, and one at least.
    fn fitting(self, characters: impl Iterator<Item = char>, width: f64) -> Vec<char> {
        let mut used = 0.0;
        let fits = |&(at, character): &(usize, char)| {
            used += self.advance(character);
            at == 0 || used <= width
        };
        characters.enumerate().take_while(fits).map(|(_, character)| character).collect()
    }

    /// Cuts out the middle if need be, since long names tend to differ at their ends.
    pub(super) fn fit(self, text: &str, width: f64) -> String {
        let text = plain(text);
        if self.width(&text) <= width {
            return text;
        }
        let half = (width - self.advance('…')) / 2.0;
        let (start, end) =
            (self.fitting(text.chars(), half), self.fitting(text.chars().rev(), half));
        start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
    }

    /// Breaks text into lines, at spaces where it has them.
    pub(super) fn wrap(self, text: &str, width: f64, lines_max: usize) -> Vec<String> {
        let text = plain(text);
        let (mut rest, mut lines) = (text.trim(), Vec::new());
        while lines.len() + 1 < lines_max && self.width(rest) > width {
            let len: usize = self.fitting(rest.chars(), width).iter().map(|it| it.len_utf8()).sum();
            let (line, after) = rest.split_at(rest[..len].rfind(' ').unwrap_or(len));
            lines.push(line.trim_end().into());
            rest = after.trim_start();
        }
        lines.extend((!rest.is_empty()).then(|| self.fit(rest, width)));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_keeps_within_its_width_and_keeps_its_end() {
        for text in ["word ".repeat(90) + "end", "界".repeat(300) + "end"] {
            let lines = Font::TICK.wrap(&text, 120.0, 3);
            assert_eq!(lines.len(), 3);
            assert!(lines.iter().all(|line| Font::TICK.width(line) <= 120.0), "{lines:?}");
            assert!(lines[2].contains('…') && lines[2].ends_with("end"), "{lines:?}");
        }
    }
}
