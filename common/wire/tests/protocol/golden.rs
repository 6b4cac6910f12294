//! The bytes of version 1. If one of these must change, so must the version.

use splinter_wire::reply::{self, Pair, Read, Seen};
use splinter_wire::request::{self, Address, Change, Code, MAGIC, Stamp};
use splinter_wire::{
    Advice, CallId, ErrorKind, Failure, Hints, HistoryId, Message, Outbox, Placement, Put, Rights,
    Route, SessionId, Version,
};

use crate::author::Listed;

const ROUTE: Route = Route { session: SessionId(1), call: CallId(2), step: 3 };

/// Checks the kind and the fields of a message against hexadecimal bytes.
#[track_caller]
fn pin<M: Message>(message: &M, kind: u8, golden: &str) {
    let mut bytes = Vec::new();
    message.put(&mut bytes);
    assert_eq!((M::KIND, hex(&bytes)), (kind, golden.replace(' ', "")));
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn version_1_frames_are_pinned() {
    let mut outbox = Outbox::default();
    outbox.push(ROUTE, &request::Get { table: b"t", key: b"k" }, Hints::NONE);
    outbox.push(
        ROUTE,
        &request::Ping {},
        Hints { aborts: 1, compute_ns: 300, now_us: 5, ..Hints::NONE },
    );
    let golden = "29000000 01000000 \
                  04000000 05 0300 0200000000000000 0174 016b \
                  07000000 04 0300 0200000000000000 0201 04ac02 0605";
    assert_eq!((splinter_wire::PROTOCOL, hex(outbox.pending())), (1, golden.replace(' ', "")));
}

#[test]
fn version_1_hints_for_placement_are_pinned() {
    let advice = Advice {
        server_ns: 1,
        client_ns: 2,
        requests: 3,
        delay_ns: 4,
        queue_ns: 5,
        workers: 6,
        pressure_percent: 300,
    };
    let hints = Hints { slowness_percent: 100, explain: true, advice: Some(advice), ..Hints::NONE };
    let mut bytes = Vec::new();
    hints.put(&mut bytes);
    let golden = "0864 0a01 0b1c 01000000 02000000 03000000 04000000 05000000 06000000 2c010000";
    assert_eq!(hex(&bytes), golden.replace(' ', ""));
}

#[test]
fn the_messages_for_ordered_tables_are_pinned() {
    pin(&request::Range { table: b"t", query: b"q", is_paged: true }, 21, "0174 0171 01");
    pin(&request::OrderTable { table: b"t" }, 22, "0174");
    pin(&request::DropTable { table: b"t", force: true }, 23, "0174 01");
    pin(&reply::Rows { page: &b"p"[..] }, 18, "0170");
}

#[test]
fn the_message_for_imports_is_pinned() {
    let address = request::Address::new(b"t", b"k");
    let change = request::Change { address, value: Some(b"v"), time_ms: Some(300) };
    let write = request::WriteUntil { changes: splinter_wire::Items([change].into_iter()) };
    pin(&write, 27, "0b000000 00 0174 016b 01 0176 01 ac02");
}

#[test]
fn version_1_requests_are_pinned() {
    let hello = request::Hello {
        magic: MAGIC,
        oldest: 1,
        newest: 2,
        capabilities: 0,
        abis: 4,
        target: "x",
    };
    pin(&hello, 1, "73706c696e746572 01 02 00 04 0178");
    pin(&request::Open { tenant: "a", token: "" }, 2, "0161 00");
    let invoke =
        request::Invoke { placement: Placement::Asfp, function: b"e.f", arguments: &[0x80] };
    pin(&invoke, 9, "01 03652e66 0180");
    let address = Address::new(b"t", b"k");
    let commit = request::Commit {
        code: Code { function: b"e.f", hash: [0xab; 8] },
        history: HistoryId(7),
        reads: Listed(vec![Stamp { address, version: Version(9), present: true }]),
        changes: Listed(vec![Change { address, value: Some(b"v"), time_ms: None }]),
    };
    let golden = "03652e66 abababababababab 0700000000000000 \
                  0e000000 00 0174 016b 0900000000000000 01 \
                  09000000 00 0174 016b 010176 00";
    pin(&commit, 11, golden);
    let wants = Listed(vec![request::Want { address, kept: Some(Version(9)) }]);
    let golden = "03652e66 abababababababab 0e000000 00 0174 016b 01 0900000000000000";
    pin(&request::Fetch { code: commit.code, wants }, 10, golden);
    pin(&request::Resume { tenant: "a", token: "", key: 300 }, 15, "0161 00 ac02");
    pin(&request::Ack { below: CallId(9), except: Listed(vec![CallId(4)]) }, 16, "09 01000000 04");
    pin(&request::OpenChannel { mtu: 1500 }, 17, "dc0b");
    pin(&request::Scan { table: b"t", cursor: 5, order: 3 }, 8, "0174 05 03");
    pin(&request::Introduce { nonce: [0xab; 32] }, 18, &"ab".repeat(32));
    let sealed = request::Sealed { tenant: "a", uid: 7, view: 2 };
    pin(
        &request::PullKeys { sealed, addresses: Listed(vec![address]) },
        19,
        "0161 07 02 05000000 00 0174 016b",
    );
    pin(
        &request::PullRange { sealed, order: 3, table: b"t", from: 4, last: 5 },
        20,
        "0161 07 02 03 0174 04 05",
    );
}

#[test]
fn version_1_replies_are_pinned() {
    pin(
        &Failure { code: Some(128), ..Failure::new(ErrorKind::Function, "no") },
        0,
        "01 018001 026e6f",
    );
    let opened =
        reply::Opened { tenant: "a", history: HistoryId(7), rights: Rights::APPLICATION, key: 9 };
    pin(&opened, 2, "0161 0700000000000000 07 09");
    let page = reply::Page {
        next: Some(5),
        order: 3,
        pairs: Listed(vec![Pair { key: b"k", value: b"" }]),
    };
    pin(&page, 6, "0105 03 03000000 016b 00");
    let seen = Seen { version: Version(9), content: reply::Content::Absent };
    let reads = Listed(vec![Read { address: Address::new(b"t", b"k"), seen }]);
    let pushback =
        reply::Pushback { hash: [0xab; 32], history: HistoryId(7), now_us: 1, seed: 2, reads };
    let rest = "0700000000000000 01 02 0e000000 00 0174 016b 0900000000000000 00";
    pin(&pushback, 8, &("ab".repeat(32) + rest));
    let content = reply::Content::Expiring { value: b"v", expiry_ms: 300 };
    let fetched = reply::Fetched { records: Listed(vec![Seen { version: Version(9), content }]) };
    pin(&fetched, 9, "0d000000 0900000000000000 03 0176 ac02");
    pin(
        &reply::Map { owner: Some("b"), view: 2, servers: Listed(vec!["a"]) },
        15,
        "010162 02 02000000 0161",
    );
    pin(
        &reply::Proof { nonce: [0xab; 32], proof: [0xcd; 32] },
        16,
        &("ab".repeat(32) + &"cd".repeat(32)),
    );
    pin(&reply::Pulled { next: Some(5), records: b"r" }, 17, "0105 0172");
    pin(&reply::Explanation { text: "so" }, 14, "02736f");
    let offer = reply::ChannelOffer { id: 300, secret: [0xab; 32], mtu: 1500, address: "[::]:7" };
    pin(&offer, 13, &format!("ac02 {} dc0b 065b3a3a5d3a37", "ab".repeat(32)));
}
