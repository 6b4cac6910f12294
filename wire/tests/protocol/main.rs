//! The protocol, through the crate's public face.

mod author;
mod golden;
mod streams;
