//! Frames that are written, damaged and made up, from fixed seeds.

use std::net::{Ipv4Addr, SocketAddrV4};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use splinter_dpdk::frame::{self, Checksums, Frame, HEADERS_LEN, Host, Route, Unfinished};

const US: Host = Host { ip: Ipv4Addr::new(192, 0, 2, 1), hardware: [2, 0, 0, 0, 0, 1] };
const PEER: Host = Host { ip: Ipv4Addr::new(192, 0, 2, 2), hardware: [2, 0, 0, 0, 0, 2] };

fn written(payload: &[u8], checksums: Checksums) -> Vec<u8> {
    let to = SocketAddrV4::new(US.ip, 7000);
    let route = Route { host: PEER, port: 50_000, to, hardware: US.hardware };
    let mut bytes = vec![0xaa; HEADERS_LEN + payload.len()];
    frame::write_datagram(&mut bytes, &route, payload, checksums);
    bytes
}

fn parse(bytes: &[u8]) -> Option<Frame> {
    frame::parse(bytes, &US, false, Unfinished::Refuse)
}

fn noise(random: &mut StdRng, len_max: usize) -> Vec<u8> {
    (0..random.random_range(0..=len_max)).map(|_| random.random()).collect()
}

/// The Internet checksum, taken the slow way.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum = bytes
        .chunks(2)
        .map(word)
        .fold(0, |sum, word| (sum + word) % 0x10000 + (sum + word) / 0x10000);
    (!(sum as u16)).to_be_bytes()
}

fn mend_ip_checksum(bytes: &mut [u8]) {
    bytes[24..26].fill(0);
    let end = bytes.len().min(14 + usize::from(bytes[14] & 15) * 4);
    let mended = checksum(&bytes[14..end]);
    bytes[24..26].copy_from_slice(&mended);
}

#[test]
fn a_datagram_reads_back_whatever_padding_follows() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..500 {
        let payload = noise(&mut random, 8972);
        let mut bytes = written(&payload, Checksums::Computed);
        bytes.extend(noise(&mut random, 20));
        let (from, range) = (SocketAddrV4::new(PEER.ip, 50_000), 42..42 + payload.len());
        assert_eq!(bytes[range.clone()], payload);
        let expected =
            Frame::Datagram { from, hardware: PEER.hardware, port: 7000, payload: range };
        assert_eq!(parse(&bytes), Some(expected));
    }
}

#[test]
fn a_device_that_finishes_the_checksums_gets_the_frame_that_we_would() {
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..500 {
        let payload = noise(&mut random, 1472);
        let mut bytes = written(&payload, Checksums::Offloaded);
        mend_ip_checksum(&mut bytes);
        let finished = checksum(&bytes[34..]);
        bytes[40..42].copy_from_slice(&finished);
        assert_eq!(bytes, written(&payload, Checksums::Computed));
    }
}

#[test]
fn a_checksum_that_comes_to_zero_is_written_as_ones() {
    let balance = written(&[0, 0], Checksums::Computed)[40..42].to_vec();
    let bytes = written(&balance, Checksums::Computed);
    assert_eq!(bytes[40..42], [0xff, 0xff]);
    assert!(parse(&bytes).is_some());
}

#[test]
fn a_frame_that_is_cut_short_or_has_a_flipped_bit_is_dropped() {
    let bytes = written(b"an odd number of bytes!", Checksums::Computed);
    (0..bytes.len()).for_each(|len| assert_eq!(parse(&bytes[..len]), None));
    // Only Ethernet's own check sequence covers the sender's hardware address.
    for bit in (0..bytes.len() * 8).filter(|bit| !(6..12).contains(&(bit / 8))) {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(parse(&damaged), None, "bit {bit}");
    }
}

#[test]
fn right_checksums_do_not_excuse_a_packet_that_is_not_for_us() {
    let cases: [(&str, usize, &[u8]); 14] = [
        ("broadcast", 0, &[0xff; 6]),
        ("from a group", 6, &[1]),
        ("version 6", 14, &[0x65]),
        ("short header", 14, &[0x44]),
        ("shorter than its header", 16, &[0, 19]),
        ("longer than the frame", 16, &[1, 0]),
        ("first fragment", 20, &[0x20, 0]),
        ("later fragment", 20, &[0, 1]),
        ("ICMP", 23, &[1]),
        ("from multicast", 26, &[224]),
        ("from ourselves", 29, &[1]),
        ("for another host", 33, &[9]),
        ("from port 0", 34, &[0, 0]),
        ("UDP length", 38, &[0, 7]),
    ];
    for (name, start, patch) in cases {
        let mut bytes = written(b"payload", Checksums::Computed);
        bytes[40..42].fill(0);
        assert!(parse(&bytes).is_some());
        bytes[start..start + patch.len()].copy_from_slice(patch);
        mend_ip_checksum(&mut bytes);
        assert_eq!(parse(&bytes), None, "{name}");
    }
}

#[test]
fn an_unfinished_checksum_passes_only_where_it_is_expected() {
    let mut bytes = written(b"payload", Checksums::Offloaded);
    mend_ip_checksum(&mut bytes);
    assert_eq!(parse(&bytes), None);
    assert!(frame::parse(&bytes, &US, true, Unfinished::Refuse).is_some());
    assert!(frame::parse(&bytes, &US, false, Unfinished::Accept).is_some());
    bytes[41] ^= 1;
    assert_eq!(frame::parse(&bytes, &US, false, Unfinished::Accept), None);
}

#[test]
fn arp_is_read_only_if_it_is_about_us() {
    assert_eq!(parse(&frame::arp_request(&PEER, US.ip)), Some(Frame::ArpRequest(PEER)));
    assert_eq!(parse(&frame::arp_reply(&PEER, &US)), Some(Frame::ArpReply(PEER)));
    assert_eq!(parse(&frame::arp_request(&PEER, Ipv4Addr::new(192, 0, 2, 3))), None);
    assert_eq!(parse(&frame::arp_request(&PEER, US.ip)[..41]), None);
}

#[test]
fn no_bytes_make_the_parser_panic_or_point_outside_the_frame() {
    let (mut random, mut accepted) = (StdRng::seed_from_u64(3), 0);
    for _ in 0..100_000 {
        let mut bytes = match random.random_range(0..4) {
            0 => frame::arp_request(&PEER, US.ip).to_vec(),
            _ => written(&noise(&mut random, 60), Checksums::Computed),
        };
        for _ in 0..random.random_range(1..4) {
            bytes[random.random_range(12..42)] = random.random();
        }
        mend_ip_checksum(&mut bytes);
        bytes.truncate(random.random_range(0..200));
        let parsed = frame::parse(&bytes, &US, random.random(), Unfinished::Accept);
        if let Some(Frame::Datagram { payload, .. }) = parsed {
            assert!(payload.start >= HEADERS_LEN && bytes.get(payload).is_some());
            accepted += 1;
        }
    }
    assert!(accepted > 1000);
}
