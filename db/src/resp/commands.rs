//! Serving the Redis commands that no plain request can express.

use smallvec::SmallVec;
use splinter_artifact::Signature;
use splinter_resp::{
    Edit, Effect, Info, Notation, Operation as Command, Protocol, Scan, Stored, TABLE, Words,
    Writer,
};
use splinter_store::Found;
use splinter_txn::{NEVER, Observed, Record, RecordRef, Update};
use splinter_wire::reply::Returned;
use splinter_wire::request::{Address, Invoke};
use splinter_wire::{
    Envelope, ErrorKind, Failure, Hints, Limit, Message, Placement, Route, Version,
};

use crate::node::Node;
use crate::worker::{Operation, Preview, PrivateRequests, Unanswered};

/// A cursor is the top of a hash, below a tag for the order of the keys. Some clients keep it in a
/// double, so it has 53 bits in all.
const CURSOR_HASH_BITS: u32 = 36;
const CURSOR_TAG_BITS: u32 = 17;
const CURSOR_SHIFT: u32 = u64::BITS - CURSOR_HASH_BITS;

/// A `SCAN` reads about this many of the store's pages at most.
const PAGES_MAX: usize = 4;

/// This many steps of matching count as much as looking at one key.
const MATCH_STEPS_PER_KEY: usize = 4096;

/// Room for most replies.
pub(super) const REPLY_BYTES: usize = 64;

/// Serves a Redis link's [`Words`].
pub(crate) struct Commands;

impl PrivateRequests for Commands {
    fn preview<'a>(&self, envelope: &Envelope<'a>) -> Option<Preview<'a>> {
        let words = (envelope.kind == Words::<u64>::KIND).then(|| Words::read(envelope).ok())??;
        Some(match words.first_argument() {
            (function, true) => Preview::Call(function),
            (key, false) => Preview::Uses(Address::new(TABLE, key)),
        })
    }

    fn translate(&self, call: &Envelope<'_>, to: &Signature, out: &mut Vec<u8>) -> Option<Route> {
        let (notation, words) = Words::read(call).ok()?.of_call()?;
        splinter_resp::encode_arguments(to, &words, notation, out).ok()?;
        Some(Route { step: notation.added_to_step(call.route.step), ..call.route })
    }

    fn serve(
        &self,
        operation: &mut Operation<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Unanswered> {
        let words: SmallVec<[_; 8]> = Words::read(envelope)?.0.flatten().collect();
        let command = Command::parse(&words).expect("the link has read it");
        operation.session.identity.require(command.rights())?;
        let (store, guard) = (operation.store(), operation.guard);
        let protocol = Protocol::of_step(operation.to.route.step);
        let mut out = Vec::with_capacity(REPLY_BYTES);
        let mut reply = Writer::new(&mut out, protocol);
        let keys = || store.table(TABLE, guard).map_or(0, |table| table.len(guard));
        let shown = match command {
            Command::Call(function, words, notation) => {
                return call(operation, function, words, notation);
            }
            Command::Edit(key, edit) => {
                let attempt = |operation: &mut Operation<'_>| {
                    out.clear();
                    apply(operation, key, edit, &mut Writer::new(&mut out, protocol))
                };
                operation.transact(attempt)?.1
            }
            Command::Exists(keys) => {
                let (present, shown) = operation.transact(|it| count_present(it, keys))?;
                reply.integer(present);
                shown
            }
            Command::Scan(scan) => scan_keys(operation, scan, &mut reply)?,
            Command::Size if store.is_arriving() => return Err(store.arrival.not_yet().into()),
            Command::Size => {
                reply.integer(keys() as i64);
                all_so_far(&operation.io.thread.node)
            }
            Command::Info(sections) => {
                info(operation, keys()).write(sections, &mut reply);
                all_so_far(&operation.io.thread.node)
            }
            Command::Echo(bytes) => {
                reply.bulk(bytes);
                Version(0)
            }
        };
        operation.io.send(operation.to, shown, &Returned { result: &out }, Hints::NONE);
        Ok(())
    }
}

fn call(
    operation: &mut Operation<'_>,
    function: &[u8],
    words: &[&[u8]],
    notation: Notation,
) -> Result<(), Unanswered> {
    // Converting its arguments at every try would be wasted.
    operation.check_room_for_call()?;
    let binding = operation.session.bind(function, operation.to.peer)?;
    let arguments = &mut Vec::new();
    splinter_resp::encode_arguments(binding.signature(), words, notation, arguments)?;
    operation.to.route.step = notation.added_to_step(operation.to.route.step);
    operation.call(Invoke { placement: Placement::Server, function, arguments }, &Hints::NONE)
}

/// Reads a key into the access set, and returns its entry and what was found.
fn observe<'a>(
    operation: &mut Operation<'a>,
    key: &[u8],
) -> Result<(usize, Found<'a>), Unanswered> {
    let found = operation.read(Address::new(TABLE, key))?;
    let entry = operation.accesses.touch(TABLE, key);
    operation
        .accesses
        .observe(entry, Observed::of_stamp(found.version(), found.record().is_some()));
    operation.check_size()?;
    Ok((entry, found))
}

