//! The two ends of a channel, the paths between them, and a peer that seals whatever it likes.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use splinter_wire::channel::{Channel, Packet, Parameters, Side, datagram_bytes};
use splinter_wire::{CallId, Inbox, Outbox, Put, Reader, Route, SessionId};

pub(super) const MILLISECOND: u64 = 1_000_000;
pub(super) const SECOND: u64 = 1_000 * MILLISECOND;

pub(super) const CLIENT: usize = Side::Client as usize;
pub(super) const SERVER: usize = Side::Server as usize;

pub(super) const TERMS: Parameters =
    Parameters { id: 0x0102_0304_0506_0708, secret: [7; 32], datagram_bytes: datagram_bytes(1500) };
pub(super) const RANDOM: u32 = 0x9e37_79b9;

/// A body of this size has a packet of [`TERMS`] to itself.
pub(super) const LONE_BYTES: usize = 1000;

/// The one kind of message that these tests keep off the channel.
pub(super) const ORDERED_KIND: u8 = 1;

/// What happens to the datagrams of one end.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) latency_ns: u64,
    pub(super) jitter_ns: u64,
    pub(super) loss: f64,
    pub(super) doubling: f64,
    pub(super) bytes_max: usize,
    /// So many more are lost, whatever the chance.
    pub(super) doomed: usize,
}

pub(super) struct End {
    pub(super) channel: Channel,
    pub(super) outbox: Outbox,
    pub(super) path: Path,
    pub(super) is_reading: bool,
    /// The calls of the messages that it has read.
    pub(super) read: Vec<u64>,
    /// Its datagrams, each with its time.
    pub(super) sent: Vec<(u64, Vec<u8>)>,
    pub(super) last_call: u64,
}

fn route(call: u64) -> Route {
    Route { session: SessionId((call / 50) as u32), call: CallId(call), step: call as u16 }
}

impl End {
    pub(super) fn push(&mut self, messages: usize, body_bytes: usize) {
        (0..messages).for_each(|_| self.push_kind(5, body_bytes));
    }

    pub(super) fn push_kind(&mut self, kind: u8, body_bytes: usize) {
        self.last_call += 1;
        let byte = self.last_call as u8;
        let write = |out: &mut Vec<u8>| out.resize(out.len() + body_bytes, byte);
        self.outbox.push_with(route(self.last_call), kind, write);
    }

    /// Reads what has arrived, checks that it is intact, and returns its size.
    pub(super) fn read_arrivals(&mut self) -> usize {
        let mut inbox = Inbox::new(1 << 20);
        let (len, mut position) = (self.channel.deliver(&mut inbox), inbox.position());
        while let Some(envelope) = inbox.next(&mut position).unwrap() {
            let call = envelope.route.call.0;
            assert_eq!(envelope.route, route(call));
            assert!(envelope.body.iter().all(|&byte| byte == call as u8));
            self.read.push(call);
        }
        len
    }

    pub(super) fn transmit(&mut self, now_ns: u64) -> Vec<Vec<u8>> {
        self.channel.take(&mut self.outbox, |_, kind| kind != ORDERED_KIND);
        std::iter::from_fn(|| self.channel.poll_transmit(now_ns).map(<[u8]>::to_vec)).collect()
    }

    /// The times between its datagrams, from the one at `first` on.
    pub(super) fn waits_ns(&self, first: usize) -> Vec<u64> {
        self.sent[first..].windows(2).map(|two| two[1].0 - two[0].0).collect()
    }
}

pub(super) struct Pair {
    pub(super) ends: [End; 2],
    pub(super) now_ns: u64,
    pub(super) random: SmallRng,
    /// By time of arrival, sender, place among its datagrams, and copy.
    flying: BTreeMap<(u64, usize, usize, u8), Vec<u8>>,
}

impl Pair {
    /// Ends that have sent nothing, and lose nothing.
    pub(super) fn new(parameters: &Parameters, round_trip_ns: u64) -> Self {
        let path = Path {
            latency_ns: round_trip_ns / 2,
            jitter_ns: 0,
            loss: 0.0,
            doubling: 0.0,
            bytes_max: usize::MAX,
            doomed: 0,
        };
        let ends =
            [Channel::client(parameters), Channel::server(parameters, RANDOM)].map(|channel| {
                let (outbox, read, sent) = Default::default();
                End { channel, outbox, path, is_reading: true, read, sent, last_call: 0 }
            });
        Self { ends, now_ns: 0, random: SmallRng::seed_from_u64(0), flying: BTreeMap::new() }
    }

