//! Splinter's messages, with no I/O (internal).
