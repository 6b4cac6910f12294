//! The driver that has no threads.

use std::io;
use std::time::Duration;

use serde::Serialize;
use splinter_api::{Key, codec};
use splinter_net::{Carrier, Link};
use splinter_txn::Clock;
use splinter_wire::control::Decision;
use splinter_wire::request::{self, Get};
use splinter_wire::{ErrorKind, Placement, SessionId};

use crate::addresses::Addresses;
use crate::core::{Core, Purpose, SubmitOptions};
use crate::dialer::{SIBLINGS, Transport};
use crate::outcome::Output;
use crate::requests::write_one;
use crate::{Builder, Completion, Error, Result, Selection};

/// How long one poll may run functions before it looks at the connection again.
const COMPUTE_PER_POLL_NS: u64 = 50_000;

/// The same while a call that may be cheap is at the server. It is about a round trip.
const HURRIED_COMPUTE_NS: u64 = 25_000;

/// With no more in flight, a client runs short of work unless its application soon replaces each.
const FEW_IN_FLIGHT: usize = 64;

/// How often a sibling that has work is polled where one carrier cannot watch another.
const SIBLING_RECHECK: Duration = Duration::from_millis(1);

/// One of the sessions of a [`Polled`] client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    id: SessionId,
    /// The sibling whose session it is, unless it is on the first connection.
    sibling: Option<usize>,
}

#[derive(Debug)]
enum Tag {
    Opening,
    User(u64),
}

/// A client that works only inside [`Polled::poll`], on its owner's thread.
///
/// Submit operations, each with a tag of your own, then poll and take their completions. What is
/// submitted between two polls travels together. This is the fastest way to keep many operations
/// in flight; pushed-back calls also run inside `poll`.
///
/// ```no_run
/// # fn example() -> splinter_client::Result<()> {
/// let mut client = splinter_client::Client::builder().connect_polled("127.0.0.1:7450")?;
/// for tag in 0..100 {
///     client.invoke(tag, "counter.add", ("visits", 1));
/// }
/// while client.in_flight() > 0 {
///     client.poll(None);
///     while let Some(completion) = client.next_completion() {
///         println!("{}: {}", completion.tag, completion.result::<i64>()?);
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub struct Polled {
    core: Core<Tag>,
    transport: Transport,
    options: SubmitOptions,
    in_flight: usize,
    /// Completions that came while a session was being opened.
    set_aside: std::collections::VecDeque<Completion>,
    opened: Option<Result<SessionId>>,
    /// Whether the core's clock has been read since the last poll.
    is_time_fresh: bool,
    /// The next poll that has completions runs no function. It is set after running some, if the
    /// server was at work meanwhile, few operations are in flight, or they went far past their time.
    answers_first: bool,
    arguments: Vec<u8>,
    /// How it connected, unless it was given its link.
    origin: Option<(Builder, Addresses)>,
    /// In a cluster each further session is a client of its own, as tenants move apart.
    siblings: Vec<Polled>,
    chosen: Option<usize>,
}

impl Builder {
    /// Connects a client that has no threads, and does its work when it is polled.
    pub fn connect_polled(self, address: impl ToString) -> Result<Polled> {
        self.start_polled(Addresses::parse(&address.to_string())?)
    }

    fn start_polled(self, mut addresses: Addresses) -> Result<Polled> {
        loop {
            let opened = self.dial(&addresses).and_then(|(core, transport)| {
                let mut polled = Polled::new(&self, core, transport);
                polled.wait_until_open().map(|_| polled)
            });
            match opened {
                Ok(mut polled) => {
                    polled.origin = Some((self, addresses));
                    return Ok(polled);
                }
                Err(error) => addresses.advance(error)?,
            }
        }
    }

    /// A polled client over any link, clock and seed. It is usable once it `is_open`.
    #[doc(hidden)]
    pub fn polled_over(
        self,
        link: Box<dyn Link>,
        carrier: Box<dyn Carrier>,
        clock: Clock,
        seed: u64,
    ) -> Result<Polled> {
        let (core, transport) = self.core(link, Transport::new(carrier, None), clock, seed)?;
        Ok(Polled::new(&self, core, transport))
    }

    /// The same, with each link from `dial`.
    #[doc(hidden)]
    pub fn polled_dialing(
        self,
        mut dial: impl FnMut() -> io::Result<Box<dyn Link>> + Send + 'static,
        carrier: Box<dyn Carrier>,
        clock: Clock,
        seed: u64,
    ) -> Result<Polled> {
        self.polled_roaming(move |_| dial(), carrier, clock, seed)
    }

