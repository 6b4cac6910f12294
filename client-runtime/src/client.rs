//! The asynchronous client.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use splinter_api::{Key, codec};
use splinter_wire::control::{Answer, Command};
use splinter_wire::request::{
    self, Address, Change, DropTable, Get, MultiGet, OrderTable, Ping, Write,
};
use splinter_wire::trace::Trace;
use splinter_wire::{ErrorKind, Items, Limits, Placement, SessionId};

use crate::addresses::Addresses;
use crate::core::{Purpose, SubmitOptions};
use crate::outcome::{Output, Pair};
use crate::requests::{ControlRequest, Plain, write_one};
use crate::threads::{Awaited, Driver};
use crate::{Builder, Error, Range, Replace, Report, Result, Selection, Subscription, TableInfo};

/// For installing, since a server's first compilation also builds its toolkit, and for indexing.
const LONG_TIMEOUT: Duration = Duration::from_secs(300);

/// An open session, which closes when its last handle goes.
struct Session {
    driver: Arc<Driver>,
    id: SessionId,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.driver.with_core(|core| core.close(self.id));
    }
}

/// A handle on one tenant's session with a server.
///
/// Clones are cheap and share the connection. Operations that are in flight together travel
/// together, and have no order among themselves. Each is strictly serializable. Dropping an
/// operation's future cancels it: it has taken effect by the time the server hears, or never will.
#[derive(Clone)]
pub struct Client {
    session: Arc<Session>,
    options: SubmitOptions,
}

impl Builder {
    /// Connects to `HOST:PORT`, or to the first that answers of several with commas between them.
    pub async fn connect(self, address: impl ToString) -> Result<Client> {
        Client::start(self, Addresses::parse(&address.to_string())?).await
    }
}

impl Client {
    /// Connects to `HOST:PORT`, or to one of a list with commas, with the default choices.
    pub async fn connect(address: impl ToString) -> Result<Self> {
        Self::builder().connect(address).await
    }

    /// Starts to set a client up.
    pub fn builder() -> Builder {
        Builder::default()
    }

    async fn start(builder: Builder, mut addresses: Addresses) -> Result<Self> {
        let builder = Arc::new(builder);
        let Builder { ref tenant, ref token, placement, timeout, .. } = *builder;
        let options = SubmitOptions { session: SessionId::default(), placement, timeout };
        loop {
            let opened = match Driver::connect(builder.clone(), addresses.clone()).await {
                Ok(driver) => Self::open(Arc::new(driver), options, tenant, token).await,
                Err(error) => Err(error),
            };
            match opened {
                Ok(client) => return Ok(client),
                Err(error) => addresses.advance(error)?,
            }
        }
    }

    /// The one of the given addresses that answered when it connected.
    #[doc(hidden)]
    pub fn first_address(&self) -> &str {
        self.session.driver.first_address()
    }

    async fn open(
        driver: Arc<Driver>,
        options: SubmitOptions,
        tenant: &str,
        token: &str,
    ) -> Result<Self> {
        let opening = driver.begin(|core, tag| core.open(tenant, token, tag));
        let id = opening.end().await.0?.into_session()?;
        Ok(Self {
            session: Arc::new(Session { driver, id }),
            options: SubmitOptions { session: id, ..options },
        })
    }

    /// Opens another session on the same connection or, in a cluster, on one of its own. An empty
    /// tenant stands for the token's.
    pub async fn open_session(&self, tenant: &str, token: &str) -> Result<Self> {
        Self::open(self.session.driver.for_session().await?, self.options, tenant, token).await
    }

    /// Closes the session for all its handles, and ends their operations.
    #[doc(hidden)]
    pub fn close(&self) {
        self.session.driver.with_core(|core| core.close(self.session.id));
    }

    /// A handle whose calls have another placement.
    #[must_use]
    pub fn with_placement(&self, placement: Placement) -> Self {
        Self { session: self.session.clone(), options: SubmitOptions { placement, ..self.options } }
    }

