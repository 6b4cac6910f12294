//! The seal's bytes, datagrams that are not genuine, and genuine ones that make no sense.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_wire::channel::{Ack, Channel, Packet, Parameters};
use splinter_wire::request::Ping;
use splinter_wire::{CallId, Hints, Inbox, Route, SessionId};

use super::pair::*;
use crate::golden::hex;

#[test]
fn a_version_1_datagram_is_pinned() {
    let mut pair = Pair::new(&TERMS, 2 * MILLISECOND);
    pair.settle();
    let route = Route { session: SessionId(1), call: CallId(2), step: 0 };
    pair.ends[CLIENT].outbox.push(route, &Ping {}, Hints::NONE);
    let golden = "0807060504030201 0200000000000000 \
                  aebb01d950a72813f3e9cabdf97942cbcf04f76aa3e09f5481b58f06ac811858c83afcfe1af6 \
                  0be5583722c051c058e1 18e1745b87b714904a066fa7596c07b8";
    assert_eq!(hex(&pair.ends[CLIENT].transmit(pair.now_ns).concat()), golden.replace(' ', ""));
}

/// Spoilt forms of a datagram: each cut, each flipped bit of its ends, and one made longer.
fn spoil(datagram: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let cuts = (0..datagram.len()).map(|len| datagram[..len].to_vec());
    let flips = (0..32 * 8).chain((datagram.len() - 17) * 8..datagram.len() * 8).map(|bit| {
        let mut flipped = datagram.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    });
    cuts.chain(flips).chain([[datagram, &[0]].concat()])
}

#[test]
fn replayed_forged_cut_and_reflected_datagrams_change_nothing_and_get_no_reply() {
    let play = |meddle: &dyn Fn(&mut Pair)| {
        let mut pair = Pair::new(&TERMS, 2 * MILLISECOND);
        for _ in 0..6 {
            pair.ends.iter_mut().for_each(|end| end.push(1, 10));
            pair.run_for(MILLISECOND);
            meddle(&mut pair);
        }
        pair.settle();
        pair.assert_each_arrived_once();
        pair.ends.map(|end| end.sent)
    };
    let other_terms = [Parameters { secret: [8; 32], ..TERMS }, Parameters { id: 1, ..TERMS }];
    let others = other_terms.map(|parameters| Pair::open(&parameters, MILLISECOND));
    let meddled = play(&|pair| {
        for (to, from) in [(CLIENT, SERVER), (SERVER, CLIENT)] {
            let (sent, now_ns) = (&pair.ends[from].sent, pair.now_ns);
            let replayed = sent.iter().filter(|it| it.0 + MILLISECOND <= now_ns);
            let foreign = others.iter().flat_map(|other| &other.ends[from].sent);
            let whole = replayed.chain(&pair.ends[to].sent).chain(foreign).map(|it| it.1.clone());
            for mut datagram in Vec::from_iter(whole.chain(sent.iter().flat_map(|it| spoil(&it.1))))
            {
                assert!(!pair.ends[to].channel.handle_datagram(now_ns, &mut datagram));
                assert_eq!(pair.ends[to].channel.poll_transmit(now_ns), None);
            }
        }
    });
    assert!(meddled == play(&|_| {}));
}

#[test]
fn a_replay_is_refused_however_old_and_keeps_no_channel_alive() {
    let mut pair = Pair::open(&TERMS, MILLISECOND);
    pair.ends[SERVER].push(300, LONE_BYTES);
    pair.settle();
    pair.ends[CLIENT].path.loss = 1.0;
    pair.ends[CLIENT].push(1, 10);
    for _ in 0..30 {
        pair.run_for(SECOND / 10);
        for (_, mut datagram) in pair.ends[SERVER].sent.clone() {
            assert!(!pair.ends[CLIENT].channel.handle_datagram(pair.now_ns, &mut datagram));
        }
    }
    assert!(pair.ends[CLIENT].channel.is_dead());
}

#[test]
fn a_genuine_packet_whose_frames_are_not_whole_is_refused() {
    let [mut client, mut server] = Pair::open(&TERMS, MILLISECOND).ends;
    client.push(2, 10);
    let whole = client.outbox.pending();
    for len in 1..=whole.len() {
        let (ack, frames) = (Ack::default(), &whole[..len]);
        let packet = Packet { is_probe: false, sequence: 1, ack, frames };
        let mut datagram = seal(CLIENT, 100 + len as u64, &packet, 0);
        assert_eq!(server.channel.handle_datagram(SECOND, &mut datagram), len == whole.len());
        assert_eq!(server.channel.has_arrivals(), len == whole.len());
    }
}

fn near(random: &mut SmallRng, value: u64) -> u64 {
    match random.random_range(0..10) {
        0 => random.random::<u64>() >> random.random_range(0..64),
        1 => [0, (1 << 62) - 1, u64::MAX][random.random_range(0..3)],
        _ => value.wrapping_add_signed(random.random_range(-40..10)),
    }
}

#[test]
fn nonsense_from_an_authenticated_peer_causes_no_panic_and_no_flood() {
    for seed in 0..100 {
        let (random, side) = (&mut SmallRng::seed_from_u64(seed), seed as usize % 2);
        let mut pair = Pair::open(&TERMS, MILLISECOND);
        pair.ends[1 - side].push(1, 10);
        let frames = pair.ends[1 - side].outbox.pending().to_vec();
        let (end, mut now_ns) = (&mut pair.ends[side], pair.now_ns);
        if seed % 4 == 0 {
            end.channel = Channel::client(&TERMS);
        }
        let (mut sequence, mut theirs, mut echo) = (side as u64 * u64::from(RANDOM), 0, 0);
        for number in 100..400 {
            let ack = Ack {
                next: near(random, sequence),
                beyond: random.random::<u128>().unbounded_shr(random.random_range(0..256)),
                echo: near(random, echo),
                delay_ns: near(random, 0) as u32,
                is_full: random.random(),
            };
            let (is_probe, frames) = (random.random(), &frames[..]);
            let packet = Packet { is_probe, sequence: near(random, theirs), ack, frames };
            end.channel.handle_datagram(now_ns, &mut seal(1 - side, number, &packet, 0));
            end.channel.deliver(&mut Inbox::new(1 << 20));
            end.push(random.random_range(0..4), LONE_BYTES);
            now_ns += random.random_range(0..SECOND) >> random.random_range(0..20);
            let datagrams = end.transmit(now_ns);
            assert!(datagrams.len() <= 128 && (4..=128).contains(&end.channel.window()));
            for mut datagram in datagrams {
                assert!(datagram.len() <= TERMS.datagram_bytes);
                let sent = unseal(side, &mut datagram);
                (sequence, theirs, echo) = (sent.sequence, sent.ack.next, echo + 1);
            }
        }
    }
}
