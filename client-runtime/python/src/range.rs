//! Some of an ordered table's keys.

use pyo3::prelude::*;
use splinter_client::{Client, Range};

use crate::keys::{Key, Tuple};
use crate::operation::Operation;
use crate::session::Session;
use crate::streams::{Cursor, pair};

/// Each method that narrows it gives a new one. The client is supplied only when it is read, since that
/// may be in another process.
#[pyclass(frozen, module = "splinter_db._native")]
pub(crate) struct Selection {
    session: Session,
    table: String,
    selection: splinter_client::Selection,
}

macro_rules! bounded {
    ($this:ident.$method:ident($key:ident)) => {
        $this.narrowed(|it| match $key.is_tuple {
            true => it.$method(Tuple($key.bytes)),
            false => it.$method($key.bytes),
        })
    };
}

impl Selection {
    pub(crate) fn new(session: Session, table: String) -> Self {
        Self { session, table, selection: splinter_client::Selection::ALL }
    }

    fn narrowed(
        &self,
        narrow: impl FnOnce(splinter_client::Selection) -> splinter_client::Selection,
    ) -> Self {
        let selection = narrow(self.selection.clone());
        Self { session: self.session.clone(), table: self.table.clone(), selection }
    }

    fn on(&self) -> impl FnOnce(Client) -> Range + use<> {
        let (table, selection) = (self.table.clone(), self.selection.clone());
        move |client| client.range(&table).selecting(selection)
    }
}

#[pymethods]
impl Selection {
    fn prefix(&self, key: Key) -> Self {
        bounded!(self.prefix(key))
    }

    #[pyo3(name = "from_")]
    fn from(&self, key: Key) -> Self {
        bounded!(self.from(key))
    }

    fn after(&self, key: Key) -> Self {
        bounded!(self.after(key))
    }

    fn through(&self, key: Key) -> Self {
        bounded!(self.through(key))
    }

    fn before(&self, key: Key) -> Self {
        bounded!(self.before(key))
    }

    fn rev(&self) -> Self {
        self.narrowed(splinter_client::Selection::rev)
    }

    fn skip(&self, rows: usize) -> Self {
        self.narrowed(|it| it.skip(rows))
    }

    fn limit(&self, rows: usize) -> Self {
        self.narrowed(|it| it.limit(rows))
    }

    fn all(&self) -> Operation {
        let on = self.on();
        self.session.run(async |client| Ok(Vec::from_iter(on(client).await?.into_iter().map(pair))))
    }

    fn count(&self) -> Operation {
        let on = self.on();
        self.session.run(|client| on(client).count())
    }

    fn scan(&self) -> Operation {
        let (on, session) = (self.on(), self.session.clone());
        self.session.run(|client| Cursor::Range(on(client).scan()).step(session))
    }
}