    /// The same in a cluster: `dial` is given a server's address, or none for the first.
    #[doc(hidden)]
    pub fn polled_roaming(
        self,
        mut dial: impl FnMut(Option<&str>) -> io::Result<Box<dyn Link>> + Send + 'static,
        carrier: Box<dyn Carrier>,
        clock: Clock,
        seed: u64,
    ) -> Result<Polled> {
        let link = dial(None).map_err(|error| Error::new(ErrorKind::Unreachable, error))?;
        let (core, transport) =
            self.core(link, Transport::new(carrier, Some(Box::new(dial))), clock, seed)?;
        Ok(Polled::new(&self, core, transport))
    }
}

impl Polled {
    fn new(builder: &Builder, mut core: Core<Tag>, transport: Transport) -> Self {
        core.open(&builder.tenant, &builder.token, Tag::Opening);
        let Builder { placement, timeout, .. } = *builder;
        Self {
            core,
            transport,
            options: SubmitOptions { session: SessionId(1), placement, timeout },
            in_flight: 0,
            set_aside: Default::default(),
            opened: None,
            is_time_fresh: false,
            answers_first: false,
            arguments: Vec::new(),
            origin: None,
            siblings: Vec::new(),
            chosen: None,
        }
    }

    /// Whether the session that was last asked for has opened.
    #[doc(hidden)]
    pub fn is_open(&mut self) -> Result<bool> {
        while let Some(completion) = self.take_completion() {
            self.set_aside.push_back(completion);
        }
        self.opened.clone().transpose().map(|session| session.is_some())
    }

    fn wait_until_open(&mut self) -> Result<Session> {
        while !self.is_open()? {
            self.step(None);
        }
        self.opened.take().expect("it has just opened").map(|id| Session { id, sibling: None })
    }

    /// Opens another session on the same connection or, in a cluster, on one of its own, and waits
    /// until it is open. An empty tenant stands for the token's.
    pub fn open_session(&mut self, tenant: &str, token: &str) -> Result<Session> {
        if let Some((builder, given)) =
            self.origin.as_ref().filter(|_| self.core.connection().is_in_cluster())
        {
            let builder = builder.clone().tenant(tenant).token(token);
            let addresses =
                given.beginning_with(self.core.connection().address().unwrap_or(given.current()));
            return self.adopt(builder.start_polled(addresses)?);
        }
        self.opened = None;
        self.core.tick();
        self.core.open(tenant, token, Tag::Opening);
        self.wait_until_open()
    }

    fn adopt(&mut self, mut sibling: Self) -> Result<Session> {
        if let Some(carrier) = sibling.transport.carrier.descriptor() {
            let watched = self.transport.carrier.watch(SIBLINGS, carrier);
            watched.map_err(|error| Error::new(ErrorKind::Unreachable, error))?;
        }
        let session = Session { id: sibling.options.session, sibling: Some(self.siblings.len()) };
        sibling.origin = None;
        self.siblings.push(sibling);
        Ok(session)
    }

    /// The client that has the present session.
    #[inline(always)]
    fn chosen(&mut self) -> &mut Self {
        let Some(place) = self.chosen else { return self };
        self.siblings[place].options = self.options;
        &mut self.siblings[place]
    }

    /// The session in which operations are submitted.
    pub fn session(&self) -> Session {
        Session { id: self.options.session, sibling: self.chosen }
    }

    /// Submits later operations in another session of this client.
    pub fn set_session(&mut self, session: Session) {
        (self.options.session, self.chosen) = (session.id, session.sibling);
    }

    /// Gives later calls another placement.
    pub fn set_placement(&mut self, placement: Placement) {
        self.options.placement = placement;
    }

    /// Submits a call; see [`Client::invoke`](crate::Client::invoke).
    #[inline]
    pub fn invoke(&mut self, tag: u64, function: &str, arguments: impl Serialize) {
        let this = self.chosen();
        let tag = this.begin(tag);
        this.arguments.clear();
        match codec::encode_arguments(&arguments, &mut this.arguments) {
            Ok(()) => this.core.invoke(this.options, function, &this.arguments, tag),
            Err(error) => this.core.refuse(tag, Error::new(ErrorKind::BadArguments, error)),
        }
    }

