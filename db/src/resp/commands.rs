//! Serving the Redis commands that no plain request can express.

use rand::Rng;
use smallvec::SmallVec;
use splinter_artifact::Signature;
use splinter_resp::{
    Call, Exec, Info, Operation as Command, Protocol, Scan, TABLE, Words, Writer, put_watched,
};
use splinter_txn::RecordRef;
use splinter_wire::reply::Returned;
use splinter_wire::request::{Address, Invoke};
use splinter_wire::{Envelope, ErrorKind, Failure, Hints, Message, Placement, Route, Version};

use super::exec;
use super::keyspace::Keys;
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
        let (notation, is_read_only, words) = Words::read(call).ok()?.of_call()?;
        (to.read_only || !is_read_only).then_some(())?;
        splinter_resp::encode_arguments(to, &words, notation, out).ok()?;
        Some(Route { step: notation.added_to_step(call.route.step), ..call.route })
    }

    fn serve(
        &self,
        operation: &mut Operation<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Unanswered> {
        if envelope.kind == Exec::KIND {
            return exec::serve(operation, envelope);
        }
        let mut words = SmallVec::<[_; 8]>::new();
        Words::read(envelope)?.0.flatten().for_each(|word| words.push(word));
        let command = Command::parse(&words).expect("the link has read it");
        operation.session.identity.require(command.rights())?;
        let (store, guard) = (operation.store(), operation.guard);
        let protocol = Protocol::of_step(operation.to.route.step);
        let mut out = Vec::with_capacity(REPLY_BYTES);
        let mut reply = Writer::new(&mut out, protocol);
        let keys = || store.table(TABLE, guard).map_or(0, |table| table.len(guard));
        let shown = match command {
            Command::Call(asked) => return call(operation, asked),
            Command::Keys(command) => {
                let attempt = |operation: &mut Operation<'_>| {
                    out.clear();
                    let keys = &mut Keys::of_command(operation.view());
                    Ok(command.run(keys, &mut Writer::new(&mut out, protocol))?)
                };
                operation.transact(attempt)?.1
            }
            // The client is shown nothing of these.
            Command::Watch(watched) => {
                for key in watched {
                    let found = operation.view().look_up(TABLE, key, false)?;
                    put_watched(key, (found.version(), found.record().is_some()), &mut out);
                }
                Version(0)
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
        };
        operation.io.send(operation.to, shown, &Returned { result: &out }, Hints::NONE);
        Ok(())
    }
}

fn call(operation: &mut Operation<'_>, call: Call<'_>) -> Result<(), Unanswered> {
    // Converting its arguments at every try would be wasted.
    operation.check_room_for_call()?;
    let (function, arguments) = (call.function, &mut Vec::new());
    call.encode(operation.session.bind(function, operation.to.peer)?.signature(), arguments)?;
    operation.to.route.step = call.notation.added_to_step(operation.to.route.step);
    operation.call(Invoke { placement: Placement::Server, function, arguments }, &Hints::NONE)
}

/// A page ends only where the cursor changes, so no key is shown twice or left out.
fn scan_keys(
    operation: &mut Operation<'_>,
    Scan { cursor, count, pattern, wants_strings }: Scan<'_>,
    reply: &mut Writer<'_>,
) -> Result<Version, Unanswered> {
    let (store, guard, thread) = (operation.store(), operation.guard, &mut operation.io.thread);
    let tag = thread.node.key_order() % (1 << CURSOR_TAG_BITS);
    if cursor.is_some_and(|cursor| cursor != 0 && cursor >> CURSOR_HASH_BITS != tag) {
        let message = "invalid cursor: it is not from this server, or from before a restart";
        return Err(Failure::new(ErrorKind::Invalid, message).into());
    }
    let cursor =
        cursor.unwrap_or_else(|| thread.node.random.lock().next_u64()) % (1 << CURSOR_HASH_BITS);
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
        is_durable: io.thread.node.files().is_some(),
        keys,
    }
}
