//! Runs the real binary against a real `splinter serve`, as a user or a script would.

mod access;
mod authoring;
mod ext;
mod harness;
mod invoke;
mod operate;
mod records;
mod serve;
mod tao;
mod tls;
mod tutorial;
