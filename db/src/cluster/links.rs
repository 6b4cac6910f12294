//! How a server reaches the rest of its cluster.

use std::io;

use splinter_net::Link;

use super::etcd::Etcd;

/// Begins a link to another server's address, and does not wait.
pub(super) type Dial = Box<dyn FnMut(&str) -> io::Result<Box<dyn Link>> + Send>;

/// A server's name in a cluster, and its ways to etcd and to the others.
pub struct ClusterLinks {
    /// Its name.
    pub name: String,
    /// Its group's, unless that is named after it.
    pub group: Option<String>,
    /// Where the others reach it.
    pub address: String,
    /// Its etcd.
    pub etcd: Box<dyn Etcd>,
    /// How it reaches the others.
    pub dial: Dial,
}

impl ClusterLinks {
    pub(super) fn group_name(&self) -> &str {
        self.group.as_ref().unwrap_or(&self.name)
    }
}
