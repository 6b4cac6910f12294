//! No datagram harms a channel: one that is not genuine is refused, and a genuine one may say anything.
//!
//! The first byte chooses the end. Each piece of the rest is two bytes, for the time that passes and
//! the messages to send, and a body. That is tried as a packet, as a datagram, and under a true seal.

#![no_main]

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use splinter_fuzz::pieces;
use splinter_wire::channel::{Channel, Packet, Parameters, Side, datagram_bytes};
use splinter_wire::{Inbox, Outbox, Put, Reader, Route};

const TERMS: Parameters =
    Parameters { id: 1, secret: [7; 32], datagram_bytes: datagram_bytes(576) };

fn seal(sender: Side, number: u64, body: &[u8]) -> Vec<u8> {
    let secret = hmac::Key::new(hmac::HMAC_SHA256, &TERMS.secret);
    let digest = hmac::sign(&secret, &[sender as u8, 0, 0, 0, 0, 0, 0, 0, 0]);
    let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &digest.as_ref()[..16]).unwrap());
    let nonce = Nonce::try_assume_unique_for_key(&u128::from(number).to_le_bytes()[..12]).unwrap();
    let mut sealed = body.to_vec();
    key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).unwrap();
    [&TERMS.id.to_le_bytes()[..], &number.to_le_bytes(), &sealed].concat()
}

/// Tells whether a body is a packet. If so, it must survive being written and read again.
fn is_packet(body: &[u8]) -> bool {
    let Ok(packet) = Reader(body).field::<Packet<'_>>() else { return false };
    let mut again = Vec::new();
    packet.put(&mut again);
    assert_eq!(Reader(&again).field(), Ok(packet));
    true
}

/// What a channel delivers is whole frames.
fn read(channel: &mut Channel) {
    let mut inbox = Inbox::new(1 << 16);
    channel.deliver(&mut inbox);
    let mut position = inbox.position();
    while inbox.next(&mut position).unwrap().is_some() {}
    inbox.consume(position);
    assert_eq!(inbox.unread(), 0);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [end, rest @ ..] = input else { return };
    let (mut channel, peer) = match end % 2 {
        0 => (Channel::client(&TERMS), Side::Server),
        _ => (Channel::server(&TERMS, 0), Side::Client),
    };
    let (mut outbox, mut now_ns) = (Outbox::default(), 0);
    for (piece, number) in pieces(rest).into_iter().zip(1..) {
        let [pause, messages, body @ ..] = piece else { continue };
        now_ns += 1 << (pause % 36);
        assert!(!channel.handle_datagram(now_ns, &mut body.to_vec()));
        assert!(!channel.handle_datagram(now_ns, &mut [&TERMS.id.to_le_bytes(), body].concat()));
        let sealed = seal(peer, number, body);
        assert_eq!(channel.handle_datagram(now_ns, &mut sealed.clone()), is_packet(body));
        assert!(!channel.handle_datagram(now_ns, &mut sealed.clone()), "a replay was taken");
        read(&mut channel);

        for _ in 0..messages % 64 {
            outbox.push_with(Route::default(), 0, |out| out.extend_from_slice(&[0; 250]));
        }
        channel.take(&mut outbox, |_, _| true);
        let mut sent_bytes = 0;
        while let Some(datagram) = channel.poll_transmit(now_ns) {
            assert!(datagram.len() <= TERMS.datagram_bytes);
            sent_bytes += datagram.len();
        }
        assert!(channel.is_open() || peer == Side::Server || sent_bytes <= sealed.len());
        assert!(channel.wake_ns().is_none_or(|wake_ns| wake_ns > now_ns));
    }
});
