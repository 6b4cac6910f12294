//! A function's arguments, written as for `invoke`, with parts in braces that are drawn for each call.

use std::cell::RefCell;

use rand::distr::Alphanumeric;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use serde::ser::{Error as _, Serialize, SerializeTuple, Serializer};
use splinter_artifact::values::{Value, convert, convert_word};
use splinter_artifact::{Parameter, Shape};

use crate::Random;

/// YCSB's skew.
const ZIPF_EXPONENT: f64 = 0.99;

/// The default limit of a call's arguments is lower, so the server is the judge below this.
const BYTES_MAX: u64 = 16 << 20;

/// What the other names in braces stand for.
pub(super) struct Names<'a> {
    /// For `{index}`, how many calls there are.
    pub(super) times: Option<u64>,
    /// The value of any further name.
    pub(super) value_of: &'a dyn Fn(&str) -> Option<String>,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Number(Draw, u64),
    Bytes(usize),
}

/// How a number below a bound is chosen.
#[derive(Clone, Debug)]
enum Draw {
    Uniform,
    Zipf(Zipf<f64>),
    Index,
}

impl Draw {
    #[inline]
    fn below(&self, bound: u64, index: u64, random: &mut Random) -> u64 {
        match self {
            Self::Uniform => random.random_range(0..bound),
            Self::Zipf(ranks) => (random.sample(ranks) as u64).clamp(1, bound) - 1,
            Self::Index => index,
        }
    }
}

fn parse(mut text: &str, names: &Names<'_>) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once('{') {
        pieces.push(Piece::Text(before.into()));
        // The brace of a JSON object is followed by a quote or a space.
        let is_name = after.starts_with(|first: char| first.is_ascii_alphabetic());
        let (piece, rest) = match after.split_once('}').filter(|_| is_name) {
            Some((inside, rest)) => (piece(inside, names)?, rest),
            None if is_name => return Err(format!("`{{{after}` has no closing brace")),
            None => (Piece::Text("{".into()), after.strip_prefix('{').unwrap_or(after)),
        };
        pieces.push(piece);
        text = rest;
    }
    pieces.push(Piece::Text(text.into()));
    pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
    Ok(pieces)
}

fn piece(inside: &str, names: &Names<'_>) -> Result<Piece, String> {
    let size = |text: &str, least, most| {
        let size = (names.value_of)(text).as_deref().unwrap_or(text).parse().ok();
        size.filter(|size| (least..=most).contains(size)).ok_or_else(|| {
            format!("in {{{inside}}}, N must be a whole number from {least} to {most}")
        })
    };
    Ok(match (inside.split_once(':'), names.times) {
        (Some(("uniform", bound)), _) => Piece::Number(Draw::Uniform, size(bound, 1, u64::MAX)?),
        (Some(("zipf", bound)), _) => {
            let bound = size(bound, 1, u64::MAX)?;
            let ranks = Zipf::new(bound as f64, ZIPF_EXPONENT).expect("there is a rank");
            Piece::Number(Draw::Zipf(ranks), bound)
        }
        (Some(("bytes", len)), _) => Piece::Bytes(size(len, 0, BYTES_MAX)? as usize),
        (None, Some(times)) if inside == "index" => Piece::Number(Draw::Index, times),
        _ => Piece::Text((names.value_of)(inside).ok_or_else(|| {
            format!(
                "{{{inside}}} stands for nothing here; use {{uniform:N}}, {{zipf:N}}, {{bytes:N}} \
                 or a name of --sweep, or write {{{{ for a brace"
            )
        })?),
    })
}

/// A word, with each number from `number` and each run of bytes from `random`.
fn render(
    pieces: &[Piece],
    random: &mut Random,
    number: impl Fn(&Draw, u64, &mut Random) -> u64,
) -> Vec<u8> {
    let mut word = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Text(text) => word.extend(text.as_bytes()),
            Piece::Number(draw, bound) => {
                word.extend(itoa::Buffer::new().format(number(draw, *bound, random)).as_bytes());
            }
            Piece::Bytes(len) => word.extend((0..*len).map(|_| random.sample(Alphanumeric))),
        }
    }
    word
}

/// The usual arguments are made with no text in between, so that a call costs its client little.
#[derive(Debug)]
enum Argument {
    Fixed(Value),
    Unsigned(Draw, u64),
    Word(Vec<Piece>, Parameter),
}

/// The arguments of one function's calls.
#[derive(Debug)]
pub(super) struct Arguments(Vec<Argument>);

