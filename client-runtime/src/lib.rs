//! The smart client for Splinter.
