//! The operations of a client, each as an [`Operation`].

use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use splinter_artifact::values::Arguments;
use splinter_client::{Client, Place, Placement, Replace, Report};

use crate::connection::{Connection, State};
use crate::errors::Result;
use crate::keys::{Data, Key};
use crate::operation::Operation;
use crate::range::Selection;
use crate::streams::{Cursor, Results};
use crate::values::{Seconds, Shaped, from_python};

/// What `splinter_db.connect` was given.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    tenant: Option<String>,
    token: Option<String>,
    tls: bool,
    tls_roots: Option<Data>,
    tls_server_name: Option<String>,
    compute_threads: Option<usize>,
    embed: Vec<Data>,
    fetch_code: Option<bool>,
}

/// A connection, with a placement and a timeout.
#[pyclass(frozen, module = "splinter_db._native")]
#[derive(Clone)]
pub(crate) struct Session {
    connection: Arc<Connection>,
    placement: Placement,
    timeout: Option<Duration>,
}

/// The result of an operation that has none. Rust's own would become an empty tuple.
const NONE: Option<bool> = None;

fn arguments(arguments: &Bound<'_, PyTuple>) -> PyResult<Arguments> {
    arguments.iter().map(|argument| from_python(&argument, 1)).collect()
}

impl Session {
    async fn open(&self) -> Result<(Client, Arc<State>)> {
        let (client, state) = self.connection.open().await?;
        let client = client.with_placement(self.placement);
        Ok((self.timeout.map(|timeout| client.with_timeout(timeout)).unwrap_or(client), state))
    }

    pub(crate) fn run<T, F>(&self, begin: impl FnOnce(Client) -> F + Send + 'static) -> Operation
    where
        F: Future<Output = splinter_client::Result<T>> + Send,
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let this = self.clone();
        Operation::new(async move { Ok(begin(this.open().await?.0).await?) })
    }

    async fn call(self, function: String, arguments: Arguments) -> Result<(Shaped, Report)> {
        let (client, state) = self.open().await?;
        // This comes first, so that its failure loses no result.
        let shape = state.result_shape(&client, &function, self.timeout).await?;
        let (result, report) = client.invoke_with_report(&function, arguments).await;
        Ok((Shaped(result?, shape), report))
    }
}

#[pymethods]
impl Session {
    /// It connects at its first operation.
    #[new]
    fn new(address: String, options: Options) -> Self {
        let mut builder = Client::builder()
            .tenant(options.tenant.unwrap_or_default())
            .token(options.token.unwrap_or_default());
        builder = options.embed.into_iter().fold(builder, |builder, it| builder.embed(it.0));
        if options.tls {
            builder = builder.tls();
        }
        if let Some(Data(pem)) = options.tls_roots {
            builder = builder.tls_with_roots(pem);
        }
        if let Some(name) = options.tls_server_name {
            builder = builder.tls_server_name(name);
        }
        if let Some(threads) = options.compute_threads {
            builder = builder.compute_threads(threads);
        }
        if let Some(fetch) = options.fetch_code {
            builder = builder.fetch_code(fetch);
        }
        let connection = Arc::new(Connection::new(builder, address));
        Self { connection, placement: Placement::default(), timeout: None }
    }

    fn with_options(&self, placement: Option<&str>, timeout: Option<Seconds>) -> PyResult<Self> {
        let placement = placement.map(str::parse).transpose().map_err(PyValueError::new_err)?;
        Ok(Self {
            connection: self.connection.clone(),
            placement: placement.unwrap_or(self.placement),
            timeout: timeout.map(|it| it.0).or(self.timeout),
        })
    }

    fn connect(&self) -> Operation {
        self.run(async |_| Ok(NONE))
    }

    fn close(&self) {
        self.connection.close();
    }

    fn ping(&self) -> Operation {
        self.run(async |client| client.ping().await.map(|()| NONE))
    }

    fn invoke(&self, function: String, given: &Bound<'_, PyTuple>) -> PyResult<Operation> {
        let call = self.clone().call(function, arguments(given)?);
        Ok(Operation::new(async { Ok(call.await?.0) }))
    }

    fn invoke_with_report(
        &self,
        function: String,
        given: &Bound<'_, PyTuple>,
    ) -> PyResult<Operation> {
        let call = self.clone().call(function, arguments(given)?);
        Ok(Operation::new(async {
            let (result, Report { place, aborts, .. }) = call.await?;
            let ran_on = if place == Place::Server { "server" } else { "client" };
            Ok((result, ran_on, place == Place::PushedBack, aborts))
        }))
    }

    fn subscribe(&self, function: String, given: &Bound<'_, PyTuple>) -> PyResult<Operation> {
        let (this, arguments) = (self.clone(), arguments(given)?);
        Ok(Operation::new(async move {
            let (client, state) = this.open().await?;
            let shape = state.result_shape(&client, &function, this.timeout).await?;
            let subscription = client.subscribe(&function, arguments);
            Ok(Results { subscription, shape }.step(this).await?)
        }))
    }

    fn get(&self, table: String, key: Key) -> Operation {
        self.run(async move |client| client.get(&table, key.bytes).await)
    }

    fn multiget(&self, table: String, keys: Vec<Key>) -> Operation {
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.bytes));
        self.run(async move |client| client.multiget(&table, &keys).await)
    }

    fn put(&self, table: String, key: Key, value: Data, ttl: Option<Seconds>) -> Operation {
        self.run(async move |client| {
            match ttl {
                Some(Seconds(ttl)) => client.put_for(&table, key.bytes, value.0, ttl).await?,
                None => client.put(&table, key.bytes, value.0).await?,
            }
            Ok(NONE)
        })
    }

    fn multiput(&self, table: String, pairs: Vec<(Key, Data)>) -> Operation {
        let pairs = Vec::from_iter(pairs.into_iter().map(|(key, value)| (key.bytes, value.0)));
        self.run(async move |client| client.multiput(&table, &pairs).await.map(|()| NONE))
    }

    fn delete(&self, table: String, key: Key) -> Operation {
        self.run(async move |client| client.delete(&table, key.bytes).await)
    }

    fn scan(&self, table: String) -> Operation {
        let this = self.clone();
        self.run(move |client| Cursor::Table(client.scan(&table)).step(this))
    }

    fn range(&self, table: String) -> Selection {
        Selection::new(self.clone(), table)
    }

    fn tables(&self) -> Operation {
        self.run(async |client| {
            let tables = client.tables().await?.into_iter();
            Ok(Vec::from_iter(tables.map(|it| (it.name, it.records, it.is_ordered))))
        })
    }

    fn order_table(&self, table: String) -> Operation {
        self.run(async move |client| client.order_table(&table).await.map(|()| NONE))
    }

    fn drop_table(&self, table: String, force: bool) -> Operation {
        self.run(async move |client| client.drop_table(&table, force).await)
    }

    fn install(&self, artifact: Data, force: bool) -> Operation {
        let replace = if force { Replace::Always } else { Replace::IfCompatible };
        let this = self.clone();
        Operation::new(async move {
            let (client, state) = this.open().await?;
            let installed = client.install(&artifact.0, replace).await;
            state.forget_shapes();
            Ok(installed?)
        })
    }
}
