//! What a datagram holds under its seal.
//!
//! ```text
//! body = is probe: bool  sequence: int  ACK  frames: bytes  padding
//! ACK = next: int  beyond, low and high: int int  echo: int  delay in ns: int  is full: bool
//! ```

use crate::{Malformed, Put, Reader, Take};

/// The most that a body takes beside its frames.
pub(super) const FIELDS_BYTES_MAX: usize = 1 + 5 * 10 + 5 + 1 + 2;

/// How far beyond the oldest missing packet a sender may go: what one ACK can describe.
pub(super) const ACK_RANGE: usize = 128;

/// How long an ACK may be delayed, so that it can be sent with data.
pub(super) const ACK_DELAY_NS: u64 = 1_000_000;

/// What the sender of a packet has received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ack {
    /// It has every sequence number below this one,
    pub next: u64,
    /// and `next + n` if bit n of this is set.
    pub beyond: u128,
    /// The highest transmission whose frames it has taken, now or earlier.
    pub echo: u64,
    /// How long ago that arrived.
    pub delay_ns: u32,
    /// It has just had no room for a packet, which was therefore not lost on the way.
    pub is_full: bool,
}

impl Ack {
    #[inline]
    pub(super) fn covers(&self, sequence: u64) -> bool {
        sequence.checked_sub(self.next).is_none_or(|bit| bit < 128 && self.beyond >> bit & 1 == 1)
    }
}

/// The body of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// It asks for a packet of full size in return.
    pub is_probe: bool,
    /// The number of its frames, which a retransmission keeps. With none, that of the next.
    pub sequence: u64,
    /// What its sender has received.
    pub ack: Ack,
    /// Whole frames.
    pub frames: &'a [u8],
}

impl Put for Packet<'_> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let Ack { next, beyond, echo, delay_ns, is_full } = self.ack;
        self.is_probe.put(out);
        for number in [self.sequence, next, beyond as u64, (beyond >> 64) as u64, echo] {
            number.put(out);
        }
        delay_ns.put(out);
        is_full.put(out);
        self.frames.put(out);
    }
}

impl<'a> Take<'a> for Packet<'a> {
    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (is_probe, sequence, next) = (reader.field()?, reader.field()?, reader.field()?);
        let beyond = u128::from(reader.field::<u64>()?) | u128::from(reader.field::<u64>()?) << 64;
        let ack = Ack {
            next,
            beyond,
            echo: reader.field()?,
            delay_ns: reader.field()?,
            is_full: reader.field()?,
        };
        let frames = reader.field()?;
        let is_sound = sequence < 1 << 62 && crate::frame::is_whole(frames);
        is_sound.then_some(Self { is_probe, sequence, ack, frames }).ok_or(Malformed)
    }
}
