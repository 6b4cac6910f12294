//! The hardware addresses that we have asked for by ARP. Nobody else can add an entry.

use std::fs;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::frame::Hardware;

const ENTRIES_MAX: usize = 1024;
const ASK_INTERVAL: Duration = Duration::from_millis(100);
/// After this long an address is asked for again, and used until the answer comes.
const FRESH_FOR: Duration = Duration::from_secs(10);

struct Entry {
    hardware: Option<Hardware>,
    asked_at: Instant,
    is_answered: bool,
}

#[derive(Default)]
pub(crate) struct Neighbours(HashMap<Ipv4Addr, Entry>);

impl Neighbours {
    /// What is known of `ip`, and whether the caller must now send a request for it.
    pub(crate) fn look_up(&mut self, ip: Ipv4Addr, now: Instant) -> (Option<Hardware>, bool) {
        if let Some(entry) = self.0.get_mut(&ip) {
            let wait = if entry.is_answered { FRESH_FOR } else { ASK_INTERVAL };
            let must_ask = now >= entry.asked_at + wait;
            if must_ask {
                (entry.asked_at, entry.is_answered) = (now, false);
            }
            return (entry.hardware, must_ask);
        }
        if self.0.len() == ENTRIES_MAX
            && let Some((&oldest, _)) = self.0.iter().min_by_key(|(_, entry)| entry.asked_at)
        {
            self.0.remove(&oldest);
        }
        self.0.insert(ip, Entry { hardware: None, asked_at: now, is_answered: false });
        (None, true)
    }

    /// Takes an answer, if a question is open.
    pub(crate) fn learn(&mut self, ip: Ipv4Addr, hardware: Hardware) {
        if let Some(entry) = self.0.get_mut(&ip).filter(|entry| !entry.is_answered) {
            (entry.hardware, entry.is_answered) = (Some(hardware), true);
        }
    }
}

/// What the kernel knows of `ip`, on a port whose ARP replies go to the kernel. An empty datagram to
/// the discard service has it find the address out, or renew it, for the next time.
pub(crate) fn ask_kernel(socket: &UdpSocket, ip: Ipv4Addr) -> Option<Hardware> {
    const DISCARD_PORT: u16 = 9;
    socket.send_to(&[], (ip, DISCARD_PORT)).ok()?;
    let table = fs::read_to_string("/proc/thread-self/net/arp").ok()?;
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [known, _, flags, hardware, ..] if known.parse() == Ok(ip) && flags != "0x0" => {
            let bytes = hardware.split(':').map(|byte| u8::from_str_radix(byte, 16).ok());
            bytes.collect::<Option<Vec<_>>>()?.try_into().ok()
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const IP: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

    #[test]
    fn only_an_answer_to_an_open_question_is_kept() {
        let (mut neighbours, now) = (Neighbours::default(), Instant::now());
        neighbours.learn(IP, [2; 6]);
        assert_eq!(neighbours.look_up(IP, now), (None, true));
        neighbours.learn(IP, [4; 6]);
        neighbours.learn(IP, [6; 6]);
        assert_eq!(neighbours.look_up(IP, now), (Some([4; 6]), false));
    }

    #[test]
    fn questions_are_spaced_and_old_answers_are_renewed() {
        let (mut neighbours, mut now) = (Neighbours::default(), Instant::now());
        assert_eq!(neighbours.look_up(IP, now), (None, true));
        assert_eq!(neighbours.look_up(IP, now), (None, false));
        now += ASK_INTERVAL;
        assert_eq!(neighbours.look_up(IP, now), (None, true));
        neighbours.learn(IP, [2; 6]);
        now += FRESH_FOR;
        assert_eq!(neighbours.look_up(IP, now), (Some([2; 6]), true));
        neighbours.learn(IP, [4; 6]);
        assert_eq!(neighbours.look_up(IP, now), (Some([4; 6]), false));
    }

    #[test]
    fn the_table_is_bounded() {
        let (mut neighbours, now) = (Neighbours::default(), Instant::now());
        for bits in 0..2000 {
            neighbours.look_up(Ipv4Addr::from_bits(bits), now);
        }
        assert_eq!(neighbours.0.len(), ENTRIES_MAX);
    }
}
