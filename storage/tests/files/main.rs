//! Logs, snapshots and backups, through the crate's public face and the server's recovery.

mod author;
mod backups;
mod damage;
mod golden;
mod malformed;
mod removal;
mod tails;
