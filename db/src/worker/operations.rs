//! Serving one request of an open session. All but calls and commands are answered at once.

use std::sync::Arc;

use crossbeam_epoch::Guard;
use smallvec::SmallVec;
use splinter_txn::{Chore, NEVER, Observed, Record, RecordRef, Update, expiry_ms};
use splinter_wire::reply::{
    Conflict, Content, Done, Fetched, Page, Pair, Seen, Stale, Value, Values,
};
use splinter_wire::request::{self, Address, Change, Get, Invoke, Stamp, Want};
use splinter_wire::{
    CallId, Envelope, ErrorKind, Failure, Hints, Items, Limit, List, Placement, Request, Rights,
    Version,
};

use super::Worker;
use super::accounts::AGE_NS_MAX;
use super::connection::{Binding, Session};
use super::once::{Ending, Verdict, note_finished};
use super::outlet::Recipient;
use super::scheduler::FIRST_SLICE_MIN_NS;
use super::task::Head;
use crate::control;
use crate::ledger::Lease;
use crate::store::{Found, NotYet, Probe, Refusal, Store, Turn, check_table_name};

/// How often a multiget is tried at once, before it waits for a turn with reservations.
const MULTIGET_TRIES: usize = 3;

/// What one more record takes in a reply beside its value, and so counts against the limit.
const REPLY_ITEM_BYTES: usize = 16;

type Commit<'a> = request::Commit<'a, List<'a, Stamp<'a>>, List<'a, Change<'a>>>;

/// Why a request was not answered as it asked.
pub(super) enum Halt {
    /// It is refused, by something that holds as of this version.
    Failed(Failure, Version),
    /// It has had no effect, and must be parked and served again.
    NotYet,
    /// It has had no effect, and must be left unread until its tenant has room.
    NoRoom,
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure, Version(0))
    }
}

impl From<splinter_wire::Malformed> for Halt {
    fn from(error: splinter_wire::Malformed) -> Self {
        Failure::from(error).into()
    }
}

impl From<NotYet> for Halt {
    fn from(_: NotYet) -> Self {
        Self::NotYet
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Failed(failure, version) => Self::Failed(failure, version),
            Refusal::Conflict | Refusal::NotYet => Self::NotYet,
        }
    }
}

/// What an operation needs beside its request.
#[derive(Clone, Copy)]
pub(super) struct RequestContext<'a> {
    pub(super) to: Recipient<'a>,
    pub(super) store: &'a Store,
    pub(super) lease: Option<&'a Lease>,
    pub(super) turn: Option<Turn<'a>>,
    pub(super) guard: &'a Guard,
}

