//! What goes into packets, and when they leave, on a path that loses nothing.

use splinter_wire::channel::{MTUS, Parameters, datagram_bytes};
use splinter_wire::{CallId, Outbox};

use super::pair::*;

#[test]
fn short_messages_share_packets_and_all_but_the_last_have_full_size() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    let before = pair.ends[CLIENT].sent.len();
    pair.ends[CLIENT].push(100, 35);
    pair.settle();
    pair.assert_each_arrived_once();
    let sizes = Vec::from_iter(pair.ends[CLIENT].sent[before..].iter().map(|it| it.1.len()));
    assert_eq!((sizes.len(), &sizes[..3]), (4, &[TERMS.datagram_bytes; 3][..]));
    assert!(sizes[3] < TERMS.datagram_bytes);
}

#[test]
fn an_ack_rides_on_a_prompt_reply_and_otherwise_goes_alone_after_a_millisecond() {
    for (replies, wait_ns) in [(1, 0), (0, MILLISECOND)] {
        let mut pair = Pair::open(&TERMS, 2 * MILLISECOND);
        pair.ends[CLIENT].push(1, 10);
        assert!(pair.run_until(SECOND, |pair| pair.ends[SERVER].read.len() == 2));
        let (before, arrival_ns) = (pair.ends[SERVER].sent.len(), pair.now_ns);
        pair.ends[SERVER].push(replies, 10);
        pair.settle();
        let times = Vec::from_iter(pair.ends[SERVER].sent[before..].iter().map(|it| it.0));
        assert_eq!(times, [arrival_ns + wait_ns]);
    }
}

#[test]
fn every_mtu_is_respected_and_a_longer_message_stays_in_the_outbox() {
    for mtu in MTUS {
        let parameters = Parameters { datagram_bytes: datagram_bytes(mtu), ..TERMS };
        let mut pair = Pair::open(&parameters, MILLISECOND);
        let longest = parameters.datagram_bytes - 91 - 8 - 15;
        for end in &mut pair.ends {
            [mtu % 200, longest, longest + 1].into_iter().for_each(|len| end.push(1, len));
        }
        pair.settle();
        for end in pair.ends {
            assert!(end.sent.iter().all(|it| it.1.len() + 48 <= mtu), "{mtu}");
            assert_eq!(end.read, [1, 2, 3], "{mtu}");
            assert_eq!(end.outbox.pending().len(), 8 + 15 + longest + 1, "{mtu}");
        }
    }
}

#[test]
fn what_the_channel_may_not_take_stays_in_order() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    for (kind, len) in [(ORDERED_KIND, 1), (5, 1), (5, 20_000), (5, 1), (ORDERED_KIND, 1)] {
        pair.ends[CLIENT].push_kind(kind, len);
    }
    pair.settle();
    assert_eq!(pair.ends[SERVER].read, [1, 3, 5]);
    let left = Outbox::into_routes(std::mem::take(&mut pair.ends[CLIENT].outbox));
    assert_eq!(Vec::from_iter(left.iter().map(|route| route.call)), [2, 4, 6].map(CallId));
}

#[test]
fn frames_that_the_stream_has_begun_to_send_are_left_to_it() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    let client = &mut pair.ends[CLIENT];
    client.push(2, 10);
    client.outbox.sent(5);
    let rest = client.outbox.pending().to_vec();
    client.push(1, 10);
    pair.settle();
    assert_eq!(pair.ends[CLIENT].outbox.pending(), rest);
    assert_eq!(pair.ends[SERVER].read, [1, 4]);
}

#[test]
fn a_receiver_that_does_not_read_holds_a_bounded_amount_and_the_channel_lives() {
    for deaf in [&[CLIENT][..], &[SERVER], &[CLIENT, SERVER]] {
        let mut pair = Pair::open(&TERMS, MILLISECOND);
        for &end in deaf {
            pair.ends[end].is_reading = false;
            pair.ends[1 - end].push(1000, LONE_BYTES);
        }
        assert!(
            !pair.run_until(100 * SECOND, |pair| pair.ends.iter().any(|it| it.channel.is_dead()))
        );
        for &end in deaf {
            assert!(pair.ends[1 - end].channel.unsent_bytes() > 500 * LONE_BYTES);
            assert!(pair.ends[1 - end].sent.len() < 1000, "the sender did not back off");
            let held = pair.ends[end].read_arrivals();
            assert!((256 << 10..(256 << 10) + TERMS.datagram_bytes).contains(&held), "{held}");
            pair.ends[end].is_reading = true;
        }
        pair.settle();
        pair.assert_each_arrived_once();
    }
}
