//! The protocol, through the crate's public face.

mod author;
mod channel;
mod commands;
mod golden;
mod streams;
