//! Reads datagrams with the secrets that it has overheard, to tell which carry frames again.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use splinter_wire::Reader;
use splinter_wire::channel::{Packet, Side, channel_of};
use splinter_wire::reply::ChannelOffer;

/// One direction of a channel. No run is long enough for a second key.
struct Direction {
    key: LessSafeKey,
    highest_sequence: Option<u64>,
}

/// Clones share what it knows.
#[derive(Clone, Default)]
pub(crate) struct Eavesdropper(Arc<Mutex<BTreeMap<u64, [Direction; 2]>>>);

impl Eavesdropper {
    pub(crate) fn overhear(&self, offer: &ChannelOffer<'_>) {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &offer.secret);
        let direction = |sender: Side| {
            let digest = hmac::sign(&secret, &[sender as u8, 0, 0, 0, 0, 0, 0, 0, 0]);
            let key =
                UnboundKey::new(&AES_128_GCM, &digest.as_ref()[..16]).expect("it has 16 bytes");
            Direction { key: LessSafeKey::new(key), highest_sequence: None }
        };
        self.0.lock().insert(offer.id, [Side::Client, Side::Server].map(direction));
    }

    pub(crate) fn is_resent(&self, sender: Side, datagram: &[u8]) -> bool {
        let channels = &mut *self.0.lock();
        let channel =
            channel_of(datagram).and_then(|id| channels.get_mut(&id)).expect("it was offered");
        let Direction { key, highest_sequence } = &mut channel[sender as usize];
        let (mut nonce, mut sealed) = ([0; 12], datagram[16..].to_vec());
        nonce[..8].copy_from_slice(&datagram[8..16]);
        let body =
            key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed);
        let packet: Packet<'_> =
            Reader(body.expect("datagrams are genuine")).field().expect("packets are well formed");
        if packet.frames.is_empty() {
            return false;
        }
        let is_resent = Some(packet.sequence) <= *highest_sequence;
        *highest_sequence = Some(packet.sequence).max(*highest_sequence);
        is_resent
    }
}
