//! Retransmission, the window, and death.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::pair::*;

#[test]
fn every_message_arrives_once_both_ways_under_loss_doubling_delay_and_reordering() {
    let (mut resent, mut reordered) = (0, 0);
    for seed in 0..100 {
        let mut pair = Pair::new(&TERMS, [20_000, MILLISECOND, 40 * MILLISECOND][seed % 3]);
        pair.random = SmallRng::seed_from_u64(seed as u64);
        for end in &mut pair.ends {
            end.path.loss = pair.random.random_range(0.0..0.3);
            end.path.doubling = pair.random.random_range(0.0..0.3);
            end.path.jitter_ns = pair.random.random_range(0..6 * end.path.latency_ns);
        }
        for _ in 0..30 {
            for end in &mut pair.ends {
                end.push(pair.random.random_range(1..30), pair.random.random_range(0..1300));
            }
            let pause_ns = pair.random.random_range(0..5 * MILLISECOND);
            pair.run_for(pause_ns);
        }
        pair.settle();
        pair.assert_each_arrived_once();
        for end in &mut pair.ends {
            resent += end.channel.take_counts().resent;
            reordered += usize::from(!end.read.is_sorted());
        }
    }
    assert!(resent > 1000 && reordered > 100, "{resent} {reordered}");
}

#[test]
fn the_window_halves_once_for_a_burst_of_losses_and_grows_back() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    let window = |pair: &Pair| pair.ends[CLIENT].channel.window();
    pair.ends[CLIENT].push(12_000, LONE_BYTES);
    assert_eq!(pair.ends[CLIENT].channel.window(), 32);
    assert!(pair.run_until(4 * MILLISECOND, |pair| window(pair) == 128));
    pair.ends[CLIENT].path.doomed = 5;
    assert!(pair.run_until(SECOND, |pair| window(pair) < 128));
    assert_eq!(window(&pair), 64);
    assert!(!pair.run_until(20 * MILLISECOND, |pair| !(64..=90).contains(&window(pair))));
    assert!(pair.run_until(SECOND, |pair| window(pair) == 128));
    pair.settle();
    pair.assert_each_arrived_once();
    assert_eq!(pair.ends[CLIENT].channel.take_counts().resent, 5);
}

#[test]
fn no_more_than_a_window_leaves_without_an_ack_and_two_timeouts_collapse_it() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    let before = pair.ends[CLIENT].sent.len();
    pair.ends[CLIENT].path.loss = 1.0;
    pair.ends[CLIENT].push(200, LONE_BYTES);
    for (sent, window) in [(32, 32), (33, 32), (34, 4)] {
        assert!(pair.run_until(SECOND, |pair| pair.ends[CLIENT].sent.len() == before + sent));
        assert_eq!(pair.ends[CLIENT].channel.window(), window);
    }
    pair.ends[CLIENT].path.loss = 0.0;
    pair.settle();
    pair.assert_each_arrived_once();
}

/// Sends messages one at a time, and returns how many packets were resent meanwhile.
fn converse(pair: &mut Pair, messages: usize) -> u64 {
    pair.ends[CLIENT].channel.take_counts();
    for _ in 0..messages {
        pair.ends[CLIENT].push(1, 10);
        pair.settle();
    }
    pair.ends[CLIENT].channel.take_counts().resent
}

#[test]
fn retransmission_follows_the_measured_round_trip_and_backs_off() {
    for round_trip_ns in [MILLISECOND / 10, 5 * MILLISECOND, 100 * MILLISECOND] {
        let mut pair = Pair::open(&TERMS, round_trip_ns);
        converse(&mut pair, 30);
        assert_eq!(converse(&mut pair, 10), 0, "{round_trip_ns}");
        let before = pair.ends[CLIENT].sent.len();
        pair.ends[CLIENT].path.doomed = 9;
        assert_eq!(converse(&mut pair, 1), 9);
        let waits_ns = pair.ends[CLIENT].waits_ns(before);
        // An ACK may wait for 1 ms, and the timer allows 4 ms more.
        let least_ns = round_trip_ns + 5 * MILLISECOND;
        let expected_ns = least_ns..least_ns + round_trip_ns / 10 + MILLISECOND;
        assert!(expected_ns.contains(&waits_ns[0]), "{waits_ns:?}");
        assert!(waits_ns.windows(2).all(|two| two[1] == (2 * two[0]).min(SECOND / 2)));
    }
}

#[test]
fn a_round_trip_that_grows_past_the_timeout_is_learnt() {
    let mut pair = Pair::open(&TERMS, MILLISECOND / 10);
    converse(&mut pair, 30);
    pair.ends[CLIENT].path.latency_ns = 20 * MILLISECOND;
    assert!(converse(&mut pair, 10) > 0);
    assert_eq!(converse(&mut pair, 10), 0);
}

