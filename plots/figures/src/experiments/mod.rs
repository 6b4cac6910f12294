//! The figures. Each is a caption, and a function that makes its panels from a lab's samples.
//!
//! Which jobs a function asks for must not depend on the samples. A caption says what is shown and
//! how it was measured, and asserts no result.

mod adaptation;
mod applications;
mod claims;
mod compute;
mod extensions;
mod moving;
mod setups;
mod shared;
mod simulated;
mod spilling;
mod verdict;

use crate::lab::Experiment;

pub(crate) const ALL: [&Experiment; 25] = [
    &claims::CLAIMS,
    &compute::CROSSOVER,
    &compute::READS,
    &compute::SPREAD,
    &compute::POSITION,
    &compute::LATENCY,
    &applications::CLASSIFIERS,
    &applications::LOGINS,
    &applications::MIX,
    &compute::SHIPPING,
    &compute::ABORTS,
    &extensions::OVERHEAD,
    &extensions::TENANTS,
    &extensions::ENDLESS,
    &extensions::POWER,
    &extensions::TAO,
    &adaptation::OVERLOAD_K,
    &adaptation::MAP,
    &adaptation::SHIFT,
    &moving::MOVE,
    &moving::FAILOVER,
    &spilling::SPILL,
    &simulated::WITH_PAPERS_COSTS,
    &simulated::WITH_OWN_COSTS,
    &simulated::CHECK,
];
