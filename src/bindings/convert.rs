//! Values, to and from Python.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use yrs_model::{Clock, Pattern, Tag, Text};
use yrs_views::analysis::sheet::Value;
use yrs_views::table::Style;

use crate::hook::cpython::exceptions::{Exception, Fallible, usage};
use crate::hook::cpython::{door, objects};
use crate::hook::tables::parse_tag;

/// Extracts one entry. Deriving `FromPyObject` instead would intern each key behind a once-lock, which a fork
/// can leave locked.
pub fn entry<'py, T>(dictionary: &Bound<'py, PyDict>, key: &str) -> PyResult<T>
where
    T: for<'a> FromPyObject<'a, 'py, Error: Into<PyErr>>,
{
    dictionary.as_any().get_item(key)?.extract().map_err(Into::into)
}

/// An argument that names a file. PyO3's own conversion would run `__fspath__` without the guard of `door.rs`.
pub struct FileName(pub PathBuf);

impl FromPyObject<'_, '_> for FileName {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(door::file_system_path(&object)?.extract::<OsString>()?.into()))
    }
}

/// An argument or a result whose type belongs to a crate that does not know Python.
pub struct Converted<T>(pub T);

impl<'py> IntoPyObject<'py> for Converted<&Text> {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        if let Ok(valid) = str::from_utf8(self.0.as_bytes()) {
            return Ok(PyString::new(py, valid));
        }
        let bytes = PyBytes::new(py, self.0.as_bytes());
        PyString::from_encoded_object(&bytes, Some(c"utf-8"), Some(c"surrogatepass"))
            .or_else(|_| Ok(PyString::new(py, &self.0.to_unicode())))
    }
}

impl FromPyObject<'_, '_> for Converted<Text> {
    type Error = Exception;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Fallible<Self> {
        let refusal = || usage(format!("expected a str, not {}", objects::class_name(&object)));
        objects::text(&object).map(Self).ok_or_else(refusal)
    }
}

impl FromPyObject<'_, '_> for Converted<Pattern> {
    type Error = Exception;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Fallible<Self> {
        Ok(Self(Pattern::new(&Converted::<Text>::extract(object)?.0.to_unicode())))
    }
}

impl FromPyObject<'_, '_> for Converted<Tag> {
    type Error = Exception;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Fallible<Self> {
        if let Some(tag) = parse_tag(&object) {
            return Ok(Self(tag));
        }
        Err(usage(format!("a tag must be a str or a 64-bit int, not {}", door::repr(&object)?)))
    }
}

impl FromPyObject<'_, '_> for Converted<Clock> {
    type Error = Exception;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Fallible<Self> {
        let name = Converted::<Text>::extract(object)?.0.to_string();
        let is_named = |it: &Clock| it.name().eq_ignore_ascii_case(&name);
        let refusal = || usage(format!("the clock type must be 'cpu' or 'wall', not {name:?}"));
        [Clock::Cpu, Clock::Wall].into_iter().find(is_named).map(Self).ok_or_else(refusal)
    }
}

/// From `(width, bold)`.
impl FromPyObject<'_, '_> for Converted<Style> {
    type Error = Exception;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Fallible<Self> {
        let (width, bold) = object.extract()?;
        Ok(Self(Style { width, bold }))
    }
}

impl<'py> IntoPyObject<'py> for Converted<Value> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        use pyo3::IntoPyObjectExt;
        match self.0 {
            Value::Absent => Ok(py.None().into_bound(py)),
            Value::Bool(truth) => truth.into_bound_py_any(py),
            Value::Int(number) => number.into_bound_py_any(py),
            Value::Seconds(seconds) => seconds.into_bound_py_any(py),
            Value::Text(text) => Converted(&text).into_bound_py_any(py),
        }
    }
}
