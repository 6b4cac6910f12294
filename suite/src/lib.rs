//! Tests of a Splinter server and its clients together.
