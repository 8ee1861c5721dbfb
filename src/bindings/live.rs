//! Listening for clients, and being the client of another process.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList};
use yrs_model::Result;
use yrs_system::linux::process::Process;
use yrs_views::dump::{json, text};
use yrs_views::table::Style;

use super::convert::{Converted, entry};
use super::profile::Profile;
use crate::client::top::Top;
use crate::client::{self, Channel, Watch, WatchOptions, attach, injection};
use crate::hook::control::remote::Wishes;
use crate::hook::cpython::{Fallible, door};
use crate::listener::{self, ListenMode};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(listen, module)?)?;
    module.add_class::<Target>()
}

#[pyfunction]
fn listen(py: Python<'_>, mode: &str) -> PyResult<bool> {
    let mode = match mode {
        "with forks" => ListenMode::WithForks,
        "without forks" => ListenMode::WithoutForks,
        "for a while" => ListenMode::Temporarily,
        _ => ListenMode::Never,
    };
    listener::listen(py, mode)
}

/// Another process. Once that has ended, every method refuses, though its id may be in use again.
#[pyclass(frozen, module = "yappi_rs._core")]
struct Target(Process);

/// Runs pending signal handlers, which add to the list, and says whether any signal has come.
fn has_any(signals: &Py<PyList>) -> bool {
    Python::attach(|py| py.check_signals().is_err() || !signals.bind(py).is_empty())
}

fn limit(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?).ok()
}

impl Target {
    fn reopen(&self) -> Result<Process> {
        client::reopen(&self.0)
    }

    fn watch(&self, py: Python<'_>, options: WatchOptions) -> Result<Watch> {
        py.detach(|| Watch::begin(self.reopen()?, options))
    }
}

#[pymethods]
impl Target {
    #[new]
    fn new(pid: u32) -> Fallible<Self> {
        Ok(Self(client::open(pid)?))
    }

    #[getter]
    fn pid(&self) -> u32 {
        self.0.pid()
    }

    fn is_listening(&self, waits_for_start: bool) -> Fallible<bool> {
        Ok(Channel::to(self.reopen()?)?.is_listening(waits_for_start))
    }

    fn check_alive(&self) -> Fallible<()> {
        Ok(self.reopen().map(drop)?)
    }

    fn check_python(&self) -> Fallible<()> {
        Ok(injection::check(&self.reopen()?)?)
    }

    fn workers(&self) -> Vec<u32> {
        injection::workers(&self.0)
    }

    fn nudge(&self) -> Fallible<bool> {
        Ok(injection::nudge(&self.reopen()?)?)
    }

    fn withdraw(&self, script: PathBuf) -> Fallible<()> {
        Ok(injection::withdraw(&self.reopen()?, &script)?)
    }

    fn borrowing_rules(&self) -> Fallible<(Vec<i64>, Vec<[usize; 2]>)> {
        let (calls, code) = injection::borrowing_rules(&self.reopen()?)?;
        Ok((calls, code.into_iter().map(|it| [it.start, it.end]).collect()))
    }

    fn c_functions(&self, names: Vec<String>) -> Fallible<Vec<usize>> {
        Ok(injection::c_functions(&self.reopen()?, &names)?)
    }

    fn why_not_started(&self) -> Fallible<String> {
        Ok(injection::why_not_started(&self.reopen()?))
    }

    /// Without a style the dump is JSON.
    fn dump(
        &self,
        style: Option<Converted<Style>>,
        keeps_arguments: bool,
        follows_children: bool,
    ) -> Fallible<String> {
        let dump = client::dump::take(self.reopen()?, keeps_arguments, follows_children)?;
        Ok(style.map_or_else(|| json::render(&dump), |style| text::render(&dump, style.0)))
    }

    /// Gives the profile, and how many seconds that took. `on_start` is told how many processes there are.
    fn record(
        &self,
        seconds: Option<f64>,
        wishes: &Bound<'_, PyDict>,
        follows_children: bool,
        signals: Py<PyList>,
        on_start: &Bound<'_, PyAny>,
    ) -> Fallible<(Profile, f64, Vec<String>)> {
        let py = on_start.py();
        let watch =
            self.watch(py, WatchOptions { wishes: parse_wishes(wishes)?, follows_children })?;
        door::call(on_start, [PyInt::new(py, watch.processes()).as_any()])?;
        let attach::Recorded { profile, length, alerts } =
            py.detach(|| attach::record(watch, limit(seconds), || has_any(&signals)))?;
        Ok((profile.into(), length.as_secs_f64(), alerts))
    }

    /// Returns a notice if the display ended by itself.
    fn top(
        &self,
        py: Python<'_>,
        seconds: Option<f64>,
        wishes: &Bound<'_, PyDict>,
        follows_children: bool,
        signals: Py<PyList>,
    ) -> Fallible<Option<String>> {
        let watch =
            self.watch(py, WatchOptions { wishes: parse_wishes(wishes)?, follows_children })?;
        let top = Top::new(watch, limit(seconds));
        let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        let has_terminal =
            std::io::stdout().is_terminal() && std::io::stdin().is_terminal() && !is_dumb;
        let is_stopped = || has_any(&signals);
        Ok(py.detach(|| if has_terminal { top.show(is_stopped) } else { top.print(is_stopped) })?)
    }
}

fn parse_wishes(wishes: &Bound<'_, PyDict>) -> PyResult<Wishes> {
    Ok(Wishes {
        budget: entry(wishes, "budget")?,
        is_light: entry(wishes, "is_light")?,
        records_operations: entry(wishes, "records_operations")?,
        finds_requests: entry(wishes, "finds_requests")?,
    })
}
