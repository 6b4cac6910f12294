//! Kernel UDP ports on loopback.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use splinter_net::datagram::{Datagrams, Endpoint, Port};

fn open(address: &str) -> Box<dyn Port> {
    Datagrams::udp().network().open(address.parse().unwrap()).unwrap()
}

fn at(address: SocketAddr) -> Endpoint {
    Endpoint { address, hardware: None }
}

/// Receives as a worker does: only after an edge, and then while the port says that there is more.
fn collect(port: &mut dyn Port, count: usize) -> Vec<(SocketAddr, Vec<u8>)> {
    let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(1));
    let descriptor = port.descriptor().unwrap().as_raw_fd();
    poll.registry().register(&mut SourceFd(&descriptor), Token(0), Interest::READABLE).unwrap();
    let mut got = Vec::new();
    while got.len() < count {
        poll.poll(&mut events, Some(Duration::from_secs(30))).unwrap();
        assert!(!events.is_empty(), "only {} of {count} datagrams came", got.len());
        while port.receive(&mut |from, bytes| got.push((from.address, bytes.to_vec()))) {}
    }
    got
}

fn carries(local: &str, lens: &[usize]) {
    let (mut sender, mut receiver) = (open(local), open(local));
    let datagram = |(number, &len)| (sender.address(), vec![number as u8; len]);
    let sent: Vec<_> = lens.iter().enumerate().map(datagram).collect();
    sent.iter().for_each(|(_, bytes)| sender.send(&at(receiver.address()), bytes));
    sender.flush();
    assert!(collect(&mut *receiver, sent.len()) == sent, "{lens:?}");
}

fn has_ipv6() -> bool {
    UdpSocket::bind("[::1]:0").is_ok()
}

#[test]
fn datagrams_keep_their_bounds_whatever_runs_they_form() {
    for local in ["127.0.0.1:0"].into_iter().chain(has_ipv6().then_some("[::1]:0")) {
        carries(local, &[1]);
        carries(local, &[1200, 1200, 1200, 70, 70, 1200, 1300, 1300, 1, 9000]);
        carries(local, &[100; 200]);
        carries(local, &[9000; 12]);
    }
}

#[test]
fn more_than_a_batch_is_received_after_one_edge() {
    carries("127.0.0.1:0", &(1..=100).collect::<Vec<_>>());
}

#[test]
fn a_batch_that_is_not_full_promises_no_more() {
    let mut port = open("127.0.0.1:0");
    assert!(!port.receive(&mut |_, _| panic!("nothing was sent")));
    port.send(&at(port.address()), b"alone");
    port.flush();
    let mut count = 0;
    for _ in 0..1_000_000 {
        assert!(!port.receive(&mut |_, _| count += 1));
        if count > 0 {
            break;
        }
    }
    assert_eq!(count, 1);
}

#[test]
fn equal_datagrams_to_different_ports_are_not_joined() {
    let mut sender = open("127.0.0.1:0");
    let mut receivers = [open("127.0.0.1:0"), open("127.0.0.1:0")];
    for number in 0..8 {
        sender.send(&at(receivers[number % 2].address()), &[number as u8 % 2; 50]);
    }
    sender.flush();
    for (number, receiver) in (0..).zip(&mut receivers) {
        assert_eq!(collect(&mut **receiver, 4), vec![(sender.address(), vec![number; 50]); 4]);
    }
}

#[test]
fn a_datagram_that_cannot_be_sent_loses_only_itself() {
    let (mut sender, mut receiver) = (open("127.0.0.1:0"), open("127.0.0.1:0"));
    let to = at(receiver.address());
    // A socket that is connected elsewhere keeps its port, and the kernel answers with ICMP.
    let deaf = UdpSocket::bind("127.0.0.1:0").unwrap();
    deaf.connect(to.address).unwrap();
    sender.send(&at(deaf.local_addr().unwrap()), b"unreachable");
    sender.send(&to, b"first");
    sender.send(&at("127.0.0.1:0".parse().unwrap()), b"no port");
    sender.send(&at("[::1]:0".parse().unwrap()), b"wrong family");
    sender.send(&to, &[0; 9001]);
    sender.send(&to, b"second");
    sender.flush();
    let got: Vec<_> = collect(&mut *receiver, 2).into_iter().map(|(_, bytes)| bytes).collect();
    assert_eq!(got, [&b"first"[..], b"second"]);
}

#[test]
fn empty_and_overlong_datagrams_are_not_delivered() {
    let (sender, mut receiver) = (UdpSocket::bind("127.0.0.1:0").unwrap(), open("127.0.0.1:0"));
    for datagram in [&[][..], &[0; 9001], b"fits"] {
        sender.send_to(datagram, receiver.address()).unwrap();
    }
    assert_eq!(collect(&mut *receiver, 1), [(sender.local_addr().unwrap(), b"fits".to_vec())]);
}

#[test]
fn an_ipv6_port_knows_an_ipv4_peer_by_its_ipv4_address() {
    if !has_ipv6() {
        return;
    }
    let (mut old, mut new) = (open("127.0.0.1:0"), open("[::ffff:127.0.0.1]:0"));
    old.send(&at(new.address()), b"question");
    old.flush();
    assert_eq!(collect(&mut *new, 1)[0].0, old.address());
    new.send(&at(old.address()), b"answer");
    new.flush();
    assert_eq!(collect(&mut *old, 1)[0].1, b"answer");
}
