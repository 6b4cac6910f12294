//! What the tests against the kernel's UDP share. Each is a process, because EAL starts once.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{io, thread};

use splinter_net::datagram::{Datagrams, Endpoint, Port};

/// Moves this thread, and what it starts, to an empty network.
pub(crate) fn enter_new_namespace() {
    // SAFETY: it takes no pointer, and affects only this thread.
    let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert_eq!(result, 0, "no network namespace: {}", io::Error::last_os_error());
}

pub(crate) fn ip(arguments: &str) {
    let status = Command::new("ip").args(arguments.split(' ')).status().unwrap();
    assert!(status.success(), "ip {arguments}");
}

pub(crate) fn open(datagrams: &Datagrams, address: &str) -> Box<dyn Port> {
    datagrams.network().open(address.parse().unwrap()).unwrap()
}

/// Sends a run of datagrams with no hardware address, and waits for their echoes.
pub(crate) fn exchange(asker: &mut dyn Port, echoer: &mut dyn Port, len: usize) {
    let to = Endpoint { address: echoer.address(), hardware: None };
    let sent: Vec<_> = (0..4).map(|number| vec![number; len]).collect();
    sent.iter().for_each(|datagram| asker.send(&to, datagram));
    asker.flush();
    let (start, mut echoes) = (Instant::now(), Vec::new());
    while echoes.len() < sent.len() {
        assert!(start.elapsed() < Duration::from_secs(20), "no echo from {}", to.address);
        let mut got = Vec::new();
        echoer.receive(&mut |from, bytes| got.push((*from, bytes.to_vec())));
        got.iter().for_each(|(from, bytes)| echoer.send(from, bytes));
        echoer.flush();
        asker.receive(&mut |_, bytes| echoes.push(bytes.to_vec()));
        thread::yield_now();
    }
    echoes.sort();
    assert_eq!(echoes, sent);
}
