//! What a client sends.

use crate::field::{fields, one_of};
use crate::{CallId, HistoryId, List, Placement, Version};

/// The first field of a [`Hello`].
pub const MAGIC: [u8; 8] = *b"splinter";

/// The most calls that an [`Ack`] may except, beside those that are waiting.
pub const ACK_EXCEPTIONS_MAX: usize = 8192;

/// No server lets a tenant have more calls and subscriptions waiting than this.
pub const WAITING_MAX: usize = 1 << 17;

/// The timeout of a call whose request does not say.
pub const DEFAULT_TIMEOUT_NS: u64 = 30_000_000_000;

/// The age at which a call stops waiting, so that its answer comes before its timeout.
pub fn patience_ns(timeout_ns: u64) -> u64 {
    timeout_ns - (timeout_ns / 4).min(1_000_000_000)
}

/// What tells a subscription's results apart.
pub type Digest = [u8; 32];

/// The digest of an encoded result.
pub fn digest(result: &[u8]) -> Digest {
    let digest = ring::digest::digest(&ring::digest::SHA256, result);
    digest.as_ref().try_into().expect("it has that length")
}

one_of! {
    /// Any request.
    Request {
        Hello(Hello<'a>),
        Open(Open<'a>),
        Close(Close),
        Ping(Ping),
        Get(Get<'a>),
        MultiGet(MultiGet<'a, List<'a, &'a [u8]>>),
        Write(Write<List<'a, Change<'a>>>),
        WriteUntil(WriteUntil<List<'a, Change<'a>>>),
        Scan(Scan<'a>),
        Invoke(Invoke<'a>),
        Fetch(Fetch<'a, List<'a, Want<'a>>>),
        Commit(Commit<'a, List<'a, Stamp<'a>>, List<'a, Change<'a>>>),
        Finished(Finished<'a>),
        Backlog(Backlog),
        Control(Control<'a>),
        Resume(Resume<'a>),
        Ack(Ack<List<'a, CallId>>),
        OpenChannel(OpenChannel),
        Introduce(Introduce),
        PullKeys(PullKeys<'a, List<'a, Address<'a>>>),
        PullRange(PullRange<'a>),
        Range(Range<'a>),
        OrderTable(OrderTable<'a>),
        DropTable(DropTable<'a>),
        Wait(Wait<'a, List<'a, Stamp<'a>>>),
        Subscribe(Subscribe<'a>),
        Trace(Trace<'a>),
    }
}

fields! {
    /// Begins a connection. Answered by `Welcome`.
    Hello<'a> = 1 {
        /// Always [`MAGIC`].
        magic: [u8; 8],
        /// The oldest version of the protocol that the client speaks.
        oldest: u32,
        /// The newest one.
        newest: u32,
        /// Bits for optional features; none is defined yet.
        capabilities: u64,
        /// A bit for each version of the function ABI that the client can run.
        abis: u64,
        /// The target whose libraries the client can run.
        target: &'a str,
    }

    /// Opens the session that its frame names, until the connection ends. Answered by `Opened`.
    Open<'a> = 2 {
        /// The tenant; if empty, the token's, or else the default one.
        tenant: &'a str,
        /// The secret, which may be empty on an open server.
        token: &'a str,
    }

    /// Ends its session. Not answered.
    Close = 3 {}

    /// Answered by `Done`.
    Ping = 4 {}

    /// Reads one record. Answered by `Value`.
    Get<'a> = 5 {
        /// The table.
        table: &'a [u8],
        /// The key.
        key: &'a [u8],
    }

    /// Reads several records at one instant. Answered by `Values`.
    MultiGet<'a> = 6 {
        /// The table.
        table: &'a [u8],
        ;
        /// The keys.
        keys: Keys,
    }

    /// Puts and deletes at one instant. Answered by `Done`.
    Write = 7 {
        ;
        /// The changes, each with a time to live. The last one of a key wins.
        changes: Changes,
    }

    /// The same with deadlines that were set elsewhere, for imports. Answered by `Done`.
    WriteUntil = 27 {
        ;
        /// The changes, each with a time of expiry.
        changes: Changes,
    }

    /// Reads the next stretch of a table. Answered by `Page`.
    Scan<'a> = 8 {
        /// The table.
        table: &'a [u8],
        /// 0 at first, then what the last page gave.
        cursor: u64,
        /// Likewise.
        order: u64,
    }

    /// Calls a function. Answered by `Returned` or `Pushback`.
    Invoke<'a> = 9 {
        /// Whether, and by which policy, the call may be pushed back.
        placement: Placement,
        /// `extension.function`.
        function: &'a [u8],
        /// The encoded argument list.
        arguments: &'a [u8],
    }

    /// Reads records for a call that runs on the client. Answered by `Fetched` or `Stale`.
    Fetch<'a> = 10 {
        /// The code that is running.
        code: Code<'a>,
        ;
        /// The records.
        wants: Wants,
    }

    /// Commits a call that ran on the client. Answered by `Done`, `Conflict` or `Stale`.
    Commit<'a> = 11 {
        /// The code that ran.
        code: Code<'a>,
        /// The history in which the reads were made.
        history: HistoryId,
        ;
        /// What it read.
        reads: Reads,
        ;
        /// What it wrote, each with a time of expiry.
        changes: Changes,
    }

    /// Reports a call that ran on the client and needed no commit. Not answered.
    Finished<'a> = 12 {
        /// The code that ran.
        code: Code<'a>,
    }

    /// Tells the server how busy the client is. Not answered. Its call number counts the reports,
    /// so that one which a channel delivers late is ignored.
    Backlog = 13 {
        /// How long the client needs for the calls that it is running, in nanoseconds.
        backlog_ns: u64,
        /// The wrapping sum of the compute hints of all pushbacks that this figure includes.
        received_ns: u64,
        /// The shortest round trip that the client has seen.
        round_trip_ns: u64,
    }

    /// Asks for something that is not on the data path. Answered by `Control`.
    Control<'a> = 14 {
        /// A [`Command`](crate::control::Command), as JSON.
        command: &'a [u8],
        /// The file that goes with it, if any.
        attachment: &'a [u8],
    }

    /// Opens a lasting session: one that outlives its connection, and whose answers are kept
    /// until they are acknowledged. Answered by `Opened`.
    Resume<'a> = 15 {
        /// As in `Open`.
        tenant: &'a str,
        /// As in `Open`.
        token: &'a str,
        /// The key of the session to go on with, or 0 for a new one.
        key: u64,
    }

    /// Says which calls of the connection's lasting sessions are over. Their answers are
    /// forgotten, and those that have not taken effect never will. Not answered.
    Ack = 16 {
        /// Every call below this one is over,
        below: CallId,
        ;
        /// but for these, in rising order.
        except: Calls,
    }

    /// Asks for a [datagram channel](crate::channel) for the connection. Answered by `ChannelOffer`.
    OpenChannel = 17 {
        /// The largest IP packet that the client can take.
        mtu: u32,
    }

    /// Asks a server to prove that it is of the sender's cluster. Answered by `Proof`.
    Introduce = 18 {
        /// A random challenge.
        nonce: [u8; 32],
    }

    /// Reads records of a sealed tenant that a call is waiting for. Answered by `Pulled`.
    PullKeys<'a> = 19 {
        /// The tenant.
        sealed: Sealed<'a>,
        ;
        /// The records.
        addresses: Addresses,
    }

    /// Reads the next of a sealed tenant's records in a range of hashes. Answered by `Pulled`.
    PullRange<'a> = 20 {
        /// The tenant.
        sealed: Sealed<'a>,
        /// The order that the hashes are in, as the answer to the sealing gave it.
        order: u64,
        /// The table.
        table: &'a [u8],
        /// The first hash.
        from: u64,
        /// The last one.
        last: u64,
    }

    /// Reads a range of an ordered table at one instant. Answered by `Rows`.
    Range<'a> = 21 {
        /// The table.
        table: &'a [u8],
        /// The encoded query.
        query: &'a [u8],
        /// Whether the start of a long answer will do.
        is_paged: bool,
    }

    /// Makes a table ordered, whether or not it exists. Answered by `Done` once it is indexed.
    OrderTable<'a> = 22 {
        /// The table.
        table: &'a [u8],
    }

    /// Removes a table with all its records. Answered by `Done`.
    DropTable<'a> = 23 {
        /// The table.
        table: &'a [u8],
        /// Whether to do so even if it has records.
        force: bool,
    }

    /// Waits for a call that runs on the client. Answered by `Done` when it is to run again, or by
    /// `Conflict` or `Stale`.
    Wait<'a> = 24 {
        /// The code that ran.
        code: Code<'a>,
        /// The history in which the reads were made.
        history: HistoryId,
        /// The age up to which it waits. Its age is a hint.
        longest_us: u64,
        /// When it is to run again in any case, since the Unix epoch.
        wake_at_us: Option<u64>,
        ;
        /// What it read.
        reads: Reads,
    }

    /// Asks for a read-only function's next result. Answered by `Returned`, once there is one.
    Subscribe<'a> = 25 {
        /// As in `Invoke`.
        function: &'a [u8],
        /// As in `Invoke`.
        arguments: &'a [u8],
        /// The [`digest`] of the result that the client has, if it has one.
        seen: Option<Digest>,
    }

    /// Calls a function, as `Invoke` does. If the call ends on the server, `Traced` comes first.
    Trace<'a> = 26 {
        /// The call.
        call: Invoke<'a>,
        /// Whether its writes are to be dropped.
        is_dry_run: bool,
    }

    /// A tenant as it was when its server stopped serving it.
    Sealed<'a> {
        /// Its name.
        tenant: &'a str,
        /// What tells it from others that have had that name.
        uid: u64,
        /// The view in which that server owned it.
        view: u64,
    }

    /// A record that a call on the client needs.
    Want<'a> {
        /// Where it is.
        address: Address<'a>,
        /// The version of the copy that the client has kept, if it has one. With version 0 the
        /// value is sent even if it has been before.
        kept: Option<Version>,
    }

    /// A function in one version of its extension.
    Code<'a> {
        /// `extension.function`.
        function: &'a [u8],
        /// The start of the artifact's hash.
        hash: [u8; 8],
    }

    /// Where a record is.
    Address<'a> {
        /// The kind of table.
        kind: TableKind,
        /// The table.
        table: &'a [u8],
        /// The key.
        key: &'a [u8],
    }

    /// What a read saw, without the value.
    Stamp<'a> {
        /// What was read.
        address: Address<'a>,
        /// The record's version or, if it was absent, the highest version deleted near it.
        version: Version,
        /// Whether the record was there or, for a range, whether its records were read.
        present: bool,
    }

    /// A put or a delete.
    Change<'a> {
        /// What is changed.
        address: Address<'a>,
        /// The new value, or none to delete.
        value: Option<&'a [u8]>,
        /// In a `Write` the time to live, and otherwise the time of expiry, in milliseconds.
        time_ms: Option<u64>,
    }
}

/// What an address requires of its table, and what it names there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// A key in a table of either kind.
    Any = 0,
    /// A key in an ordered table.
    Ordered = 1,
    /// A range of an ordered table. The key is an encoded query, and the value is a page.
    Range = 2,
}

impl crate::Put for TableKind {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }
}

impl crate::Take<'_> for TableKind {
    #[inline]
    fn take(reader: &mut crate::Reader<'_>) -> Result<Self, crate::Malformed> {
        match reader.field::<[u8; 1]>()? {
            [0] => Ok(Self::Any),
            [1] => Ok(Self::Ordered),
            [2] => Ok(Self::Range),
            _ => Err(crate::Malformed),
        }
    }
}

impl<'a> Address<'a> {
    /// A key in a table of either kind.
    #[inline]
    pub fn new(table: &'a [u8], key: &'a [u8]) -> Self {
        Self { kind: TableKind::Any, table, key }
    }
}
