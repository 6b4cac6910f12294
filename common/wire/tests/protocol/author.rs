//! Random messages of every kind, from a seed.

use std::fmt::Debug;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_wire::reply::{self, Content, Seen};
use splinter_wire::request::{self, Address, Change, Code, Stamp, TableKind};
use splinter_wire::{
    Advice, CallId, ErrorKind, Failure, Hints, HistoryId, Items, Limits, Malformed, Message,
    Outbox, Placement, Put, Rights, Route, SessionId, Version,
};

/// A list to write, which prints as it will once it has been read.
#[derive(Clone)]
pub(crate) struct Listed<T>(pub(crate) Vec<T>);

impl<T: Put + Clone> Put for Listed<T> {
    fn put(&self, out: &mut Vec<u8>) {
        Items(self.0.iter().cloned()).put(out);
    }
}

impl<T: Debug> Debug for Listed<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.0.iter().map(Ok::<_, Malformed>)).finish()
    }
}

/// Writes random messages, and keeps a description of each.
pub(crate) struct Author {
    pub(crate) random: SmallRng,
    pub(crate) outbox: Outbox,
    pub(crate) written: Vec<(Route, String, Hints)>,
}

impl Author {
    pub(crate) fn new(seed: u64) -> Self {
        Self { random: SmallRng::seed_from_u64(seed), outbox: Outbox::default(), written: vec![] }
    }

    /// Every length of encoding is about as likely as any other.
    fn integer(&mut self) -> u64 {
        self.random.random::<u64>() >> self.random.random_range(0..64)
    }

