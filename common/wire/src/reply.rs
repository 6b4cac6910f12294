//! What a server sends. Any request may be answered by a [`Failure`] instead.

use crate::field::{fields, one_of};
use crate::request::Address;
use crate::{
    CallId, Failure, HistoryId, Limits, List, Malformed, Put, Reader, Rights, Take, Version,
};

/// A client keeps copies of values of at least this size, so that they need not travel again.
pub const KEPT_VALUE_BYTES_MIN: usize = 2048;

one_of! {
    /// Any reply.
    Reply {
        Failure(Failure),
        Welcome(Welcome<'a>),
        Opened(Opened<'a>),
        Done(Done),
        Value(Value<'a>),
        Values(Values<List<'a, Option<&'a [u8]>>>),
        Page(Page<List<'a, Pair<'a>>>),
        Returned(Returned<'a>),
        Pushback(Pushback<List<'a, Read<'a>>>),
        Fetched(Fetched<List<'a, Seen<'a>>>),
        Conflict(Conflict),
        Stale(Stale),
        Control(Control<'a>),
        ChannelOffer(ChannelOffer<'a>),
        Explanation(Explanation<'a>),
        Map(Map<'a, List<'a, &'a str>>),
        Proof(Proof),
        Pulled(Pulled<'a>),
        Rows(Rows<&'a [u8]>),
        Waiting(Waiting),
        Traced(Traced<'a>),
    }
}

fields! {
    /// Accepts a connection.
    Welcome<'a> = 1 {
        /// The version of the protocol that both ends now speak.
        protocol: u32,
        /// The optional features that both ends have.
        capabilities: u64,
        /// A bit for each version of the function ABI that the server runs.
        abis: u64,
        /// The target of the server's libraries.
        target: &'a str,
        /// The server's limits.
        limits: Limits,
    }

    /// Accepts a session.
    Opened<'a> = 2 {
        /// Its tenant.
        tenant: &'a str,
        /// The tenant's history.
        history: HistoryId,
        /// What the session may do.
        rights: Rights,
        /// The key of a lasting session, and otherwise 0. If it is not the key that was asked for,
        /// that session is lost and this is a new one.
        key: u64,
    }

    /// The request took effect.
    Done = 3 {
        /// How many records it deleted.
        removed: u64,
    }

    /// One record.
    Value<'a> = 4 {
        /// Its value, if it is there.
        value: Option<&'a [u8]>,
    }

    /// Several records.
    Values = 5 {
        ;
        /// Their values, in the order asked for.
        values: Options,
    }

    /// A stretch of a table.
    Page = 6 {
        /// Where to go on, unless this is the end.
        next: Option<u64>,
        /// Names the order of the keys, which holds until the tenant's server restarts or changes.
        order: u64,
        ;
        /// The records, of which there may be none.
        pairs: Pairs,
    }

    /// The call committed.
    Returned<'a> = 7 {
        /// Its encoded result.
        result: &'a [u8],
    }

    /// The server has dropped the call, and the client should run it again on what it has read.
    ///
    /// Its writes stay behind: running the same code on the same reads makes them again.
    Pushback = 8 {
        /// The hash of the copy for clients of the artifact to run.
        hash: [u8; 32],
        /// The history in which the reads were made.
        history: HistoryId,
        /// The attempt's time, in microseconds since the Unix epoch.
        now_us: u64,
        /// The attempt's seed.
        seed: u64,
        ;
        /// The read set.
        reads: Reads,
    }

    /// Records for a call on the client.
    Fetched = 9 {
        ;
        /// What was found, in the order asked for.
        records: Records,
    }

    /// Something that the call read has changed, and nothing was written.
    Conflict = 10 {}

    /// The client's code is not the installed one, or the client may no longer run it.
    Stale = 11 {}

    /// The answer to a command.
    Control<'a> = 12 {
        /// An [`Answer`](crate::control::Answer), as JSON.
        answer: &'a [u8],
        /// The file that goes with it, if any.
        attachment: &'a [u8],
    }

    /// The terms of the connection's [datagram channel](crate::channel).
    ChannelOffer<'a> = 13 {
        /// What every datagram begins with.
        id: u64,
        /// What the keys are made from.
        secret: [u8; 32],
        /// The largest IP packet that either end may send.
        mtu: u32,
        /// Where to send, as `IP:PORT`. An unspecified IP address stands for the connection's.
        address: &'a str,
    }

    /// Comes ahead of the reply to a call that has the hint `explain` or `trace`, and answers nothing.
    Explanation<'a> = 14 {
        /// Why the call ran on the server or was pushed back, in words or in JSON.
        text: &'a str,
    }

    /// In a cluster, comes ahead of the reply to `Open` or `Resume`, and answers nothing.
    Map<'a> = 15 {
        /// The address of the tenant's server, if that is another and is known.
        owner: Option<&'a str>,
        /// The view in which it is the owner. Each move raises that.
        view: u64,
        ;
        /// The addresses of all servers.
        servers: Addresses,
    }

    /// Shows that a server has its cluster's secret, and asks the same of the other.
    Proof = 16 {
        /// A random challenge.
        nonce: [u8; 32],
        /// The answer to both challenges.
        proof: [u8; 32],
    }

    /// Records of a sealed tenant.
    Pulled<'a> = 17 {
        /// For a range, where to go on, unless this is its end.
        next: Option<u64>,
        /// For a range, a list of records as a snapshot has them. For keys, a list of optional
        /// ones, in the order asked for; it may end early.
        records: &'a [u8],
    }

    /// A range of an ordered table.
    Rows = 18 {
        ;
        /// The encoded page.
        page: Bytes,
    }

    /// Says that a call has begun to wait, and so takes no room among the calls in flight. It is
    /// about the connection, and answers nothing.
    Waiting = 19 {
        /// The call.
        call: CallId,
    }

    /// Comes ahead of the reply to `Trace`, and answers nothing.
    Traced<'a> = 20 {
        /// A [`Trace`](crate::trace::Trace), as JSON.
        trace: &'a [u8],
    }

    /// A key and its value.
    Pair<'a> {
        /// The key.
        key: &'a [u8],
        /// The value.
        value: &'a [u8],
    }

    /// What a read saw.
    Seen<'a> {
        /// The record's version or, if it was absent, the highest version deleted near it.
        version: Version,
        /// What was there.
        content: Content<'a>,
    }

    /// An entry of a read set.
    Read<'a> {
        /// What was read.
        address: Address<'a>,
        /// What was there.
        seen: Seen<'a>,
    }
}

/// What a read found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    /// No record.
    Absent,
    /// A record with this value.
    Value(&'a [u8]),
    /// A record whose value this client has been sent before.
    Withheld,
    /// A record that expires. Only a client that runs version 2 of the function ABI is sent this.
    Expiring {
        /// Its value.
        value: &'a [u8],
        /// When it expires, in milliseconds since the Unix epoch.
        expiry_ms: u64,
    },
}

impl Put for Content<'_> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Absent => out.push(0),
            Self::Value(value) => Some(*value).put(out),
            Self::Withheld => out.push(2),
            Self::Expiring { value, expiry_ms } => {
                out.push(3);
                value.put(out);
                expiry_ms.put(out);
            }
        }
    }
}

impl<'a> Take<'a> for Content<'a> {
    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match reader.field::<[u8; 1]>()? {
            [0] => Ok(Self::Absent),
            [1] => reader.field().map(Self::Value),
            [2] => Ok(Self::Withheld),
            [3] => Ok(Self::Expiring { value: reader.field()?, expiry_ms: reader.field()? }),
            _ => Err(Malformed),
        }
    }
}