impl Worker {
    /// Serves any request but a call.
    #[inline]
    pub(super) fn serve(
        &mut self,
        session: &Session,
        to: Recipient<'_>,
        (request, hints): (Request<'_>, Hints),
        turn: Option<Turn<'_>>,
        guard: &Guard,
    ) -> Result<(), Halt> {
        session.identity.require(match request {
            Request::Get(_) | Request::MultiGet(_) | Request::Scan(_) => Rights::READ,
            Request::Write(_) => Rights::WRITE,
            Request::PullKeys(_) | Request::PullRange(_) => Rights::PEER,
            // What a client may do for a function is decided by its binding, and control checks
            // each command.
            _ => Rights::NONE,
        })?;
        // Its call may have been answered when the function was another, or the client's to run.
        if matches!(request, Request::Commit(_)) && self.is_repeat(to, session.lease.as_ref()) {
            return Ok(());
        }
        let running = match &request {
            Request::Fetch(fetch) => session.bind_running(fetch.code, to.peer),
            Request::Commit(commit) => session.bind_running(commit.code, to.peer),
            Request::Finished(finished) => session.bind_running(finished.code, to.peer),
            _ => None,
        };
        let tenant = &session.identity.tenant;
        let context =
            RequestContext { to, store: &tenant.store, lease: session.lease.as_ref(), turn, guard };
        let served = match (request, running) {
            (Request::Get(get), _) => return self.get(context, get),
            (Request::MultiGet(multiget), _) => {
                self.multiget(context, multiget.table, multiget.keys)
            }
            (Request::Write(write), _) => self.write(context, write.changes),
            (Request::Scan(scan), _) => self.scan(context, scan),
            (Request::PullKeys(pull), _) => self.serve_keys(to, pull, guard),
            (Request::PullRange(pull), _) => self.serve_range(to, pull, guard),
            (Request::Fetch(fetch), Some(binding)) => self.fetch(context, &binding, fetch.wants),
            (Request::Commit(commit), Some(binding)) => {
                self.commit_for_client(context, &binding, commit, hints)
            }
            (request, running) => {
                return self.serve_without_store(session, to, (request, hints), running.as_deref());
            }
        };
        self.accesses.clear();
        self.adopt_sweeping(tenant);
        served
    }

    fn serve_without_store(
        &mut self,
        session: &Session,
        to: Recipient<'_>,
        (request, hints): (Request<'_>, Hints),
        running: Option<&Binding>,
    ) -> Result<(), Halt> {
        match request {
            Request::Ping(_) => self.outlet.tell(to, &Done { removed: 0 }),
            Request::Fetch(_) | Request::Commit(_) => self.outlet.tell(to, &Stale {}),
            Request::Finished(_) => {
                if let Some(binding) = running {
                    self.note_client_finished(binding, to.route.call, 1, hints);
                    binding.lease_to_write().inspect(|lease| note_finished(to.route.call, lease));
                }
            }
            Request::Control(request) => {
                control::submit(
                    &self.node,
                    (to.peer.clone(), to.route),
                    session.identity.clone(),
                    request,
                )?;
            }
            Request::Unknown(kind) => {
                let message = format!("the server does not know requests of kind {kind}");
                return Err(Failure::new(ErrorKind::Unsupported, message).into());
            }
            _ => {
                return Err(Failure::new(
                    ErrorKind::Invalid,
                    "the connection has said hello already",
                )
                .into());
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn check(&self, limit: Limit, size: usize) -> Result<(), Failure> {
        self.rules.limits.check(limit, size).map_err(|limit| self.rules.limits.refusal(limit))
    }

    #[inline]
    fn check_address(&self, address: Address<'_>) -> Result<(), Failure> {
        check_table_name(address.table)?;
        self.check(Limit::KeyBytes, address.key.len())
    }

    /// Takes a call in.
    #[inline(always)]
    pub(super) fn invoke(
        &mut self,
        session: &Session,
        to: Recipient<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Halt> {
        let (invoke, hints) = envelope.decode::<Invoke<'_>>()?;
        session.identity.require(Rights::INVOKE)?;
        if self.is_repeat(to, session.lease.as_ref()) {
            return Ok(());
        }
        self.queue_call(to, session.bind(invoke.function, to.peer)?, (invoke, hints))
    }

    #[inline(always)]
    pub(super) fn queue_call(
        &mut self,
        to: Recipient<'_>,
        binding: Arc<Binding>,
        (invoke, hints): (Invoke<'_>, Hints),
    ) -> Result<(), Halt> {
        self.check(Limit::ArgumentBytes, invoke.arguments.len())?;
        let flow = binding.tenant().index;
        if !self.flows.has_room(flow) {
            return Err(Halt::NoRoom);
        }
        to.peer.await_reply();
        let may_move = binding.why_fixed.is_none() && self.node.tuning.pushes_back();
        let head = Head {
            flow: flow as u32,
            route: to.route,
            placement: if may_move { invoke.placement } else { Placement::Server },
            aborts: hints.aborts.min(u32::MAX.into()),
            arrived_ns: self.now_ns,
            client_ns: hints.age_ns.min(AGE_NS_MAX),
            expected_ns: binding.profile(self.index).compute_ns.get(),
            lane_share: None,
            last_verdict: hints.explain.then(|| self.first_grounds(&binding, invoke.placement)),
            binding,
        };
        self.flows.push_new(head, invoke.arguments);
        Ok(())
    }

    #[inline]
    pub(super) fn read<'g>(
        &mut self,
        context: RequestContext<'g>,
        address: Address<'_>,
    ) -> Result<Found<'g>, Halt> {
        self.check_address(address)?;
        self.rules.clock.charge(Chore::Lookup, 1);
        let RequestContext { store, turn, guard, .. } = context;
        let mut probe = store.probe(address.table, address.key, guard);
        probe.advance(0);
        Ok(store.read(&probe, (|| address.table, address.key), turn, &mut self.context, guard)?)
    }

    #[inline]
    fn get(&mut self, context: RequestContext<'_>, get: Get<'_>) -> Result<(), Halt> {
        let found = self.read(context, Address::new(get.table, get.key))?;
        self.send_value(context.to, found);
        Ok(())
    }

    /// Serves a get whose lookup has begun.
    #[inline(always)]
    pub(super) fn finish_get<'g>(
        &mut self,
        Session { identity, .. }: &'g Session,
        to: Recipient<'_>,
        Get { table, key }: Get<'_>,
        probe: &Probe<'g>,
        guard: &'g Guard,
    ) -> Result<(), Halt> {
        identity.require(Rights::READ)?;
        self.check(Limit::KeyBytes, key.len())?;
        self.rules.clock.charge(Chore::Lookup, 1);
        let found =
            identity.tenant.store.read(probe, (|| table, key), None, &mut self.context, guard)?;
        self.send_value(to, found);
        Ok(())
    }

    #[inline(always)]
    fn send_value(&mut self, to: Recipient<'_>, found: Found<'_>) {
        let value = Value { value: found.record().map(RecordRef::value) };
        self.outlet.send(to, found.version(), &value, Hints::NONE);
    }

    /// Reads records one after another, as long as their reply stays within the limit.
    fn read_all<'g, 'a>(
        &mut self,
        context: RequestContext<'g>,
        addresses: impl Iterator<Item = Result<Address<'a>, splinter_wire::Malformed>>,
    ) -> Result<SmallVec<[Found<'g>; 8]>, Halt> {
        let (mut all, mut bytes, mut is_blocked) = (SmallVec::new(), 0, false);
        for address in addresses {
            // It goes on, so that all the records which have not come yet are pulled together.
            let found = match self.read(context, address?) {
                Err(Halt::NotYet) => {
                    is_blocked = true;
                    continue;
                }
                found => found?,
            };
            bytes += REPLY_ITEM_BYTES + found.record().map_or(0, |record| record.value().len());
            self.check(Limit::TransactionBytes, bytes)?;
            all.push(found);
        }
        if is_blocked { Err(Halt::NotYet) } else { Ok(all) }
    }

    fn multiget<'a>(
        &mut self,
        context: RequestContext<'_>,
        table: &'a [u8],
        keys: List<'a, &'a [u8]>,
    ) -> Result<(), Halt> {
        for _ in 0..MULTIGET_TRIES {
            let all =
                self.read_all(context, keys.clone().map(|key| Ok(Address::new(table, key?))))?;
            self.accesses.clear();
            // A key that is asked for twice shows its first read, which is the one that is checked.
            let mut firsts: Vec<Found<'_>> = Vec::new();
            let mut values = Vec::with_capacity(all.len());
            for (key, found) in keys.clone().flatten().zip(all) {
                let entry = self.accesses.touch(table, key);
                if entry == firsts.len() {
                    firsts.push(found);
                    self.accesses.observe(
                        entry,
                        Observed::of_stamp(found.version(), found.record().is_some()),
                    );
                }
                values.push(firsts[entry].record().map(RecordRef::value));
            }
            match context.store.commit_own(
                &mut self.accesses,
                (context.turn, None),
                &mut self.context,
                context.guard,
            ) {
                Err(Refusal::Conflict) => {}
                committed => {
                    let values = Values { values: Items(values.iter().copied()) };
                    self.outlet.send(context.to, committed?.version, &values, Hints::NONE);
                    return Ok(());
                }
            }
        }
        Err(Halt::NotYet)
    }

    fn fetch<'a>(
        &mut self,
        context: RequestContext<'_>,
        binding: &Binding,
        wants: List<'a, Want<'a>>,
    ) -> Result<(), Halt> {
        let all = self.read_all(context, wants.clone().map(|want| Ok(want?.address)))?;
        let shown = all.iter().map(|found| found.version()).max().unwrap_or_default();
        let records = all.iter().zip(wants.flatten()).map(|(found, want)| {
            let content = match found.record() {
                None => Content::Absent,
                Some(record) if want.kept == Some(record.version()) => Content::Withheld,
                Some(record) if want.kept == Some(Version(0)) => binding.whole_content(record),
                Some(record) => binding.content(record, || self.node.hasher.hash(record.key())),
            };
            Seen { version: found.version(), content }
        });
        self.outlet.send(
            context.to,
            shown,
            &Fetched { records: Items(records) },
            Hints { now_us: self.unix_us, ..Hints::NONE },
        );
        Ok(())
    }

    fn scan(&mut self, context: RequestContext<'_>, scan: request::Scan<'_>) -> Result<(), Halt> {
        check_table_name(scan.table)?;
        let order = self.node.key_order();
        if scan.cursor != 0 && scan.order != order {
            let message = "the tenant's server has restarted or changed since the scan began, and \
                           its keys are now in another order; scan again";
            return Err(Failure::new(ErrorKind::Disconnected, message).into());
        }
        let page = context.store.scan(scan.table, scan.cursor, &mut self.context, context.guard)?;
        let pairs =
            page.records.iter().map(|record| Pair { key: record.key(), value: record.value() });
        self.outlet.send(
            context.to,
            page.version,
            &Page { next: page.next, order, pairs: Items(pairs) },
            Hints::NONE,
        );
        Ok(())
    }

    /// Adds changes to the access set. `expiry_ms` turns the time that each carries into an expiry.
    #[inline]
    fn buffer<'a>(
        &mut self,
        changes: List<'a, Change<'a>>,
        expiry_ms: impl Fn(u64) -> u64,
    ) -> Result<(), Halt> {
        for change in changes {
            let Change { address, value, time_ms } = change?;
            self.check_address(address)?;
            self.check(Limit::ValueBytes, value.map_or(0, <[u8]>::len))?;
            let put = |value| {
                Update::Put(Record::new(address.key, value, time_ms.map_or(NEVER, &expiry_ms)))
            };
            let entry = self.accesses.touch(address.table, address.key);
            self.accesses.write(entry, value.map_or(Update::Delete, put));
            self.check(Limit::TransactionBytes, self.accesses.bytes())?;
        }
        Ok(())
    }

    #[inline]
    fn write<'a>(
        &mut self,
        context: RequestContext<'_>,
        changes: List<'a, Change<'a>>,
    ) -> Result<(), Halt> {
        let now_us = self.unix_us;
        self.buffer(changes, |ttl_ms| expiry_ms(now_us, ttl_ms))?;
        self.commit_buffered(context, context.lease)?;
        Ok(())
    }