    /// Asks for a result of a `#[read_only]` function that differs from the one in `last`, or without
    /// that for the present one; see [`Client::subscribe`](crate::Client::subscribe).
    pub fn next_result(
        &mut self,
        tag: u64,
        function: &str,
        arguments: impl Serialize,
        last: Option<&Completion>,
    ) {
        let this = self.chosen();
        let (tag, seen) = (this.begin(tag), last.and_then(|it| it.output.as_ref().ok()?.digest()));
        this.arguments.clear();
        match codec::encode_arguments(&arguments, &mut this.arguments) {
            Ok(()) => {
                let call = (function, &*this.arguments);
                this.core.invoke_for(Purpose::Subscription(seen), this.options, call, tag);
            }
            Err(error) => this.core.refuse(tag, Error::new(ErrorKind::BadArguments, error)),
        }
    }

    /// Has the next call record the decision that places it, under `key`. `None` takes that back.
    #[doc(hidden)]
    pub fn trace_next(&mut self, key: Option<u64>) {
        self.siblings.iter_mut().for_each(|sibling| sibling.trace_next(key));
        self.core.explanations().trace_next(key);
    }

    /// The last decision about such a call, once it has ended.
    #[doc(hidden)]
    pub fn take_decision(&mut self, key: u64) -> Option<Decision> {
        let own = self.core.explanations().take_decision(key);
        own.or_else(|| self.siblings.iter_mut().find_map(|sibling| sibling.take_decision(key)))
    }

    /// Submits a get.
    #[inline]
    pub fn get(&mut self, tag: u64, table: &str, key: impl Key) {
        let this = self.chosen();
        let (tag, key) = (this.begin(tag), key.key_bytes());
        this.core.request(this.options, &Get { table: table.as_bytes(), key: key.as_ref() }, tag);
    }

    /// Submits a read of a range of an ordered table.
    pub fn range(&mut self, tag: u64, table: &str, Selection { selection }: &Selection) {
        let this = self.chosen();
        let tag = this.begin(tag);
        if let Err(error) = crate::range::check(selection) {
            return this.core.refuse(tag, error);
        }
        this.arguments.clear();
        selection.query.put(&mut this.arguments);
        let range =
            request::Range { table: table.as_bytes(), query: &this.arguments, is_paged: false };
        this.core.request(this.options, &range, tag);
    }

    /// Submits [the ordering of a table](crate::Client::order_table).
    pub fn order_table(&mut self, tag: u64, table: &str) {
        let this = self.chosen();
        let tag = this.begin(tag);
        this.core.request(this.options, &request::OrderTable { table: table.as_bytes() }, tag);
    }

    /// Submits a put.
    #[inline]
    pub fn put(&mut self, tag: u64, table: &str, key: impl Key, value: impl AsRef<[u8]>) {
        let this = self.chosen();
        let (tag, key) = (this.begin(tag), key.key_bytes());
        let put = write_one(table, key.as_ref(), Some(value.as_ref()), None);
        this.core.request(this.options, &put, tag);
    }

    /// Submits a delete.
    pub fn delete(&mut self, tag: u64, table: &str, key: impl Key) {
        let this = self.chosen();
        let (tag, key) = (this.begin(tag), key.key_bytes());
        this.core.request(this.options, &write_one(table, key.as_ref(), None, None), tag);
    }

    /// Ends the operations that have this tag. The server drops those that have not yet taken
    /// effect; each completes with an error that says whether it may have.
    pub fn cancel(&mut self, tag: u64) {
        self.siblings.iter_mut().for_each(|sibling| sibling.cancel(tag));
        self.core.cancel_tagged(|other| matches!(other, Tag::User(other) if *other == tag));
    }

    #[inline]
    fn begin(&mut self, tag: u64) -> Tag {
        if !std::mem::replace(&mut self.is_time_fresh, true) {
            self.core.tick();
        }
        self.in_flight += 1;
        Tag::User(tag)
    }

