//! Which user of this machine is at the other end of a loopback connection.
//!
//! TCP has no `SO_PEERCRED`, but the other end is a socket of the same kernel, which knows its owner.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::net::{IpAddr, SocketAddr, TcpStream};

use socket2::{Domain, Protocol, Socket, Type};

/// From `linux/sock_diag.h`.
const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// `ESTABLISHED`, and the two `FIN_WAIT` states of a socket that has shut down its sending half.
const CONNECTED_STATES: [u8; 3] = [1, 4, 5];

/// What the kernel shows for a user that has no id in this process's user namespace.
const UNMAPPED_USER: u32 = 65534;

/// What the kernel says of a socket.
#[derive(Debug, PartialEq, Eq)]
struct Description {
    state: u8,
    user: u32,
    inode: u32,
}

impl Description {
    /// A socket that its process has closed has no inode, and is shown as root's. And a search for
    /// a socket that is gone may find a listener on its port.
    fn owner(&self) -> Option<u32> {
        (self.inode != 0 && CONNECTED_STATES.contains(&self.state)).then_some(self.user)
    }
}

/// Finds the owners of connections.
#[derive(Debug)]
pub struct LocalUsers {
    /// This process's user, unless others would be shown as the same.
    own: Option<u32>,
    /// A netlink socket for `sock_diag(7)`, if the system allows one.
    netlink: Option<Socket>,
    sequence: u32,
}

impl Default for LocalUsers {
    fn default() -> Self {
        // SAFETY: `geteuid` takes nothing and cannot fail.
        let own = unsafe { libc::geteuid() };
        let maps_all = || {
            fs::read_to_string("/proc/self/uid_map")
                .is_ok_and(|it| it.contains(&u32::MAX.to_string()))
        };
        let protocol = Protocol::from(libc::NETLINK_SOCK_DIAG);
        let netlink =
            Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM.nonblocking(), Some(protocol));
        Self {
            own: (own != UNMAPPED_USER || maps_all()).then_some(own),
            netlink: netlink.ok(),
            sequence: 0,
        }
    }
}

impl LocalUsers {
    /// Whether the other end of an accepted connection is known to be this process's user or root.
    pub fn is_own_or_root(&mut self, socket: &TcpStream) -> bool {
        self.owner_of_peer(socket).is_some_and(|user| user == 0 || Some(user) == self.own)
    }

    fn owner_of_peer(&mut self, socket: &TcpStream) -> Option<u32> {
        let ends = [socket.peer_addr().ok()?, socket.local_addr().ok()?]
            .map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
        // The table is slow to read, but small kernels and sandboxes have nothing else.
        let description = self.ask_kernel(ends).ok().or_else(|| search_tables(ends))?;
        // If the connection has been reset, the socket that was found may be a later one.
        socket.peer_addr().ok().and(description.owner())
    }

    fn ask_kernel(&mut self, [from, to]: [SocketAddr; 2]) -> io::Result<Description> {
        let mut netlink = self.netlink.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        self.sequence = self.sequence.wrapping_add(1);
        netlink.send(&request(self.sequence, from, to))?;
        // The kernel has answered by now, with an `nlmsghdr` and then an `inet_diag_msg` or an error.
        let mut reply = [0; 512];
        let len = netlink.read(&mut reply)?;
        let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| reply[at + byte]));
        if len < 88 || reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() || word(8) != self.sequence
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Description { state: reply[17], user: word(80), inode: word(84) })
    }
}

/// An `nlmsghdr` and an `inet_diag_req_v2` that ask for the one socket with these two ends.
fn request(sequence: u32, from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let padded = |end: SocketAddr| {
        let mut bytes = octets(end.ip());
        bytes.resize(16, 0);
        bytes
    };
    let (length, kernel, any_interface) = (72_u32, [0; 4], [0; 4]);
    let (any_state, any_cookie) = ([0xff; 4], [0xff; 8]);
    [
        &length.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence.to_ne_bytes(),
        &kernel,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(from),
        &padded(to),
        &any_interface,
        &any_cookie,
    ]
    .concat()
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

/// Looks in `/proc/net`, where an IPv6 socket with an IPv4 connection has mapped addresses.
fn search_tables(ends: [SocketAddr; 2]) -> Option<Description> {
    let mapped = ends.map(|end| match end.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), end.port()),
        IpAddr::V6(_) => end,
    });
    search_table("/proc/net/tcp", ends).or_else(|| search_table("/proc/net/tcp6", mapped))
}

fn search_table(path: &str, ends: [SocketAddr; 2]) -> Option<Description> {
    let wanted = ends.map(|end| {
        let hex = |word: &[u8; 4]| format!("{:08X}", u32::from_ne_bytes(*word));
        let ip: String = octets(end.ip()).as_chunks().0.iter().map(hex).collect();
        format!("{ip}:{:04X}", end.port())
    });
    BufReader::new(File::open(path).ok()?).lines().map_while(Result::ok).find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, from, to, state, _, _, _, user, _, inode, ..] if wanted == [from, to] => {
                Some(Description {
                    state: u8::from_str_radix(state, 16).ok()?,
                    user: user.parse().ok()?,
                    inode: inode.parse().ok()?,
                })
            }
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener};

    use super::*;

    #[test]
    fn a_peer_has_its_owner_until_it_closes_its_socket() {
        let without_netlink = LocalUsers { netlink: None, ..LocalUsers::default() };
        for mut users in [LocalUsers::default(), without_netlink] {
            for (host, dialled) in
                [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
            {
                if dialled.contains(':') && TcpListener::bind("[::1]:0").is_err() {
                    continue;
                }
                let listener = TcpListener::bind((host, 0)).unwrap();
                let port = listener.local_addr().unwrap().port();
                let client = TcpStream::connect((dialled, port)).unwrap();
                let (accepted, _) = listener.accept().unwrap();
                assert_eq!(users.owner_of_peer(&accepted), users.own, "{dialled}");
                client.shutdown(Shutdown::Write).unwrap();
                assert!(users.is_own_or_root(&accepted), "{dialled}");
                drop(client);
                assert_eq!(users.owner_of_peer(&accepted), None, "{dialled}");
            }
        }
    }
}