fn apply(
    operation: &mut Operation<'_>,
    key: &[u8],
    edit: Edit<'_>,
    reply: &mut Writer<'_>,
) -> Result<(), Unanswered> {
    let (entry, found) = observe(operation, key)?;
    let old = found.record().map(|record| Stored {
        value: record.value(),
        expiry_ms: Some(record.expiry_ms()).filter(|&expiry_ms| expiry_ms != NEVER),
    });
    let put = |value: &[u8], expiry_ms: Option<u64>| {
        operation.io.thread.check(Limit::ValueBytes, value.len())?;
        Ok::<_, Failure>(Update::Put(Record::new(key, value, expiry_ms.unwrap_or(NEVER))))
    };
    let update = match edit.apply(old, operation.io.thread.unix_us.div_ceil(1000), reply) {
        Effect::Keep => return Ok(()),
        Effect::Delete => Update::Delete,
        Effect::Put(value, expiry_ms) => put(value, expiry_ms)?,
        Effect::PutNumber(number, expiry_ms) => {
            put(itoa::Buffer::new().format(number).as_bytes(), expiry_ms)?
        }
    };
    operation.accesses.write(entry, update);
    Ok(operation.check_size()?)
}

fn count_present(operation: &mut Operation<'_>, keys: &[&[u8]]) -> Result<i64, Unanswered> {
    keys.iter().try_fold(0, |count, key| {
        // A key that is named twice shows its first read, which is the one that is checked.
        let (entry, _) = observe(operation, key)?;
        let stamp = operation.accesses.entries()[entry].observed().stamp();
        Ok(count + i64::from(stamp.is_some_and(|(_, is_present)| is_present)))
    })
}

/// A page ends only where the cursor changes, so no key is shown twice or left out.
fn scan_keys(
    operation: &mut Operation<'_>,
    Scan { cursor, count, pattern, wants_strings }: Scan<'_>,
    reply: &mut Writer<'_>,
) -> Result<Version, Unanswered> {
    let (store, guard, thread) = (operation.store(), operation.guard, &mut operation.io.thread);
    let tag = thread.node.key_order() % (1 << CURSOR_TAG_BITS);
    if cursor != 0 && cursor >> CURSOR_HASH_BITS != tag {
        let message = "invalid cursor: it is not from this server, or from before a restart";
        return Err(Failure::new(ErrorKind::Invalid, message).into());
    }
    let cursor = cursor % (1 << CURSOR_HASH_BITS);
    let (mut next, mut last, mut shown) = (Some(cursor << CURSOR_SHIFT), cursor, Version(0));
    let (mut keys, mut work, mut pages) = (Vec::new(), 0, 0);
    while let Some(from) = next
        && (from >> CURSOR_SHIFT == last || (work < count && pages < PAGES_MAX))
    {
        let page = store.scan(TABLE, from, operation.turn, &mut thread.store, guard)?;
        (next, shown, pages) = (page.next, shown.max(page.version), pages + 1);
        for key in page.records.into_iter().map(RecordRef::key) {
            let hash = thread.node.hasher.hash(key);
            if work >= count && hash >> CURSOR_SHIFT != last {
                next = Some(hash);
                break;
            }
            last = hash >> CURSOR_SHIFT;
            work += 1 + pattern.map_or(0, <[u8]>::len) * key.len() / MATCH_STEPS_PER_KEY;
            let fits = pattern.is_none_or(|pattern| splinter_resp::matches(pattern, key));
            keys.extend((fits && wants_strings).then_some(key));
        }
    }
    reply.array(2);
    reply.bulk(
        next.map_or(0, |hash| (tag << CURSOR_HASH_BITS) | (hash >> CURSOR_SHIFT)).to_string(),
    );
    reply.array(keys.len());
    keys.into_iter().for_each(|key| reply.bulk(key));
    Ok(shown)
}

/// The version that a count of records shows, to which any commit may have added.
fn all_so_far(node: &Node) -> Version {
    let Some(journal) = &node.journal else { return Version(0) };
    let highest = journal.highest();
    if highest > journal.durability().durable && !journal.is_loose() {
        // The last entry may be one that nobody else waits for.
        journal.hurry();
    }
    highest
}

fn info<'a>(Operation { io, session, .. }: &Operation<'a>, keys: usize) -> Info<'a> {
    let tenant = &session.identity.tenant;
    Info {
        tenant: &tenant.name,
        uptime_s: io.thread.now_ns / 1_000_000_000,
        sessions: tenant.sessions.used(),
        used_bytes: tenant.store.quota.used(),
        quota_bytes: tenant.store.quota.limit(),
        is_durable: io.thread.node.journal.is_some(),
        keys,
    }
}