    /// What carries short messages at present: `tcp`, `udp` or `dpdk`.
    pub fn transport(&self) -> &'static str {
        self.core.connection().transport()
    }

    /// How many operations have been submitted and not yet taken as completions.
    pub fn in_flight(&self) -> usize {
        self.siblings.iter().fold(self.in_flight, |sum, sibling| sum + sibling.in_flight)
    }

    /// Sends what was submitted, and does no more: only [`Polled::poll`] connects again.
    pub fn flush(&mut self) {
        self.siblings.iter_mut().for_each(Self::flush);
        if !std::mem::take(&mut self.is_time_fresh) {
            self.core.tick();
        }
        self.core.flush();
    }

    /// Sends what was submitted, reads replies, and runs calls that belong here for a moment.
    ///
    /// If there is nothing to do it waits for the server, for at most `wait` rounded up to a
    /// millisecond. It may return without a completion.
    pub fn poll(&mut self, mut wait: Option<Duration>) {
        for sibling in self.siblings.iter_mut().filter(|sibling| sibling.in_flight > 0) {
            sibling.step(Some(Duration::ZERO));
            let core = &sibling.core;
            let is_busy =
                core.has_jobs() || core.has_completions() || core.connection().is_readable();
            let is_due = is_busy || core.polling_at_ns().is_some();
            let is_watched = sibling.transport.carrier.descriptor().is_some();
            wait = wait
                .into_iter()
                .chain((!is_watched).then_some(SIBLING_RECHECK))
                .chain(is_due.then_some(Duration::ZERO).or(core.time_to_wake()))
                .min();
        }
        self.step(if self.set_aside.is_empty() { wait } else { Some(Duration::ZERO) });
    }

    fn step(&mut self, wait: Option<Duration>) {
        let core = &mut self.core;
        let is_idle = self.siblings.iter().all(|sibling| sibling.core.in_flight() == 0);
        if !self.is_time_fresh {
            core.tick();
        }
        core.flush();
        if core.wants_link() {
            core.handle_dialed(self.transport.redial(core.connection().address()));
            core.flush();
        }
        let is_busy =
            core.has_jobs() || core.has_completions() || (is_idle && core.in_flight() == 0);
        // An application that does not wait here has work of its own between polls.
        let rests = !is_busy && wait != Some(Duration::ZERO);
        let (mut wait, polling_at_ns) =
            (is_busy.then_some(Duration::ZERO).or(wait), core.polling_at_ns());
        if !core.connection().is_readable() {
            if rests {
                core.begin_rest();
            }
            if polling_at_ns.is_none() && wait != Some(Duration::ZERO) {
                core.tick();
                wait = wait.into_iter().chain(core.time_to_wake()).min();
            }
            self.transport
                .wait(wait, polling_at_ns, &mut |it, news| core.handle_readiness(it, news));
        }
        let spins = polling_at_ns.is_some()
            && wait != Some(Duration::ZERO)
            && !core.connection().is_readable();
        core.receive(spins);
        core.handle_time();
        if core.has_jobs() || core.has_completions() {
            core.end_rest();
        }
        // With `answers_first`, neither an answer nor the request that follows it waits for a function.
        if core.has_jobs() && !(core.has_completions() && std::mem::take(&mut self.answers_first)) {
            self.compute();
        }
        self.core.flush();
        self.is_time_fresh = false;
    }

    fn compute(&mut self) {
        let mut now_ns = self.core.tick();
        let is_hurried = self.core.may_get_quick_answer();
        let end_ns = now_ns + if is_hurried { HURRIED_COMPUTE_NS } else { COMPUTE_PER_POLL_NS };
        while now_ns < end_ns
            && let Some(mut job) = self.core.take_job()
        {
            let step = job.run(self.core.rules(), end_ns - now_ns, &mut now_ns);
            self.core.set_time(now_ns);
            self.core.handle_ran(job, step);
        }
        self.answers_first = self.core.has_calls_at_server()
            || self.core.under_way() <= FEW_IN_FLIGHT
            || now_ns > end_ns + COMPUTE_PER_POLL_NS;
    }

    /// The next operation that has ended.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        if !self.set_aside.is_empty() {
            self.in_flight -= 1;
            return self.set_aside.pop_front();
        }
        let own = self.take_completion().inspect(|_| self.in_flight -= 1);
        own.or_else(|| self.siblings.iter_mut().find_map(Self::next_completion))
    }

    #[inline(always)]
    fn take_completion(&mut self) -> Option<Completion> {
        loop {
            let Completion { tag, report, output } = self.core.poll_completion()?;
            match tag {
                Tag::User(tag) => return Some(Completion { tag, report, output }),
                Tag::Opening => self.opened = Some(output.and_then(Output::into_session)),
            }
        }
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        self.core.close_all();
    }
}

impl std::fmt::Debug for Polled {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Polled").field("in_flight", &self.in_flight).finish_non_exhaustive()
    }
}
