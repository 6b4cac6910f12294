//! `splinter bench` and `splinter demo`, as a user runs them. No test depends on a speed.

mod calls;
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
mod sweeps;
mod tenants;
mod traces;
mod transports;
mod workloads;
mod ycsb;
