//! Loads and runs Splinter functions (internal).
