//! What all of Splinter's commands share: the common options, printing and progress (internal).
//!
//! Text that comes from users passes through [`text`] before it reaches a terminal.

mod common;
pub mod control;
pub mod dpdk;
pub mod input;
pub mod moves;
pub mod output;
pub mod progress;
pub mod text;
pub mod upload;
mod usage;

pub use common::Common;
pub use usage::Usage;
