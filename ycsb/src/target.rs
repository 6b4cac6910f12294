//! The server and tenant that a workload runs in, and the bulk work that set-up and checks share.

use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use splinter_client::control::{Answer, Command};
use splinter_client::{
    Builder, Completion, Datagrams, Placement, Polled, Replace, Session, blocking,
};

use crate::{Error, Result};
use splinter_artifact::Artifact;

/// Has a key for each workload whose tables hold nothing but that workload's data.
pub(crate) const CLAIMS: &str = "bench.claims";

/// The claim of a tenant that a workload has added.
const WHOLE_TENANT: &str = "tenant";

const KEYS_PER_BATCH: u64 = 1024;
const PIPELINE_LEN: usize = 256;

/// How long a channel has to open, and how often a client that waits for one looks.
const CHANNEL_TIMEOUT: Duration = Duration::from_secs(10);
const CHANNEL_RECHECK: Duration = Duration::from_millis(1);

/// Where to connect, and as whom.
#[derive(Clone, Debug)]
pub struct Target {
    builder: Builder,
    address: String,
    /// The builder's tenant and token, if it has any.
    login: (String, String),
    /// A session to use in place of a new connection.
    session: Option<blocking::Client>,
    /// The network of the channel that measured clients take.
    channel: Option<Datagrams>,
    /// Bundled extensions are installed as WebAssembly.
    is_wasm: bool,
}

impl Target {
    /// The server at `address`, with the builder's tenant and credentials.
    pub fn new(builder: Builder, address: impl ToString) -> Self {
        // Set-up and checks stay on the server, so that they do not depend on what is measured.
        let builder = builder.placement(Placement::Server);
        Self {
            builder,
            address: address.to_string(),
            login: Default::default(),
            session: None,
            channel: None,
            is_wasm: false,
        }
    }

    /// The same server, in a tenant and with a token.
    #[must_use]
    pub fn in_tenant(&self, tenant: &str, token: &str) -> Self {
        let builder = self.builder.clone().tenant(tenant).token(token);
        Self { builder, login: (tenant.into(), token.into()), session: None, ..self.clone() }
    }

    /// A further tenant of a workload, or with `None` this one. Its name begins with this one's.
    /// It takes the operator's token.
    pub(crate) fn beside(&self, name: Option<&str>) -> Self {
        match (name, &self.login) {
            (None, _) => self.clone(),
            (Some(name), (own, token)) => {
                let own = if own.is_empty() { "bench" } else { own };
                self.in_tenant(&format!("{own}-{name}"), token)
            }
        }
    }

    /// The same, and adds that tenant, unless an earlier benchmark has.
    pub(crate) fn add_beside(&self, name: Option<&str>) -> Result<Self> {
        let other = self.beside(name);
        let (Some(_), (tenant, _)) = (name, &other.login) else { return Ok(other) };
        if let Answer::Tenants { tenants } = self.ask(&Command::ListTenants, &[])?
            && tenants.iter().all(|it| it.name != *tenant)
        {
            self.add_tenant(tenant)?;
            other.blocking()?.put(CLAIMS, WHOLE_TENANT, "")?;
        } else if other.blocking()?.get(CLAIMS, WHOLE_TENANT)?.is_none() {
            return Err(Error::Unfit(format!(
                "it would work in the tenant {tenant}, which no benchmark added; use another name"
            )));
        }
        Ok(other)
    }

    /// A new client's session in that tenant.
    pub(crate) fn session_beside(
        &self,
        name: Option<&str>,
        client: &mut Polled,
    ) -> Result<Session> {
        let (tenant, token) = &self.beside(name).login;
        Ok(if name.is_some() { client.open_session(tenant, token)? } else { client.session() })
    }

    /// The same target, whose measured clients take a datagram channel. Set-up and checks stay on TCP.
    #[must_use]
    pub fn over(&self, network: Datagrams) -> Self {
        Self { channel: Some(network), ..self.clone() }
    }

    /// The same target, on which the workloads' functions are WebAssembly or native code.
    #[must_use]
    pub fn with_wasm(self, is_wasm: bool) -> Self {
        Self { is_wasm, ..self }
    }

    /// A bundled extension as this target runs it. A module is built once.
    pub(crate) fn on_tier(&self, bundled: &[u8]) -> Result<Artifact> {
        static MODULES: Mutex<Vec<Artifact>> = Mutex::new(Vec::new());
        let native = Artifact::parse(bundled.into()).expect("it was built with this");
        if !self.is_wasm {
            return Ok(native);
        }
        let mut modules = MODULES.lock().expect("building does not panic");
        if let Some(module) = modules.iter().find(|it| it.manifest().name == native.manifest().name)
        {
            return Ok(module.clone());
        }
        let built = splinter_build::build_module_from(&native.source().expect("it has its source"));
        Ok(modules.push_mut(built.map_err(|error| Error::Misuse(error.to_string()))?).clone())
    }

