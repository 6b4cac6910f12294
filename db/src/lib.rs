//! The Splinter server.
