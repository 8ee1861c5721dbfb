//! Starting the agent of `yrs run`.

use std::ffi::OsString;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use yrs_system::processes;
use yrs_system::streams::Stream;

use super::control::options;
use super::convert::{Converted, FileName, entry};
use crate::agent::{self, Arrival, Output, Plan};
use crate::hook::cpython::{Fallible, door, startup};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(start_agent, module)?)?;
    module.add_class::<BackgroundExit>()?;
    module.add_function(wrap_pyfunction!(at_exit, module)?)?;
    module.add_function(wrap_pyfunction!(after_fork_in_child, module)?)?;
    module.add_function(wrap_pyfunction!(children_so_far, module)?)?;
    module.add_function(wrap_pyfunction!(set_flag, module)?)
}

/// From the dictionary that `yappi_rs/_run/agent.py` has made.
fn plan(given: &Bound<'_, PyDict>) -> Fallible<Plan> {
    let path = |key| entry::<FileName>(given, key).map(|name| name.0);
    let output = match entry::<Option<FileName>>(given, "output")? {
        Some(FileName(folder)) if entry(given, "to_directory")? => Output::Directory(folder),
        Some(FileName(file)) => {
            let format = entry::<Option<String>>(given, "format")?.map(|name| name.parse());
            Output::File(file, format.transpose()?)
        }
        None if entry(given, "paused")? => Output::Nothing,
        None if entry(given, "like_yappi")? => Output::YappiTables,
        None => {
            let clock: Option<String> = entry(given, "clock")?;
            Output::Summary { by_cpu: clock.as_deref() == Some("cpu") }
        }
    };
    let duration =
        |key| entry::<Option<f64>>(given, key).map(|it| Duration::try_from_secs_f64(it?).ok());
    let fallback_folders: Vec<FileName> = entry(given, "fallback_folders")?;
    Ok(Plan {
        output,
        output_identity: entry(given, "output_identity")?,
        every: duration("every")?,
        keep: duration("keep")?,
        children: entry(given, "children")?,
        keeps_arguments: entry(&entry::<Bound<'_, PyDict>>(given, "recording")?, "keep_arguments")?,
        is_paused: entry(given, "paused")?,
        is_raw: entry(given, "raw")?,
        spool: path("spool")?,
        fallback_folders: fallback_folders.into_iter().map(|name| name.0).collect(),
        launcher: entry(given, "launcher")?,
        stdout: Stream::new(1, entry(given, "stdout")?),
        stderr: Stream::new(2, entry(given, "stderr")?),
        style: entry::<Converted<_>>(given, "style")?.0,
        is_utf8: entry(given, "is_utf8")?,
        boot_folder: path("boot_folder")?,
        encoded: entry(given, "encoded")?,
    })
}

/// `words` are the interpreter's command line.
#[pyfunction]
fn start_agent(
    given: &Bound<'_, PyDict>,
    request: &Bound<'_, PyDict>,
    arrival: &str,
    words: Vec<OsString>,
) -> Fallible<()> {
    let arrival = match arrival {
        "launch" => Arrival::Launch,
        "exec" => Arrival::Exec,
        _ => Arrival::Child,
    };
    agent::begin(given.py(), (plan(given)?, options(request)?), arrival, &words)?;
    Ok(agent::install(given.py())?)
}

#[pyfunction]
fn at_exit(py: Python<'_>) {
    agent::at_python_exit(py);
}

#[pyfunction]
fn after_fork_in_child(py: Python<'_>) -> Fallible<()> {
    crate::background::after_fork_in_child(py)
}

/// Something that changes when this process has had another child.
#[pyfunction]
fn children_so_far() -> (bool, i64) {
    processes::children_so_far()
}

#[pyfunction]
fn set_flag(flags: &Bound<'_, PyTuple>, position: usize) -> PyResult<()> {
    startup::set_flag(flags, position)
}

/// For `atexit`, which drops a function that is registered too late without calling it.
#[pyclass(frozen, module = "yappi_rs._core")]
struct BackgroundExit;

#[pymethods]
impl BackgroundExit {
    #[new]
    fn new() -> Self {
        Self
    }

    fn __call__(&self, py: Python<'_>) {
        end_background_work(py);
    }
}

impl Drop for BackgroundExit {
    fn drop(&mut self) {
        door::when_freed(|py| {
            end_background_work(py);
            Ok(())
        });
    }
}

fn end_background_work(py: Python<'_>) {
    #[cfg(can_listen)]
    crate::listener::at_exit(py);
    crate::background::at_python_exit(py);
}
