//! Python's keys and values as the bytes that functions and the command line make of theirs.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyInt, PyMemoryView, PyString, PyTuple};
use splinter_api::Form;
use splinter_api::tuple::{self, Part};
use splinter_artifact::values::Value;

use crate::values::from_python;

/// Bytes, or text in UTF-8.
pub(crate) struct Data(pub(crate) Vec<u8>);

impl FromPyObject<'_, '_> for Data {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = object.cast::<PyBytes>() {
            Ok(Self(bytes.as_bytes().into()))
        } else if let Ok(text) = object.cast::<PyString>() {
            Ok(Self(text.to_str()?.into()))
        } else if object.is_instance_of::<PyByteArray>() || object.is_instance_of::<PyMemoryView>()
        {
            PyByteArray::from(&object).map(|bytes| Self(bytes.to_vec()))
        } else {
            let name = object.get_type().name()?;
            Err(PyTypeError::new_err(format!("expected bytes or str, not {name}")))
        }
    }
}

/// The stored bytes of a key.
pub(crate) struct Key {
    pub(crate) bytes: Vec<u8>,
    pub(crate) is_tuple: bool,
}

/// The bytes of a tuple, which as a bound stand for every key that begins with its parts.
pub(crate) struct Tuple(pub(crate) Vec<u8>);

impl splinter_api::Key for Tuple {
    const FORM: Form = Form::Tuple;

    fn key_bytes(&self) -> impl AsRef<[u8]> {
        &self.0
    }
}

impl FromPyObject<'_, '_> for Key {
    type Error = PyErr;

    fn extract(key: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if key.is_instance_of::<PyInt>() {
            return Err(PyTypeError::new_err(
                "a lone integer has no width, so it is no key; write (n,) for a tuple, or \
                 n.to_bytes(8, 'big') for what a function stores as a u64",
            ));
        }
        let Ok(parts) = key.cast::<PyTuple>() else {
            return key.extract().map(|Data(bytes)| Self { bytes, is_tuple: false });
        };
        if parts.is_empty() {
            return Err(PyValueError::new_err("a tuple key needs at least one part"));
        }
        let mut bytes = Vec::new();
        parts.iter().try_for_each(|it| part(&it).map(|part| part.put(&mut bytes)))?;
        Ok(Self { bytes, is_tuple: true })
    }
}

fn part(object: &Bound<'_, PyAny>) -> PyResult<Part<'static>> {
    Ok(match from_python(object, 0)? {
        Value::Bytes(bytes) => Part::Bytes(bytes.into()),
        Value::Text(text) => Part::Text(text.into()),
        Value::Bool(truth) => Part::Bool(truth),
        Value::Float64(number) => Part::Float(number),
        Value::Signed(number) => Part::Signed(number),
        Value::Unsigned(number) => Part::Unsigned(number),
        _ => {
            let name = object.get_type().name()?;
            let message = format!("a part of a key is int, float, str, bytes or bool, not {name}");
            return Err(PyTypeError::new_err(message));
        }
    })
}

/// The tuple that a stored key was written as.
#[pyfunction]
pub(crate) fn key_parts<'py>(py: Python<'py>, key: &[u8]) -> PyResult<Bound<'py, PyTuple>> {
    let misfit = || format!("the key b\"{}\" is not a tuple", key.escape_ascii());
    let parts = tuple::parts(key).ok_or_else(|| PyValueError::new_err(misfit()))?;
    let parts = parts.into_iter().map(|part| match part {
        Part::Bytes(bytes) => bytes.into_py_any(py),
        Part::Text(text) => text.into_py_any(py),
        Part::Bool(truth) => truth.into_py_any(py),
        Part::Float(number) => number.into_py_any(py),
        Part::Signed(number) => number.into_py_any(py),
        Part::Unsigned(number) => number.into_py_any(py),
    });
    PyTuple::new(py, parts.collect::<PyResult<Vec<_>>>()?)
}
