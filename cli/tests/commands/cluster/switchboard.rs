//! Proxies for a cluster's traffic, which can stop a move at a chosen phase and cut a party off.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use splinter_wire::Message;
use splinter_wire::request::{Introduce, PullRange};

use crate::harness::WAIT_MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The target has heard of the move, and the source has not been asked.
    Offered,
    /// The source has sealed the tenant, and the target has not heard so.
    Sealed,
    /// The target serves, and etcd still names the source.
    Unclaimed,
    /// It serves by pulling on demand, and has had no page.
    Pulling,
    /// It has all, and neither etcd nor the source knows that.
    Pulled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    To(usize),
    EtcdOf(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Party {
    Server(usize),
    Etcd,
}

#[derive(Default)]
struct State {
    trap: Option<Phase>,
    is_sprung: bool,
    cut: Option<Party>,
    is_closed: bool,
    listeners: Vec<String>,
}

#[derive(Default)]
pub(super) struct Switchboard {
    state: Mutex<State>,
    changed: Condvar,
}

struct Connection {
    route: Route,
    is_between_servers: AtomicBool,
    is_sealing: AtomicBool,
}

/// The kinds of the messages in some whole frames. Those that matter here are sent in one piece.
fn kinds(mut bytes: &[u8]) -> Vec<u8> {
    let (mut inbox, mut kinds) = (splinter_wire::Inbox::new(1 << 16), Vec::new());
    let len = bytes.read(inbox.spare()).unwrap();
    inbox.filled(len);
    let mut position = inbox.position();
    while let Ok(Some(envelope)) = inbox.next(&mut position) {
        kinds.push(envelope.kind);
    }
    kinds
}

impl Connection {
    /// The phase in which a move stays while these bytes are held back.
    fn phase_of(&self, bytes: &[u8], is_request: bool) -> Option<Phase> {
        if !is_request {
            return self.is_sealing.swap(false, SeqCst).then_some(Phase::Sealed);
        }
        if matches!(self.route, Route::EtcdOf(_)) {
            let value =
                str::from_utf8(bytes).ok()?.split_once("\"value\":\"")?.1.split('"').next()?;
            let assignment = String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok()?;
            return assignment
                .contains("pulling_from")
                .then_some(Phase::Unclaimed)
                .or(assignment.contains("pulled_from").then_some(Phase::Pulled));
        }
        let kinds = kinds(bytes);
        self.is_between_servers.fetch_or(kinds.contains(&Introduce::KIND), SeqCst);
        let text = self.is_between_servers.load(SeqCst).then(|| String::from_utf8_lossy(bytes))?;
        self.is_sealing.fetch_or(text.contains(r#""request":"seal""#), SeqCst);
        let is_offer = text.contains(r#""request":"inspect""#);
        is_offer
            .then_some(Phase::Offered)
            .or(kinds.contains(&PullRange::KIND).then_some(Phase::Pulling))
    }

    /// Nothing tells which server has dialled, and only the two of a move talk.
    fn is_cut_by(&self, party: Party) -> bool {
        match (party, self.route) {
            (Party::Etcd, route) => matches!(route, Route::EtcdOf(_)),
            (Party::Server(cut), Route::To(server) | Route::EtcdOf(server)) => {
                cut == server || self.is_between_servers.load(SeqCst)
            }
        }
    }
}

impl Switchboard {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    fn wait_while(&self, holds: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_timeout_while(self.state.lock().unwrap(), WAIT_MAX, holds).unwrap().0
    }

    /// Has the next move stop at a phase or, with none, lets it go on.
    pub(super) fn set_trap(&self, trap: Option<Phase>) {
        self.change(|state| (state.trap, state.is_sprung) = (trap, false));
    }

    pub(super) fn await_trap(&self) {
        let is_sprung = self.wait_while(|state| !state.is_sprung).is_sprung;
        assert!(is_sprung, "no move came to the phase");
    }

    /// What is sent to or from a party that is cut off is lost, and its connection breaks afterwards.
    pub(super) fn set_cut(&self, cut: Option<Party>) {
        self.change(|state| state.cut = cut);
    }

    pub(super) fn close(&self) {
        self.change(|state| {
            (state.trap, state.cut, state.is_closed) = (None, None, true);
            state.listeners.iter().for_each(|address| drop(TcpStream::connect(address)));
        });
    }

    /// Gives an address that leads to `far`.
    pub(super) fn open(self: &Arc<Self>, route: Route, far: &str) -> String {
        let (listener, board, far) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), self.clone(), far.to_owned());
        let address = listener.local_addr().unwrap().to_string();
        self.change(|state| state.listeners.push(address.clone()));
        thread::spawn(move || {
            for near in
                listener.incoming().flatten().take_while(|_| !board.state.lock().unwrap().is_closed)
            {
                let Ok(far) = TcpStream::connect(&far) else { continue };
                let connection = Connection {
                    route,
                    is_between_servers: false.into(),
                    is_sealing: false.into(),
                };
                let shared = Arc::new((board.clone(), connection, [near, far]));
                for from in [0, 1] {
                    let shared = shared.clone();
                    thread::spawn(move || {
                        shared.0.pass_on(
                            &shared.1,
                            (&shared.2[from], &shared.2[1 - from]),
                            from == 0,
                        )
                    });
                }
            }
        });
        address
    }

    fn pass_on(
        &self,
        connection: &Connection,
        (mut from, mut to): (&TcpStream, &TcpStream),
        is_request: bool,
    ) {
        drop(to.set_nodelay(true));
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if let Some(phase) = connection.phase_of(&buffer[..len], is_request) {
                self.change(|state| state.is_sprung |= state.trap == Some(phase));
                drop(self.wait_while(|state| state.trap == Some(phase)));
            }
            let mut is_lost = false;
            drop(self.wait_while(|state| {
                let is_cut = state.cut.is_some_and(|party| connection.is_cut_by(party));
                is_lost |= is_cut;
                is_cut
            }));
            if is_lost || to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        // Either end may be gone already.
        drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both)));
    }
}
