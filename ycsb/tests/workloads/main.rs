//! The workloads and the load generator, against a real server.

mod applications;
mod requests;
mod server;
mod ycsb;
