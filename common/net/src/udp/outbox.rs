//! Sends batches with `sendmmsg`. With GSO, a run of datagrams crosses the kernel as one message.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use arrayvec::ArrayVec;
use socket2::Socket;

use super::system::{Control, DATAGRAM_LEN_MAX, Name, empty_control, empty_header};

const BATCH_LEN: usize = 64;
/// The most datagrams that every kernel with GSO takes in one message.
const RUN_LEN_MAX: usize = 64;
/// Bounds a port's memory, and keeps any run within one IP packet.
const QUEUED_BYTES_MAX: usize = 65_000;

/// Consecutive datagrams to one address, all of `segment_len` bytes except perhaps the last.
#[derive(Clone, Copy)]
struct Run {
    to: SocketAddr,
    start: usize,
    len: usize,
    segment_len: usize,
}

impl Run {
    fn can_take(&self, to: SocketAddr, len: usize) -> bool {
        self.to == to
            && len <= self.segment_len
            && self.len.is_multiple_of(self.segment_len)
            && self.len < RUN_LEN_MAX * self.segment_len
    }

    fn is_single(&self) -> bool {
        self.len == self.segment_len
    }
}

pub(super) struct Outbox {
    pub(super) has_gso: bool,
    runs: Vec<Run>,
    bytes: Vec<u8>,
}

impl Outbox {
    pub(super) fn new(has_gso: bool) -> Self {
        Self { has_gso, runs: Vec::new(), bytes: Vec::new() }
    }

    pub(super) fn push(&mut self, socket: &Socket, to: SocketAddr, datagram: &[u8]) {
        let len = datagram.len();
        if !(1..=DATAGRAM_LEN_MAX).contains(&len) {
            return;
        }
        if self.runs.len() == BATCH_LEN || self.bytes.len() + len > QUEUED_BYTES_MAX {
            self.flush(socket);
        }
        match self.runs.last_mut() {
            Some(run) if self.has_gso && run.can_take(to, len) => run.len += len,
            _ => self.runs.push(Run { to, start: self.bytes.len(), len, segment_len: len }),
        }
        self.bytes.extend_from_slice(datagram);
    }

    pub(super) fn flush(&mut self, socket: &Socket) {
        let mut next = 0;
        while let Some(&run) = self.runs.get(next) {
            match send(socket, &self.runs[next..], &self.bytes) {
                Ok(count) => next += count.max(1),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => {
                    if !run.is_single() {
                        self.send_singly(socket, run, &error);
                    }
                    next += 1;
                }
            }
        }
        self.runs.clear();
        self.bytes.clear();
    }

    /// Sends the datagrams of a run that was refused. A bad address or size gives the same errors
    /// as a device without GSO, so GSO is blamed only if a full datagram then leaves alone.
    fn send_singly(&mut self, socket: &Socket, run: Run, refusal: &io::Error) {
        let may_be_gso =
            matches!(refusal.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EOPNOTSUPP));
        let end = run.start + run.len;
        for start in (run.start..end).step_by(run.segment_len) {
            let len = run.segment_len.min(end - start);
            let single = Run { start, len, segment_len: len, ..run };
            if send(socket, &[single], &self.bytes).is_ok() && may_be_gso && start == run.start {
                self.has_gso = false;
            }
        }
    }
}

/// Sends the first runs, and returns how many. An error belongs to the very first.
fn send(socket: &Socket, runs: &[Run], bytes: &[u8]) -> io::Result<usize> {
    // The plainer system call saves a lone request several percent.
    if let [run] = runs
        && run.is_single()
    {
        let name = Name::new(run.to);
        return name.send(socket, &bytes[run.start..][..run.len]).map(|()| 1);
    }
    let mut parts = ArrayVec::<_, BATCH_LEN>::new();
    for run in runs {
        let message = &bytes[run.start..][..run.len];
        let message =
            libc::iovec { iov_base: message.as_ptr().cast_mut().cast(), iov_len: run.len };
        parts.push((Name::new(run.to), message, segmentation(run.segment_len)));
    }
    let mut headers = ArrayVec::<_, BATCH_LEN>::new();
    for (run, (name, message, control)) in runs.iter().zip(&mut parts) {
        let mut header = empty_header();
        header.msg_hdr.msg_name = (&raw mut *name).cast();
        header.msg_hdr.msg_namelen = size_of::<Name>() as _;
        header.msg_hdr.msg_iov = message;
        header.msg_hdr.msg_iovlen = 1;
        if !run.is_single() {
            header.msg_hdr.msg_control = (&raw mut *control).cast();
            header.msg_hdr.msg_controllen = size_of::<Control<u16>>() as _;
        }
        headers.push(header);
    }
    let count = headers.len() as _;
    // SAFETY: the headers point into `parts` and `bytes`, which outlive the call and are only read.
    let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

fn segmentation(segment_len: usize) -> Control<u16> {
    let mut control = Control { value: segment_len as u16, ..empty_control() };
    control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
    control.header.cmsg_level = libc::SOL_UDP;
    control.header.cmsg_type = libc::UDP_SEGMENT;
    control
}
