//! Reading a channel's datagrams as a bystander who has overheard its secret.

use std::collections::HashSet;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use splinter_wire::Reader;
use splinter_wire::channel::Packet;

use crate::Passing;

/// One channel, in both directions.
#[derive(Debug)]
pub(crate) struct Unsealer {
    secret: hmac::Key,
    heard: HashSet<(bool, u64)>,
}

impl Unsealer {
    pub(crate) fn new(secret: &[u8; 32]) -> Self {
        Self { secret: hmac::Key::new(hmac::HMAC_SHA256, secret), heard: HashSet::new() }
    }

    /// A datagram's frames, unless it has none or they have been heard before.
    pub(crate) fn news(&mut self, datagram: Passing<'_>) -> Option<Vec<u8>> {
        let (head, mut body) = (&datagram.bytes[..16], datagram.bytes[16..].to_vec());
        let epoch = u64::from_le_bytes(*head.last_chunk()?) >> 22;
        let label = [&[u8::from(datagram.is_reply)][..], &epoch.to_le_bytes()].concat();
        let key = UnboundKey::new(&AES_128_GCM, &hmac::sign(&self.secret, &label).as_ref()[..16]);
        let nonce = Nonce::try_assume_unique_for_key(&[&head[8..], &[0; 4]].concat()).unwrap();
        let body = LessSafeKey::new(key.unwrap()).open_in_place(nonce, Aad::empty(), &mut body);
        let packet: Packet<'_> = Reader(body.expect("the seal is genuine")).field().unwrap();
        (!packet.frames.is_empty() && self.heard.insert((datagram.is_reply, packet.sequence)))
            .then(|| packet.frames.to_vec())
    }
}
