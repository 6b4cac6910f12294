//! Ports on the two ends of a memif in one process.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use splinter_dpdk::{Device, Error, Options, memif_pair};
use splinter_net::datagram::{Endpoint, Port};

fn open_at(device: &Device, number: u16) -> io::Result<Box<dyn Port>> {
    device.datagrams().network().open(([0, 0, 0, 0], number).into())
}

fn open(device: &Device) -> Box<dyn Port> {
    open_at(device, 0).unwrap()
}

fn send(port: &mut dyn Port, address: SocketAddr, datagram: &[u8]) {
    port.send(&Endpoint { address, hardware: None }, datagram);
    port.flush();
}

fn until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(30), "a datagram never came");
        thread::yield_now();
    }
}

fn echo(port: &mut dyn Port) {
    let mut got = Vec::new();
    port.receive(&mut |from, bytes| got.push((*from, bytes.to_vec())));
    got.iter().for_each(|(from, bytes)| port.send(from, bytes));
    port.flush();
}

/// The next datagrams at `port`, while `meanwhile` runs.
fn next(port: &mut dyn Port, mut meanwhile: impl FnMut()) -> Vec<(SocketAddr, Vec<u8>)> {
    let mut got = Vec::new();
    until(|| {
        meanwhile();
        port.receive(&mut |from, bytes| got.push((from.address, bytes.to_vec())));
        !got.is_empty()
    });
    got
}

#[test]
fn more_ports_than_queues_each_get_their_own_datagrams() {
    let (pair, is_over) = (memif_pair(), &AtomicBool::new(false));
    let servers: Vec<_> = (0..3).map(|_| open(&pair.server)).collect();
    let addresses = &servers.iter().map(|port| port.address()).collect::<Vec<_>>();
    thread::scope(|scope| {
        for mut port in servers {
            scope.spawn(move || {
                until(|| {
                    echo(&mut *port);
                    is_over.load(Relaxed)
                });
            });
        }
        let client = move |number: u8| {
            let mut port = open(&pair.client);
            for round in 0..60 {
                let (to, datagram) = (addresses[round % 3], vec![number; 1472 - round * 23]);
                send(&mut *port, to, &datagram);
                assert_eq!(next(&mut *port, || ()), [(to, datagram)]);
            }
        };
        let clients: Vec<_> = (0..5).map(|number| scope.spawn(move || client(number))).collect();
        clients.into_iter().for_each(|client| client.join().unwrap());
        is_over.store(true, Relaxed);
    });
}

#[test]
fn ports_that_close_with_datagrams_queued_leak_nothing() {
    let pair = memif_pair();
    let mut server = open(&pair.server);
    let to = Endpoint { address: server.address(), hardware: Some([2; 6]) };
    // More than there are buffers, and more than there are free numbers.
    for _ in 0..20_000 {
        open(&pair.client).send(&to, b"never flushed");
    }
    let mut client = open(&pair.client);
    send(&mut *client, to.address, b"still works");
    assert_eq!(next(&mut *client, || echo(&mut *server)), [(to.address, b"still works".to_vec())]);
}

#[test]
fn a_number_is_taken_until_its_port_closes() {
    let device = &memif_pair().server;
    let port = open_at(device, 7000).unwrap();
    assert_eq!(port.address(), (device.ip(), 7000).into());
    assert_eq!(open_at(device, 7000).err().unwrap().kind(), io::ErrorKind::AddrInUse);
    drop(port);
    open_at(device, 7000).unwrap();
}

#[test]
fn what_cannot_be_delivered_loses_only_itself() {
    let pair = memif_pair();
    let (mut server, mut client) = (open(&pair.server), open(&pair.client));
    let to = server.address();
    send(&mut *client, to, &[0; 1473]);
    send(&mut *client, (to.ip(), 9).into(), b"closed port");
    send(&mut *client, ([192, 0, 2, 99], 9).into(), b"absent host");
    send(&mut *client, "[2001:db8::1]:9".parse().unwrap(), b"other family");
    send(&mut *client, to, b"fits");
    assert_eq!(next(&mut *client, || echo(&mut *server)), [(to, b"fits".to_vec())]);
}

#[test]
fn two_ports_of_one_device_reach_each_other() {
    let device = &memif_pair().client;
    let (mut first, mut second) = (open(device), open(device));
    send(&mut *first, second.address(), b"near");
    assert_eq!(next(&mut *first, || echo(&mut *second)), [(second.address(), b"near".to_vec())]);
}

#[test]
fn a_start_that_fails_names_the_cause() {
    let ip = memif_pair().server.ip();
    let start = |arguments, change: fn(&mut Options)| {
        let mut options = Options::new(ip);
        change(&mut options);
        Device::start(arguments, options).unwrap_err()
    };
    assert!(matches!(start("", |_| ()), Error::InUse(0)));
    assert!(matches!(start("", |options| options.port = 5), Error::NoDevice(5)));
    assert!(matches!(start("--no-pci", |_| ()), Error::OtherArguments(_)));
    assert!(start("", |options| options.queues = 0).to_string().contains("0 queues"));
    assert!(start("", |options| options.mtu = 9001).to_string().contains("MTU is 9001"));
}

#[test]
fn no_thread_is_left_pinned() {
    let cores = |status: &str| {
        let status = fs::read_to_string(status).unwrap();
        status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
    };
    open(&memif_pair().client).receive(&mut |_, _| ());
    let own = move || cores("/proc/thread-self/status");
    assert_eq!(own(), cores("/proc/self/status"));
    assert_eq!(thread::spawn(own).join().unwrap(), own());
}
