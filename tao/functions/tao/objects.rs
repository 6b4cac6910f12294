//! Objects. Each is one record under its id: the type in four bytes, then the data.

use serde::ser::{Serialize, SerializeStruct, Serializer};
use splinter_api::prelude::*;

use super::errors::{check_limit, damaged};
use super::page::Bytes;
use super::types::OBJECT_DATA_BYTES_MAX;

const OBJECTS: Table = Table::new("tao.objects");

/// Drawn ids lie between this and its double: clear of the small ids that people choose, and
/// exact in programs that read JSON numbers as floats.
const DRAWN_ID_MIN: u64 = 1 << 52;

/// An object where it is stored. A caller receives it as an `Object`.
#[derive(Debug)]
pub struct StoredObject {
    pub(super) otype: u32,
    record: ReadBuf,
}

impl Serialize for StoredObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Object", 2)?;
        object.serialize_field("otype", &self.otype)?;
        object.serialize_field("data", &Bytes(&self.record[size_of::<u32>()..]))?;
        object.end()
    }
}

pub(super) async fn get(db: &Db, id: u64) -> Result<Option<StoredObject>> {
    let Some(record) = db.get(OBJECTS, id).await? else { return Ok(None) };
    let otype = u32::from_le_bytes(*record.first_chunk().ok_or_else(damaged)?);
    Ok(Some(StoredObject { otype, record }))
}

pub(super) fn put(db: &Db, id: u64, otype: u32, data: &[u8]) -> Result<()> {
    check_limit("the size in bytes of the object's data", data.len(), OBJECT_DATA_BYTES_MAX)?;
    db.put(OBJECTS, id, [&otype.to_le_bytes(), data].concat())
}

pub(super) async fn delete(db: &Db, id: u64) -> Result<bool> {
    let present = db.get(OBJECTS, id).await?.is_some();
    if present {
        db.delete(OBJECTS, id)?;
    }
    Ok(present)
}

/// Draws an id at random, since a counter would make all concurrent adds conflict.
pub(super) async fn unused_id(db: &Db) -> Result<u64> {
    let mut draw = db.seed();
    loop {
        let id = DRAWN_ID_MIN + draw % DRAWN_ID_MIN;
        if db.get(OBJECTS, id).await?.is_none() {
            return Ok(id);
        }
        // An odd step visits every id before it repeats one.
        draw = draw.wrapping_add(0x9e37_79b9_7f4a_7c15);
    }
}
