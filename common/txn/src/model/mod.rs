//! Models, for loom, of atomics and of memory.

#![allow(missing_docs, clippy::missing_safety_doc, reason = "each is like what it stands for")]

pub mod atomic;
pub mod memory;
