//! Receives batches with `recvmmsg`, and takes apart what GRO has joined.
//!
//! Each message needs room for 64 KiB, so the room belongs to the thread and not to the port.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use socket2::Socket;

use super::system::{Control, DATAGRAM_LEN_MAX, Name, empty_control, empty_header};
use crate::datagram::Endpoint;

const BATCH_LEN: usize = 32;
/// More than any message. The odd part keeps the slots' first bytes in different cache sets.
const SLOT_LEN: usize = (64 << 10) + 256;

thread_local! {
    static INBOX: Cell<Option<Inbox>> = const { Cell::new(None) };
}

/// Gives `take` one batch, and tells whether more may be waiting.
pub(super) fn receive(socket: &Socket, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
    // It is taken out, because `take` may receive on another port.
    let mut inbox = INBOX.try_with(Cell::take).ok().flatten().unwrap_or_else(Inbox::new);
    let more = inbox.receive(socket, take);
    let _ = INBOX.try_with(|place| place.set(Some(inbox)));
    more
}

struct Slot {
    from: Name,
    segment_len: Control<c_int>,
    room: libc::iovec,
}

struct Inbox {
    headers: Vec<libc::mmsghdr>,
    slots: Vec<Slot>,
    /// Never initialised here, so only the pages that the kernel has filled are resident.
    bytes: Vec<u8>,
}

impl Inbox {
    fn new() -> Self {
        let room = libc::iovec { iov_base: ptr::null_mut(), iov_len: SLOT_LEN };
        let slot = |_| Slot { from: Name::empty(), segment_len: empty_control(), room };
        let mut inbox = Self {
            headers: vec![empty_header(); BATCH_LEN],
            slots: (0..BATCH_LEN).map(slot).collect(),
            bytes: Vec::with_capacity(BATCH_LEN * SLOT_LEN),
        };
        (0..BATCH_LEN).for_each(|index| inbox.prepare(index));
        inbox
    }

    /// Points a header at its slot, and restores the lengths that the kernel overwrites.
    fn prepare(&mut self, index: usize) {
        let (header, slot) = (&mut self.headers[index].msg_hdr, self.slots.as_mut_ptr());
        // SAFETY: there are as many slots as headers, and `bytes` has room for each.
        unsafe {
            let slot = slot.add(index);
            (*slot).room.iov_base = self.bytes.as_mut_ptr().add(index * SLOT_LEN).cast();
            (*slot).segment_len.header.cmsg_level = 0;
            header.msg_name = (&raw mut (*slot).from).cast();
            header.msg_control = (&raw mut (*slot).segment_len).cast();
            header.msg_iov = &raw mut (*slot).room;
        }
        header.msg_namelen = size_of::<Name>() as _;
        header.msg_controllen = size_of::<Control<c_int>>() as _;
        header.msg_iovlen = 1;
    }

    fn receive(&mut self, socket: &Socket, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        let (socket, headers) = (socket.as_raw_fd(), self.headers.as_mut_ptr());
        // SAFETY: every header points into this inbox's vectors, which never grow.
        let count = unsafe { libc::recvmmsg(socket, headers, BATCH_LEN as _, 0, ptr::null_mut()) };
        let Ok(count) = usize::try_from(count) else {
            return io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
        };
        for index in 0..count {
            self.deliver(index, take);
            self.prepare(index);
        }
        count == BATCH_LEN
    }

    fn deliver(&mut self, index: usize, take: &mut dyn FnMut(&Endpoint, &mut [u8])) {
        let (header, slot) = (&self.headers[index], &self.slots[index]);
        // SAFETY: the kernel has just written that many bytes there, and nothing else refers to them.
        let message = unsafe {
            std::slice::from_raw_parts_mut(slot.room.iov_base.cast::<u8>(), header.msg_len as usize)
        };
        let Control { header: control, value } = &slot.segment_len;
        let is_joined = (control.cmsg_level, control.cmsg_type) == (libc::SOL_UDP, libc::UDP_GRO);
        let segment_len = if is_joined { *value as usize } else { message.len() };
        if header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0
            || !(1..=DATAGRAM_LEN_MAX).contains(&segment_len)
        {
            return;
        }
        let from = Endpoint { address: slot.from.address(), hardware: None };
        message.chunks_mut(segment_len).for_each(|datagram| take(&from, datagram));
    }
}
