//! The kernel's structures, and the limit on size, that sending and receiving share.

use std::ffi::c_int;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;

use socket2::Socket;

/// Longer datagrams are dropped, in both directions.
pub(super) const DATAGRAM_LEN_MAX: usize = 9000;

/// A control message that holds one value, laid out as the `CMSG` macros would.
#[repr(C)]
pub(super) struct Control<T> {
    pub(super) header: libc::cmsghdr,
    pub(super) value: T,
}

/// A socket address of either family.
#[repr(C)]
pub(super) union Name {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

impl Name {
    pub(super) fn empty() -> Self {
        // SAFETY: both fields hold only integers.
        unsafe { std::mem::zeroed() }
    }

    /// An IPv6 socket takes an IPv4 name as it is, so the socket's family does not matter.
    pub(super) fn new(address: SocketAddr) -> Self {
        let mut name = Self::empty();
        match unmapped(address) {
            SocketAddr::V4(address) => {
                name.v4 = libc::sockaddr_in {
                    sin_family: libc::AF_INET as _,
                    sin_port: address.port().to_be(),
                    sin_addr: libc::in_addr { s_addr: address.ip().to_bits().to_be() },
                    sin_zero: [0; 8],
                };
            }
            SocketAddr::V6(address) => {
                name.v6 = libc::sockaddr_in6 {
                    sin6_family: libc::AF_INET6 as _,
                    sin6_port: address.port().to_be(),
                    sin6_flowinfo: 0,
                    sin6_addr: libc::in6_addr { s6_addr: address.ip().octets() },
                    sin6_scope_id: address.scope_id(),
                };
            }
        }
        name
    }

    /// Sends one datagram there.
    pub(super) fn send(&self, socket: &Socket, datagram: &[u8]) -> io::Result<()> {
        let (socket, name) = (socket.as_raw_fd(), (&raw const *self).cast());
        let (bytes, len) = (datagram.as_ptr().cast(), datagram.len());
        // SAFETY: each pointer and length describe something that outlives the call.
        match unsafe { libc::sendto(socket, bytes, len, 0, name, size_of::<Self>() as _) } {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(super) fn address(&self) -> SocketAddr {
        // SAFETY: every name starts zeroed, and any bytes are valid for both fields.
        let (v4, v6) = unsafe { (&self.v4, &self.v6) };
        if c_int::from(v4.sin_family) == libc::AF_INET {
            let ip = Ipv4Addr::from_bits(u32::from_be(v4.sin_addr.s_addr));
            return (ip, u16::from_be(v4.sin_port)).into();
        }
        let ip = Ipv6Addr::from(v6.sin6_addr.s6_addr);
        unmapped(SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), 0, v6.sin6_scope_id).into())
    }
}

fn unmapped(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// A header that points at nothing.
pub(super) fn empty_header() -> libc::mmsghdr {
    // SAFETY: it holds only integers and raw pointers.
    unsafe { std::mem::zeroed() }
}

/// A control message of no kind.
pub(super) fn empty_control<T: Default>() -> Control<T> {
    // SAFETY: the header holds only integers.
    Control { header: unsafe { std::mem::zeroed() }, value: T::default() }
}

pub(super) fn set_option(
    socket: &Socket,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    let len = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the pointer and the length describe `value`, which outlives the call.
    match unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), len)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
