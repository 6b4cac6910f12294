//! Serving a request of an open session the long way: a plain operation, a first call, or a step of
//! a call that runs on its client.

use std::sync::Arc;

use crossbeam_epoch::Guard;
use smallvec::SmallVec;
use splinter_store::{Found, NotYet, PAGE_BYTES, Probe, Refusal, Store, Turn, check_table_name};
use splinter_txn::{AccessSet, ChargedWork, NEVER, Observed, Record, RecordRef, Update, expiry_ms};
use splinter_wire::reply::{
    Conflict, Content, Done, Fetched, Page, Pair, Seen, Stale, Value, Values,
};
use splinter_wire::request::{
    self, Address, Change, Code, Get, Invoke, Stamp, TableKind, Trace, Want,
};
use splinter_wire::{
    ErrorKind, Failure, Hints, Items, Limit, List, Malformed, Placement, Request, Rights, Version,
};

use super::unanswered::Unanswered;
use super::{calls, pulls};
use crate::control;
use crate::ledger::Lease;
use crate::script::{Script, View};
use crate::session::{Binding, Recipient, Session};
use crate::task::{Head, Inquiry};
use crate::worker::accounts::count_client_call;
use crate::worker::io::Io;
use crate::worker::once::{Answer, Caller, Ending, note_finished};
use crate::worker::scheduler::Flows;
use crate::worker::taken::{Taken, inquiry};

/// How often a transaction is tried at once, before it waits for a turn with reservations.
const TRIES: usize = 3;

/// What one more record takes in a reply beside its value, and so counts against the limit.
const REPLY_ITEM_BYTES: usize = 16;

type Commit<'a> = request::Commit<'a, List<'a, Stamp<'a>>, List<'a, Change<'a>>>;

/// Serves a get whose lookup has begun.
#[inline(always)]
pub(super) fn finish_get<'g>(
    io: &mut Io,
    Session { identity, .. }: &'g Session,
    to: Recipient<'_>,
    Get { table, key }: Get<'_>,
    probe: &Probe<'g>,
    guard: &'g Guard,
) -> Result<(), Unanswered> {
    identity.require(Rights::READ)?;
    io.thread.check(Limit::KeyBytes, key.len())?;
    io.thread.clock.charge(ChargedWork::Lookup, 1);
    let store = &identity.tenant.store;
    let found = store.read(probe, || table, key, None, &mut io.thread.store, guard)?;
    send_value(io, to, found);
    Ok(())
}

#[inline(always)]
fn send_value(io: &mut Io, to: Recipient<'_>, found: Found<'_>) {
    let value = Value { value: found.record().map(RecordRef::value) };
    io.send(to, found.version(), &value, Hints::NONE);
}

/// One request that is being served, with all that it may use.
pub(crate) struct Operation<'a> {
    pub(crate) io: &'a mut Io,
    pub(super) flows: &'a mut Flows,
    /// It is empty at first, and is cleared afterwards.
    pub(super) accesses: &'a mut AccessSet,
    pub(crate) session: &'a Session,
    pub(crate) to: Recipient<'a>,
    pub(crate) turn: Option<Turn<'a>>,
    pub(crate) guard: &'a Guard,
}