#[test]
fn a_pause_is_not_taken_for_a_round_trip() {
    // The message waits unread, or else its ACK does.
    for before_pause_ns in [0, MILLISECOND + MILLISECOND / 16] {
        let mut pair = Pair::open(&TERMS, MILLISECOND / 10);
        converse(&mut pair, 30);
        pair.ends[CLIENT].push(1, 10);
        pair.run_for(before_pause_ns);
        pair.now_ns += 60 * SECOND;
        pair.settle();
        let before = pair.ends[CLIENT].sent.len();
        pair.ends[CLIENT].path.doomed = 1;
        assert_eq!(converse(&mut pair, 1), 1);
        let waits_ns = pair.ends[CLIENT].waits_ns(before);
        assert!(waits_ns[0] < 10 * MILLISECOND, "{waits_ns:?}");
    }
}

#[test]
fn an_overtaken_packet_is_resent_before_its_timeout() {
    for followers in [1, 3] {
        let mut pair = Pair::open(&TERMS, MILLISECOND / 10);
        converse(&mut pair, 30);
        pair.ends[CLIENT].path.doomed = 1;
        pair.ends[CLIENT].push(1 + followers, LONE_BYTES);
        pair.run_for(MILLISECOND / 5);
        pair.assert_each_arrived_once();
    }
}

#[test]
fn silence_kills_a_client_in_two_seconds_if_a_packet_waits() {
    let mut pair = Pair::open(&TERMS, MILLISECOND / 10);
    pair.ends[SERVER].path.loss = 1.0;
    let is_dead = |pair: &Pair| pair.ends[CLIENT].channel.is_dead();
    assert!(!pair.run_until(1000 * SECOND, is_dead));
    pair.ends[CLIENT].push(1, 10);
    assert!(!pair.run_until(2 * SECOND, is_dead));
    assert!(pair.run_until(SECOND * 6 / 10, is_dead));
}

#[test]
fn a_server_rests_while_its_client_is_silent_and_goes_on_when_it_is_heard() {
    let mut pair = Pair::open(&TERMS, MILLISECOND / 10);
    pair.ends[SERVER].path.loss = 1.0;
    pair.ends[SERVER].push(1, 10);
    pair.settle();
    pair.run_for(1000 * SECOND);
    assert_eq!(pair.ends[SERVER].channel.take_counts().resent, 12);
    pair.ends[SERVER].path.loss = 0.0;
    pair.ends[CLIENT].push(1, 10);
    assert!(!pair.run_until(SECOND, |pair| pair.ends[SERVER].channel.is_dead()));
    pair.assert_each_arrived_once();
}

#[test]
fn a_path_that_narrows_kills_the_channel_though_short_packets_pass() {
    for end in [CLIENT, SERVER] {
        let mut pair = Pair::open(&TERMS, MILLISECOND);
        pair.ends[end].path.bytes_max = LONE_BYTES;
        pair.ends[end].push(1, LONE_BYTES);
        for _ in 0..30 {
            pair.run_for(SECOND / 10);
            pair.ends.iter_mut().for_each(|end| end.push(1, 10));
        }
        assert!(pair.ends[end].channel.is_dead() && !pair.ends[1 - end].channel.is_dead());
    }
}

#[test]
fn a_channel_that_is_folded_gives_back_what_no_ack_covers() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    pair.ends[SERVER].path.doomed = 1;
    pair.ends[SERVER].push(3, LONE_BYTES);
    pair.run_for(MILLISECOND);
    pair.ends[SERVER].push(40, LONE_BYTES);
    pair.run_for(0);
    let [_, mut server] = pair.ends;
    server.channel.fold_into(&mut server.outbox);
    let calls = server.outbox.into_routes().into_iter().map(|route| route.call.0);
    assert_eq!(Vec::from_iter(calls), Vec::from_iter([2].into_iter().chain(5..45)));
}

#[test]
fn a_client_that_is_not_heard_dies_though_it_hears_the_server_repeat_itself() {
    let mut pair = Pair::open(&TERMS, MILLISECOND / 10);
    pair.ends[CLIENT].path.loss = 1.0;
    pair.ends.iter_mut().for_each(|end| end.push(1, 10));
    assert!(pair.run_until(3 * SECOND, |pair| pair.ends[CLIENT].channel.is_dead()));
}

#[test]
fn a_driver_that_has_not_run_for_an_hour_finds_its_channel_alive() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    pair.ends[CLIENT].path.doomed = 2;
    pair.ends[CLIENT].push(1, 10);
    pair.run_for(0);
    pair.now_ns += 3600 * SECOND;
    assert!(!pair.run_until(SECOND, |pair| pair.ends[CLIENT].channel.is_dead()));
    pair.assert_each_arrived_once();
}
