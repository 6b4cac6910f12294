//! Two devices in one process, joined by memif, for tests.

use std::error::Error;
use std::os::unix::fs::symlink;
use std::sync::OnceLock;

use crate::{Device, Options};

/// The two ends of a memif, with two queue pairs each.
#[doc(hidden)]
#[derive(Debug)]
pub struct MemifPair {
    /// At 192.0.2.1.
    pub server: Device,
    /// At 192.0.2.2.
    pub client: Device,
}

/// The process's one pair, on which any number of tests may open ports at once. It needs no root.
///
/// # Panics
///
/// If DPDK does not start, or was started for something else.
#[doc(hidden)]
pub fn memif_pair() -> &'static MemifPair {
    static PAIR: OnceLock<MemifPair> = OnceLock::new();
    PAIR.get_or_init(|| start().unwrap_or_else(|error| panic!("no memif pair: {error}")))
}

fn start() -> Result<MemifPair, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let (socket, alias) = (folder.path().join("server"), folder.path().join("client"));
    // In one process the driver allows a path only one role.
    symlink(&socket, &alias)?;
    let arguments = format!(
        "--no-huge -m 128 --no-pci --no-shconf --no-telemetry \
         --vdev net_memif0,role=server,socket={},socket-abstract=no \
         --vdev net_memif1,role=client,socket={},socket-abstract=no",
        socket.display(),
        alias.display()
    );
    let end = |port: u8| {
        let defaults = Options::new([192, 0, 2, 1 + port].into());
        Device::start(&arguments, Options { port: port.into(), queues: 2, ..defaults })
    };
    Ok(MemifPair { server: end(0)?, client: end(1)? })
}
