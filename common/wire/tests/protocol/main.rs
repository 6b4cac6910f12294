//! The protocol, through the crate's public face.

mod author;
mod commands;
mod golden;
mod lane;
mod streams;
