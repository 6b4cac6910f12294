//! Serving what a Redis port cannot ask for with plain requests.

use crossbeam_epoch::Guard;
use smallvec::SmallVec;
use splinter_resp::{
    Edit, Effect, Info, Notation, Operation, Protocol, Scan, Stored, TABLE, Words, Writer,
};
use splinter_txn::{NEVER, Observed, Record, RecordRef, Update};
use splinter_wire::reply::Returned;
use splinter_wire::request::{Address, Invoke};
use splinter_wire::{Envelope, ErrorKind, Failure, Hints, Limit, Placement, Version};

use super::Worker;
use super::connection::{Binding, Session};
use super::operations::{Halt, RequestContext};
use super::outlet::Recipient;
use crate::store::{Found, Refusal, Turn};

/// How often a transaction is tried at once, before it waits for a turn with reservations.
const TRIES: usize = 3;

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
const REPLY_BYTES: usize = 64;

impl Worker {
    /// Serves a Redis adapter's [`Words`].
    pub(super) fn serve_words(
        &mut self,
        session: &Session,
        (to, envelope): (Recipient<'_>, &Envelope<'_>),
        turn: Option<Turn<'_>>,
        guard: &Guard,
    ) -> Result<(), Halt> {
        let words: SmallVec<[_; 8]> = Words::read(envelope)?.0.flatten().collect();
        let operation = Operation::parse(&words).expect("the adapter has read it");
        session.identity.require(operation.rights())?;
        let tenant = &session.identity.tenant;
        let context = RequestContext { to, store: &tenant.store, lease: None, turn, guard };
        let (mut out, protocol) =
            (Vec::with_capacity(REPLY_BYTES), Protocol::of_step(to.route.step));
        let mut reply = Writer::new(&mut out, protocol);
        let keys = || tenant.store.table(TABLE, guard).map_or(0, |table| table.len(guard));
        let mut shown = Version(0);
        match operation {
            Operation::Call(function, words, notation) => {
                return self.call(session, to, function, words, notation);
            }
            Operation::Edit(key, edit) => {
                shown = self.transact(context, |worker| {
                    out.clear();
                    worker.edit(context, key, edit, &mut Writer::new(&mut out, protocol))
                })?;
                self.adopt_sweeping(tenant);
            }
            Operation::Exists(keys) => {
                let mut present = 0;
                shown = self.transact(context, |worker| {
                    worker.count_present(context, keys).map(|count| present = count)
                })?;
                reply.integer(present);
            }
            Operation::Scan(scan) => shown = self.scan_keys(context, scan, &mut reply)?,
            Operation::Size if tenant.store.is_arriving() => return Err(Halt::NotYet),
            Operation::Size => {
                reply.integer(keys() as i64);
                shown = self.all_so_far();
            }
            Operation::Info(sections) => {
                self.info(session, keys()).write(sections, &mut reply);
                shown = self.all_so_far();
            }
            Operation::Echo(bytes) => reply.bulk(bytes),
        }
        self.outlet.send(to, shown, &Returned { result: &out }, Hints::NONE);
        Ok(())
    }

    fn call(
        &mut self,
        session: &Session,
        mut to: Recipient<'_>,
        function: &[u8],
        words: &[&[u8]],
        notation: Notation,
    ) -> Result<(), Halt> {
        // Converting its arguments at every try would be wasted.
        if !self.flows.has_room(session.identity.tenant.index) {
            return Err(Halt::NoRoom);
        }
        let binding = session.bind(function, to.peer)?;
        let arguments = &splinter_resp::encode_arguments(binding.signature(), words, notation)?;
        to.route.step = notation.added_to_step(to.route.step);
        let invoke = Invoke { placement: Placement::Server, function, arguments };
        self.queue_call(to, binding, (invoke, Hints::NONE))
    }

    /// Commits what `attempt` puts into the access set, and returns the version that this shows.
    fn transact(
        &mut self,
        RequestContext { store, turn, guard, .. }: RequestContext<'_>,
        mut attempt: impl FnMut(&mut Self) -> Result<(), Halt>,
    ) -> Result<Version, Halt> {
        for _ in 0..TRIES {
            let committed = attempt(self).map(|()| {
                store.commit_own(&mut self.accesses, (turn, None), &mut self.context, guard)
            });
            self.accesses.clear();
            match committed? {
                Err(Refusal::Conflict) => {}
                committed => return Ok(committed?.version),
            }
        }
        Err(Halt::NotYet)
    }