    /// Commits the worker's access set, and answers with what that deleted.
    #[inline]
    fn commit_buffered(
        &mut self,
        context: RequestContext<'_>,
        lease: Option<&Lease>,
    ) -> Result<Ending, Refusal> {
        let RequestContext { to, store, turn, guard, .. } = context;
        self.conclude((to, lease), (Verdict::Done, &Hints::NONE), |worker, receipt| {
            store.commit(&mut worker.accesses, (turn, receipt), &mut worker.context, guard)
        })
    }

    fn commit_for_client(
        &mut self,
        context: RequestContext<'_>,
        binding: &Binding,
        commit: Commit<'_>,
        hints: Hints,
    ) -> Result<(), Halt> {
        for stamp in commit.reads {
            let Stamp { address, version, present } = stamp?;
            self.rules.clock.charge(Chore::Validation, 1);
            self.check_address(address)?;
            let entry = self.accesses.touch(address.table, address.key);
            self.accesses.observe(entry, Observed::of_stamp(version, present));
            self.check(Limit::TransactionBytes, self.accesses.bytes())?;
        }
        self.buffer(commit.changes, |expiry_ms| expiry_ms)?;
        if self.accesses.write_count() > 0 && binding.is_read_only {
            return Err(Failure::new(
                ErrorKind::Denied,
                "a read-only function cannot commit writes",
            )
            .into());
        }
        let records = (self.accesses.read_count() + self.accesses.write_count()) as u64;
        let committed = match commit.history == binding.tenant().history() {
            true => self.commit_buffered(context, binding.lease_to_write()),
            false => Err(Refusal::Conflict),
        };
        match committed {
            Ok(Ending::Answered) => {
                self.note_client_finished(binding, context.to.route.call, records, hints)
            }
            Ok(Ending::Duplicate) => {}
            Err(Refusal::Conflict) => {
                binding.profile(self.index).aborts.add(1);
                self.outlet.tell(context.to, &Conflict {});
            }
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(())
    }

    fn note_client_finished(&self, binding: &Binding, call: CallId, records: u64, hints: Hints) {
        let profile = binding.profile(self.index);
        profile.on_client.add(1);
        profile.errors.add(hints.has_failed.into());
        self.account_client_call(binding, hints);
        profile.records.add(records);
        let compute_ns = hints.compute_ns.min(self.rules.limits[Limit::CpuMs] * 1_000_000);
        if compute_ns > 0 {
            // After a shift in workload, calls end there long before any does here.
            profile.count_compute(compute_ns, compute_ns >= FIRST_SLICE_MIN_NS);
            self.learn_from_client(binding, call, compute_ns);
        }
    }
}