impl Arguments {
    /// Checks the words against the parameters, with the largest numbers that can be drawn.
    pub(super) fn new(
        words: &[String],
        parameters: &[Parameter],
        names: &Names<'_>,
    ) -> Result<Self, String> {
        let parsed = words.iter().map(|word| parse(word, names)).collect::<Result<Vec<_>, _>>()?;
        let random = &mut Random::seed_from_u64(0);
        let largest: Vec<_> =
            parsed.iter().map(|pieces| render(pieces, random, |_, bound, _| bound - 1)).collect();
        convert(parameters, &largest.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let argument = |((pieces, word), parameter): ((Vec<_>, Vec<_>), &Parameter)| {
            Ok(match (&pieces[..], &parameter.shape) {
                ([Piece::Number(draw, bound)], Shape::Integer { signed: false, .. }) => {
                    Argument::Unsigned(draw.clone(), *bound)
                }
                _ if pieces.iter().all(|piece| matches!(piece, Piece::Text(_))) => {
                    Argument::Fixed(convert_word(&parameter.name, &parameter.shape, &word)?)
                }
                _ => Argument::Word(pieces, parameter.clone()),
            })
        };
        let arguments = parsed.into_iter().zip(largest).zip(parameters).map(argument);
        arguments.collect::<Result<_, String>>().map(Self)
    }

    /// Those of one call. A set-up call has its index as its seed.
    #[inline]
    pub(super) fn drawn(&self, seed: u64) -> impl Serialize {
        Drawn { arguments: self, index: seed, random: RefCell::new(Random::seed_from_u64(seed)) }
    }
}

/// A word that has nothing drawn, with its names replaced.
pub(super) fn fixed_word(word: &str, names: &Names<'_>) -> Result<String, String> {
    let text = |piece| match piece {
        Piece::Text(text) => Ok(text),
        _ => Err(format!("nothing can be drawn in `{word}`")),
    };
    parse(word, names)?.into_iter().map(text).collect()
}

struct Drawn<'a> {
    arguments: &'a Arguments,
    index: u64,
    random: RefCell<Random>,
}

impl Serialize for Drawn<'_> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Arguments(arguments), random) = (self.arguments, &mut *self.random.borrow_mut());
        let number =
            |draw: &Draw, bound, random: &mut Random| draw.below(bound, self.index, random);
        let mut tuple = serializer.serialize_tuple(arguments.len())?;
        for argument in arguments {
            match argument {
                Argument::Fixed(value) => tuple.serialize_element(value),
                Argument::Unsigned(draw, bound) => {
                    tuple.serialize_element(&number(draw, *bound, random))
                }
                Argument::Word(pieces, parameter) => {
                    let value = convert_word(
                        &parameter.name,
                        &parameter.shape,
                        &render(pieces, random, number),
                    );
                    tuple.serialize_element(&value.map_err(S::Error::custom)?)
                }
            }?;
        }
        tuple.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NAMES: Names =
        Names { times: None, value_of: &|name| (name == "size").then(|| "3".into()) };

    fn drawn(word: &str, seed: u64) -> Result<String, String> {
        let (pieces, random) = (parse(word, &NAMES)?, &mut Random::seed_from_u64(seed));
        let word = render(&pieces, random, |draw, bound, random| draw.below(bound, 0, random));
        Ok(String::from_utf8(word).unwrap())
    }

    #[test]
    fn only_names_in_braces_are_replaced() {
        let object =
            drawn(r#"{"a":{"b":{uniform:1}},"c":{size},"d":"{{size}","e":{}}"#, 0).unwrap();
        assert_eq!(
            object.parse::<serde_json::Value>().unwrap(),
            json!({"a": {"b": 0}, "c": 3, "d": "{size}", "e": {}})
        );
        assert_eq!(drawn("é{bytes:size}{bytes:0}", 0).unwrap().chars().count(), 4);
        for (word, fault) in [
            ("{unifrom:9}", "stands for nothing"),
            ("{index}", "stands for nothing"),
            ("{uniform:0}", "from 1 to"),
            ("{zipf:1e3}", "from 1 to"),
            ("{bytes:99999999999}", "from 0 to"),
            ("{uniform:9", "no closing brace"),
        ] {
            assert!(drawn(word, 0).unwrap_err().contains(fault), "{word}");
        }
    }

    #[test]
    fn numbers_have_their_distribution() {
        for (word, expected) in
            [("{uniform:4}", [5000_u32; 4]), ("{zipf:4}", [9550, 4810, 3220, 2420])]
        {
            let mut counts = [0_u32; 4];
            (0..20_000)
                .for_each(|seed| counts[drawn(word, seed).unwrap().parse::<usize>().unwrap()] += 1);
            assert!(counts.iter().zip(expected).all(|(n, it)| n.abs_diff(it) < 250), "{counts:?}");
        }
    }
}
