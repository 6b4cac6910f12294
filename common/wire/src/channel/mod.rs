//! The datagram channel: a second way for a connection's short messages, as a state machine.
//!
//! ```text
//! outbox ─short messages─▶ sender ─▶ seal ─▶ datagrams ─▶ seal ─▶ receiver ─▶ inbox
//!    └────────── long ones, and all until the channel is open ───── TCP ───────────┘
//! ```
//!
//! Each message that is given to a channel arrives once, in any order, or else the channel dies. The
//! connection is then given up, and its sessions send again on the next one, as after any loss.
//!
//! A client opens its channel with a probe of full size, which the server answers with one that
//! carries a random first sequence number. The server sends frames only once an ACK has shown
//! that number, so it cannot be made to flood an address that did not ask.

mod packet;
mod receiver;
mod seal;
mod sender;
mod window;

use std::ops::RangeInclusive;

pub use self::packet::{Ack, Packet};
use self::receiver::Receiver;
use self::seal::Seal;
pub use self::seal::{Side, channel_of};
use self::sender::{Retransmissions, Sender};
use crate::{Inbox, Outbox, Put, Reader, Route};

/// The sizes of IP packet that a channel can be set to.
pub const MTUS: RangeInclusive<usize> = 576..=9000;

/// The wait after a first probe. It doubles with each further one.
const PROBE_MIN_NS: u64 = 5_000_000;
const PROBE_MAX_NS: u64 = 30_000_000_000;

/// A channel is dead once one packet has been sent again this often, over at least this long.
const TRIES_MAX: u32 = 8;
const DEAD_AFTER_NS: u64 = 2_000_000_000;

/// A server stops retransmitting after this many tries without hearing from its client.
const SILENT_TRIES_MAX: u32 = 12;

/// A channel never opens after this many wrong guesses at the server's first sequence number.
const GUESSES_MAX: u32 = 4;

/// The buffer of arrivals keeps this much after a burst.
const KEPT_BYTES_MAX: usize = 64 << 10;

/// A packet within this much of full size is padded if another follows, since the kernel can send
/// a run of equal ones in one go.
const PADDING_BYTES_MAX: usize = 320;

/// The cipher takes half as long again for a short body that ends within one of its blocks.
const BLOCK_BYTES: usize = 16;

/// What the two ends have agreed over their connection.
#[derive(Clone, Copy)]
pub struct Parameters {
    /// What every datagram begins with.
    pub id: u64,
    /// What the keys are made from.
    pub secret: [u8; 32],
    /// The longest datagram, which fits the least of [`MTUS`] at least.
    pub datagram_bytes: usize,
}

/// The longest datagram in an IP packet of `mtu` bytes, with either version's headers.
pub const fn datagram_bytes(mtu: usize) -> usize {
    mtu - 48
}

/// What a channel has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The datagrams that it has sent.
    pub sent: u64,
    /// Those of them that carried frames again.
    pub resent: u64,
}

/// One end of a channel.
pub struct Channel {
    side: Side,
    datagram_bytes: usize,
    seal: Seal,
    sender: Sender,
    receiver: Receiver,
    is_open: bool,
    /// When to send a probe or the answer to one, and how many have been sent.
    probe_ns: Option<u64>,
    probes: u32,
    guesses: u32,
    datagram: Vec<u8>,
    counts: Counts,
}

impl Channel {
    /// The client's end.
    pub fn client(parameters: &Parameters) -> Self {
        Self { probe_ns: Some(0), ..Self::new(parameters, Side::Client, 0) }
    }

    /// The server's end. Its client must not be able to guess `random`.
    pub fn server(parameters: &Parameters, random: u32) -> Self {
        Self::new(parameters, Side::Server, u64::from(random) + 1)
    }

    fn new(parameters: &Parameters, side: Side, first_sequence: u64) -> Self {
        let around = seal::HEAD_BYTES + packet::FIELDS_BYTES_MAX + seal::TAG_BYTES;
        Self {
            side,
            datagram_bytes: parameters.datagram_bytes,
            seal: Seal::new(parameters.id, &parameters.secret, side),
            sender: Sender::new(first_sequence, parameters.datagram_bytes - around),
            receiver: Receiver::default(),
            is_open: false,
            probe_ns: None,
            probes: 0,
            guesses: 0,
            datagram: Vec::new(),
            counts: Counts::default(),
        }
    }

    /// Whether datagrams have been seen to pass both ways.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether a packet has long failed to get through, though the other end had room for it.
    ///
    /// Time alone is not enough, since the thread that drives the channel may not have run. A
    /// server counts a try only if it has heard from the client since the last one, because a
    /// client that is not being polled sends no ACKs.
    #[inline]
    pub fn is_dead(&self) -> bool {
        let Retransmissions { time_ns, tries, tries_when_heard, .. } = self.sender.retransmissions;
        let tries = if self.side == Side::Client { tries } else { tries_when_heard };
        tries >= TRIES_MAX && time_ns >= DEAD_AFTER_NS
    }

    /// Puts a client's first probe off until then.
    pub fn probe_at(&mut self, time_ns: u64) {
        self.probe_ns = Some(time_ns);
    }

    /// Has a datagram sent even if there is nothing to say, which makes a server resume its
    /// retransmissions.
    pub fn send_probe(&mut self) {
        self.receiver.due_ns = Some(0);
    }

