//! The client's errors, as the exceptions of `splinter_db.errors`.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use splinter_client::ErrorKind;

use crate::process::call_python;

/// Why an operation failed.
pub(crate) enum Error {
    Client(splinter_client::Error),
    Closed,
    /// It was begun in the process from which this one was forked.
    Inherited,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl From<splinter_client::Error> for Error {
    fn from(error: splinter_client::Error) -> Self {
        Self::Client(error)
    }
}

impl Error {
    pub(crate) fn into_exception(self, py: Python<'_>) -> PyErr {
        match self {
            Self::Client(error) => {
                exception(py, error.kind(), error.message(), error.application_code())
            }
            Self::Closed => exception(py, ErrorKind::Cancelled, "the client is closed", None),
            Self::Inherited => {
                let message = "the operation belongs to the process from which this one was forked";
                exception(py, ErrorKind::OutcomeUnknown, message, None)
            }
        }
    }
}

pub(crate) fn exception(py: Python<'_>, kind: ErrorKind, text: &str, code: Option<u32>) -> PyErr {
    static OF_KIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let of_kind = OF_KIND.import(py, "splinter_db.errors", "_of_kind");
    let made = of_kind.and_then(|it| call_python(it, (kind.name(), text, code).into_pyobject(py)?));
    made.map_or_else(|error| error, PyErr::from_value)
}
