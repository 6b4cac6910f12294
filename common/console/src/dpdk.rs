//! The options that describe a DPDK device, which `serve` and `bench` share, and starting it.

use std::net::Ipv4Addr;

use anyhow::Result;
use clap::{Args, value_parser};
use splinter_client::Datagrams;

use crate::Usage;

/// The most queue pairs that a device is asked for.
const QUEUES_MAX: u16 = 64;

#[derive(Args, Default)]
#[expect(missing_docs, reason = "clap would take a doc comment for the description of its command")]
#[command(next_help_heading = "DPDK")]
pub struct DeviceArgs {
    /// Start DPDK with these arguments, as one word, and send datagrams through its device
    #[arg(long = "dpdk", global = true, value_name = "EAL_ARGS", allow_hyphen_values = true)]
    pub eal_args: Option<String>,
    /// Which of DPDK's devices, counted from 0 [default: 0]
    #[arg(long, global = true, value_name = "N")]
    dpdk_device: Option<u16>,
    /// The router, and the length of the subnet's prefix [default: every address is on the link]
    #[arg(long, global = true, value_name = "IP/LEN", value_parser = gateway)]
    dpdk_gateway: Option<(Ipv4Addr, u8)>,
    /// The device's queue pairs [default: one for each worker or client thread]
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(QUEUES_MAX)))]
    dpdk_queues: Option<u16>,
    /// The device's largest IP packet; channels also keep to the server's `mtu` [default: 1500]
    #[arg(long, global = true, value_name = "BYTES")]
    #[arg(value_parser = value_parser!(u16).range(576..=9000))]
    dpdk_mtu: Option<u16>,
}

fn gateway(text: &str) -> Result<(Ipv4Addr, u8), &'static str> {
    let parts =
        text.split_once('/').and_then(|(ip, len)| ip.parse().ok().zip(len.parse::<u8>().ok()));
    parts.filter(|&(_, len)| len <= 32).ok_or("expected IP/LEN, such as 10.0.0.1/24")
}

/// Refuses `what` in a build that has no DPDK.
pub fn require(what: &str) -> Result<(), Usage> {
    if cfg!(feature = "dpdk") {
        return Ok(());
    }
    Err(Usage(format!(
        "{what} needs a build with DPDK, and this one has none. Install DPDK 22.11 or later (on \
         Debian or Ubuntu, `apt-get install dpdk libdpdk-dev pkg-config`), and in Splinter's \
         source run `cargo install --locked --path cli --features dpdk`"
    )))
}

impl DeviceArgs {
    /// The first device that these arguments give.
    pub fn new(eal_args: String) -> Self {
        Self { eal_args: Some(eal_args), ..Self::default() }
    }

    /// Refuses a device that this build cannot drive, and details of one that was not named.
    pub fn check(&self) -> Result<(), Usage> {
        let given = [
            ("device", self.dpdk_device.is_some()),
            ("gateway", self.dpdk_gateway.is_some()),
            ("queues", self.dpdk_queues.is_some()),
            ("mtu", self.dpdk_mtu.is_some()),
        ];
        match (&self.eal_args, given.iter().find(|(_, is_given)| *is_given)) {
            (Some(_), _) => require("--dpdk"),
            (None, Some((name, _))) => Err(Usage(format!("--dpdk-{name} needs --dpdk"))),
            (None, None) => Ok(()),
        }
    }

    /// Starts the device at `ip`, for this many threads to poll.
    #[cfg(feature = "dpdk")]
    pub fn start(&self, ip: Ipv4Addr, threads: usize) -> Result<Datagrams> {
        use splinter_dpdk::{Device, Error, Options};

        let mut options = Options::new(ip);
        options.port = self.dpdk_device.unwrap_or(options.port);
        options.queues = self.dpdk_queues.unwrap_or(threads.min(QUEUES_MAX.into()) as u16);
        options.mtu = self.dpdk_mtu.unwrap_or(options.mtu);
        if let Some((gateway, prefix_len)) = self.dpdk_gateway {
            (options.gateway, options.prefix_len) = (Some(gateway), prefix_len);
        }
        match Device::start(self.eal_args.as_deref().unwrap_or_default(), options) {
            Ok(device) => Ok(device.datagrams()),
            Err(Error::Options(message)) => Err(Usage(message).into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Fails, since this build has no DPDK.
    #[cfg(not(feature = "dpdk"))]
    pub fn start(&self, _: Ipv4Addr, _: usize) -> Result<Datagrams> {
        Err(require("--dpdk").expect_err("this build has no DPDK").into())
    }
}
