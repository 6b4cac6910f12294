//! Python's values as those of calls, and back.

use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use splinter_api::codec;
use splinter_artifact::Shape;
use splinter_artifact::values::{Value, entry_shapes};

use crate::process::call_python;

/// What the decoder allows. It also ends the conversion of a value that contains itself.
const DEPTH_MAX: usize = 128;

/// A time, from a number of seconds or a `timedelta`.
pub(crate) struct Seconds(pub(crate) Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(time: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let total = time.getattr_opt("total_seconds")?.map(|total| total.call0()).transpose()?;
        let seconds: f64 = total.as_ref().unwrap_or(&time).extract()?;
        if seconds.is_nan() || seconds < 0.0 {
            return Err(PyValueError::new_err(format!("a time cannot be {seconds} seconds")));
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}

/// The least and the most that an integer can be are those of Rust's 128-bit types.
pub(crate) fn integer(number: &Bound<'_, PyInt>) -> PyResult<Value> {
    let narrow = number.extract::<i64>().map(i128::from);
    let signed = narrow.or_else(|_| number.extract()).map(Value::Signed);
    let any = signed.or_else(|_| number.extract().map(Value::Unsigned));
    any.map_err(|_| PyOverflowError::new_err("an integer must fit in 128 bits"))
}

pub(crate) fn from_python(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    static SIMPLIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if depth > DEPTH_MAX {
        return Err(PyValueError::new_err("a value contains itself, or is nested over 128 deep"));
    }
    let inner = |object: Bound<'_, PyAny>| from_python(&object, depth + 1);
    Ok(if let Ok(text) = object.cast::<PyString>() {
        Value::Text(text.to_str()?.into())
    } else if let Ok(truth) = object.cast::<PyBool>() {
        Value::Bool(truth.is_true())
    } else if let Ok(number) = object.cast::<PyInt>() {
        integer(number)?
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Value::Bytes(bytes.as_bytes().into())
    } else if object.is_none() {
        Value::Null
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Value::Float64(number.value())
    } else if let Ok(items) = object.cast::<PyList>() {
        Value::List(items.iter().map(inner).collect::<PyResult<_>>()?)
    } else if let Ok(items) = object.cast::<PyTuple>() {
        Value::List(items.iter().map(inner).collect::<PyResult<_>>()?)
    } else if let Ok(entries) = object.cast_exact::<PyDict>() {
        // Simplifying a value can let another thread change the original.
        let entries = entries.copy()?.iter().map(|(key, value)| Ok((inner(key)?, inner(value)?)));
        Value::Map(entries.collect::<PyResult<_>>()?)
    } else {
        let simplify = SIMPLIFY.import(object.py(), "splinter_db._values", "simplify")?;
        let simpler = call_python(simplify, (object,).into_pyobject(object.py())?)?;
        let is_container = simpler.is_exact_instance_of::<PyDict>();
        from_python(&simpler, depth + usize::from(!is_container))?
    })
}

/// A value, and the shape that tells its tuples from its lists.
pub(crate) struct Shaped(pub(crate) Value, pub(crate) Arc<Shape>);

impl<'py> IntoPyObject<'py> for Shaped {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        to_python(py, self.0.conformed(&self.1), &self.1, false)
    }
}

/// Within a key of a dictionary everything must have a hash, so there a list is a tuple, and a map a
/// tuple of pairs.
fn to_python<'py>(
    py: Python<'py>,
    value: Value,
    shape: &Shape,
    is_key: bool,
) -> PyResult<Bound<'py, PyAny>> {
    match (value, shape) {
        (value, Shape::Option { some }) => to_python(py, value, some, is_key),
        (Value::Null, _) => Ok(py.None().into_bound(py)),
        (Value::Bool(truth), _) => truth.into_bound_py_any(py),
        (Value::Unsigned(number), _) => match u64::try_from(number) {
            Ok(narrow) => narrow.into_bound_py_any(py),
            Err(_) => number.into_bound_py_any(py),
        },
        (Value::Signed(number), _) => match i64::try_from(number) {
            Ok(narrow) => narrow.into_bound_py_any(py),
            Err(_) => number.into_bound_py_any(py),
        },
        (Value::Float32(number), _) => number.into_bound_py_any(py),
        (Value::Float64(number), _) => number.into_bound_py_any(py),
        (Value::Text(text), _) => text.into_bound_py_any(py),
        (Value::Bytes(bytes), _) => bytes.into_bound_py_any(py),
        (Value::List(values), shape) => {
            let shape_at = |place| match shape {
                Shape::List { item } => item,
                Shape::Tuple { items } => items.get(place).unwrap_or(&Shape::Opaque),
                _ => &Shape::Opaque,
            };
            let items = values.into_iter().enumerate();
            let items = items.map(|(place, item)| to_python(py, item, shape_at(place), is_key));
            let items = items.collect::<PyResult<Vec<_>>>()?;
            match is_key || matches!(shape, Shape::Tuple { .. }) {
                true => PyTuple::new(py, items).map(Bound::into_any),
                false => PyList::new(py, items).map(Bound::into_any),
            }
        }
        (Value::Map(entries), shape) => {
            let dictionary = PyDict::new(py);
            for (key, value) in entries {
                let (keys, values) = entry_shapes(&key, shape);
                dictionary.set_item(
                    to_python(py, key, keys, true)?,
                    to_python(py, value, values, is_key)?,
                )?;
            }
            Ok(if is_key {
                dictionary.items().to_tuple().into_any()
            } else {
                dictionary.into_any()
            })
        }
    }
}

/// The bytes that a function's `put_as` would store.
#[pyfunction]
pub(crate) fn encode(value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    codec::encode(&from_python(value, 0)?).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// The value of such bytes.
#[pyfunction]
pub(crate) fn decode(data: PyBackedBytes) -> PyResult<Shaped> {
    let value = codec::decode(&data).map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok(Shaped(value, Arc::new(Shape::Opaque)))
}
