//! Probes, and what a server does for an address that has yet to prove itself.

use splinter_wire::channel::{Ack, Packet};

use super::pair::*;

const FIRST_SEQUENCE: u64 = RANDOM as u64 + 1;

#[test]
fn a_probe_and_its_answer_open_the_client_and_its_first_packet_the_server() {
    let mut pair = Pair::new(&TERMS, 2 * MILLISECOND);
    pair.settle();
    assert_eq!(pair.now_ns, 2 * MILLISECOND);
    assert_eq!(pair.ends.each_ref().map(|end| end.channel.is_open()), [true, false]);
    for end in &pair.ends {
        assert_eq!(Vec::from_iter(end.sent.iter().map(|it| it.1.len())), [TERMS.datagram_bytes]);
    }
    pair.ends[CLIENT].push(1, 10);
    pair.settle();
    assert!(pair.ends[SERVER].channel.is_open());
    pair.assert_each_arrived_once();
}

#[test]
fn lost_probes_and_answers_are_followed_by_probes_at_doubling_waits() {
    let mut pair = Pair::new(&TERMS, MILLISECOND);
    pair.ends.iter_mut().for_each(|end| end.path.doomed = 2);
    pair.settle();
    assert!(pair.ends[CLIENT].channel.is_open());
    assert_eq!(pair.ends[CLIENT].waits_ns(0), [5, 10, 20, 40].map(|it| it * MILLISECOND));
}

#[test]
fn a_path_that_drops_full_packets_either_way_never_opens_and_never_dies() {
    for narrow in [CLIENT, SERVER] {
        let mut pair = Pair::new(&TERMS, MILLISECOND);
        pair.ends[narrow].path.bytes_max = TERMS.datagram_bytes - 1;
        pair.ends.iter_mut().for_each(|end| end.push(1, 10));
        pair.run_for(300 * SECOND);
        for end in &pair.ends {
            assert!(!end.channel.is_open() && !end.channel.is_dead());
            assert_eq!(end.outbox.pending().len(), 8 + 15 + 10);
        }
        assert_eq!(pair.ends[CLIENT].waits_ns(0).last(), Some(&(30 * SECOND)));
    }
}

/// Sends a server packets of every size with these ACKs, checks its answers, and then shows it
/// the right number. Tells whether that brings frames.
fn opens_after(guesses: &[u64]) -> bool {
    let [mut client, mut server] = Pair::new(&TERMS, MILLISECOND).ends;
    client.push(1, 10);
    server.push(100, LONE_BYTES);
    let sizes = [0, TERMS.datagram_bytes - 1, TERMS.datagram_bytes];
    for (number, &next) in (1..).zip(guesses) {
        let (is_probe, len) = (number % 2 == 1, sizes[number as usize % 3]);
        let ack = Ack { next, beyond: u128::MAX, echo: 1, ..Ack::default() };
        let packet = Packet { is_probe, sequence: 0, ack, frames: client.outbox.pending() };
        let mut datagram = seal(CLIENT, number, &packet, len);
        assert!(server.channel.handle_datagram(number * SECOND, &mut datagram));
        let replies = server.transmit(number * SECOND);
        assert_eq!(replies.len(), usize::from(is_probe && len == TERMS.datagram_bytes));
        assert!(replies.concat().len() <= datagram.len());
        assert!(replies.into_iter().all(|mut it| unseal(SERVER, &mut it).frames.is_empty()));
        assert!(!server.channel.is_open() && !server.channel.has_arrivals());
        assert_eq!(server.channel.wake_ns(), None);
    }
    let ack = Ack { next: FIRST_SEQUENCE, ..Ack::default() };
    let proof = Packet { is_probe: false, sequence: 0, ack, frames: &[] };
    assert!(server.channel.handle_datagram(100 * SECOND, &mut seal(CLIENT, 100, &proof, 0)));
    let mut replies = server.transmit(100 * SECOND);
    replies.iter_mut().any(|reply| !unseal(SERVER, reply).frames.is_empty())
}

#[test]
fn an_address_that_has_not_shown_the_random_number_gets_no_frames_and_no_more_than_it_sent() {
    assert!(opens_after(&[0; 12]));
    assert!(opens_after(&[0, 0, FIRST_SEQUENCE - 1, u64::MAX, FIRST_SEQUENCE + 1]));
}

#[test]
fn four_wrong_guesses_keep_a_channel_shut() {
    assert!(!opens_after(&[1, 2, 3, 4]));
}
