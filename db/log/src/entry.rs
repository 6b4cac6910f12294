//! The entries of logs and snapshots.
//!
//! ```text
//! entry = length: u32  version: u64  kind: u8  fields
//! ```
//!
//! The length counts what follows the version, and fields are written as on the wire. An entry
//! says what is so from then on, and never what to add or take away. So a log can be replayed over
//! a snapshot that already shows some of it.

use splinter_wire::{CallId, List, Malformed, Put, Reader, Take, Version};

/// Numbers a tenant in files. A tenant that is made again under its name gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TenantId(pub u64);

/// A lasting session of a tenant's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionName {
    /// The tenant.
    pub tenant: TenantId,
    /// The random number by which its client resumes it.
    pub key: u64,
}

/// A record, or in a commit the lack of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// Its key.
    pub key: &'a [u8],
    /// Its value, or none for a delete.
    pub value: Option<&'a [u8]>,
    /// When it expires, in milliseconds since the Unix epoch.
    pub expiry_ms: Option<u64>,
}

/// A put or a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write<'a> {
    /// The table.
    pub table: &'a [u8],
    /// What the key comes to hold.
    pub row: Row<'a>,
}

/// A record in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a> {
    /// Its version.
    pub version: u64,
    /// The record.
    pub row: Row<'a>,
}

/// A record in a snapshot, whose value is in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stub<'a> {
    /// Its version.
    pub version: u64,
    /// Its key.
    pub key: &'a [u8],
    /// When it expires, in milliseconds since the Unix epoch.
    pub expiry_ms: Option<u64>,
    /// The segment's number.
    pub segment: u64,
    /// Where the value begins there.
    pub offset: u64,
    /// Its length.
    pub len: u64,
    /// Its CRC-32.
    pub checksum: u64,
}

/// What a request that wrote was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// A write or a client's commit deleted this many records.
    Done(u64),
    /// A call on the server gave this result.
    Returned(&'a [u8]),
}

/// An answer that is kept for a call which may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt<'a> {
    /// The key of its session.
    pub session: u64,
    /// The call.
    pub call: CallId,
    /// The answer.
    pub answer: Answer<'a>,
}

macro_rules! fields_in_order {
    ($($name:ident $(<$life:lifetime>)? { $($field:tt),* })*) => {$(
        impl$(<$life>)? Put for $name$(<$life>)? {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }
        }

        impl<'a> Take<'a> for $name$(<$life>)? {
            #[inline]
            fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
                Ok(Self { $($field: reader.field()?,)* })
            }
        }
    )*};
}

fields_in_order! {
    TenantId { 0 }
    SessionName { tenant, key }
    Row<'a> { key, value, expiry_ms }
    Write<'a> { table, row }
    Stored<'a> { version, row }
    Stub<'a> { version, key, expiry_ms, segment, offset, len, checksum }
    Receipt<'a> { session, call, answer }
}

impl Put for Answer<'_> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        matches!(self, Self::Returned(_)).put(out);
        match self {
            Self::Done(removed) => removed.put(out),
            Self::Returned(result) => result.put(out),
        }
    }
}

impl<'a> Take<'a> for Answer<'a> {
    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        if reader.field()? {
            reader.field().map(Self::Returned)
        } else {
            reader.field().map(Self::Done)
        }
    }
}

/// The fields of some kind of entry.
pub trait Body: Put {
    /// The byte that tells it from the other kinds.
    const KIND: u8;
}

