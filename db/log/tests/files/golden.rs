//! The bytes of each format. They must stay readable; a change to what is written needs a new format.
//!
//! Each file is given as its header, its block's header, and the block's entries.

use splinter_log::entry::*;
use splinter_log::mark::{Mark, MarkFile};
use splinter_log::memory::MemoryDisk;
use splinter_log::{Extent, Name, Writer};
use splinter_wire::{CallId, Items, Version};

use crate::author::{Author, back_up, read, restore};

const SNAPSHOT: [&str; 7] = [
    "73706c696e746572736e6170010000000200000000000000050000000000000000000000000000001c40591c",
    "b10c4b015e0000002c00000000000000fef2941beb319994",
    "06000000010000000000000003025b5d0178",
    "030000000200000000000000040107",
    "060000000300000000000000050107020003",
    "110000000400000000000000020101740900000002016b01017601ac02",
    "020000000500000000000000092c",
];

const LOG: [&str; 6] = [
    "73706c696e7465726c6f672001000000020000000000000006000000000000006300000000000000ad0af15a",
    "b10c4b015b0000002c00000000000000b5a57813d844d653",
    "1d0000000600000000000000010101070301026f6b100000000174016b01017601ac02017401640000",
    "090000000700000000000000060107040100000002",
    "030000000800000000000000070107",
    "0200000009000000000000000801",
];

/// The two files follow this.
const BACKUP: [&str; 3] = [
    "73706c696e7465726261636b010000000000000000000000000000000000000000000000000000002203edf9",
    "b10c4b012f0000000000000000000000b93fba5b3324e3b7",
    "2300000013736e617073686f742d303030303030303030320e6c6f672d3030303030303030303204000000a2019f01",
];

/// Format 2 has these file headers in place of those above, and the file `synced`.
const HEADERS_2: [&str; 3] = [
    "73706c696e746572736e6170020000000200000000000000050000000000000000000000000000003b47871e",
    "73706c696e7465726c6f6720020000000200000000000000060000000000000063000000000000008a0d2f58",
    "73706c696e7465726261636b02000000000000000000000000000000000000000000000000000000050433fb",
];

/// Format 3 has these, and two more kinds of entry.
const HEADERS_3: [&str; 3] = [
    "73706c696e746572736e61700300000002000000000000000500000000000000000000000000000026ba321f",
    "73706c696e7465726c6f67200300000002000000000000000600000000000000630000000000000097f09a59",
    "73706c696e7465726261636b0300000000000000000000000000000000000000000000000000000018f986fa",
];
/// Format 4 has these, segments, and an entry that points into them.
const HEADERS_4: [&str; 3] = [
    "73706c696e746572736e61700400000002000000000000000500000000000000000000000000000075493b1b",
    "73706c696e7465726c6f672004000000020000000000000006000000000000006300000000000000c403935d",
    "73706c696e7465726261636b040000000000000000000000000000000000000000000000000000004b0a8ffe",
];
const STUBS: &str = "120000000c000000000000000e0101740a00000002016b01ac0207504009";

const TABLE_ENTRIES: [&str; 2] =
    ["040000000a000000000000000c010174", "040000000b000000000000000d010174"];

/// Each of the two slots of `synced` is this, and then zeroes.
const SLOT: &str = "73706c696e74657273796e630200000002000000000000009f0000000000000002000000000000002c00000000000000c501cd68";

/// The snapshot, the log and the start of the backup, under these file headers.
fn files(headers: [&str; 3]) -> [String; 3] {
    let rests = [&SNAPSHOT[1..], &LOG[1..], &BACKUP[1..]];
    [0, 1, 2].map(|place| headers[place].to_owned() + &rests[place].concat())
}