    /// A handle whose operations have another timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            session: self.session.clone(),
            options: SubmitOptions { timeout: Some(timeout), ..self.options },
        }
    }

    /// Calls `extension.function`, and retries it until it runs without a conflict.
    ///
    /// `arguments` is a tuple, `()` for none, or one value alone. Serde takes an array for a tuple,
    /// so a lone `b"abc"` must be written `(b"abc",)`.
    pub async fn invoke<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: impl Serialize,
    ) -> Result<R> {
        self.invoke_with_report(function, arguments).await.0
    }

    /// As [`Client::invoke`], and also tells where the call ran.
    pub async fn invoke_with_report<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: impl Serialize,
    ) -> (Result<R>, Report) {
        let encoded = match encode(arguments) {
            Ok(encoded) => encoded,
            Err(error) => return (Err(error), Report::default()),
        };
        let driver = &self.session.driver;
        let call =
            driver.begin(move |core, tag| core.invoke(self.options, function, &encoded, tag));
        let (output, report) = call.end().await;
        (output.and_then(|output| output.decode()), report)
    }

    /// The results of a `#[read_only]` function: the present one, and then each that differs from the last.
    ///
    /// ```no_run
    /// # async fn example(client: splinter_client::Client) -> splinter_client::Result<()> {
    /// let mut totals = client.subscribe::<i64>("counter.get", "visits");
    /// while let Some(total) = totals.next().await {
    ///     println!("{}", total?);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn subscribe<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: impl Serialize,
    ) -> Subscription<R> {
        Subscription::new(self.clone(), function.into(), encode(arguments))
    }

    /// Calls a function and tells what it did, unless it did not run. One handle traces one call at
    /// a time. A dry run has no effect.
    #[doc(hidden)]
    pub async fn trace<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: impl Serialize,
        is_dry_run: bool,
    ) -> (Result<R>, Report, Option<Trace>) {
        let (output, report) = match encode(arguments) {
            Ok(it) => self.invoke_for(Purpose::Trace { is_dry_run }, (function, &it)).end().await,
            Err(error) => (Err(error), Report::default()),
        };
        let mut trace = None;
        self.session.driver.with_core(|core| trace = core.explanations().last_trace.take());
        (output.and_then(|output| output.decode()), report, trace)
    }

    pub(crate) fn invoke_for(&self, purpose: Purpose, call: (&str, &[u8])) -> Awaited<'_> {
        self.session.driver.begin(|core, tag| core.invoke_for(purpose, self.options, call, tag))
    }

    /// Has every call on this connection from now on explain its way.
    #[doc(hidden)]
    pub fn ask_for_explanations(&self) {
        self.session.driver.with_core(|core| core.explanations().begin());
    }

    /// The steps of that way, for a person to read. It ends the asking.
    #[doc(hidden)]
    pub fn take_explanations(&self) -> Vec<String> {
        let mut steps = Vec::new();
        self.session.driver.with_core(|core| steps = core.explanations().end());
        steps
    }

    /// The server's limits.
    #[doc(hidden)]
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        self.session.driver.with_core(|core| limits = core.rules().limits);
        limits
    }

    /// What carries short messages at present: `tcp`, `udp` or `dpdk`.
    pub fn transport(&self) -> &'static str {
        self.session.driver.transport()
    }

    /// Makes one round trip.
    pub async fn ping(&self) -> Result<()> {
        done(self.request(&Ping {})).await.map(drop)
    }

    /// Reads a value.
    pub async fn get(&self, table: &str, key: impl Key) -> Result<Option<Vec<u8>>> {
        let get = self.request(&Get { table: table.as_bytes(), key: key.key_bytes().as_ref() });
        match get.end().await.0? {
            Output::Value(value) => Ok(value),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Reads several values at one instant, in the order of their keys.
    pub async fn multiget<K: Key>(&self, table: &str, keys: &[K]) -> Result<Vec<Option<Vec<u8>>>> {
        let multiget = {
            let keys: Vec<_> = keys.iter().map(K::key_bytes).collect();
            let keys = Items(keys.iter().map(AsRef::as_ref));
            self.request(&MultiGet { table: table.as_bytes(), keys })
        };
        match multiget.end().await.0? {
            Output::Values(values) => Ok(values),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Writes a value, and clears any time to live that the key had.
    pub async fn put(&self, table: &str, key: impl Key, value: impl AsRef<[u8]>) -> Result<()> {
        let put =
            self.request(&write_one(table, key.key_bytes().as_ref(), Some(value.as_ref()), None));
        done(put).await.map(drop)
    }

    /// Writes a value that expires after `ttl`, rounded up to a millisecond.
    pub async fn put_for(
        &self,
        table: &str,
        key: impl Key,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        let value = Some(value.as_ref());
        let put = self.request(&write_one(table, key.key_bytes().as_ref(), value, Some(ttl)));
        done(put).await.map(drop)
    }

    /// Writes several values at one instant. Of two values for one key, the later wins.
    pub async fn multiput<K: Key, V: AsRef<[u8]>>(
        &self,
        table: &str,
        pairs: &[(K, V)],
    ) -> Result<()> {
        let multiput = {
            let pairs: Vec<_> = pairs.iter().map(|(key, value)| (key.key_bytes(), value)).collect();
            let changes = pairs.iter().map(|(key, value)| Change {
                address: Address::new(table.as_bytes(), key.as_ref()),
                value: Some(value.as_ref()),
                time_ms: None,
            });
            self.request(&Write { changes: Items(changes) })
        };
        done(multiput).await.map(drop)
    }

    /// Removes a key, and tells whether it was there.
    pub async fn delete(&self, table: &str, key: impl Key) -> Result<bool> {
        let delete = self.request(&write_one(table, key.key_bytes().as_ref(), None, None));
        done(delete).await.map(|removed| removed > 0)
    }

    /// A cursor over a table, in no particular order.
    ///
    /// A scan is no snapshot. It shows each key that is there throughout exactly once, and no key
    /// twice. It fails if the tenant's server restarts or changes meanwhile.
    pub fn scan(&self, table: &str) -> Scan {
        Scan {
            client: self.clone(),
            table: table.into(),
            cursor: Some((0, 0)),
            page: Vec::new().into_iter(),
        }
    }

    /// All of an ordered table, to be narrowed and then awaited.
    pub fn range(&self, table: &str) -> Range {
        Range { client: self.clone(), table: table.into(), selection: Selection::ALL.selection }
    }

    /// The tenant's tables, by name.
    pub async fn tables(&self) -> Result<Vec<TableInfo>> {
        match self.control(&Command::Stats, &[]).await? {
            Answer::Stats(stats) => Ok(stats.tables),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Makes a table ordered, whether or not it exists, and waits until its records are indexed.
    ///
    /// The table is served meanwhile, except that ranges wait. The indexing goes on after a timeout.
    pub async fn order_table(&self, table: &str) -> Result<()> {
        let client = self.with_timeout(self.options.timeout.unwrap_or(LONG_TIMEOUT));
        done(client.request(&OrderTable { table: table.as_bytes() })).await.map(drop)
    }

    /// Removes a table of either kind at one instant, and returns how many records it had. Without
    /// `force` it must have none.
    pub async fn drop_table(&self, table: &str, force: bool) -> Result<u64> {
        done(self.request(&DropTable { table: table.as_bytes(), force })).await
    }

    /// Installs an extension that `splinter-build` compiled, and tells whether that changed
    /// anything.
    ///
    /// The server loads the operator's artifact as it is. For anyone else it compiles the source
    /// that the artifact holds.
    pub async fn install(&self, artifact: &[u8], replace: Replace) -> Result<bool> {
        match self.control(&Command::Install { source: None, replace }, artifact).await? {
            Answer::Installed { changed, .. } => Ok(changed),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Sends a command to the server's control thread. This is for Splinter's own tools.
    #[doc(hidden)]
    pub async fn control(&self, command: &Command, attachment: &[u8]) -> Result<Answer> {
        self.control_for_file(command, attachment).await.map(|(answer, _)| answer)
    }

    /// The same, with what is attached to the answer.
    #[doc(hidden)]
    pub async fn control_for_file(
        &self,
        command: &Command,
        attachment: &[u8],
    ) -> Result<(Answer, Vec<u8>)> {
        let client = match (command, self.options.timeout) {
            (Command::Install { .. } | Command::RollBack { .. }, None) => {
                &self.with_timeout(LONG_TIMEOUT)
            }
            _ => self,
        };
        match client.request(&ControlRequest::new(command, attachment)).end().await.0? {
            Output::Answer(answer, attachment) => Ok((*answer, attachment)),
            _ => Err(Error::unexpected_reply()),
        }
    }

    pub(crate) fn request(&self, message: &impl Plain) -> Awaited<'_> {
        self.session.driver.begin(|core, tag| core.request(self.options, message, tag))
    }
}

#[inline]
fn encode(arguments: impl Serialize) -> Result<Vec<u8>> {
    let mut encoded = Vec::with_capacity(64);
    let outcome = codec::encode_arguments(&arguments, &mut encoded);
    outcome.map(|()| encoded).map_err(|error| Error::new(ErrorKind::BadArguments, error))
}

/// Waits for a request that is answered by the number of records that it removed.
pub(crate) async fn done(request: Awaited<'_>) -> Result<u64> {
    match request.end().await.0? {
        Output::Done { removed } => Ok(removed),
        _ => Err(Error::unexpected_reply()),
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Client").field("options", &self.options).finish_non_exhaustive()
    }
}

/// A cursor over a table, from [`Client::scan`].
#[derive(Debug)]
pub struct Scan {
    client: Client,
    table: String,
    /// The place, and the order that it is a place in.
    cursor: Option<(u64, u64)>,
    page: std::vec::IntoIter<Pair>,
}

impl Scan {
    /// The next key and its value. After an error, another call goes on from the same place.
    pub async fn next(&mut self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        while self.page.len() == 0
            && let Some((cursor, order)) = self.cursor
        {
            let scan =
                self.client.request(&request::Scan { table: self.table.as_bytes(), cursor, order });
            let Output::Page { next, pairs } = scan.end().await.0? else {
                return Err(Error::unexpected_reply());
            };
            (self.cursor, self.page) = (next, pairs.into_iter());
        }
        Ok(self.page.next())
    }
}
