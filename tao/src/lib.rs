//! A social graph on Splinter, with the operations of TAO.
//!
//! The functions themselves are an extension, in `functions/tao`. This library holds [`Tao`],
//! their typed client, and [`EdgeList`], which reads graphs as they are published.

extern crate alloc;

mod client;
mod edge_list;
mod load;
#[doc(hidden)]
pub mod reference;
#[path = "../functions/tao/types.rs"]
mod types;

pub use client::Tao;
pub use edge_list::{Edge, EdgeList, ReadError, ReadProgress, TimeColumn};
pub use types::*;

/// The compiled extension `tao`, ready to install on a server.
pub const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tao.splinter"));
