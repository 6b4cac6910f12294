//! `splinter bench` and `splinter demo`, as a user runs them. No test depends on a speed.

mod changes;
mod demo;
mod disk;
mod figures;
mod method;
mod moving;
mod options;
mod phases;
mod runs;
mod servers;
mod tenants;
mod transports;
mod workloads;
mod ycsb;
