//! A server and its clients, tested together.

mod calls;
mod clients;
mod containment;
mod expiry;
mod extensions;
mod fairness;
mod gate;
mod interleavings;
mod isolation;
mod limits;
mod messages;
mod operations;
mod placement;
mod process;
mod quotas;
mod races;
mod replacement;
mod reservations;
mod rights;
mod sockets;
mod stalls;
mod tenants;
mod tls;