impl<'a> Operation<'a> {
    #[inline]
    pub(super) fn serve(&mut self, request: Request<'_>, hints: Hints) -> Result<(), Unanswered> {
        let (Session { identity, .. }, to) = (self.session, self.to);
        identity.require(match request {
            Request::Get(_) | Request::MultiGet(_) | Request::Scan(_) | Request::Range(_) => {
                Rights::READ
            }
            Request::Trace(_) => Rights::READ,
            Request::Write(_) | Request::OrderTable(_) | Request::DropTable(_) => Rights::WRITE,
            Request::WriteUntil(_) => Rights::WRITE,
            Request::PullKeys(_) | Request::PullRange(_) => Rights::PEER,
            // What a client may do for a function is decided by its binding, and control checks
            // each command.
            _ => Rights::NONE,
        })?;
        match request {
            Request::Get(Get { table, key }) => {
                let found = self.read(Address::new(table, key))?;
                send_value(self.io, to, found);
            }
            Request::MultiGet(multiget) => self.multiget(multiget.table, multiget.keys)?,
            Request::Invoke(invoke) => self.call(invoke, &hints)?,
            Request::Trace(trace) => self.trace(trace, &hints)?,
            Request::Subscribe(subscribe) => self.subscribe(subscribe)?,
            Request::Wait(wait) => self.wait(wait, &hints)?,
            Request::Write(write) => self.write(write.changes)?,
            Request::WriteUntil(write) => self.write_until(write.changes)?,
            Request::Scan(scan) => self.scan(scan)?,
            Request::Range(range) => self.range(range)?,
            Request::OrderTable(order) => self.order_table(order)?,
            Request::DropTable(drop) => self.drop_table(drop)?,
            Request::Fetch(fetch) => {
                let (records, time_ns) = self.timed(|it| it.fetch(fetch.code, fetch.wants))?;
                self.io.thread.client_calls.fetch_cost.record(time_ns, records);
            }
            Request::Commit(commit) => {
                self.pass_on_wake_up(&hints);
                let ((), time_ns) = self.timed(|it| it.commit_for_client(commit, hints))?;
                let records = self.accesses.read_count() + self.accesses.write_count();
                self.io.thread.client_calls.validation_cost.record(time_ns, records);
            }
            Request::Finished(finished) => {
                self.pass_on_wake_up(&hints);
                self.finish_client_call(finished.code, hints);
            }
            Request::PullKeys(pull) => pulls::serve_keys(self.io, to, pull, self.guard)?,
            Request::PullRange(pull) => pulls::serve_range(self.io, to, pull, self.guard)?,
            Request::Ping(_) => self.io.tell(to, &Done { removed: 0 }),
            Request::Control(request) => {
                control::submit(&self.io.thread.node, to, identity.clone(), request)?
            }
            Request::Unknown(kind) => {
                let message = format!("the server does not know requests of kind {kind}");
                return Err(Failure::new(ErrorKind::Unsupported, message).into());
            }
            _ => {
                let message = "the connection has said hello already";
                return Err(Failure::new(ErrorKind::Invalid, message).into());
            }
        }
        Ok(())
    }