    fn bytes(&mut self) -> &'static [u8] {
        static BYTES: [u8; 300] = {
            let (mut bytes, mut index) = ([0; 300], 0);
            while index < bytes.len() {
                bytes[index] = (index * 167) as u8;
                index += 1;
            }
            bytes
        };
        let len = self.integer() as usize % 200;
        &BYTES[self.random.random_range(0..100)..][..len]
    }

    fn text(&mut self) -> &'static str {
        ["", "default", "ünïcödé ✓"][self.random.random_range(0..3)]
    }

    fn maybe<T>(&mut self, make: fn(&mut Self) -> T) -> Option<T> {
        self.random.random::<bool>().then(|| make(self))
    }

    fn list<T>(&mut self, make: fn(&mut Self) -> T) -> Listed<T> {
        Listed((0..self.random.random_range(0..4)).map(|_| make(self)).collect())
    }

    fn address(&mut self) -> Address<'static> {
        let kinds = [TableKind::Any, TableKind::Ordered, TableKind::Range];
        Address {
            kind: kinds[self.random.random_range(0..3)],
            table: self.bytes(),
            key: self.bytes(),
        }
    }

    fn change(&mut self) -> Change<'static> {
        let (value, time_ms) = (self.maybe(Self::bytes), self.maybe(Self::integer));
        Change { address: self.address(), value, time_ms }
    }

    fn stamp(&mut self) -> Stamp<'static> {
        let (version, present) = (Version(self.integer()), self.random.random());
        Stamp { address: self.address(), version, present }
    }

    fn seen(&mut self) -> Seen<'static> {
        let expiring = Content::Expiring { value: self.bytes(), expiry_ms: self.integer() };
        let contents = [Content::Absent, Content::Value(self.bytes()), Content::Withheld, expiring];
        Seen { version: Version(self.integer()), content: contents[self.random.random_range(0..4)] }
    }

    fn code(&mut self) -> Code<'static> {
        Code { function: self.bytes(), hash: self.random.random() }
    }

    fn write<M: Message + Debug>(&mut self, make: impl FnOnce(&mut Self) -> M) {
        let message = make(self);
        let session = SessionId([1, 1, 1, u32::MAX][self.random.random_range(0..4)]);
        let route = Route { session, call: CallId(self.integer()), step: self.random.random() };
        let [aborts, compute_ns, age_ns, now_us, timeout_ns] =
            [(); 5].map(|()| self.maybe(Self::integer).unwrap_or(0));
        let (slowness_percent, explain, trace, has_failed, was_woken) = self.random.random();
        let advice = self.maybe(|author| {
            let [server_ns, client_ns, requests, delay_ns, queue_ns, workers, pressure_percent] =
                author.random.random();
            Advice { server_ns, client_ns, requests, delay_ns, queue_ns, workers, pressure_percent }
        });
        let hints = Hints {
            aborts,
            compute_ns,
            age_ns,
            now_us,
            slowness_percent,
            explain,
            trace,
            has_failed,
            timeout_ns,
            was_woken,
            has_standbys: was_woken && !explain,
            advice,
        };
        self.outbox.push(route, &message, hints);
        let fields = format!("{message:?}");
        let name = fields.split(' ').next().expect("it has a name");
        self.written.push((route, format!("{name}({fields})"), hints));
    }

    pub(crate) fn write_every_request(&mut self) {
        use request::*;
        self.write(|it| Hello {
            magic: it.random.random(),
            oldest: it.integer() as u32,
            newest: it.integer() as u32,
            capabilities: it.integer(),
            abis: it.integer(),
            target: it.text(),
        });
        self.write(|it| Open { tenant: it.text(), token: it.text() });
        self.write(|_| Close {});
        self.write(|_| Ping {});
        self.write(|it| Get { table: it.bytes(), key: it.bytes() });
        self.write(|it| MultiGet { table: it.bytes(), keys: it.list(Self::bytes) });
        self.write(|it| Write { changes: it.list(Self::change) });
        self.write(|it| WriteUntil { changes: it.list(Self::change) });
        self.write(|it| Scan { table: it.bytes(), cursor: it.integer(), order: it.integer() });
        for placement in [Placement::Auto, Placement::Asfp, Placement::Server] {
            self.write(|it| Invoke { placement, function: it.bytes(), arguments: it.bytes() });
        }
        self.write(|it| Fetch {
            code: it.code(),
            wants: it.list(|it| Want {
                address: it.address(),
                kept: it.maybe(Self::integer).map(Version),
            }),
        });
        self.write(|it| Commit {
            code: it.code(),
            history: HistoryId(it.integer()),
            reads: it.list(Self::stamp),
            changes: it.list(Self::change),
        });
        self.write(|it| Finished { code: it.code() });
        self.write(|it| Backlog {
            backlog_ns: it.integer(),
            received_ns: it.integer(),
            round_trip_ns: it.integer(),
        });
        self.write(|it| Control { command: it.bytes(), attachment: it.bytes() });
        self.write(|it| Resume { tenant: it.text(), token: it.text(), key: it.integer() });
        self.write(|it| Ack {
            below: CallId(it.integer()),
            except: it.list(|it| CallId(it.integer())),
        });
        self.write(|it| OpenChannel { mtu: it.integer() as u32 });
        self.write(|it| Introduce { nonce: it.random.random() });
        let sealed =
            |it: &mut Self| Sealed { tenant: it.text(), uid: it.integer(), view: it.integer() };
        self.write(|it| PullKeys { sealed: sealed(it), addresses: it.list(Self::address) });
        self.write(|it| PullRange {
            sealed: sealed(it),
            order: it.integer(),
            table: it.bytes(),
            from: it.integer(),
            last: it.integer(),
        });
        self.write(|it| Range {
            table: it.bytes(),
            query: it.bytes(),
            is_paged: it.random.random(),
        });
        self.write(|it| OrderTable { table: it.bytes() });
        self.write(|it| DropTable { table: it.bytes(), force: it.random.random() });
        self.write(|it| Wait {
            code: it.code(),
            history: HistoryId(it.integer()),
            longest_us: it.integer(),
            wake_at_us: it.maybe(Self::integer),
            reads: it.list(Self::stamp),
        });
        self.write(|it| Subscribe {
            function: it.bytes(),
            arguments: it.bytes(),
            seen: it.maybe(|it| it.random.random()),
        });
        self.write(|it| Trace {
            call: Invoke {
                placement: Placement::Server,
                function: it.bytes(),
                arguments: it.bytes(),
            },
            is_dry_run: it.random.random(),
        });
    }

    pub(crate) fn write_every_reply(&mut self) {
        use reply::*;
        self.write(|it| Failure {
            code: it.maybe(|it| it.integer() as u32),
            ..Failure::new(ErrorKind::Function, it.text())
        });
        self.write(|it| Welcome {
            protocol: it.integer() as u32,
            capabilities: it.integer(),
            abis: it.integer(),
            target: it.text(),
            limits: Limits::default(),
        });
        self.write(|it| Opened {
            tenant: it.text(),
            history: HistoryId(it.integer()),
            rights: Rights::APPLICATION,
            key: it.integer(),
        });
        self.write(|it| Done { removed: it.integer() });
        self.write(|it| Value { value: it.maybe(Self::bytes) });
        self.write(|it| Values { values: it.list(|it| it.maybe(Self::bytes)) });
        self.write(|it| Page {
            next: it.maybe(Self::integer),
            order: it.integer(),
            pairs: it.list(|it| Pair { key: it.bytes(), value: it.bytes() }),
        });
        self.write(|it| Returned { result: it.bytes() });
        self.write(|it| Pushback {
            hash: it.random.random(),
            history: HistoryId(it.integer()),
            now_us: it.integer(),
            seed: it.integer(),
            reads: it.list(|it| Read { address: it.address(), seen: it.seen() }),
        });
        self.write(|it| Fetched { records: it.list(Self::seen) });
        self.write(|it| Map {
            owner: it.maybe(Self::text),
            view: it.integer(),
            servers: it.list(Self::text),
        });
        self.write(|it| Proof { nonce: it.random.random(), proof: it.random.random() });
        self.write(|it| Pulled { next: it.maybe(Self::integer), records: it.bytes() });
        self.write(|it| Rows { page: it.bytes() });
        self.write(|it| Waiting { call: CallId(it.integer()) });
        self.write(|it| Traced { trace: it.bytes() });
        self.write(|_| Conflict {});
        self.write(|_| Stale {});
        self.write(|it| Explanation { text: it.text() });
        self.write(|it| Control { answer: it.bytes(), attachment: it.bytes() });
        self.write(|it| ChannelOffer {
            id: it.integer(),
            secret: it.random.random(),
            mtu: it.integer() as u32,
            address: it.text(),
        });
    }
}
