//! Reading datagrams as a bystander who has overheard their channel's secret.

use std::collections::{BTreeMap, BTreeSet};

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use splinter_wire::Reader;
use splinter_wire::channel::{Packet, Side, channel_of};
use splinter_wire::reply::ChannelOffer;

/// The channels whose offers it has overheard.
#[derive(Debug, Default)]
pub struct Eavesdropper(BTreeMap<u64, Channel>);

#[derive(Debug)]
struct Channel {
    secret: hmac::Key,
    /// The sender and the sequence number of each packet that has carried frames.
    heard: BTreeSet<(u8, u64)>,
}

/// What a datagram carries.
#[derive(Debug, PartialEq, Eq)]
pub enum Heard {
    /// No frames.
    Nothing,
    /// Frames that have passed before.
    Again,
    /// These frames, for the first time.
    New(Vec<u8>),
}

impl Eavesdropper {
    /// Learns a channel's secret.
    pub fn overhear(&mut self, offer: &ChannelOffer<'_>) {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &offer.secret);
        self.0.insert(offer.id, Channel { secret, heard: BTreeSet::new() });
    }

    /// Reads a datagram, if it knows the channel. The datagram must be genuine.
    pub fn hear(&mut self, sender: Side, datagram: &[u8]) -> Option<Heard> {
        let Channel { secret, heard } = self.0.get_mut(&channel_of(datagram)?)?;
        let (counter, mut body) = (&datagram[8..16], datagram[16..].to_vec());
        let epoch = u64::from_le_bytes(*counter.first_chunk()?) >> 22;
        let label = [&[sender as u8][..], &epoch.to_le_bytes()].concat();
        let key = UnboundKey::new(&AES_128_GCM, &hmac::sign(secret, &label).as_ref()[..16]);
        let nonce = Nonce::try_assume_unique_for_key(&[counter, &[0; 4]].concat()).unwrap();
        let body = LessSafeKey::new(key.unwrap()).open_in_place(nonce, Aad::empty(), &mut body);
        let packet: Packet<'_> = Reader(body.expect("the seal is genuine")).field().unwrap();
        Some(if packet.frames.is_empty() {
            Heard::Nothing
        } else if heard.insert((sender as u8, packet.sequence)) {
            Heard::New(packet.frames.to_vec())
        } else {
            Heard::Again
        })
    }
}
