//! Gathers the label's column, and works out which of its two values is the positive class.

use splinter_text_file::excerpt;

use super::ReadError;
use super::header::Column;
use super::number::Decimal;

/// Pairs of words that need no explaining: the negative, and then the positive.
const ANSWERS: [[&str; 2]; 6] = [
    ["false", "true"],
    ["f", "t"],
    ["no", "yes"],
    ["n", "y"],
    ["negative", "positive"],
    ["neg", "pos"],
];

/// A label without what differs between its spellings, so that `1` is `1.0` and `Yes` is `yes`.
#[derive(PartialEq)]
enum NormalLabel {
    Number(f64),
    Word(String),
}

impl NormalLabel {
    fn of(cell: &str) -> Self {
        let number = Decimal::Point.read(&cell.replace(',', "."));
        number.map_or_else(|| Self::Word(cell.to_lowercase()), Self::Number)
    }
}

struct Class {
    normal: NormalLabel,
    /// As it was first written, and where.
    text: String,
    row: u64,
}

pub(super) struct Labels {
    column: Column,
    classes: Vec<Class>,
    /// For each row, whether it is of the class that came second.
    is_second: Vec<bool>,
}

impl Labels {
    pub(super) fn new(column: Column) -> Self {
        Self { column, classes: Vec::new(), is_second: Vec::new() }
    }

    pub(super) fn push(&mut self, cell: &str, row: u64) -> Result<(), ReadError> {
        let normal = NormalLabel::of(cell);
        let known = self.classes.iter().position(|class| class.normal == normal);
        self.is_second.push(known.unwrap_or(self.classes.len()) == 1);
        match (known, &self.classes[..]) {
            (Some(_), _) => {}
            (None, [first, second]) => {
                let (third, both) = (excerpt(cell), both(first, second));
                let problem =
                    format!("a label has two values, and \"{third}\" is a third after {both}");
                return Err(self.column.refuse(row, problem));
            }
            (None, _) => self.classes.push(Class { normal, text: cell.into(), row }),
        }
        Ok(())
    }

    /// For each row whether it is positive, and how the file writes that class.
    pub(super) fn finish(self, positive: Option<&str>) -> Result<(Vec<bool>, String), ReadError> {
        let (first, second) = match &self.classes[..] {
            [first, second] => (first, second),
            [only] => {
                let only_text = excerpt(&only.text);
                let problem = format!(
                    "the label is \"{only_text}\" here and in every row below; training needs two classes"
                );
                return Err(self.column.refuse(only.row, problem));
            }
            _ => return Err(ReadError::NoRows),
        };
        let second_is_positive = match positive.map(|text| NormalLabel::of(text.trim())) {
            Some(normal) => {
                [first, second].iter().position(|class| class.normal == normal).map(|at| at == 1)
            }
            None => is_ascending(&first.normal, &second.normal),
        };
        let Some(second_is_positive) = second_is_positive else {
            let both = both(first, second);
            let problem = format!("the labels are {both}; name the one to predict with --positive");
            return Err(self.column.refuse(second.row, problem));
        };
        let labels = self.is_second.iter().map(|&is_second| is_second == second_is_positive);
        Ok((labels.collect(), if second_is_positive { second } else { first }.text.clone()))
    }
}

/// Whether the second is the larger number or the yes, if the two have such an order.
fn is_ascending(first: &NormalLabel, second: &NormalLabel) -> Option<bool> {
    match (first, second) {
        (NormalLabel::Number(first), NormalLabel::Number(second)) => Some(first < second),
        (NormalLabel::Word(first), NormalLabel::Word(second)) => {
            let is_known = |pair: [&str; 2]| ANSWERS.contains(&pair);
            let ascending = is_known([first, second]);
            (ascending || is_known([second, first])).then_some(ascending)
        }
        _ => None,
    }
}

fn both(first: &Class, second: &Class) -> String {
    let shown = |class: &Class| format!("\"{}\" (row {})", excerpt(&class.text), class.row);
    format!("{} and {}", shown(first), shown(second))
}
