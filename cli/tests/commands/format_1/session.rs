//! A lasting session that acknowledges nothing, so that the server keeps all of its answers.

use std::io::{Read, Write};
use std::net::TcpStream;

use splinter_wire::request::{self, Address, Change, Hello, Invoke, MAGIC, Resume};
use splinter_wire::{
    CallId, Hints, Inbox, Items, Limits, Message, Outbox, PROTOCOL, Placement, Reply, Route,
    SessionId,
};

use crate::harness::{Server, WAIT_MAX};

pub(super) struct Session {
    socket: TcpStream,
    inbox: Inbox,
    pub(super) key: u64,
}

impl Session {
    /// Resumes the default tenant's session of this key. For 0, or one that is lost, it is new.
    pub(super) fn resume(server: &Server, key: u64) -> Self {
        let socket = TcpStream::connect(&server.address).unwrap();
        socket.set_read_timeout(Some(WAIT_MAX)).unwrap();
        let mut session = Self { socket, inbox: Inbox::new(Limits::default().frame_bytes()), key };
        let (oldest, newest) = (PROTOCOL, PROTOCOL);
        let hello = Hello { magic: MAGIC, oldest, newest, capabilities: 0, abis: 0, target: "" };
        session.ask(0, &hello, |reply| assert!(matches!(reply, Reply::Welcome(_))));
        session.key = session.ask(0, &Resume { tenant: "", token: "", key }, |reply| match reply {
            Reply::Opened(opened) => opened.key,
            other => panic!("{other:?}"),
        });
        session
    }

    /// Deletes a key as call number `call`, and tells whether it was there.
    pub(super) fn delete(&mut self, call: u64, table: &str, key: &str) -> bool {
        let address = Address::new(table.as_bytes(), key.as_bytes());
        let changes = Items([Change { address, value: None, time_ms: None }].into_iter());
        self.ask(call, &request::Write { changes }, |reply| match reply {
            Reply::Done(done) => done.removed == 1,
            other => panic!("{other:?}"),
        })
    }

    /// Calls `tally.next` as call number `call`.
    pub(super) fn tally(&mut self, call: u64) -> u64 {
        let mut arguments = Vec::new();
        splinter_api::codec::encode_arguments(&(), &mut arguments).unwrap();
        let invoke =
            Invoke { placement: Placement::Server, function: b"tally.next", arguments: &arguments };
        self.ask(call, &invoke, |reply| match reply {
            Reply::Returned(returned) => splinter_api::codec::decode(returned.result).unwrap(),
            other => panic!("{other:?}"),
        })
    }

    fn ask<T>(
        &mut self,
        call: u64,
        request: &impl Message,
        take: impl FnOnce(Reply<'_>) -> T,
    ) -> T {
        let (route, mut outbox) =
            (Route { session: SessionId(1), call: CallId(call), step: 0 }, Outbox::default());
        outbox.push(route, request, Hints::NONE);
        self.socket.write_all(outbox.pending()).unwrap();
        loop {
            let mut position = self.inbox.position();
            if let Some(envelope) = self.inbox.next(&mut position).unwrap() {
                let taken = take(Reply::decode(&envelope).unwrap().0);
                self.inbox.consume(position);
                return taken;
            }
            let len = self.socket.read(self.inbox.spare()).unwrap();
            assert!(len > 0, "the server closed the connection");
            self.inbox.filled(len);
        }
    }
}
