//! Packing messages into packets, and sending each until an ACK covers it.

use std::collections::VecDeque;

use super::packet::{ACK_RANGE, Ack};
use super::window::{RoundTrip, Window};
use crate::frame::FRAME_HEADER;
use crate::{Outbox, SessionId};

/// A packet is lost once a transmission this many later has arrived.
const REORDERING_MAX: u64 = 3;

const SPARE_MAX: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum PacketState {
    Unsent,
    InFlight { number: u64, sent_ns: u64 },
    Lost,
    Received,
}

pub(super) struct Sender {
    /// From the oldest that no ACK covers: those that have been sent, and then the others.
    packets: VecDeque<(Outbox, PacketState)>,
    first_sequence: u64,
    sent: usize,
    in_flight: usize,
    lost: usize,
    frames_bytes_max: usize,
    /// The size of those that have not been sent.
    pub(super) unsent_bytes: usize,
    spare: Vec<Outbox>,
    window: Window,
    round_trip: RoundTrip,
    /// The highest transmission that is known to have arrived.
    echo: u64,
    /// When an overtaken packet counts as lost, and when the wait for any ACK ends.
    overtaken_ns: Option<u64>,
    timeout_ns: Option<u64>,
    /// The timeouts since an ACK last covered a new packet.
    timeouts: u32,
    pub(super) retransmissions: Retransmissions,
    /// The transmission that first timed out, and when it left. Its ACK may only be late.
    first_timeout: Option<(u64, u64)>,
    /// One packet may leave whatever the window.
    is_overdue: bool,
}

/// The retransmissions of the oldest unacknowledged packet.
#[derive(Clone, Copy, Default)]
pub(super) struct Retransmissions {
    began_ns: u64,
    pub(super) time_ns: u64,
    /// How many there were: in all, since the last packet from the other end, and directly after a
    /// packet from the other end.
    pub(super) tries: u32,
    pub(super) tries_in_silence: u32,
    pub(super) tries_when_heard: u32,
}

impl Retransmissions {
    fn record(&mut self, now_ns: u64) {
        if self.tries == 0 {
            self.began_ns = now_ns;
        }
        self.time_ns = now_ns.saturating_sub(self.began_ns);
        self.tries_when_heard += u32::from(self.tries_in_silence == 0);
        self.tries = self.tries.saturating_add(1);
        self.tries_in_silence = self.tries_in_silence.saturating_add(1);
    }
}

/// A packet that is to leave now.
pub(super) struct Outgoing<'a> {
    pub(super) sequence: u64,
    pub(super) frames: &'a [u8],
    pub(super) is_retransmission: bool,
    /// Another is queued behind it.
    pub(super) is_followed: bool,
}

impl Sender {
    pub(super) fn new(first_sequence: u64, frames_bytes_max: usize) -> Self {
        Self {
            packets: VecDeque::new(),
            first_sequence,
            sent: 0,
            in_flight: 0,
            lost: 0,
            frames_bytes_max,
            unsent_bytes: 0,
            spare: Vec::new(),
            window: Window::new(),
            round_trip: RoundTrip::default(),
            echo: 0,
            overtaken_ns: None,
            timeout_ns: None,
            timeouts: 0,
            retransmissions: Retransmissions::default(),
            first_timeout: None,
            is_overdue: false,
        }
    }

    pub(super) fn next_sequence(&self) -> u64 {
        self.first_sequence + self.sent as u64
    }

    pub(super) fn window(&self) -> usize {
        self.window.packets
    }

    #[inline]
    pub(super) fn wake_ns(&self) -> Option<u64> {
        self.overtaken_ns.or(self.timeout_ns)
    }

    /// Sends nothing again until the other end is next heard.
    pub(super) fn pause(&mut self) {
        self.timeout_ns = None;
    }

    /// The frames that no ACK has covered.
    pub(super) fn into_unreceived(self) -> impl Iterator<Item = Outbox> {
        self.packets
            .into_iter()
            .filter(|(_, state)| *state != PacketState::Received)
            .map(|(frames, _)| frames)
    }

    /// Queues a message with its header, unless no packet can hold it.
    #[inline]
    pub(super) fn pack(&mut self, session: SessionId, message: &[u8]) -> bool {
        let Some(used_max) = self.frames_bytes_max.checked_sub(FRAME_HEADER + message.len()) else {
            return false;
        };
        let has_room = |(frames, state): &(Outbox, _)| {
            *state == PacketState::Unsent && frames.pending().len() <= used_max
        };
        if !self.packets.back().is_some_and(has_room) {
            self.packets.push_back((self.spare.pop().unwrap_or_default(), PacketState::Unsent));
        }
        let (frames, _) = self.packets.back_mut().expect("there is one with room");
        self.unsent_bytes -= frames.pending().len();
        frames.push_encoded(session, message);
        self.unsent_bytes += frames.pending().len();
        true
    }