    /// What carries the measured clients' calls.
    pub(crate) fn transport(&self) -> &'static str {
        self.channel.as_ref().map_or("tcp", |channel| channel.network().name())
    }

    /// Another tenant of an open server. Its set-up and checks share this target's connection if
    /// it has one, so that a thousand tenants do not need a thousand.
    pub(crate) fn tenant(&self, name: &str) -> Result<Self> {
        let session = Some(self.blocking()?.open_session(name, "")?);
        Ok(Self { session, ..self.in_tenant(name, "") })
    }

    /// The same target, with one connection for all its set-up and checks.
    pub(crate) fn connected(&self) -> Result<Self> {
        Ok(Self { session: Some(self.blocking()?), ..self.clone() })
    }

    /// Adds a tenant, and returns its first token.
    pub(crate) fn add_tenant(&self, name: &str) -> Result<String> {
        match self.ask(&Command::AddTenant { name: name.into() }, &[])? {
            Answer::Token { secret, .. } => Ok(secret),
            _ => Err(Error::Unfit(format!("the server gave no token for the tenant {name}"))),
        }
    }

    pub(crate) fn ask(&self, command: &Command, attachment: &[u8]) -> Result<Answer> {
        Ok(pollster::block_on(self.blocking()?.as_async().control(command, attachment))?)
    }

    /// Connects a client that waits for each operation.
    pub fn blocking(&self) -> Result<blocking::Client> {
        match &self.session {
            Some(session) => Ok(session.clone()),
            None => Ok(self.builder.clone().connect_blocking(&self.address)?),
        }
    }

    /// Connects a client for the calling thread to poll, and waits until it is on the channel, if any.
    pub fn polled(&self) -> Result<Polled> {
        let Some(channel) = &self.channel else { return self.polled_on_tcp() };
        let mut client =
            self.builder.clone().datagrams(channel.clone()).connect_polled(&self.address)?;
        let (transport, began) = (self.transport(), Instant::now());
        while client.transport() != transport {
            if began.elapsed() > CHANNEL_TIMEOUT {
                return Err(Error::Unfit(format!(
                    "no {transport} channel opened in {CHANNEL_TIMEOUT:?}; check that the server has \
                     --udp, and that datagrams of its `mtu` get through in both directions"
                )));
            }
            thread::sleep(CHANNEL_RECHECK);
            client.poll(Some(Duration::ZERO));
        }
        Ok(client)
    }

    fn polled_on_tcp(&self) -> Result<Polled> {
        Ok(self.builder.clone().connect_polled(&self.address)?)
    }

    /// Installs an extension, unless the tenant has one of that name. Then no right to install is
    /// needed, nobody's code is replaced, and the checks tell whether it does the same.
    pub(crate) fn install(&self, name: &str, artifact: &[u8]) -> Result<()> {
        let client = self.blocking()?;
        let list = Command::ListExtensions { name: None };
        let Answer::Extensions { extensions } =
            pollster::block_on(client.as_async().control(&list, &[]))?
        else {
            return Err(Error::Unfit("the server did not list its extensions".into()));
        };
        match extensions.iter().find(|extension| extension.manifest.name == name) {
            Some(other) if other.manifest.is_module() != self.is_wasm => {
                let (tier, remedy) = if self.is_wasm {
                    ("native code", "leave out")
                } else {
                    ("WebAssembly", "add")
                };
                return Err(Error::Unfit(format!(
                    "the tenant has {name} as {tier}; {remedy} --wasm"
                )));
            }
            Some(_) => {}
            None => drop(client.install(self.on_tier(artifact)?.bytes(), Replace::Never)?),
        }
        Ok(())
    }

    /// Empties `tables` for a workload, unless what they hold is someone else's.
    pub(crate) fn claim(&self, workload: &str, tables: &[&str]) -> Result<()> {
        let client = self.blocking()?;
        let is_claimed = client.get(CLAIMS, workload)?.is_some();
        for table in tables {
            let mut keys = client.scan(table).map(|pair| pair.map(|(key, _)| key));
            if is_claimed {
                self.pipeline(
                    &keys.collect::<Result<Vec<_>, _>>()?,
                    |key, tag, client| client.delete(tag, table, key),
                    |_, completion| Ok(completion.status()?),
                )?;
            } else if keys.next().transpose()?.is_some() {
                return Err(Error::Unfit(format!(
                    "the workload {workload} would overwrite the table {table}, which holds other \
                     data; use another tenant"
                )));
            }
        }
        Ok(client.put(CLAIMS, workload, "")?)
    }

    /// Submits one operation for each item, many at a time, and checks each as it ends.
    pub(crate) fn pipeline<T>(
        &self,
        items: &[T],
        submit: impl Fn(&T, u64, &mut Polled),
        mut check: impl FnMut(&T, &Completion) -> Result<()>,
    ) -> Result<()> {
        let mut client = self.polled_on_tcp()?;
        let mut unsent = items.iter().zip(0..);
        loop {
            for (item, tag) in unsent.by_ref().take(PIPELINE_LEN - client.in_flight()) {
                submit(item, tag, &mut client);
            }
            if client.in_flight() == 0 {
                return Ok(());
            }
            client.poll(None);
            while let Some(completion) = client.next_completion() {
                check(&items[completion.tag as usize], &completion)?;
            }
        }
    }

    /// Writes a value for each key.
    pub(crate) fn fill<V: AsRef<[u8]>>(
        &self,
        table: &str,
        keys: Range<u64>,
        value_of: impl Fn(u64) -> V,
    ) -> Result<()> {
        let client = self.blocking()?;
        for batch in batches(keys) {
            client.multiput(table, &batch.map(|key| (key, value_of(key))).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Reads the keys, all of which must be there.
    pub(crate) fn read_back(
        &self,
        table: &str,
        keys: Range<u64>,
        mut check: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let client = self.blocking()?;
        for batch in batches(keys) {
            let values = client.multiget(table, &batch.clone().collect::<Vec<_>>())?;
            let mut values = values.into_iter();
            for key in batch {
                let absent = || Error::Mismatch(format!("key {key} of table {table} is missing"));
                check(key, &values.next().flatten().ok_or_else(absent)?)?;
            }
        }
        Ok(())
    }
}

fn batches(keys: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = keys.end;
    keys.step_by(KEYS_PER_BATCH as usize).map(move |at| at..end.min(at + KEYS_PER_BATCH))
}
