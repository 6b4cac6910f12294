//! The Splinter server.
//!
//! ```no_run
//! use splinter_server::{Config, Server};
//!
//! let server = Server::start(Config::new().listen("127.0.0.1:0").set("workers", "2")?)?;
//! println!("listening on {}", server.address());
//! server.stop();
//! # Ok::<(), splinter_server::StartError>(())
//! ```
//!
//! Its threads:
//!
//! ```text
//! listener ─▶ door ─authenticated connections─▶ workers ◀─calls and replies─▶ workers
//!                                                │   │
//!                    control ◀─────commands──────┘   └─calls that do not yield─▶ two slow lanes
//!                       └─source─▶ compiler
//! ```
//!
//! The door, the workers and the lanes are one step machine in three roles. They share the
//! tenants' stores, and otherwise talk through mailboxes. Data is kept in memory only.

mod config;
mod control;
mod extension;
mod log;
#[doc(hidden)]
pub mod machine;
mod node;
mod placement;
mod profile;
mod registry;
mod server;
mod settings;
mod store;
mod tenant;
mod worker;

pub use config::{Config, StartError};
pub use server::Server;
