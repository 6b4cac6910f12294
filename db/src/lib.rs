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
//! For an application's tests there is [`Server::embedded`].
//!
//! Its threads:
//!
//! ```text
//! listener ─▶ greeter ─authenticated connections─▶ workers ◀─calls and replies─▶ workers
//!                                                   │   │
//!                       control ◀─────commands──────┘   └─calls that do not yield─▶ slow lanes
//!                          └─source─▶ compiler
//!
//! workers, lanes, control ─entries─▶ log writer        first worker ─records─▶ snapshotter
//! ```
//!
//! The greeter, the workers and the lanes are one step machine in three roles. They share the
//! tenants' stores, and otherwise talk through mailboxes. The log writer, the snapshotter and
//! the marker, which records how long the log is, are there only with a
//! [data directory](Config::data_dir). [Metrics](Config::metrics) have a thread too, and another
//! gives free memory back to the system.
//! With `spill-bytes` there are the spiller, and threads that read cold values.
//! In a cluster there are three more: the cluster agent, and two that wait for etcd.

mod allowance;
mod assembly;
mod catalog;
mod cluster;
mod config;
mod control;
mod durable;
mod extension;
mod hosts;
mod ledger;
mod listeners;
mod log_limit;
#[doc(hidden)]
pub mod machine;
mod mail;
mod membership;
mod memory;
mod metrics;
mod node;
mod ownership;
mod profile;
mod registry;
mod resp;
mod revisions;
mod role;
mod script;
mod server;
mod session;
mod settings;
mod slow;
mod stats;
mod task;
mod tenant;
mod trimmer;
mod tuning;
mod waiting;
mod worker;

#[doc(hidden)]
pub use cluster::EtcdOptions;
#[doc(hidden)]
pub use config::ClusterOptions;
pub use config::{Config, StartError};
#[doc(hidden)]
pub use durable::Repair;
pub use server::Server;
#[doc(hidden)]
pub use settings::nearest_name;
pub use splinter_net::datagram::Datagrams;
#[doc(hidden)]
#[cfg(feature = "wasm")]
pub use splinter_sandbox::{compile_apart, compile_if_asked};
pub use stats::build;
