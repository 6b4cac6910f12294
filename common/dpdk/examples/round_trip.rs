//! Measures the round trip of a 64-byte datagram between two processes joined by memif.
//!
//! Run `cargo run --release -p splinter-dpdk --features dpdk --example round_trip` on two idle
//! cores.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use splinter_dpdk::{Device, Options};
use splinter_net::datagram::{Endpoint, Port};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SERVER: [u8; 4] = [192, 0, 2, 1];
const CLIENT: [u8; 4] = [192, 0, 2, 2];
const PORT: u16 = 7000;
const ROUNDS: usize = 200_000;
const WAIT_MAX: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    match std::env::args().nth(1) {
        Some(socket) => serve(&socket),
        None => measure(),
    }
}

fn open(role: &str, socket: &str, ip: [u8; 4]) -> Result<Box<dyn Port>> {
    let arguments = format!(
        "--no-huge -m 64 --no-pci --no-shconf --no-telemetry \
         --vdev net_memif0,role={role},socket={socket},socket-abstract=no"
    );
    let device = Device::start(&arguments, Options::new(ip.into()))?;
    Ok(device.datagrams().network().open((ip, PORT).into())?)
}

/// Polls until a datagram comes, and returns it with its sender.
fn next(port: &mut dyn Port) -> Result<(Endpoint, [u8; 64])> {
    let (mut got, mut first_check) = (None, None);
    loop {
        for _ in 0..10_000 {
            port.receive(&mut |from, bytes| got = bytes.first_chunk().map(|bytes| (*from, *bytes)));
            if let Some(got) = got {
                return Ok(got);
            }
        }
        if first_check.get_or_insert_with(Instant::now).elapsed() > WAIT_MAX {
            return Err("the other process is silent".into());
        }
    }
}

fn serve(socket: &str) -> Result<()> {
    let mut port = open("server", socket, SERVER)?;
    println!("ready");
    for _ in 0..ROUNDS {
        let (from, datagram) = next(&mut *port)?;
        port.send(&from, &datagram);
        port.flush();
    }
    // The link must stay until the client has stopped polling.
    io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn measure() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("memif").display().to_string();
    let mut command = Command::new(std::env::current_exe()?);
    let mut server = command.arg(&socket).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    BufReader::new(server.stdout.take().ok_or("no pipe")?).read_line(&mut String::new())?;

    let mut port = open("client", &socket, CLIENT)?;
    let to = Endpoint { address: (SERVER, PORT).into(), hardware: None };
    let mut times = Vec::with_capacity(ROUNDS);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        port.send(&to, &[7; 64]);
        port.flush();
        next(&mut *port)?;
        times.push(start.elapsed());
    }
    let start = Instant::now();
    (0..ROUNDS).for_each(|_| _ = port.receive(&mut |_, _| ()));
    let empty_poll = start.elapsed() / ROUNDS as u32;

    times.sort();
    let (median, tail) = (times[ROUNDS / 2], times[ROUNDS * 99 / 100]);
    println!("round trip: median {median:?}, 99th percentile {tail:?}; empty poll: {empty_poll:?}");
    let status = server.wait()?;
    status.success().then_some(()).ok_or_else(|| format!("the server ended with {status}").into())
}
