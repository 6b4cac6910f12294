//! Which column is which. The ids come first unless a header says otherwise. A column is the time
//! if it is asked for, is named so, or holds nothing but Unix times.

use std::convert::Infallible;
use std::str::FromStr;

use splinter_text_file::{Line, excerpt};

use super::Edge;
use super::error::{ReadError, Refuse};
use super::number::{self, Time};

/// Which column of an edge list holds the times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeColumn {
    /// The one that the file names so, or else one that holds nothing but Unix times, if any does.
    #[default]
    Detect,
    /// None does.
    None,
    /// The one with this number, from 1.
    Number(usize),
    /// The one that the header gives this name, in any case.
    Name(String),
}

/// As on the command line: a number, a name or `none`.
impl FromStr for TimeColumn {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.parse() {
            Ok(number) => Self::Number(number),
            Err(_) if text.eq_ignore_ascii_case("none") => Self::None,
            Err(_) => Self::Name(text.trim().into()),
        })
    }
}

/// What a header's name for a column says about it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    From,
    To,
    Time,
    /// A weight or the like, which would pass for a time.
    Attribute,
    /// A row number.
    Index,
    Unknown,
}

impl Role {
    fn of(name: &str) -> Self {
        let name = name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let stem = name.trim_end_matches("id").trim_end_matches("node");
        match stem {
            "from" | "source" | "src" => Self::From,
            "to" | "target" | "tgt" | "dst" | "dest" | "destination" => Self::To,
            "time" | "timestamp" | "ts" | "unixts" | "unixtime" | "unixtimestamp" | "date"
            | "datetime" => Self::Time,
            "weight" | "rating" | "sign" | "score" | "value" | "count" | "cost" | "distance"
            | "length" | "capacity" | "amount" | "label" | "type" | "bytes" | "size" | "volume"
            | "price" | "total" => Self::Attribute,
            _ if matches!(&*name, "" | "index" | "row" | "unnamed0") => Self::Index,
            _ => Self::Unknown,
        }
    }
}

/// The columns of the two ids, if `names` says which they are.
pub(super) fn named_ends(names: &[&str]) -> Option<(usize, usize)> {
    find(names, Role::From).zip(find(names, Role::To))
}

fn find(names: &[&str], role: Role) -> Option<usize> {
    names.iter().position(|name| Role::of(name) == role)
}

pub(super) struct Layout {
    /// One for each column, and empty where the file gives none.
    names: Vec<String>,
    from: usize,
    to: usize,
    time: Option<usize>,
    /// Whether only its values speak for the time's column, so that a later one may speak against.
    is_time_inferred: bool,
    /// The line that did so.
    first_without_unix_time: Option<u64>,
    first_line: u64,
}

impl Layout {
    /// The layout of a file whose first edge is on `line`, unless `names` has something else where
    /// the ids should be.
    pub(super) fn new(names: &[&str], line: &Line<'_>) -> Option<Self> {
        let (from, to) = named_ends(names).unwrap_or((0, 1));
        let may_be_id =
            |column: usize| !matches!(Role::of(names[column]), Role::Time | Role::Index);
        let is_unnamed = names.iter().all(|name| name.is_empty());
        (is_unnamed || may_be_id(from) && may_be_id(to)).then(|| Self {
            names: names.iter().map(|&name| name.into()).collect(),
            from,
            to,
            time: find(names, Role::Time),
            is_time_inferred: false,
            first_without_unix_time: None,
            first_line: line.number,
        })
    }

    /// Decides on the time's column, given the `cells` of the first edge.
    pub(super) fn choose_time(
        &mut self,
        wanted: &TimeColumn,
        cells: &[&str],
    ) -> Result<(), ReadError> {
        let mut others = (0..cells.len()).filter(|&at| at != self.from && at != self.to);
        let (found, asked) = match wanted {
            TimeColumn::Detect if self.time.is_some() => return Ok(()),
            TimeColumn::Detect => {
                self.time = others.rfind(|&at| {
                    Role::of(&self.names[at]) != Role::Attribute
                        && number::time(cells[at]).is_some_and(Time::is_unix)
                });
                self.is_time_inferred = self.time.is_some();
                return Ok(());
            }
            TimeColumn::None => {
                self.time = None;
                return Ok(());
            }
            TimeColumn::Number(number) => (others.find(|at| at + 1 == *number), number.to_string()),
            TimeColumn::Name(name) => {
                let is_named = |&at: &usize| self.names[at].to_lowercase() == name.to_lowercase();
                (others.find(is_named), format!("\"{}\"", excerpt(name)))
            }
        };
        self.time = found;
        found.map(drop).ok_or_else(|| {
            let columns = self.columns();
            ReadError::TimeColumn(format!("the time cannot be column {asked}: {columns}"))
        })
    }

    pub(super) fn has_time(&self) -> bool {
        self.time.is_some()
    }

    /// How each column is read.
    pub(super) fn note(&self) -> String {
        let time = match (self.time, self.first_without_unix_time) {
            (Some(_), _) if self.is_time_inferred => "; its values are all Unix times".into(),
            (Some(_), _) => String::new(),
            (None, _) if self.names.len() == 2 => "; no column is taken as a time".into(),
            (None, line) => {
                let why = line.map(|line| format!(", since line {line} has no Unix time"));
                let why = why.unwrap_or_default();
                format!("; no column is taken as a time{why} (tao load --time-column names one)")
            }
        };
        self.columns() + &time
    }

    fn columns(&self) -> String {
        let describe = |(at, name): (usize, &String)| {
            let role = match at {
                _ if at == self.from => "the source",
                _ if at == self.to => "the target",
                _ if Some(at) == self.time => "the time",
                _ => "ignored",
            };
            match &**name {
                "" => format!("column {} is {role}", at + 1),
                _ => format!("column {} (\"{}\") is {role}", at + 1, excerpt(name)),
            }
        };
        self.names.iter().enumerate().map(describe).collect::<Vec<_>>().join(", ")
    }

    /// The edge on a line, and the fraction of its time in billionths.
    pub(super) fn edge(
        &mut self,
        line: &Line<'_>,
        cells: &[&str],
    ) -> Result<(Edge, u32), ReadError> {
        if cells.len() != self.names.len() {
            let (wanted, first, found) = (self.names.len(), self.first_line, cells.len());
            return Err(line.refuse(format!(
                "{wanted} columns, as on line {first}, not {found}; if either is no edge, begin it with #"
            )));
        }
        let refuse = |column: usize, what: &str, hint: &str| {
            let found = excerpt(cells[column]);
            line.refuse(format!("{what} in column {}, not \"{found}\"{hint}", column + 1))
        };
        let id = |column: usize| {
            let what = "an id (a whole number from 0 to 2^64 - 1)";
            number::id(cells[column]).ok_or_else(|| refuse(column, what, ""))
        };
        let time = |column: usize| {
            let what = "a time (a number from 0 to 2^64 - 1, such as Unix seconds)";
            let hint = "; tao load --time-column none reads no times";
            number::time(cells[column]).ok_or_else(|| refuse(column, what, hint))
        };
        let (from, to) = (id(self.from)?, id(self.to)?);
        let time: Option<Time> = self.time.map(time).transpose()?;
        if self.is_time_inferred && time.is_some_and(|time| !time.is_unix()) {
            (self.time, self.first_without_unix_time) = (None, Some(line.number));
        }
        let edge = Edge { from, to, time: time.map(|time| time.whole) };
        Ok((edge, time.unwrap_or_default().billionths))
    }
}
