//! The datagram channel, with both ends in virtual time.

mod carrying;
mod losses;
mod opening;
mod pair;
mod strangers;
