//! A social graph on Splinter, with the operations of TAO.