    /// How many probes a client has sent.
    pub fn probes(&self) -> u32 {
        self.probes
    }

    /// Ends the channel, and adds to an outbox whatever may not have arrived. Some of it may have.
    pub fn fold_into(self, outbox: &mut Outbox) {
        self.sender.into_unreceived().for_each(|frames| outbox.append(frames));
    }

    /// Moves the messages that fit a packet, and that `may_take` allows, out of an outbox.
    #[inline]
    pub fn take(&mut self, outbox: &mut Outbox, may_take: impl Fn(Route, u8) -> bool) {
        if self.is_open {
            outbox.divert(|route, kind, message| {
                may_take(route, kind) && self.sender.pack(route.session, message)
            });
        }
    }

    /// Takes a datagram, and tells whether it was genuine and new. If not, nothing has changed.
    #[inline]
    pub fn handle_datagram(&mut self, now_ns: u64, datagram: &mut [u8]) -> bool {
        let is_full_size = datagram.len() == self.datagram_bytes;
        let Some((number, body)) = self.seal.open(datagram) else { return false };
        let Ok(packet) = Reader(body).field::<Packet<'_>>() else { return false };
        let is_ours = self.sender.handle(now_ns, &packet.ack, self.seal.next_number());
        match self.side {
            Side::Client if !self.is_open => {
                self.receiver.start_at(packet.sequence);
                (self.is_open, self.probe_ns) = (true, None);
            }
            Side::Client => {}
            Side::Server if self.is_open || (is_ours && self.guesses < GUESSES_MAX) => {
                (self.is_open, self.probe_ns) = (true, None)
            }
            Side::Server => {
                self.guesses = self.guesses.saturating_add((packet.ack.next != 0).into());
                self.probe_ns = (packet.is_probe && is_full_size).then_some(0);
                return true;
            }
        }
        if !packet.frames.is_empty() {
            self.receiver.handle(now_ns, number, packet.sequence, packet.frames);
        }
        true
    }

    /// Whether frames have arrived that [`Channel::deliver`] would give.
    #[inline]
    pub fn has_arrivals(&self) -> bool {
        !self.receiver.arrived.is_empty()
    }

    /// Moves the frames that have arrived into an inbox that has nothing unread. Returns their size.
    #[inline]
    pub fn deliver(&mut self, inbox: &mut Inbox) -> usize {
        let len = self.receiver.arrived.len();
        inbox.refill(&self.receiver.arrived);
        self.receiver.arrived.clear();
        self.receiver.arrived.shrink_to(KEPT_BYTES_MAX);
        len
    }

    /// The size of the frames that wait for the window.
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.sender.unsent_bytes
    }

    /// How many packets may be on their way.
    pub fn window(&self) -> usize {
        self.sender.window()
    }

    /// Takes what it has done since this was last called.
    #[inline]
    pub fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }

    /// When [`Channel::poll_transmit`] will have something, unless a datagram or a message comes first.
    #[inline]
    pub fn wake_ns(&self) -> Option<u64> {
        [self.sender.wake_ns(), self.receiver.due_ns, self.probe_ns].into_iter().flatten().min()
    }

    /// The next datagram to send. Call it until it gives none.
    #[inline]
    pub fn poll_transmit(&mut self, now_ns: u64) -> Option<&[u8]> {
        let is_probe = self.probe_ns.take_if(|probe_ns| *probe_ns <= now_ns).is_some();
        if is_probe && self.side == Side::Client {
            self.probe_ns = Some(now_ns + (PROBE_MIN_NS << self.probes.min(16)).min(PROBE_MAX_NS));
            self.probes += 1;
        }
        let next_sequence = self.sender.next_sequence();
        let outgoing = self.sender.poll(now_ns, self.seal.next_number());
        if outgoing.is_none() && !is_probe && self.receiver.due_ns.is_none_or(|it| now_ns < it) {
            return None;
        }
        let (sequence, frames) =
            outgoing.as_ref().map_or((next_sequence, &[][..]), |it| (it.sequence, it.frames));
        self.datagram.resize(seal::HEAD_BYTES, 0);
        Packet { is_probe, sequence, ack: self.receiver.ack(now_ns), frames }
            .put(&mut self.datagram);
        let (full, (is_followed, is_retransmission)) = (
            self.datagram_bytes - seal::TAG_BYTES,
            outgoing.map_or((false, false), |it| (it.is_followed, it.is_retransmission)),
        );
        let len = self.datagram.len();
        let is_full = is_probe || (is_followed && full - len <= PADDING_BYTES_MAX);
        let padded = if is_full { full } else { len.next_multiple_of(BLOCK_BYTES).min(full) };
        self.datagram.resize(padded, 0);
        self.seal.close(&mut self.datagram);
        if self.side == Side::Server
            && self.sender.retransmissions.tries_in_silence >= SILENT_TRIES_MAX
        {
            self.sender.pause();
        }
        (self.counts.sent, self.counts.resent) =
            (self.counts.sent + 1, self.counts.resent + u64::from(is_retransmission));
        Some(&self.datagram)
    }
}

impl std::fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Channel");
        fields.field("side", &self.side).field("is_open", &self.is_open).finish_non_exhaustive()
    }
}