    /// Times a step of a call that runs on its client.
    #[inline(always)]
    fn timed<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Unanswered>,
    ) -> Result<(T, u64), Unanswered> {
        let began_ns = self.io.thread.clock.now_ns();
        let outcome = step(self)?;
        let time_ns = self.io.thread.clock.now_ns().saturating_sub(began_ns);
        self.io.thread.client_calls.count_request(time_ns);
        Ok((outcome, time_ns))
    }

    #[inline]
    pub(crate) fn store(&self) -> &'a Store {
        &self.session.identity.tenant.store
    }

    #[inline]
    pub(crate) fn view(&mut self) -> View<'_> {
        let store = self.store();
        self.io.thread.view(self.accesses, store, self.turn, self.guard)
    }

    /// Passes if the tenant has room for another call.
    pub(crate) fn check_room_for_call(&mut self) -> Result<(), Unanswered> {
        let has_room = self.flows.has_room(self.session.identity.tenant.index);
        if has_room { Ok(()) } else { Err(Unanswered::Deferred) }
    }

    /// Queues a call, whose answer is then the request's.
    pub(crate) fn call(&mut self, invoke: Invoke<'_>, hints: &Hints) -> Result<(), Unanswered> {
        if let Some(head) = self.take_call(invoke, hints)? {
            self.flows.push_new(head, invoke.arguments);
        }
        Ok(())
    }

    /// The same for a script, whose first call this is.
    pub(crate) fn run_script(
        &mut self,
        first: Arc<Binding>,
        mut script: Box<Script>,
    ) -> Result<(), Unanswered> {
        self.check_room_for_call()?;
        script.account(first.tenant())?;
        let taken = Taken::new(first, self.to.route, Placement::Server, &Hints::NONE);
        let head = Head { script: Some(script), ..taken.into_head(&Hints::NONE, &self.io.thread) };
        self.flows.push_new(head, &[]);
        Ok(())
    }

    /// Queues a call that is to be traced.
    fn trace(
        &mut self,
        Trace { call, is_dry_run }: Trace<'_>,
        hints: &Hints,
    ) -> Result<(), Unanswered> {
        if let Some(mut head) = self.take_call(call, hints)? {
            let pushes_back = self.io.thread.node.tuning.pushes_back();
            let asked = *inquiry(&head.binding, call.placement, pushes_back, hints);
            head.inquiry = Some(Box::new(Inquiry { wants_trace: true, is_dry_run, ..asked }));
            self.flows.push_new(head, call.arguments);
        }
        Ok(())
    }

    /// Takes a call in, unless it has been answered before.
    #[inline(always)]
    pub(super) fn take_call(
        &mut self,
        invoke: Invoke<'_>,
        hints: &Hints,
    ) -> Result<Option<Head>, Unanswered> {
        let Invoke { placement, function, arguments } = invoke;
        if calls::refuse_or_repeat(self.io, self.session, self.to)? {
            return Ok(None);
        }
        let binding = self.session.bind(function, self.to.peer)?;
        calls::check_room(self.io, self.flows, self.session, arguments)?;
        Ok(Some(
            Taken::new(binding, self.to.route, placement, hints).into_head(hints, &self.io.thread),
        ))
    }

    #[inline]
    fn check_address(&self, address: Address<'_>) -> Result<(), Failure> {
        check_table_name(address.table)?;
        self.io.thread.check(Limit::KeyBytes, address.key.len())
    }

    /// Passes if the access set is within the limit on a transaction.
    #[inline]
    fn check_size(&self) -> Result<(), Failure> {
        self.io.thread.check(Limit::TransactionBytes, self.accesses.bytes())
    }

    #[inline]
    fn read(&mut self, address: Address<'_>) -> Result<Found<'a>, Unanswered> {
        self.check_address(address)?;
        let (Address { table, key, .. }, store) = (address, self.store());
        self.io.thread.clock.charge(ChargedWork::Lookup, 1);
        let mut probe = store.probe(table, key, self.guard);
        probe.advance(0);
        Ok(store.read(&probe, || table, key, self.turn, &mut self.io.thread.store, self.guard)?)
    }

    /// Reads records one after another, as long as their reply stays within the limit.
    fn read_all<'k>(
        &mut self,
        addresses: impl Iterator<Item = Result<Address<'k>, Malformed>>,
    ) -> Result<SmallVec<[Found<'a>; 8]>, Unanswered> {
        let (mut all, mut bytes, mut blocked) = (SmallVec::new(), 0, None);
        for address in addresses {
            // It goes on, so that all the records which are not here yet are fetched together.
            let found = match self.read(address?) {
                Err(Unanswered::Blocked(not_yet)) => match not_yet.join(&mut blocked).is_enough() {
                    true => break,
                    false => continue,
                },
                found => found?,
            };
            bytes += REPLY_ITEM_BYTES + found.record().map_or(0, |record| record.value().len());
            self.io.thread.check(Limit::TransactionBytes, bytes)?;
            all.push(found);
        }
        blocked.map_or(Ok(all), |not_yet| Err(not_yet.into()))
    }

    /// Commits what `attempt` puts into the access set, and tries again after a conflict. Returns
    /// what the last attempt did, and the version that this shows.
    pub(crate) fn transact<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Unanswered>,
    ) -> Result<(T, Version), Unanswered> {
        for _ in 0..TRIES {
            self.accesses.clear();
            let (result, store) = (attempt(self)?, self.store());
            let context = &mut self.io.thread.store;
            match store.commit_own(self.accesses, self.turn, None, context, self.guard) {
                Err(Refusal::Conflict) => {}
                committed => return Ok((result, committed?.version)),
            }
        }
        Err(NotYet::Turn.into())
    }

    fn multiget<'k>(
        &mut self,
        table: &'k [u8],
        keys: List<'k, &'k [u8]>,
    ) -> Result<(), Unanswered> {
        let (values, shown) = self.transact(|this| {
            let all = this.read_all(keys.clone().map(|key| Ok(Address::new(table, key?))))?;
            // A key that is asked for twice shows its first read, which is the one that is checked.
            let (mut firsts, mut values) = (Vec::new(), Vec::with_capacity(all.len()));
            for (key, found) in keys.clone().flatten().zip(all) {
                let entry = this.accesses.touch(table, key);
                if entry == firsts.len() {
                    firsts.push(found);
                    let is_present = found.record().is_some();
                    this.accesses.observe(entry, Observed::of_stamp(found.version(), is_present));
                }
                values.push(firsts[entry].record().map(RecordRef::value));
            }
            Ok(values)
        })?;
        self.io.send(
            self.to,
            shown,
            &Values { values: Items(values.iter().copied()) },
            Hints::NONE,
        );
        Ok(())
    }

    fn scan(&mut self, scan: request::Scan<'_>) -> Result<(), Unanswered> {
        check_table_name(scan.table)?;
        let (order, store) = (self.io.thread.node.key_order(), self.store());
        if scan.cursor != 0 && scan.order != order {
            let message = "the tenant's server has restarted or changed since the scan began, and \
                           its keys are now in another order; scan again";
            return Err(Failure::new(ErrorKind::Disconnected, message).into());
        }
        let context = &mut self.io.thread.store;
        let mut page = store.scan(scan.table, scan.cursor, self.turn, context, self.guard)?;
        store.read_values(&mut page.records, context)?;
        let pairs = Items(page.records.iter().map(|it| Pair { key: it.key(), value: it.value() }));
        self.io.send(self.to, page.version, &Page { next: page.next, order, pairs }, Hints::NONE);
        Ok(())
    }

    #[inline]
    fn write<'k>(&mut self, changes: List<'k, Change<'k>>) -> Result<(), Unanswered> {
        let now_us = self.io.thread.unix_us;
        self.buffer(changes, |ttl_ms| expiry_ms(now_us, ttl_ms))?;
        self.commit_buffered(self.session.lease.as_ref())?;
        Ok(())
    }

    #[cold]
    fn write_until<'k>(&mut self, changes: List<'k, Change<'k>>) -> Result<(), Unanswered> {
        self.buffer(changes, |expiry_ms| expiry_ms)?;
        self.commit_buffered(self.session.lease.as_ref())?;
        Ok(())
    }

    /// Adds changes to the access set. `expiry_ms` turns the time that each carries into an expiry.
    #[inline]
    fn buffer<'k>(
        &mut self,
        changes: List<'k, Change<'k>>,
        expiry_ms: impl Fn(u64) -> u64,
    ) -> Result<(), Unanswered> {
        for change in changes {
            let Change { address, value, time_ms } = change?;
            self.check_address(address)?;
            self.io.thread.check(Limit::ValueBytes, value.map_or(0, <[u8]>::len))?;
            let put = |value| {
                Update::Put(Record::new(address.key, value, time_ms.map_or(NEVER, &expiry_ms)))
            };
            let entry = match address.kind {
                TableKind::Range => return Err(Malformed.into()),
                _ => self.accesses.touch_at(address),
            };
            self.accesses.write(entry, value.map_or(Update::Delete, put));
            self.check_size()?;
        }
        Ok(())
    }

    /// Commits the access set, and answers with how many records that deleted.
    #[inline]
    fn commit_buffered(&mut self, lease: Option<&Lease>) -> Result<Ending, Refusal> {
        let (store, caller) = (self.store(), Caller { to: self.to, lease });
        caller.commit_and_answer(self.io, Answer::Done, &Hints::NONE, |context, receipt| {
            store.commit(self.accesses, self.turn, receipt, context, self.guard)
        })
    }

    /// The binding of the code that the client is running. If that is no longer what is installed,
    /// or the client's to run, the client is told so.
    #[inline]
    pub(super) fn bind_running(&mut self, code: Code<'_>) -> Option<Arc<Binding>> {
        let binding = self.session.bind_running(code, self.to.peer);
        if binding.is_none() {
            self.io.tell(self.to, &Stale {});
        }
        binding
    }

    /// Returns how many records it has sent.
    fn fetch<'k>(
        &mut self,
        code: Code<'_>,
        wants: List<'k, Want<'k>>,
    ) -> Result<usize, Unanswered> {
        let Some(binding) = self.bind_running(code) else { return Ok(0) };
        let is_range = |want: &Want<'_>| want.address.kind == TableKind::Range;
        let keys = wants.clone().filter(|want| !want.as_ref().is_ok_and(is_range));
        let all = self.read_all(keys.map(|want| Ok(want?.address)))?;
        let pages = self.fetch_ordered(wants.clone(), &all)?;
        let shown = all
            .iter()
            .map(|found| found.version())
            .chain(pages.iter().map(|it| it.get().version()));
        let (shown, count) = (shown.max().unwrap_or_default(), all.len() + pages.len());
        let Io { thread, connections, replies } = &mut *self.io;
        let records = wants.flatten().scan((all.iter(), pages.iter()), |(all, pages), want| {
            if is_range(&want) {
                let page = pages.next()?.get();
                return Some(Seen {
                    version: page.version(),
                    content: Content::Value(page.value()),
                });
            }
            let found = all.next()?;
            let content = match found.record() {
                None => Content::Absent,
                Some(record) if want.kept == Some(record.version()) => Content::Withheld,
                Some(record) if want.kept == Some(Version(0)) => binding.whole_content(record),
                Some(record) => binding.content(record, || thread.node.hasher.hash(record.key())),
            };
            Some(Seen { version: found.version(), content })
        });
        let hints = Hints { now_us: thread.unix_us, ..Hints::NONE };
        let fetched = Fetched { records: Items(records) };
        replies.send(&mut connections.table, self.to, shown, &fetched, hints);
        Ok(count)
    }

    /// Checks the kinds of a fetch's tables, and reads its ranges. Its keys have been `found`.
    #[inline]
    fn fetch_ordered<'k>(
        &mut self,
        wants: List<'k, Want<'k>>,
        found: &[Found<'_>],
    ) -> Result<Vec<Record>, Unanswered> {
        let values = found.iter().filter_map(|found| found.record());
        let (mut pages, mut bytes) =
            (Vec::new(), values.map(|it| REPLY_ITEM_BYTES + it.value().len()).sum());
        for Address { kind, table, key } in wants.flatten().map(|want| want.address) {
            match kind {
                TableKind::Any => {}
                TableKind::Ordered => self.store().check_ordered(table, self.guard)?,
                TableKind::Range => {
                    let selected = self.select(table, key, PAGE_BYTES)?;
                    bytes += REPLY_ITEM_BYTES + selected.bytes();
                    self.io.thread.check(Limit::TransactionBytes, bytes)?;
                    pages.push(selected.to_record());
                }
            }
        }
        Ok(pages)
    }

    /// Adds the reads that a client has made to the access set.
    #[inline]
    pub(super) fn observe_stamps<'k>(
        &mut self,
        reads: List<'k, Stamp<'k>>,
    ) -> Result<(), Unanswered> {
        for stamp in reads {
            let stamp @ Stamp { address, .. } = stamp?;
            self.io.thread.clock.charge(ChargedWork::Validation, 1);
            match address.kind {
                TableKind::Range => drop(self.check_query(address.table, address.key)?),
                _ => self.check_address(address)?,
            }
            self.accesses.observe_stamp(stamp);
            self.check_size()?;
        }
        Ok(())
    }

    fn commit_for_client(&mut self, commit: Commit<'_>, hints: Hints) -> Result<(), Unanswered> {
        // Its call may have been answered when the function was another, or the client's to run.
        if (Caller { to: self.to, lease: self.session.lease.as_ref() }).is_repeat(self.io) {
            return Ok(());
        }
        let Some(binding) = self.bind_running(commit.code) else { return Ok(()) };
        self.observe_stamps(commit.reads)?;
        self.buffer(commit.changes, |expiry_ms| expiry_ms)?;
        if self.accesses.write_count() > 0 && binding.is_read_only {
            let message = "a read-only function cannot commit writes";
            return Err(Failure::new(ErrorKind::Denied, message).into());
        }
        let records = (self.accesses.read_count() + self.accesses.write_count()) as u64;
        let committed = match commit.history == binding.tenant().history() {
            true => self.commit_buffered(binding.lease_to_write()),
            false => Err(Refusal::Conflict),
        };
        match committed {
            Ok(Ending::Answered) => {
                count_client_call(&self.io.thread, &binding, self.to.route.call, records, hints)
            }
            Ok(Ending::Duplicate) => {}
            Err(Refusal::Conflict) => {
                binding.profile(self.io.thread.index).aborts.add(1);
                self.io.tell(self.to, &Conflict {});
            }
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(())
    }

    /// Notes that a call has ended on its client, and needed no commit.
    fn finish_client_call(&mut self, code: Code<'_>, hints: Hints) {
        let Some(binding) = self.session.bind_running(code, self.to.peer) else { return };
        count_client_call(&self.io.thread, &binding, self.to.route.call, 1, hints);
        binding.lease_to_write().inspect(|lease| note_finished(self.to.route.call, lease));
    }
}
