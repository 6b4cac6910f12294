//! Authenticating and encrypting packets, and refusing one that has been seen before.
//!
//! ```text
//! datagram = channel: u64  number: u64  AES-128-GCM(body)  tag: 16
//! ```
//!
//! Every transmission has a new number, which is its nonce. Each direction has its own keys.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;

pub(super) const HEAD_BYTES: usize = 16;
pub(super) const TAG_BYTES: usize = 16;

/// The key changes after 2 to this power packets, which is well within what the cipher allows.
const EPOCH_SHIFT: u32 = 22;

/// Which end of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// It probes.
    Client = 0,
    /// It answers.
    Server = 1,
}

/// The keys of what one side sends.
struct Keys {
    secret: hmac::Key,
    sender: Side,
    epoch: u64,
    key: LessSafeKey,
}

fn derive(secret: &hmac::Key, sender: Side, epoch: u64) -> LessSafeKey {
    let mut label = [sender as u8; 9];
    label[1..].copy_from_slice(&epoch.to_le_bytes());
    let key = UnboundKey::new(&AES_128_GCM, &hmac::sign(secret, &label).as_ref()[..16]);
    LessSafeKey::new(key.expect("the key has the cipher's length"))
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

impl Keys {
    fn new(secret: &[u8; 32], sender: Side) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, secret);
        Self { key: derive(&secret, sender, 0), secret, sender, epoch: 0 }
    }
}

pub(super) struct Seal {
    channel: u64,
    own: Keys,
    last_sent: u64,
    other: Keys,
    /// The highest number that has been opened, and a bit for it and each of the 127 before.
    highest: u64,
    opened: u128,
}

/// The channel that a datagram claims to belong to.
#[inline]
pub fn channel_of(datagram: &[u8]) -> Option<u64> {
    datagram.first_chunk().copied().map(u64::from_le_bytes)
}

impl Seal {
    pub(super) fn new(channel: u64, secret: &[u8; 32], side: Side) -> Self {
        let other = if side == Side::Client { Side::Server } else { Side::Client };
        let (own, other) = (Keys::new(secret, side), Keys::new(secret, other));
        Self { channel, own, last_sent: 0, other, highest: 0, opened: 1 }
    }

    /// The number that the next packet will have.
    pub(super) fn next_number(&self) -> u64 {
        self.last_sent + 1
    }

    /// Makes a datagram of a body that follows [`HEAD_BYTES`] bytes of room.
    #[inline]
    pub(super) fn close(&mut self, datagram: &mut Vec<u8>) {
        self.last_sent += 1;
        let (keys, epoch) = (&mut self.own, self.last_sent >> EPOCH_SHIFT);
        if epoch != keys.epoch {
            (keys.epoch, keys.key) = (epoch, derive(&keys.secret, keys.sender, epoch));
        }
        let (head, body) = datagram.split_at_mut(HEAD_BYTES);
        head[..8].copy_from_slice(&self.channel.to_le_bytes());
        head[8..].copy_from_slice(&self.last_sent.to_le_bytes());
        // The key belongs to the channel and the nonce is the number, so the tag covers the head.
        let tag = keys.key.seal_in_place_separate_tag(nonce(self.last_sent), Aad::empty(), body);
        datagram.extend_from_slice(tag.expect("a datagram is short").as_ref());
    }

    /// A datagram's number and body, if it is genuine and new. If not, nothing changes.
    #[inline]
    pub(super) fn open<'a>(&mut self, datagram: &'a mut [u8]) -> Option<(u64, &'a [u8])> {
        let (head, body) = datagram.split_at_mut_checked(HEAD_BYTES)?;
        let number = u64::from_le_bytes(*head.last_chunk()?);
        let (keys, epoch) = (&mut self.other, number >> EPOCH_SHIFT);
        let is_seen = |age: u64| age >= 128 || self.opened >> age & 1 == 1;
        if channel_of(head) != Some(self.channel)
            || self.highest.checked_sub(number).is_some_and(is_seen)
            || epoch > keys.epoch + 1
        {
            return None;
        }
        let near =
            (epoch != keys.epoch).then(|| Box::new(derive(&keys.secret, keys.sender, epoch)));
        let key = near.as_deref().unwrap_or(&keys.key);
        let body = key.open_in_place(nonce(number), Aad::empty(), body).ok()?;
        if let Some(next) = near.filter(|_| epoch > keys.epoch) {
            (keys.epoch, keys.key) = (epoch, *next);
        }
        let ahead = number.saturating_sub(self.highest);
        self.opened = if ahead < 128 { self.opened << ahead } else { 0 };
        self.highest += ahead;
        self.opened |= 1 << (self.highest - number);
        Some((number, body))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_open_once_in_any_order_across_a_change_of_keys() {
        let [mut client, mut server] =
            [Side::Client, Side::Server].map(|it| Seal::new(1, &[7; 32], it));
        client.last_sent = (1 << EPOCH_SHIFT) - 3;
        let datagrams = [0, 1, 2, 3].map(|byte| {
            let mut datagram = vec![byte; HEAD_BYTES + 1];
            client.close(&mut datagram);
            datagram
        });
        assert!(client.open(&mut datagrams[0].clone()).is_none(), "a reflected packet");
        for byte in [1, 3, 0, 2] {
            let mut copies = [(); 2].map(|()| datagrams[byte as usize].clone());
            assert_eq!(server.open(&mut copies[0]).unwrap().1, [byte]);
            assert!(server.open(&mut copies[1]).is_none());
        }
    }
}
