//! Why a device did not start.

use std::io;
use std::time::Duration;

/// Why a device did not start. DPDK's own account is on standard error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// DPDK's environment did not start, and cannot be tried again in this process.
    #[error(
        "DPDK did not start with `{arguments}`: {cause}; check the arguments, and set up huge \
         pages or pass --no-huge"
    )]
    #[non_exhaustive]
    Eal {
        /// The EAL arguments.
        arguments: String,
        /// What DPDK reported.
        cause: io::Error,
    },
    /// DPDK starts once in a process, and it had other arguments then.
    #[error(
        "DPDK was already started with `{0}`; name every device there, and pass the same again"
    )]
    OtherArguments(String),
    /// DPDK has no device with this number.
    #[error("DPDK has no device {0}; bind a card to vfio-pci, or name a device with -a or --vdev")]
    NoDevice(u16),
    /// The device with this number is running already.
    #[error("DPDK device {0} is already in use in this process")]
    InUse(u16),
    /// An option is out of range, or beyond the device.
    #[error("{0}")]
    Options(String),
    /// A step of the set-up failed.
    #[error("DPDK device {device} could not {step}: {cause}")]
    #[non_exhaustive]
    Setup {
        /// The device's number.
        device: u16,
        /// What was tried.
        step: &'static str,
        /// What DPDK reported.
        cause: io::Error,
    },
    /// The link did not come up in time.
    #[error("DPDK device {device} has no link after {waited:?}; check the cable or the peer")]
    #[non_exhaustive]
    LinkDown {
        /// The device's number.
        device: u16,
        /// For how long it was watched.
        waited: Duration,
    },
}