    /// Reads a key into the access set, and returns its entry and what was found.
    fn observe<'g>(
        &mut self,
        context: RequestContext<'g>,
        key: &[u8],
    ) -> Result<(usize, Found<'g>), Halt> {
        let found = self.read(context, Address::new(TABLE, key))?;
        let entry = self.accesses.touch(TABLE, key);
        self.accesses.observe(entry, Observed::of_stamp(found.version(), found.record().is_some()));
        self.check(Limit::TransactionBytes, self.accesses.bytes())?;
        Ok((entry, found))
    }

    fn edit(
        &mut self,
        context: RequestContext<'_>,
        key: &[u8],
        edit: Edit<'_>,
        reply: &mut Writer<'_>,
    ) -> Result<(), Halt> {
        let (entry, found) = self.observe(context, key)?;
        let old = found.record().map(|record| Stored {
            value: record.value(),
            expiry_ms: Some(record.expiry_ms()).filter(|&expiry_ms| expiry_ms != NEVER),
        });
        let put = |value: &[u8], expiry_ms: Option<u64>| {
            self.check(Limit::ValueBytes, value.len())?;
            Ok::<_, Failure>(Update::Put(Record::new(key, value, expiry_ms.unwrap_or(NEVER))))
        };
        let update = match edit.apply(old, self.unix_us.div_ceil(1000), reply) {
            Effect::Keep => return Ok(()),
            Effect::Delete => Update::Delete,
            Effect::Put(value, expiry_ms) => put(value, expiry_ms)?,
            Effect::PutNumber(number, expiry_ms) => {
                put(itoa::Buffer::new().format(number).as_bytes(), expiry_ms)?
            }
        };
        self.accesses.write(entry, update);
        Ok(self.check(Limit::TransactionBytes, self.accesses.bytes())?)
    }

    fn count_present(&mut self, context: RequestContext<'_>, keys: &[&[u8]]) -> Result<i64, Halt> {
        keys.iter().try_fold(0, |count, key| {
            // A key that is named twice shows its first read, which is the one that is checked.
            let (entry, _) = self.observe(context, key)?;
            let stamp = self.accesses.entries()[entry].observed().stamp();
            Ok(count + i64::from(stamp.is_some_and(|(_, is_present)| is_present)))
        })
    }

    /// A page ends only where the cursor changes, so no key is shown twice or left out.
    fn scan_keys(
        &mut self,
        RequestContext { store, guard, .. }: RequestContext<'_>,
        Scan { cursor, count, pattern, wants_strings }: Scan<'_>,
        reply: &mut Writer<'_>,
    ) -> Result<Version, Halt> {
        let tag = self.node.key_order() % (1 << CURSOR_TAG_BITS);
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
            let page = store.scan(TABLE, from, &mut self.context, guard)?;
            (next, shown, pages) = (page.next, shown.max(page.version), pages + 1);
            for key in page.records.into_iter().map(RecordRef::key) {
                let hash = self.node.hasher.hash(key);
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
    fn all_so_far(&self) -> Version {
        let Some(journal) = &self.node.journal else { return Version(0) };
        let highest = journal.highest();
        if highest > self.context.log.gate().durable && !journal.is_loose() {
            // The last entry may be one that nobody else waits for.
            journal.hurry();
        }
        highest
    }

    fn info<'a>(&self, session: &'a Session, keys: usize) -> Info<'a> {
        let tenant = &session.identity.tenant;
        Info {
            tenant: &tenant.name,
            uptime_s: self.now_ns / 1_000_000_000,
            sessions: tenant.sessions.used(),
            used_bytes: tenant.store.quota.used(),
            quota_bytes: tenant.store.quota.limit(),
            is_durable: self.node.journal.is_some(),
            keys,
        }
    }

    /// A call's result as the reply to its `FCALL`. It is made before the commit, so that a call
    /// whose reply would be too long has no effect.
    #[inline(never)]
    pub(super) fn translate_result(
        &mut self,
        (binding, to): (&Binding, Recipient<'_>),
        result: &[u8],
    ) -> Result<Vec<u8>, Failure> {
        let (mut out, notation) = (Vec::new(), Notation::of_step(to.route.step));
        let reply = &mut Writer::new(&mut out, Protocol::of_step(to.route.step));
        let (shape, limits) = (&binding.signature().result, &self.rules.limits);
        let written = splinter_resp::write_result(result, shape, notation, limits, reply);
        let time_ns = self.tick();
        self.flows.run_up(binding.tenant().index, time_ns);
        written.map(|()| out)
    }
}
