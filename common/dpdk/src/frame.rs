//! Reads and writes Ethernet frames that hold ARP, or UDP over IPv4.
//!
//! ```text
//! Ethernet  to 6 | from 6 | type 2
//! IPv4      version, header words 1 | service 1 | length 2 | id 2 | fragment 2 | hops 1 |
//!           protocol 1 | checksum 2 | from 4 | to 4 | options
//! UDP       from 2 | to 2 | length 2 | checksum 2 | payload
//! ARP       kinds and sizes 6 | operation 2 | sender 6 + 4 | target 6 + 4
//! ```

#![forbid(unsafe_code)]

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

/// An Ethernet address.
pub type Hardware = [u8; 6];

/// The IPv4 and UDP headers that we write.
pub const PACKET_HEADERS_LEN: usize = IP_LEN + UDP_LEN;
/// All that precedes the payload in a frame that we write.
pub const HEADERS_LEN: usize = ETHERNET_LEN + PACKET_HEADERS_LEN;
/// An ARP frame, padded to Ethernet's minimum.
pub const ARP_LEN: usize = 60;

const ETHERNET_LEN: usize = 14;
const IP_LEN: usize = 20;
const UDP_LEN: usize = 8;
const BROADCAST: Hardware = [0xff; 6];
const TYPE_IPV4: [u8; 2] = [8, 0];
const TYPE_ARP: [u8; 2] = [8, 6];
const PROTOCOL_UDP: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;
const HOPS: u8 = 64;
const ARP_FOR_IPV4_ON_ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];
const ARP_REQUEST: u16 = 1;
const ARP_REPLY: u16 = 2;

/// A machine on the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    /// Its IP address.
    pub ip: Ipv4Addr,
    /// Its Ethernet address.
    pub hardware: Hardware,
}

/// A sound frame that is meant for us.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A UDP datagram.
    Datagram {
        /// Who sent it.
        from: SocketAddrV4,
        /// The Ethernet address of the last hop.
        hardware: Hardware,
        /// Which of our ports it is for.
        port: u16,
        /// Where its payload is in the frame.
        payload: Range<usize>,
    },
    /// This host asks for our Ethernet address.
    ArpRequest(Host),
    /// This host tells us its own.
    ArpReply(Host),
}

/// What to do with a UDP checksum that the sender left for a device to finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// Drop the frame, like any with a wrong checksum.
    Refuse,
    /// Take the frame, which came from this machine's kernel and crossed no wire.
    Accept,
}

/// Who fills in the checksums of a frame that we send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksums {
    /// We do.
    Computed,
    /// The device does, given the sum of the pseudo-header.
    Offloaded,
    /// We do for the IP header, and UDP goes without, because the frame crosses only memory.
    HeaderOnly,
}

/// The two ends of a datagram that we send.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// We ourselves.
    pub host: Host,
    /// Our port.
    pub port: u16,
    /// The receiver.
    pub to: SocketAddrV4,
    /// The Ethernet address of the next hop.
    pub hardware: Hardware,
}

/// Whether one machine on a link can have this address.
pub fn is_unicast(ip: Ipv4Addr) -> bool {
    !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip.is_broadcast())
}

/// Reads any bytes as a frame for `host`. `is_checked` says that the device found the UDP checksum
/// right. A UDP checksum of zero means that there is none, as IPv4 allows.
pub fn parse(frame: &[u8], host: &Host, is_checked: bool, unfinished: Unfinished) -> Option<Frame> {
    let (to, hardware): (Hardware, Hardware) = (field(frame, 0)?, field(frame, 6)?);
    let (kind, packet) = (field(frame, 12)?, frame.get(ETHERNET_LEN..)?);
    if is_group(hardware) {
        return None;
    }
    if kind == TYPE_ARP && (to == host.hardware || to == BROADCAST) {
        return parse_arp(packet, host);
    }
    if kind != TYPE_IPV4 || to != host.hardware {
        return None;
    }
    let (ip, header_len, udp) = parse_ip(packet, host)?;
    let (from_port, port, checksum) = (number(udp, 0)?, number(udp, 2)?, number(udp, 6)?);
    if usize::from(number(udp, 4)?) != udp.len() || from_port == 0 {
        return None;
    }
    let pseudo = pseudo_header_sum(ip, host.ip, udp.len());
    let is_sound = is_checked
        || checksum == 0
        || unfinished == Unfinished::Accept && checksum == fold(pseudo)
        || fold(pseudo + sum(udp)) == u16::MAX;
    let start = ETHERNET_LEN + header_len;
    let (from, payload) = (SocketAddrV4::new(ip, from_port), start + UDP_LEN..start + udp.len());
    is_sound.then_some(Frame::Datagram { from, hardware, port, payload })
}

/// The sender, header length and body of a whole UDP packet for `host`.
fn parse_ip<'a>(packet: &'a [u8], host: &Host) -> Option<(Ipv4Addr, usize, &'a [u8])> {
    let first = *packet.first()?;
    let header_len = usize::from(first & 15) * 4;
    // A header too short to hold the addresses fails here too.
    let header = packet.get(..header_len)?;
    let (from, to) = (address(header, 12)?, address(header, 16)?);
    let body = packet.get(header_len..number(header, 2)?.into())?;
    let is_ours = first >> 4 == 4
        && number(header, 6)? & !DONT_FRAGMENT == 0
        && field(header, 9)? == [PROTOCOL_UDP]
        && to == host.ip
        && from != host.ip
        && is_unicast(from)
        && fold(sum(header)) == u16::MAX;
    is_ours.then_some((from, header_len, body))
}

