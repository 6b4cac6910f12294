//! Which column is which: ids first and a time last, unless a header says otherwise.

use splinter_text_file::{Line, excerpt};

use super::Edge;
use super::error::{ReadError, Refuse};
use super::number::{self, Time};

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
            "time" | "timestamp" | "ts" | "unixts" | "unixtime" | "date" | "datetime" => Self::Time,
            "weight" | "rating" | "sign" | "score" | "value" | "count" | "cost" | "distance"
            | "length" | "capacity" | "amount" | "label" | "type" => Self::Attribute,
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
    columns: usize,
    from: usize,
    to: usize,
    time: Option<usize>,
}

impl Layout {
    pub(super) fn plain(columns: usize) -> Self {
        Self { columns, from: 0, to: 1, time: (columns > 2).then(|| columns - 1) }
    }

    /// The layout under a header, unless it names something else where the ids should be.
    pub(super) fn named(names: &[&str]) -> Option<Self> {
        let (from, to) = named_ends(names).unwrap_or((0, 1));
        let may_be_id =
            |column: usize| !matches!(Role::of(names[column]), Role::Time | Role::Index);
        let last = names.len() - 1;
        let last_may_be_time = last > from.max(to) && Role::of(names[last]) == Role::Unknown;
        let time = find(names, Role::Time).or(last_may_be_time.then_some(last));
        (may_be_id(from) && may_be_id(to)).then_some(Self { columns: names.len(), from, to, time })
    }

    pub(super) fn without_time(self) -> Self {
        Self { time: None, ..self }
    }

    /// How the columns are read, if that is not the usual way.
    pub(super) fn note(&self) -> Option<String> {
        let (from, to) = (self.from + 1, self.to + 1);
        let time = match self.time {
            Some(column) => format!("the time from column {}", column + 1),
            None => "no column is taken as a time".to_owned(),
        };
        let usual = (from, to, self.time) == (1, 2, Self::plain(self.columns).time);
        (!usual).then(|| format!("ids are read from columns {from} and {to}, and {time}"))
    }

    /// The edge on a line, and the fraction of its time in billionths.
    pub(super) fn edge(&self, line: &Line<'_>, cells: &[&str]) -> Result<(Edge, u32), ReadError> {
        if cells.len() != self.columns {
            let (wanted, found) = (self.columns, cells.len());
            return Err(line.refuse(format!("{wanted} columns, as in the first edge, not {found}")));
        }
        let refuse = |column: usize, what: &str| {
            let found = excerpt(cells[column]);
            line.refuse(format!("{what} in column {}, not \"{found}\"", column + 1))
        };
        let id = |column: usize| {
            let what = "an id (a whole number from 0 to 2^64 - 1)";
            number::id(cells[column]).ok_or_else(|| refuse(column, what))
        };
        let time = |column: usize| {
            let what = "a time (a number from 0 to 2^64 - 1, such as Unix seconds)";
            number::time(cells[column]).ok_or_else(|| refuse(column, what))
        };
        let (from, to) = (id(self.from)?, id(self.to)?);
        let time: Option<Time> = self.time.map(time).transpose()?;
        let edge = Edge { from, to, time: time.map(|time| time.whole) };
        Ok((edge, time.unwrap_or_default().billionths))
    }
}
