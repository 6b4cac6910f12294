//! What benchmarks and tests check the functions against: a plain graph in memory that shares no
//! code with them, and a generator of graphs to fill both with.

mod generate;
mod graph;

pub use generate::social_graph;
pub use graph::Graph;
