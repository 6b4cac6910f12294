//! Logs, snapshots and backups, through the crate's public face and the server's recovery.

mod author;
mod backups;
mod damage;
mod exports;
mod golden;
mod lengths;
mod locks;
mod malformed;
mod removal;
mod repair;
mod tails;