    /// Takes an ACK, and tells whether it can be one for this sender's packets.
    #[inline]
    pub(super) fn handle(&mut self, now_ns: u64, ack: &Ack, next_number: u64) -> bool {
        self.retransmissions.tries_in_silence = 0;
        if self.sent > 0 {
            self.timeout_ns.get_or_insert_with(|| now_ns + self.round_trip.timeout_ns(0));
        }
        let Some(covered) = ack.next.checked_sub(self.first_sequence) else { return false };
        if covered > self.sent as u64 {
            return false;
        }
        // Without this, a round trip that is longer than the timeout would never be measured.
        if let Some((_, sent_ns)) = self.first_timeout.take_if(|(number, _)| *number == ack.echo) {
            let time_ns = now_ns.saturating_sub(sent_ns);
            self.round_trip.record(time_ns.saturating_sub(ack.delay_ns.into()));
        }
        if covered > 0 || ack.is_full {
            self.retransmissions = Retransmissions::default();
        }
        let (in_flight, is_plain) = (self.in_flight, ack.beyond == 0);
        let looked_at = if is_plain { covered as usize } else { self.sent };
        let mut acks_new_packet = false;
        for ((_, state), sequence) in self.packets.range_mut(..looked_at).zip(self.first_sequence..)
        {
            if *state == PacketState::Received || !ack.covers(sequence) {
                continue;
            }
            acks_new_packet = true;
            let PacketState::InFlight { number, sent_ns } =
                std::mem::replace(state, PacketState::Received)
            else {
                self.lost -= 1;
                continue;
            };
            self.in_flight -= 1;
            // A window that is not being used has shown nothing about the network.
            if 2 * in_flight >= self.window.packets {
                self.window.grow();
            }
            if number == ack.echo {
                let time_ns = now_ns.saturating_sub(sent_ns);
                self.round_trip.record(time_ns.saturating_sub(ack.delay_ns.into()));
            }
        }
        while let Some((mut frames, _)) =
            self.packets.pop_front_if(|(_, it)| *it == PacketState::Received)
        {
            (self.first_sequence, self.sent) = (self.first_sequence + 1, self.sent - 1);
            if self.spare.len() < SPARE_MAX {
                frames.sent(frames.pending().len());
                self.spare.push(frames);
            }
        }
        if acks_new_packet {
            self.timeouts = 0;
            self.timeout_ns = (self.sent > 0).then(|| now_ns + self.round_trip.timeout_ns(0));
        }
        if ack.echo > self.echo {
            self.echo = ack.echo.min(next_number);
            self.find_losses(now_ns, next_number);
        }
        true
    }

    /// Gives up on the packets that later ones have overtaken by enough.
    #[inline]
    fn find_losses(&mut self, now_ns: u64, next_number: u64) {
        self.overtaken_ns = None;
        for (_, state) in self.packets.range_mut(..self.sent) {
            let PacketState::InFlight { number, sent_ns } = *state else { continue };
            if number >= self.echo {
                continue;
            }
            let lost_ns = sent_ns + self.round_trip.overtaken_ns();
            if number + REORDERING_MAX <= self.echo || lost_ns <= now_ns {
                (*state, self.in_flight, self.lost) =
                    (PacketState::Lost, self.in_flight - 1, self.lost + 1);
                self.window.shrink(number, next_number);
            } else {
                self.overtaken_ns = Some(self.overtaken_ns.map_or(lost_ns, |it| it.min(lost_ns)));
            }
        }
    }

    /// Sends the oldest packet again. One timeout may be only a pause of the other end, so the
    /// window shrinks only at the second.
    #[cold]
    fn time_out(&mut self, next_number: u64) {
        self.timeouts = self.timeouts.saturating_add(1);
        (self.is_overdue, self.timeout_ns) = (true, None);
        let (_, state) = &mut self.packets[0];
        if let PacketState::InFlight { number, sent_ns } =
            std::mem::replace(state, PacketState::Lost)
        {
            (self.in_flight, self.lost) = (self.in_flight - 1, self.lost + 1);
            if self.timeouts > 1 {
                self.window.shrink(number, next_number);
                self.window.collapse();
            } else {
                self.first_timeout = Some((number, sent_ns));
            }
        }
    }

    /// The next packet, if one may leave. It is to be transmission `number`.
    #[inline]
    pub(super) fn poll(&mut self, now_ns: u64, number: u64) -> Option<Outgoing<'_>> {
        if self.overtaken_ns.is_some_and(|overtaken_ns| overtaken_ns <= now_ns) {
            self.find_losses(now_ns, number);
        }
        if self.timeout_ns.is_some_and(|timeout_ns| timeout_ns <= now_ns) {
            self.time_out(number);
        }
        if self.in_flight >= self.window.packets && !self.is_overdue {
            return None;
        }
        let (is_retransmission, queued) = (self.lost > 0, self.packets.len());
        let place = match is_retransmission {
            true => self.packets.iter().position(|(_, state)| *state == PacketState::Lost)?,
            false => Some(self.sent).filter(|&sent| sent < queued.min(ACK_RANGE))?,
        };
        let (frames, state) = &mut self.packets[place];
        (*state, self.is_overdue) = (PacketState::InFlight { number, sent_ns: now_ns }, false);
        self.in_flight += 1;
        if is_retransmission {
            self.lost -= 1;
            if place == 0 {
                self.retransmissions.record(now_ns);
            }
        } else {
            (self.sent, self.unsent_bytes) =
                (self.sent + 1, self.unsent_bytes - frames.pending().len());
        }
        self.timeout_ns.get_or_insert_with(|| now_ns + self.round_trip.timeout_ns(self.timeouts));
        let (sequence, is_followed) = (self.first_sequence + place as u64, self.sent < queued);
        Some(Outgoing { sequence, frames: frames.pending(), is_retransmission, is_followed })
    }
}
