//! Tuple keys as they are typed and shown, such as `("chess", 1500, 0.5, true, 0x00ff)`.

use std::fmt;

use serde::{Serialize, Serializer};
use splinter_api::tuple::{self, Part};
use splinter_console::text::to_json;

/// The parts of a stored key.
pub(crate) struct Tuple<'a>(Vec<Part<'a>>);

/// The bytes of a tuple that is written in parentheses, or as a JSON array is.
pub(crate) fn parse(text: &str) -> Option<Vec<u8>> {
    let within = |open, close| text.trim().strip_prefix(open)?.strip_suffix(close);
    let (mut rest, mut key) = (within('(', ')').or_else(|| within('[', ']'))?.trim(), Vec::new());
    while key.is_empty() || !rest.is_empty() {
        let (part, after) = take_part(rest)?;
        part.put(&mut key);
        rest = match after.trim() {
            "" => "",
            after => after.strip_prefix(',')?.trim(),
        };
    }
    Some(key)
}

fn take_part(text: &str) -> Option<(Part<'static>, &str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        return Some((Part::Text(strings.next()?.ok()?.into()), &text[strings.byte_offset()..]));
    }
    let (word, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
    let word = word.trim();
    let is_whole = word.trim_start_matches(['+', '-']).bytes().all(|byte| byte.is_ascii_digit());
    let part = match word.strip_prefix("0x") {
        Some(digits) => Part::Bytes(hex::decode(digits).ok()?.into()),
        None if is_whole => {
            word.parse().map(Part::Unsigned).or(word.parse().map(Part::Signed)).ok()?
        }
        None => word.parse().map(Part::Bool).or(word.parse().map(Part::Float)).ok()?,
    };
    Some((part, rest))
}

impl<'a> Tuple<'a> {
    /// A stored key, if it is a tuple.
    pub(crate) fn of(key: &'a [u8]) -> Option<Self> {
        tuple::parts(key).map(Self)
    }
}

impl fmt::Display for Tuple<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |part: &Part<'_>| match part {
            Part::Bytes(bytes) => format!("0x{}", hex::encode(bytes)),
            Part::Text(text) => to_json(text).expect("text is plain data"),
            Part::Bool(value) => value.to_string(),
            Part::Float(value) if value.is_nan() && value.is_sign_negative() => "-NaN".into(),
            Part::Float(value) => format!("{value:?}"),
            Part::Signed(value) => value.to_string(),
            Part::Unsigned(value) => value.to_string(),
        };
        let parts = Vec::from_iter(self.0.iter().map(show));
        write!(formatter, "({}{})", parts.join(", "), if parts.len() == 1 { "," } else { "" })
    }
}

impl Serialize for Tuple<'_> {
    /// An array. Bytes, and the floats that JSON lacks, are objects, so that neither is taken for text.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Json<'a> {
            Bytes { hex: String },
            Text(&'a str),
            Bool(bool),
            Float(f64),
            Infinite { float: String },
            Signed(i128),
            Unsigned(u128),
        }
        serializer.collect_seq(self.0.iter().map(|part| match *part {
            Part::Bytes(ref bytes) => Json::Bytes { hex: hex::encode(bytes) },
            Part::Text(ref text) => Json::Text(text),
            Part::Bool(value) => Json::Bool(value),
            Part::Float(value) if value.is_finite() => Json::Float(value),
            Part::Float(value) => Json::Infinite { float: value.to_string() },
            Part::Signed(value) => Json::Signed(value),
            Part::Unsigned(value) => Json::Unsigned(value),
        }))
    }
}

#[cfg(test)]
mod tests {
    use splinter_api::Key;

    use super::*;

    #[test]
    fn what_is_shown_can_be_typed_and_is_the_key_that_a_function_makes() {
        let tuple = ("a,\"\x1b)", u128::MAX, -7, 2.0, 1e300, -f64::NAN, true, b"\0\xff");
        let key = tuple.key_bytes().as_ref().to_vec();
        let shown = Tuple::of(&key).unwrap().to_string();
        let most = u128::MAX;
        assert_eq!(
            shown,
            format!(r#"("a,\"\u001b)", {most}, -7, 2.0, 1e300, -NaN, true, 0x00ff)"#)
        );
        assert_eq!(parse(&shown), Some(key));
        for typed in ["(7)", "(7,)", " [ +7 ] "] {
            assert_eq!(parse(typed).unwrap(), (7,).key_bytes().as_ref());
        }
    }

    #[test]
    fn anything_else_is_no_tuple() {
        let too_large = format!("({}0)", u128::MAX);
        for typed in
            ["7", "()", "(,)", "(a)", "(1 2)", "(1,,2)", "(\"a\"b)", "(0x0)", "(1]", &too_large]
        {
            assert_eq!(parse(typed), None, "{typed}");
        }
    }
}
