//! The quick set of seeds, and the tests of the simulator itself.

mod checkers;
mod cluster;
mod planted;
mod seeds;
