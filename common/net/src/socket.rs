//! A TCP socket that never blocks, and behaves alike on every system.

#[cfg_attr(unix, path = "socket/unix.rs")]
#[cfg_attr(windows, path = "socket/windows.rs")]
mod system;

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use mio::net::TcpStream;

pub use system::Descriptor;
pub(crate) use system::{
    SHORT_READ_DRAINS, Socket, deregister, descriptor_of, is_connect_under_way, register,
};

/// While a socket connects, and once that has failed, macOS and Windows say only that it is not
/// connected. Linux says that it would block, and then why it failed, which this gives too.
#[cold]
fn explain(stream: &TcpStream, error: io::Error) -> io::Result<usize> {
    if error.kind() != ErrorKind::NotConnected {
        return Err(error);
    }
    // Mio must see that it would block, to report the socket again.
    stream.try_io(|| Err(stream.take_error()?.unwrap_or(ErrorKind::WouldBlock.into())))
}

impl Read for Socket {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stream = self.stream();
        stream.read(buffer).or_else(|error| explain(stream, error))
    }
}

impl Write for Socket {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let stream = self.stream();
        stream.write(bytes).or_else(|error| explain(stream, error))
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let stream = self.stream();
        stream.write_vectored(pieces).or_else(|error| explain(stream, error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn a_socket_that_is_not_connected_yet_would_block() {
        let socket = socket2::Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let mut socket = Socket::new(TcpStream::from_std(socket.into()));
        assert_eq!(socket.stream().read(&mut [0]).unwrap_err().kind(), ErrorKind::NotConnected);
        assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
