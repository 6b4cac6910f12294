//! Moves a tenant's data out of a server and into one.
//!
//! ```text
//! server ─export─▶ file ─check, import─▶ batches of writes ─▶ server
//!                  Redis ─────scan─────▶
//! ```
//!
//! An import is an ordinary client. So rights, limits, quotas and the compiler apply to it as to
//! any other. This crate is internal to Splinter, and its API may change in any release.

mod draft;
mod export;
mod from_redis;
mod import;
mod redis_source;
mod target;

pub use draft::Draft;
pub use export::{Contents, export};
pub use from_redis::{RedisImport, Skipped, import_from_redis};
pub use import::{CheckedExport, ImportOptions};
pub use redis_source::RedisSource;
pub use target::{Incomplete, connect_or_add};