/// Defines each kind of entry. A field after a `;` is a list, written from
/// [`Items`](splinter_wire::Items) and read as a [`List`].
macro_rules! entries {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$life:lifetime>)? = $kind:literal {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
            $(; $(#[$list_doc:meta])* $list:ident: $items:ident = $item:ty,)?
        }
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct $name<$($life,)? $($items)?> {
                $($(#[$field_doc])* pub $field: $type,)*
                $($(#[$list_doc])* pub $list: $items,)?
            }

            impl<$($life,)? $($items: Put)?> Put for $name<$($life,)? $($items)?> {
                #[inline]
                fn put(&self, _out: &mut Vec<u8>) {
                    $(self.$field.put(_out);)*
                    $(self.$list.put(_out);)?
                }
            }

            impl<$($life,)? $($items: Put)?> Body for $name<$($life,)? $($items)?> {
                const KIND: u8 = $kind;
            }
        )*

        /// Any entry.
        #[derive(Clone, Debug)]
        pub enum Entry<'a> {
            $($(#[$doc])* $name($name<$($life,)? $(List<'a, $item>)?>),)*
        }

        impl<'a> Entry<'a> {
            /// Decodes a kind and its fields. The items of a list are decoded when it is iterated.
            #[inline]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader(bytes);
                let entry = match reader.field::<[u8; 1]>()? {
                    $([$kind] => Self::$name($name {
                        $($field: reader.field()?,)*
                        $($list: reader.field()?,)?
                    }),)*
                    _ => return Err(Malformed),
                };
                if reader.0.is_empty() { Ok(entry) } else { Err(Malformed) }
            }
        }
    };
}

entries! {
    /// A transaction's writes, all with the entry's version, and what its caller was told.
    Commit<'a> = 1 {
        /// The tenant.
        tenant: TenantId,
        /// The answer, if the session is a lasting one.
        receipt: Option<Receipt<'a>>,
        ;
        /// The writes.
        writes: Writes = Write<'a>,
    }

    /// Some of a table's records, in a snapshot.
    Records<'a> = 2 {
        /// The tenant.
        tenant: TenantId,
        /// The table.
        table: &'a [u8],
        ;
        /// The records.
        records: Rows = Stored<'a>,
    }

    /// Changes to tenants, tokens, extensions or settings, which take effect together.
    Catalog<'a> = 3 {
        /// A list of them, as JSON.
        changes: &'a [u8],
        /// The artifact, if one of them installs an extension.
        attachment: &'a [u8],
    }

    /// A lasting session has begun, or was there when a snapshot was taken.
    Opened = 4 {
        /// The session.
        session: SessionName,
    }

    /// A kept answer, in a snapshot.
    Kept<'a> = 5 {
        /// The tenant.
        tenant: TenantId,
        /// The answer.
        receipt: Receipt<'a>,
    }

    /// A session's answers to the calls below some number are no longer needed.
    Acknowledged = 6 {
        /// The session.
        session: SessionName,
        /// That number.
        below: CallId,
        ;
        /// The calls below it whose answers still are.
        except: Calls = CallId,
    }

    /// A lasting session has ended.
    Closed = 7 {
        /// The session.
        session: SessionName,
    }

    /// Whether, from here on, clients may have seen more than the log holds.
    Promise = 8 {
        /// They may: replies do not wait for a sync, or the files came from a backup.
        is_loose: bool,
    }

    /// The last entry of a snapshot. Its version is the highest that had been given by then. In a
    /// log it says that another follows.
    End = 9 {
        /// How long the log of the snapshot's number must be to cover all that the snapshot shows.
        /// In an export, the number of its records.
        log_len: u64,
    }

    /// Records that were pulled from another server. They count only while their tenant is
    /// arriving, and only for keys that it has neither written nor deleted.
    Pulled<'a> = 10 {
        /// The tenant.
        tenant: TenantId,
        /// The table.
        table: &'a [u8],
        ;
        /// The records.
        records: Rows = Stored<'a>,
    }

    /// The files came from a backup, so they are not those of a cluster's server.
    Restored = 11 {}

    /// A table is ordered, and lasts even when it is empty.
    Ordered<'a> = 12 {
        /// The tenant.
        tenant: TenantId,
        /// The table.
        table: &'a [u8],
    }

    /// A table is gone, with its records and its kind. The entry's version is above all of theirs.
    Dropped<'a> = 13 {
        /// The tenant.
        tenant: TenantId,
        /// The table.
        table: &'a [u8],
    }

    /// Some of a table's records, in a snapshot, whose values are in segments.
    Stubs<'a> = 14 {
        /// The tenant.
        tenant: TenantId,
        /// The table.
        table: &'a [u8],
        ;
        /// The records.
        stubs: Rows = Stub<'a>,
    }
}

/// Appends an entry.
#[inline]
pub fn put<B: Body>(version: Version, body: &B, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    version.put(out);
    out.push(B::KIND);
    body.put(out);
    let len = u32::try_from(out.len() - start - 12).expect("the limits keep an entry below 4 GiB");
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

/// Appends an entry as [`split`] gives it, perhaps with another version.
pub fn put_encoded(version: Version, fields: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(fields.len() as u32).to_le_bytes());
    version.put(out);
    out.extend_from_slice(fields);
}

impl Entry<'_> {
    /// The tenant whose records or sessions it changes.
    pub fn tenant(&self) -> Option<TenantId> {
        match self {
            Self::Commit(Commit { tenant, .. })
            | Self::Records(Records { tenant, .. })
            | Self::Stubs(Stubs { tenant, .. })
            | Self::Pulled(Pulled { tenant, .. })
            | Self::Kept(Kept { tenant, .. })
            | Self::Ordered(Ordered { tenant, .. })
            | Self::Dropped(Dropped { tenant, .. }) => Some(*tenant),
            Self::Opened(Opened { session })
            | Self::Acknowledged(Acknowledged { session, .. })
            | Self::Closed(Closed { session }) => Some(session.tenant),
            Self::Catalog(_) | Self::Promise(_) | Self::End(_) | Self::Restored(_) => None,
        }
    }
}

/// A block's entries as they lie, each as its version and the bytes for [`Entry::decode`].
pub fn each(mut block: &[u8]) -> impl Iterator<Item = Result<(Version, &[u8]), Malformed>> {
    let mut first = move || {
        let mut reader = Reader(std::mem::take(&mut block));
        if reader.0.is_empty() {
            return Ok(None);
        }
        let (len, version) = (u32::from_le_bytes(reader.field()?), reader.field()?);
        let entry;
        (entry, block) = reader.0.split_at_checked(len as usize).ok_or(Malformed)?;
        Ok(Some((version, entry)))
    };
    std::iter::from_fn(move || first().transpose())
}

/// The same in the order in which they took effect. Each worker's lie together in the block.
pub fn split(block: &[u8]) -> Result<Vec<(Version, &[u8])>, Malformed> {
    let mut entries = each(block).collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(|(version, _)| *version);
    Ok(entries)
}