fn entries() -> [Vec<u8>; 2] {
    let (tenant, table) = (TenantId(1), &b"t"[..]);
    let session = SessionName { tenant, key: 7 };
    let receipt = |call, answer| Receipt { session: 7, call: CallId(call), answer };
    let row = Row { key: b"k", value: Some(b"v"), expiry_ms: Some(300) };
    let delete = Row { key: b"d", value: None, expiry_ms: None };
    let [mut snapshot, mut log] = Default::default();

    put(Version(1), &Catalog { changes: b"[]", attachment: b"x" }, &mut snapshot);
    put(Version(2), &Opened { session }, &mut snapshot);
    put(Version(3), &Kept { tenant, receipt: receipt(2, Answer::Done(3)) }, &mut snapshot);
    let records = Items([Stored { version: 2, row }].into_iter());
    put(Version(4), &Records { tenant, table, records }, &mut snapshot);
    put(Version(5), &End { log_len: 44 }, &mut snapshot);

    let receipt = Some(receipt(3, Answer::Returned(b"ok")));
    let writes = Items([row, delete].into_iter().map(|row| Write { table, row }));
    put(Version(6), &Commit { tenant, receipt, writes }, &mut log);
    let except = Items([CallId(2)].into_iter());
    put(Version(7), &Acknowledged { session, below: CallId(4), except }, &mut log);
    put(Version(8), &Closed { session }, &mut log);
    put(Version(9), &Promise { is_loose: true }, &mut log);
    [snapshot, log]
}

#[test]
fn earlier_formats_are_read_as_format_4_is() {
    let restored = |headers| {
        let (disk, [snapshot, log, backup]) = (MemoryDisk::default(), files(headers));
        restore(&hex::decode(backup + &snapshot + &log).unwrap(), &disk).unwrap();
        read(&disk).unwrap().0
    };
    let [first, later @ ..] =
        [[SNAPSHOT[0], LOG[0], BACKUP[0]], HEADERS_2, HEADERS_3, HEADERS_4].map(restored);
    assert!(first.len() == 11 && later.iter().all(|entries| *entries == first));
}

#[test]
fn a_stub_is_written_as_pinned() {
    let stub = Stub {
        version: 2,
        key: b"k",
        expiry_ms: Some(300),
        segment: 7,
        offset: 80,
        len: 64,
        checksum: 9,
    };
    let (stubs, mut entry) = (Items([stub].into_iter()), Vec::new());
    put(Version(12), &Stubs { tenant: TenantId(1), table: b"t", stubs }, &mut entry);
    assert_eq!(hex::encode(entry), STUBS);
}

#[test]
fn the_entries_for_tables_are_written_as_pinned() {
    let (tenant, table, mut entries) = (TenantId(1), b"t", Vec::new());
    put(Version(10), &Ordered { tenant, table }, &mut entries);
    put(Version(11), &Dropped { tenant, table }, &mut entries);
    assert_eq!(hex::encode(entries), TABLE_ENTRIES.concat());
}

#[test]
fn format_4_is_written_and_read_as_pinned() {
    let [pinned_snapshot, pinned_log, pinned_backup] = files(HEADERS_4);
    let (mut author, [snapshot, log]) = (Author::new(0), entries());
    for (name, salt, previous_len, entries, pinned) in [
        (Name::snapshot(2), 5, 0, snapshot, &pinned_snapshot),
        (Name::log(2), 6, 99, log, &pinned_log),
    ] {
        let mut file = Writer::create(&author.disk, name, salt, previous_len).unwrap();
        file.publish(&author.disk).unwrap();
        author.append(&mut file, &entries);
        assert_eq!(hex::encode(&author.disk.files()[&name.to_string()]), *pinned);
    }
    let [end, catalog] = [159, 44].map(|len| Extent { name: Name::log(2), len });
    MarkFile::create(&author.disk, Mark { end, catalog }).unwrap();
    assert_eq!(hex::encode(&author.disk.files()["synced"]), format!("{SLOT:0<1024}").repeat(2));
    let pinned = pinned_backup + &pinned_snapshot + &pinned_log;
    assert_eq!(hex::encode(back_up(&author.disk, 4096)), pinned);
    restore(&hex::decode(pinned).unwrap(), &Default::default()).unwrap();
}
