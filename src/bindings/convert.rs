//! Errors and values, to and from Python.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyOSError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use crate::error::Error;
use crate::hook::cpython::{door, objects};
use crate::hook::tables::parse_tag;
use crate::profile::naming::Pattern;
use crate::profile::sheet::Value;
use crate::profile::{Clock, Tag};
use crate::table::Style;
use crate::text::Text;

create_exception!(yappi_rs, YappiError, PyException, "The base of every error from yappi_rs.");
create_exception!(
    yappi_rs,
    CrossSessionError,
    YappiError,
    "Threads of different sessions were treated as one."
);
create_exception!(yappi_rs, FormatError, YappiError, "The input is not a usable profile.");

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("YappiError", py.get_type::<YappiError>())?;
    module.add("CrossSessionError", py.get_type::<CrossSessionError>())?;
    module.add("FormatError", py.get_type::<FormatError>())
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Usage(message) => YappiError::new_err(message),
            Error::Format(message) => FormatError::new_err(message),
            Error::CrossSession(message) => CrossSessionError::new_err(message),
            Error::Io(source) => source.into(),
            Error::File { path, source } => {
                let (message, path) = (source.to_string(), path.into_os_string());
                let reason = message.split(" (os error").next().unwrap_or_default().to_owned();
                // With these arguments `OSError` picks the subclass, such as `FileNotFoundError`.
                match source.raw_os_error() {
                    code if cfg!(windows) => PyOSError::new_err((code, reason, path, code)),
                    code => PyOSError::new_err((code, reason, path)),
                }
            }
        }
    }
}

pub fn usage(message: impl Into<String>) -> PyErr {
    Error::Usage(message.into()).into()
}

/// Deriving this would intern each key behind a once-lock, which a fork can leave locked.
pub fn entry<'py, T>(dictionary: &Bound<'py, PyDict>, key: &str) -> PyResult<T>
where
    T: for<'a> FromPyObject<'a, 'py, Error: Into<PyErr>>,
{
    dictionary.as_any().get_item(key)?.extract().map_err(Into::into)
}

/// An argument that names a file. PyO3's own conversion would run `__fspath__` outside the door.
pub struct FileName(pub PathBuf);

impl FromPyObject<'_, '_> for FileName {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(door::file_system_path(&object)?.extract::<OsString>()?.into()))
    }
}

impl<'py> IntoPyObject<'py> for &Text {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        if let Ok(valid) = str::from_utf8(self.as_bytes()) {
            return Ok(PyString::new(py, valid));
        }
        let bytes = PyBytes::new(py, self.as_bytes());
        PyString::from_encoded_object(&bytes, Some(c"utf-8"), Some(c"surrogatepass"))
            .or_else(|_| Ok(PyString::new(py, &self.to_unicode())))
    }
}

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        objects::text(&object)
            .ok_or_else(|| usage(format!("expected a str, not {}", objects::class_name(&object))))
    }
}

impl FromPyObject<'_, '_> for Pattern {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self::new(&Text::extract(object)?.to_unicode()))
    }
}

impl FromPyObject<'_, '_> for Tag {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match parse_tag(&object) {
            Some(tag) => Ok(tag),
            None => Err(usage(format!(
                "a tag must be a str or a 64-bit int, not {}",
                door::repr(&object)?
            ))),
        }
    }
}

impl FromPyObject<'_, '_> for Clock {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name = Text::extract(object)?.to_string();
        let found =
            [Self::Cpu, Self::Wall].into_iter().find(|it| it.name().eq_ignore_ascii_case(&name));
        found.ok_or_else(|| usage(format!("the clock type must be 'cpu' or 'wall', not {name:?}")))
    }
}

/// From `(width, bold)`.
impl FromPyObject<'_, '_> for Style {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.extract().map(|(width, bold)| Self { width, bold })
    }
}

impl<'py> IntoPyObject<'py> for Value {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        use pyo3::IntoPyObjectExt;
        match self {
            Self::Absent => Ok(py.None().into_bound(py)),
            Self::Bool(truth) => truth.into_bound_py_any(py),
            Self::Int(number) => number.into_bound_py_any(py),
            Self::Seconds(seconds) => seconds.into_bound_py_any(py),
            Self::Text(text) => (&text).into_bound_py_any(py),
        }
    }
}
