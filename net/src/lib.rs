//! Carriers for Splinter's messages (internal).
