//! Starting a device, and opening UDP ports on it.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::{fmt, io};

use splinter_net::datagram::{Datagrams, Network, Port};

use crate::ethdev::Ethdev;
use crate::port::DevicePort;
use crate::shared::Shared;
use crate::{Error, Options, eal};

/// A network card or virtual device that DPDK drives.
///
/// It closes, for the rest of the process, once it and all that was made from it are dropped.
///
/// ```no_run
/// use splinter_dpdk::{Device, Options};
///
/// let mut options = Options::new([10, 0, 0, 2].into());
/// options.queues = 4;
/// let datagrams = Device::start("-l 0 -a 0000:3b:00.0", options)?.datagrams();
/// # Ok::<(), splinter_dpdk::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

impl Device {
    /// Starts DPDK with these EAL arguments, which white space separates, and then one device.
    ///
    /// DPDK starts once in a process: for a further device, pass the same arguments or none.
    pub fn start(eal_args: &str, options: Options) -> Result<Self, Error> {
        options.check()?;
        eal::start(eal_args)?;
        let ethdev = Ethdev::start(&options)?;
        Ok(Self(Arc::new(Shared::new(ethdev, options))))
    }

    /// The network to give to a server or a client.
    pub fn datagrams(&self) -> Datagrams {
        Datagrams::over(Dpdk(self.0.clone()))
    }

    /// Its IP address.
    pub fn ip(&self) -> Ipv4Addr {
        self.0.host.ip
    }

    /// The name of its driver, such as `net_memif`.
    pub fn driver(&self) -> &str {
        &self.0.ethdev.driver
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Device").field(&self.driver()).field(&self.ip()).finish()
    }
}

struct Dpdk(Arc<Shared>);

impl Network for Dpdk {
    fn name(&self) -> &'static str {
        "dpdk"
    }

    fn open(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let Self(shared) = self;
        // The socket keeps the kernel from giving the number to a program that would get nothing.
        let bind = || UdpSocket::bind((shared.host.ip, address.port()));
        let socket = shared.ethdev.is_shared.then(bind).transpose()?;
        let number = socket.as_ref().map_or(Ok(address), UdpSocket::local_addr)?.port();
        Ok(Box::new(DevicePort::new(shared.clone(), shared.bind(number)?, socket)?))
    }
}
