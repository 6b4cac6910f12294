//! Functions with every kind of parameter and result, and some that go wrong.

#![no_std]

extern crate alloc;

use alloc::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use splinter_api::prelude::*;

const NOTES: Table = Table::new("notes");
const SCORES: Table = Table::ordered("scores");

#[derive(Serialize, Deserialize)]
pub enum Figure {
    Dot,
    Circle { radius: f64 },
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    sku: String,
    count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    id: u64,
    lines: Vec<Line>,
    note: Option<String>,
    from: (i8, bool),
}

/// Names that Python does not allow, or that would end a careless string.
#[derive(Serialize, Deserialize)]
pub struct Awkward {
    class: u8,
    #[serde(rename = "a \"b\"\n\\")]
    quoted: u8,
    #[serde(rename = "__init__")]
    special: u8,
    int: u8,
}

type Scalars = (bool, i128, u128, f64, String, Vec<u8>);
type Nested = (Vec<Vec<i32>>, BTreeMap<(u8, String), Option<i64>>, Vec<Figure>);

pub async fn scalars(_: &Db, all: Scalars) -> Scalars {
    all
}

pub async fn nested(_: &Db, all: Nested) -> Nested {
    all
}

/// Keeps an order. A doc may have "quotes", a \ and """
pub async fn save(db: &Db, order: Order) -> Result<()> {
    db.put_as(NOTES, (order.id,), &order)
}

#[read_only]
pub async fn load(db: &Db, id: u64) -> Result<Option<Order>> {
    db.get_as(NOTES, (id,)).await
}

pub async fn lambda(_: &Db, def: Awkward, list: Option<u8>) -> (Awkward, Option<u8>) {
    (def, list)
}

pub async fn score(db: &Db, game: &str, points: i64, player: &str) -> Result<()> {
    db.put(SCORES, (game, points), player)
}

pub async fn refuse(db: &Db, code: u32) -> Result<()> {
    db.put(NOTES, "refused", "x")?;
    Err(Error::with_code(code, "not today"))
}

pub async fn give_up(_: &Db) {
    panic!("it cannot be done");
}

pub async fn recurse(_: &Db, depth: u64) -> u64 {
    fn descend(depth: u64) -> u64 {
        let frame = core::hint::black_box([depth; 64]);
        if depth == 0 { 0 } else { descend(depth - 1) ^ core::hint::black_box(frame)[7] }
    }
    descend(depth)
}

/// Computes without a yield.
pub async fn spin(_: &Db, rounds: u64) -> u64 {
    (0..rounds).fold(0, |sum, round| core::hint::black_box(sum ^ round))
}

/// Waits until there is such a note, and takes it.
pub async fn take(db: &Db, key: &str) -> Result<Option<ReadBuf>> {
    let Some(note) = db.get(NOTES, key).await? else {
        db.wait(Duration::from_secs(600)).await;
        return Ok(None);
    };
    db.delete(NOTES, key)?;
    Ok(Some(note))
}
