//! How many hashes there are of each cost, and so the highest cost in use: the ceiling.
//!
//! Checks read only the ceiling. It has a record of its own, written only when it moves, so that
//! adding one user does not restart the checks of all the others.

use splinter_api::Error;
use splinter_api::prelude::*;

use super::hash;
use super::types::{CODE_UNREADABLE, COST_MIN};

const TABLE_NAME: &str = "auth.costs";
const TABLE: Table = Table::new(TABLE_NAME);
const COUNTS: &str = "counts";
const CEILING: &str = "ceiling";

pub(crate) struct Census {
    /// By cost. No count is zero.
    counts: BTreeMap<u32, u64>,
    ceiling_at_load: u32,
}

pub(crate) async fn ceiling(db: &Db) -> Result<u32> {
    let Some(value) = db.get(TABLE, CEILING).await? else { return Ok(COST_MIN) };
    let cost = value.decode().ok().filter(|&cost| hash::validate_cost(cost).is_ok());
    cost.ok_or_else(|| unreadable(CEILING))
}

impl Census {
    pub(crate) async fn load(db: &Db) -> Result<Self> {
        let counts = match db.get(TABLE, COUNTS).await? {
            Some(value) => value.decode().map_err(|_| unreadable(COUNTS))?,
            None => BTreeMap::new(),
        };
        Ok(Self { ceiling_at_load: highest(&counts), counts })
    }

    pub(crate) fn users(&self) -> u64 {
        self.counts.values().sum()
    }

    /// Notes that a hash of cost `old` has gone, and one of cost `new` has come.
    pub(crate) fn replace(&mut self, old: Option<u32>, new: Option<u32>) {
        if let Some(cost) = old
            && let Some(count @ 2..) = self.counts.remove(&cost)
        {
            self.counts.insert(cost, count - 1);
        }
        if let Some(cost) = new {
            *self.counts.entry(cost).or_default() += 1;
        }
    }

    pub(crate) fn save(self, db: &Db) -> Result<()> {
        let ceiling = highest(&self.counts);
        if ceiling != self.ceiling_at_load {
            db.put_as(TABLE, CEILING, &ceiling)?;
        }
        db.put_as(TABLE, COUNTS, &self.counts)
    }
}

fn highest(counts: &BTreeMap<u32, u64>) -> u32 {
    counts.last_key_value().map_or(COST_MIN, |(&cost, _)| cost)
}

fn unreadable(key: &str) -> Error {
    Error::with_code(CODE_UNREADABLE, format!("the record {key:?} of {TABLE_NAME} is damaged"))
}
