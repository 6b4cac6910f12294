//! A real Redis server of a test's own.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tempfile::TempDir;

use crate::harness::{Running, wait_until};

pub(super) struct Redis {
    _process: Running,
    _folder: TempDir,
    pub(super) address: String,
}

impl Redis {
    /// Starts one with more options, in which `PORT` stands for its port.
    pub(super) fn start(options: &[&str]) -> Self {
        // Redis takes port 0 to mean none. No other test uses this address, so the port stays free.
        static HOSTS: AtomicU8 = AtomicU8::new(1);
        let host = Ipv4Addr::new(127, 0, 2, HOSTS.fetch_add(1, Relaxed));
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
        let (port, folder) = (address.port().to_string(), tempfile::tempdir().unwrap());
        let mut command = Command::new("redis-server");
        command.args(["--bind", &host.to_string(), "--port", &port, "--save", ""]);
        command.args(options.iter().map(|option| option.replace("PORT", &port)));
        let process = command.current_dir(&folder).stdout(Stdio::null()).spawn();
        let process = Running(process.expect("redis-server is on the PATH"));
        wait_until("Redis listens", || TcpStream::connect(address).is_ok());
        Self { _process: process, _folder: folder, address: address.to_string() }
    }
}
