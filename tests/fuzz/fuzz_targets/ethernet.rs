//! Any bytes are read as an Ethernet frame or refused, and a frame that we write is read back.
//!
//! An input is tried as it is, with a right IP checksum, and as the payload of a datagram.

#![no_main]

use std::net::{Ipv4Addr, SocketAddrV4};

use splinter_dpdk::frame::{self, Checksums, Frame, HEADERS_LEN, Host, Route, Unfinished};

const OWN: Host = Host { ip: Ipv4Addr::new(192, 0, 2, 1), hardware: [2, 0, 0, 0, 0, 1] };
const OTHER: Host = Host { ip: Ipv4Addr::new(192, 0, 2, 2), hardware: [2, 0, 0, 0, 0, 2] };

fn read(bytes: &[u8]) {
    let strict = frame::parse(bytes, &OWN, false, Unfinished::Refuse);
    let lenient = frame::parse(bytes, &OWN, false, Unfinished::Accept);
    let trusting = frame::parse(bytes, &OWN, true, Unfinished::Refuse);
    assert!(strict.is_none() || strict == lenient);
    assert!(lenient.is_none() || lenient == trusting);
    match trusting {
        Some(Frame::Datagram { from, payload, .. }) => {
            assert!(payload.start >= HEADERS_LEN && bytes.get(payload).is_some());
            assert!(frame::is_unicast(*from.ip()) && from.port() != 0);
        }
        Some(Frame::ArpRequest(asker)) => {
            let reply =
                frame::parse(&frame::arp_reply(&OWN, &asker), &asker, false, Unfinished::Refuse);
            assert_eq!(reply, Some(Frame::ArpReply(OWN)));
        }
        Some(Frame::ArpReply(_)) | None => {}
    }
}

fn with_ip_checksum(bytes: &[u8]) -> Option<Vec<u8>> {
    let (mut mended, header_len) = (bytes.to_vec(), usize::from(bytes.get(14)? & 15) * 4);
    mended.get_mut(24..26)?.fill(0);
    let words = mended.get(14..14 + header_len)?.as_chunks().0.iter();
    let sum: u32 = words.map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    mended[24..26].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    Some(mended)
}

fn write_and_read(payload: &[u8]) {
    let (from, to) = (SocketAddrV4::new(OTHER.ip, 1), SocketAddrV4::new(OWN.ip, 2));
    let route = Route { host: OTHER, port: from.port(), to, hardware: OWN.hardware };
    let mut bytes = vec![0; HEADERS_LEN + payload.len()];
    frame::write_datagram(&mut bytes, &route, payload, Checksums::Computed);
    assert_eq!(&bytes[HEADERS_LEN..], payload);
    let (hardware, payload) = (OTHER.hardware, HEADERS_LEN..bytes.len());
    let written = Frame::Datagram { from, hardware, port: to.port(), payload };
    assert_eq!(frame::parse(&bytes, &OWN, false, Unfinished::Refuse), Some(written));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read(input);
    with_ip_checksum(input).inspect(|mended| read(mended));
    write_and_read(&input[..input.len().min(9000)]);
});