fn parse_arp(packet: &[u8], host: &Host) -> Option<Frame> {
    let sender = Host { hardware: field(packet, 8)?, ip: address(packet, 14)? };
    if field(packet, 0)? != ARP_FOR_IPV4_ON_ETHERNET
        || address(packet, 24)? != host.ip
        || is_group(sender.hardware)
    {
        return None;
    }
    match number(packet, 6)? {
        ARP_REQUEST => Some(Frame::ArpRequest(sender)),
        ARP_REPLY => Some(Frame::ArpReply(sender)),
        _ => None,
    }
}

/// Fills `frame`, which is [`HEADERS_LEN`] longer than `payload` and fits an IP packet.
pub fn write_datagram(frame: &mut [u8], route: &Route, payload: &[u8], checksums: Checksums) {
    let (from, to, udp_len) = (route.host.ip, *route.to.ip(), UDP_LEN + payload.len());
    let mut ip = [0; IP_LEN];
    put(
        &mut ip,
        &[
            &[0x45, 0],
            &((IP_LEN + udp_len) as u16).to_be_bytes(),
            &[0, 0],
            &DONT_FRAGMENT.to_be_bytes(),
            &[HOPS, PROTOCOL_UDP, 0, 0],
            &from.octets(),
            &to.octets(),
        ],
    );
    let mut udp = [0; UDP_LEN];
    put(
        &mut udp,
        &[
            &route.port.to_be_bytes(),
            &route.to.port().to_be_bytes(),
            &(udp_len as u16).to_be_bytes(),
        ],
    );
    let pseudo = pseudo_header_sum(from, to, udp_len);
    let (ip_checksum, udp_checksum) = match checksums {
        Checksums::Offloaded => (0, fold(pseudo)),
        Checksums::HeaderOnly => (!fold(sum(&ip)), 0),
        Checksums::Computed => {
            let checksum = !fold(pseudo + sum(&udp) + sum(payload));
            (!fold(sum(&ip)), if checksum == 0 { u16::MAX } else { checksum })
        }
    };
    ip[10..12].copy_from_slice(&ip_checksum.to_be_bytes());
    udp[6..].copy_from_slice(&udp_checksum.to_be_bytes());
    put(frame, &[&route.hardware, &route.host.hardware, &TYPE_IPV4, &ip, &udp, payload]);
}

/// Asks everybody who has `ip`.
pub fn arp_request(host: &Host, ip: Ipv4Addr) -> [u8; ARP_LEN] {
    arp(BROADCAST, ARP_REQUEST, host, &Host { ip, hardware: [0; 6] })
}

/// Tells `asker` where `host` is.
pub fn arp_reply(host: &Host, asker: &Host) -> [u8; ARP_LEN] {
    arp(asker.hardware, ARP_REPLY, host, asker)
}

fn arp(to: Hardware, operation: u16, sender: &Host, target: &Host) -> [u8; ARP_LEN] {
    let mut frame = [0; ARP_LEN];
    put(
        &mut frame,
        &[
            &to,
            &sender.hardware,
            &TYPE_ARP,
            &ARP_FOR_IPV4_ON_ETHERNET,
            &operation.to_be_bytes(),
            &sender.hardware,
            &sender.ip.octets(),
            &target.hardware,
            &target.ip.octets(),
        ],
    );
    frame
}

/// Inlined so that each part's length is a constant.
#[inline(always)]
fn put(bytes: &mut [u8], parts: &[&[u8]]) {
    let mut start = 0;
    for part in parts {
        bytes[start..start + part.len()].copy_from_slice(part);
        start += part.len();
    }
}

fn field<const LEN: usize>(bytes: &[u8], start: usize) -> Option<[u8; LEN]> {
    bytes.get(start..)?.first_chunk().copied()
}

fn number(bytes: &[u8], start: usize) -> Option<u16> {
    field(bytes, start).map(u16::from_be_bytes)
}

fn address(bytes: &[u8], start: usize) -> Option<Ipv4Addr> {
    field::<4>(bytes, start).map(Ipv4Addr::from)
}

fn is_group(hardware: Hardware) -> bool {
    hardware[0] & 1 == 1
}

/// The Internet checksum's sum before folding. It is taken four bytes at a time in the machine's
/// byte order, which gives the same result (RFC 1071) and lets the loop be vectorised.
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<4>();
    let last = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
    let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    words.iter().map(value).sum::<u64>() + value(&last)
}

fn pseudo_header_sum(from: Ipv4Addr, to: Ipv4Addr, udp_len: usize) -> u64 {
    let [high, low] = (udp_len as u16).to_be_bytes();
    sum(&from.octets()) + sum(&to.octets()) + sum(&[0, PROTOCOL_UDP, high, low])
}

fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    u16::from_be(sum as u16)
}
