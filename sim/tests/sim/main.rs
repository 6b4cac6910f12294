//! The quick set of seeds, and the tests of the simulator itself.

mod checkers;
mod planted;
mod scale;
mod seeds;