    /// A channel that has carried one message each way, and is at rest.
    pub(super) fn open(parameters: &Parameters, round_trip_ns: u64) -> Self {
        let mut pair = Self::new(parameters, round_trip_ns);
        pair.ends.iter_mut().for_each(|end| end.push(1, 0));
        pair.settle();
        pair.assert_each_arrived_once();
        pair
    }

    /// Lets both ends act, and returns when either next has cause to.
    fn act(&mut self) -> Option<u64> {
        let now_ns = self.now_ns;
        while let Some(next) = self.flying.first_entry().filter(|it| it.key().0 <= now_ns) {
            let ((_, from, ..), mut datagram) = next.remove_entry();
            self.ends[1 - from].channel.handle_datagram(now_ns, &mut datagram);
        }
        for (from, end) in self.ends.iter_mut().enumerate() {
            if end.is_reading {
                end.read_arrivals();
            }
            for datagram in end.transmit(now_ns) {
                let path = end.path;
                end.path.doomed = path.doomed.saturating_sub(1);
                for copy in 0..=u8::from(self.random.random_bool(path.doubling)) {
                    let delay_ns = path.latency_ns + self.random.random_range(0..=path.jitter_ns);
                    let may_pass = path.doomed == 0 && datagram.len() <= path.bytes_max;
                    if may_pass && !self.random.random_bool(path.loss) {
                        let key = (now_ns + delay_ns, from, end.sent.len(), copy);
                        self.flying.insert(key, datagram.clone());
                    }
                }
                end.sent.push((now_ns, datagram));
            }
            assert!(end.channel.wake_ns().is_none_or(|it| it > now_ns), "its driver would spin");
        }
        let wakes = self.ends.iter().filter_map(|end| end.channel.wake_ns());
        wakes.chain(self.flying.keys().next().map(|key| key.0)).min()
    }

    /// Runs until `is_done`, for at most `time_ns`, and tells whether it is.
    pub(super) fn run_until(&mut self, time_ns: u64, is_done: impl Fn(&Self) -> bool) -> bool {
        let end_ns = self.now_ns + time_ns;
        loop {
            let next_ns = self.act();
            if is_done(self) || self.now_ns == end_ns {
                return is_done(self);
            }
            self.now_ns = next_ns.unwrap_or(end_ns).min(end_ns);
        }
    }

    pub(super) fn run_for(&mut self, time_ns: u64) {
        self.run_until(time_ns, |_| false);
    }

    /// Runs until nothing is on its way and no time is set.
    #[track_caller]
    pub(super) fn settle(&mut self) {
        let is_at_rest = |pair: &Self| {
            pair.flying.is_empty() && pair.ends.iter().all(|end| end.channel.wake_ns().is_none())
        };
        assert!(self.run_until(600 * SECOND, is_at_rest), "the channel never came to rest");
    }

    #[track_caller]
    pub(super) fn assert_each_arrived_once(&self) {
        for from in [CLIENT, SERVER] {
            let mut read = self.ends[1 - from].read.clone();
            read.sort_unstable();
            assert_eq!(read, Vec::from_iter(1..=self.ends[from].last_call), "from end {from}");
            assert_eq!(self.ends[from].channel.unsent_bytes(), 0);
        }
    }
}

/// The key and nonce of a transmission under [`TERMS`], made as `docs/wire.md` says.
fn cipher(from: usize, number: u64) -> (LessSafeKey, Nonce) {
    let label = [&[from as u8], &(number >> 22).to_le_bytes()[..]].concat();
    let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &TERMS.secret), &label);
    let nonce = Nonce::try_assume_unique_for_key(&u128::from(number).to_le_bytes()[..12]);
    (LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key.as_ref()[..16]).unwrap()), nonce.unwrap())
}

/// A genuine datagram, padded to `len` if it is shorter.
pub(super) fn seal(from: usize, number: u64, packet: &Packet<'_>, len: usize) -> Vec<u8> {
    let ((key, nonce), mut body) = (cipher(from, number), Vec::new());
    packet.put(&mut body);
    body.resize(body.len().max(len.saturating_sub(32)), 0);
    key.seal_in_place_append_tag(nonce, Aad::empty(), &mut body).unwrap();
    [&TERMS.id.to_le_bytes()[..], &number.to_le_bytes(), &body].concat()
}

pub(super) fn unseal(from: usize, datagram: &mut [u8]) -> Packet<'_> {
    let (key, nonce) = cipher(from, u64::from_le_bytes(datagram[8..16].try_into().unwrap()));
    Reader(key.open_in_place(nonce, Aad::empty(), &mut datagram[16..]).unwrap()).field().unwrap()
}
