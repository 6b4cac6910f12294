//! A client that each process makes for itself, and what it has learnt of the tenant's functions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use splinter_artifact::Shape;
use splinter_client::control::{Answer, Command};
use splinter_client::{Builder, Client, ErrorKind};

use crate::errors::{Error, Result};
use crate::once::Once;
use crate::process::{PerProcess, prepare_for_forks};

/// How often a question is put while the tenant's queue of commands is full, as it can be when many
/// processes start together.
const TRIES_MAX: usize = 1000;

pub(crate) struct Connection {
    builder: Builder,
    address: String,
    /// None once it is closed. It is locked only with the GIL, so no fork finds it locked.
    state: Mutex<Option<PerProcess<Arc<State>>>>,
}

/// A function that is not installed has none.
type ResultShape = Option<Arc<Shape>>;

#[derive(Default)]
pub(crate) struct State {
    client: Once<Client>,
    /// By `extension.function`.
    shapes: Mutex<HashMap<String, Arc<Once<ResultShape>>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics with it")
}

impl Connection {
    pub(crate) fn new(builder: Builder, address: String) -> Self {
        prepare_for_forks();
        Self { builder, address, state: Mutex::new(Some(PerProcess::new(Arc::default()))) }
    }

    /// This process's client, which is connected first if need be.
    pub(crate) async fn open(&self) -> Result<(Client, Arc<State>)> {
        let state = self.state()?;
        if let Some(client) = state.client.peek() {
            return Ok((client.clone(), state));
        }
        let connect = || self.builder.clone().connect(self.address.clone()).boxed();
        let client = state.client.get(None, connect).await?.clone();
        // It may have been closed meanwhile.
        Ok((client, self.state()?))
    }

    fn state(&self) -> Result<Arc<State>> {
        let mut state = lock(&self.state);
        let state = state.as_mut().ok_or(Error::Closed)?;
        Ok(state.get().cloned().unwrap_or_else(|| {
            let new = Arc::<State>::default();
            *state = PerProcess::new(new.clone());
            new
        }))
    }

    /// Ends the operations that are in flight, and refuses later ones.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state).take();
        if let Some(client) = state.as_mut().and_then(|state| state.get()?.client.peek()) {
            client.close();
        }
    }
}

impl State {
    /// The shape of a function's result. The encoding alone does not tell a tuple from a list, or
    /// empty bytes from an empty list.
    pub(crate) async fn result_shape(
        &self,
        client: &Client,
        function: &str,
        timeout: Option<Duration>,
    ) -> Result<Arc<Shape>> {
        let known = lock(&self.shapes).get(function).cloned();
        let once =
            known.unwrap_or_else(|| lock(&self.shapes).entry(function.into()).or_default().clone());
        let shape = once.get(timeout, || ask_for_shape(client.clone(), function.into()).boxed());
        match shape.await {
            Ok(Some(shape)) => Ok(shape.clone()),
            // If the function is missing, the call gets the server's own words for that.
            other => {
                lock(&self.shapes).remove(function);
                Ok(other.map(|_| Arc::new(Shape::Opaque))?)
            }
        }
    }

    pub(crate) fn forget_shapes(&self) {
        lock(&self.shapes).clear();
    }
}

async fn ask_for_shape(client: Client, name: String) -> splinter_client::Result<ResultShape> {
    let Some((extension, function)) = name.split_once('.') else { return Ok(None) };
    let (command, mut tries) = (Command::ListExtensions { name: Some(extension.into()) }, 1);
    let answer = loop {
        match client.control(&command, &[]).await {
            Err(error) if error.kind() == ErrorKind::Overloaded && tries < TRIES_MAX => tries += 1,
            answer => break answer?,
        }
    };
    let Answer::Extensions { extensions } = answer else { return Ok(None) };
    let mut signatures = extensions.into_iter().flat_map(|it| it.manifest.functions);
    Ok(signatures.find(|it| it.name == function).map(|it| Arc::new(it.result)))
}
