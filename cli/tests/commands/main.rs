//! Runs the real binary against a real `splinter serve`, as a user or a script would.

mod access;
mod auth;
mod authoring;
mod ext;
mod harness;
mod invoke;
mod ml;
mod operate;
mod records;
mod serve;
mod tao;
mod tls;
mod tutorial;
