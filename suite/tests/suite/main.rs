//! A server and its clients, tested together.

mod calls;
mod clients;
mod durability;
mod interleavings;
mod limits;
mod operations;
mod placement;
mod races;
mod replacement;
mod reservations;
mod sockets;
mod stalls;
