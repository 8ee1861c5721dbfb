//! Our errors as Python's exceptions.

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyOSError};
use pyo3::prelude::*;
use yrs_model::Error;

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

/// An exception on its way to Python. Unlike `PyErr`, `?` can make one from our own errors too.
pub struct Exception(pub PyErr);

pub type Fallible<T> = Result<T, Exception>;

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self(match error {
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
        })
    }
}

pub fn usage(message: impl Into<String>) -> Exception {
    Error::Usage(message.into()).into()
}
