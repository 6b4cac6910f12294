//! Functions that return their arguments, one for each kind of shape.

#![no_std]

use serde::{Deserialize, Serialize};
use splinter_api::prelude::*;

#[derive(Serialize, Deserialize)]
pub enum Figure {
    Dot,
    Circle { radius: f32 },
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    id: u128,
    blob: Vec<u8>,
    pair: (u8, u8),
    note: Option<String>,
}

/// Recursive, so that its shape is not recorded in full.
#[derive(Serialize, Deserialize)]
pub struct Chain {
    value: i128,
    next: Option<Box<Chain>>,
}

pub async fn text(_: &Db, value: String) -> Result<String> {
    Ok(value)
}

pub async fn letter(_: &Db, value: char) -> Result<char> {
    Ok(value)
}

pub async fn bytes(_: &Db, value: Vec<u8>) -> Result<Vec<u8>> {
    Ok(value)
}

pub async fn flag(_: &Db, value: bool) -> Result<bool> {
    Ok(value)
}

pub async fn small(_: &Db, value: i8) -> Result<i8> {
    Ok(value)
}

pub async fn unsigned(_: &Db, value: u64) -> Result<u64> {
    Ok(value)
}

pub async fn wide(_: &Db, value: u128) -> Result<u128> {
    Ok(value)
}

pub async fn signed(_: &Db, value: i128) -> Result<i128> {
    Ok(value)
}

pub async fn single(_: &Db, value: f32) -> Result<f32> {
    Ok(value)
}

pub async fn double(_: &Db, value: f64) -> Result<f64> {
    Ok(value)
}

pub async fn maybe(_: &Db, value: Option<u32>) -> Result<Option<u32>> {
    Ok(value)
}

pub async fn note(_: &Db, value: Option<&str>) -> Result<Option<String>> {
    Ok(value.map(String::from))
}

pub async fn blob(_: &Db, value: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    Ok(value)
}

pub async fn floats(_: &Db, value: Vec<f64>) -> Result<Vec<f64>> {
    Ok(value)
}

pub async fn figure(_: &Db, value: Figure) -> Result<Figure> {
    Ok(value)
}

pub async fn order(_: &Db, value: Order) -> Result<Order> {
    Ok(value)
}

pub async fn chain(_: &Db, value: Chain) -> Result<Chain> {
    Ok(value)
}

pub async fn names(_: &Db, value: BTreeMap<i64, String>) -> Result<BTreeMap<i64, String>> {
    Ok(value)
}

pub async fn grid(_: &Db, value: BTreeMap<(u8, u8), bool>) -> Result<BTreeMap<(u8, u8), bool>> {
    Ok(value)
}

pub async fn fail(_: &Db, message: &str) -> Result<()> {
    Err(Error::with_code(7, message))
}
