//! Workloads and the load generator for Splinter (internal).
