//! Python code that runs for the profiler's sake: the user's callbacks, and the helpers in
//! `yappi_rs/_support.py`.
//!
//! Exceptions from such code are not raised into the program. But a signal handler can run in the middle of
//! the code, and what that raises is the program's: it is raised again once we are out.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use pyo3::exceptions::{PyMemoryError, PyRecursionError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use yrs_model::Text;
use yrs_model::session::command_line;
use yrs_system::local;

use super::door;
use super::objects::{class_name, or_none, text};

struct Support {
    warn: Py<PyAny>,
    explain_failure: Py<PyAny>,
    source_lines: Py<PyAny>,
    describe_process: Py<PyAny>,
    calibration: Calibration,
    probing: Py<PyList>,
    package_folder: Text,
}

static SUPPORT: OnceLock<Support> = OnceLock::new();

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    let get = |name| door::import(py, c"yappi_rs._support", name);
    let _ = SUPPORT.set(Support {
        warn: get(c"warn")?.unbind(),
        explain_failure: get(c"explain_failure")?.unbind(),
        source_lines: get(c"source_lines")?.unbind(),
        describe_process: get(c"describe_process")?.unbind(),
        calibration: Calibration {
            workload: get(c"CALIBRATION_WORKLOAD")?.unbind(),
            codes: get(c"CALIBRATION_CODES")?.extract()?,
            calls: get(c"CALIBRATION_CALLS")?.extract()?,
        },
        probing: get(c"probing")?.cast_into()?.unbind(),
        package_folder: text(&get(c"PACKAGE_FOLDER")?).unwrap_or_default(),
    });
    Ok(())
}

fn support() -> &'static Support {
    SUPPORT.get().expect("set at import")
}

pub enum Failure {
    /// By a signal handler, or by the recursion limit: the function is not at fault.
    Interrupted,
    /// With a description of the exception.
    Raised(Text),
}

thread_local! {
    /// How many of [`call_unseen`]'s calls are open.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// Whether a handler's exception has been queued since [`raise_queued`] last looked.
    static IS_QUEUED: Cell<bool> = const { Cell::new(false) };
}

local! {
    /// What signal handlers have raised in those calls. Each is an owned reference.
    static HELD: RefCell<Vec<*mut ffi::PyObject>>;
}

/// Calls a function whose failure must not reach the program.
pub fn call_unseen<'py, const N: usize>(
    function: &Bound<'py, PyAny>,
    arguments: [&Bound<'_, PyAny>; N],
) -> Result<Bound<'py, PyAny>, Failure> {
    DEPTH.set(DEPTH.get() + 1);
    let result = door::call(function, arguments).map_err(|error| explain(function.py(), error));
    DEPTH.set(DEPTH.get() - 1);
    if DEPTH.get() == 0 {
        for error in HELD.try_with(RefCell::take).unwrap_or_default() {
            // SAFETY: `raise` takes over the reference; if the queue is full, it leaks.
            unsafe { ffi::Py_AddPendingCall(Some(raise), error.cast()) };
            IS_QUEUED.set(true);
        }
    }
    result
}

/// Whether the running Python code has been called by [`call_unseen`].
pub fn is_called_by_us() -> bool {
    DEPTH.get() > 0
}

/// An exception is set, and the hook must tell the interpreter so.
pub struct Raised;

/// Raises a signal handler's exception now. The interpreter would get to it only after the builtin
/// that it is about to call, which may block for ever.
pub fn raise_queued(_py: Python<'_>) -> Result<(), Raised> {
    // SAFETY: the thread is attached.
    match IS_QUEUED.take() && unsafe { door::pass0(ffi::Py_MakePendingCalls) } < 0 {
        true => Err(Raised),
        false => Ok(()),
    }
}

fn hold(error: Bound<'_, PyAny>) {
    let _ = HELD.try_with(|held| held.borrow_mut().push(error.into_ptr()));
}

extern "C" fn raise(error: *mut c_void) -> c_int {
    // SAFETY: the main thread runs pending calls attached, and this one owns the reference.
    let error = unsafe { Bound::from_owned_ptr(Python::assume_attached(), error.cast()) };
    if DEPTH.get() > 0 {
        hold(error);
        return 0;
    }
    // SAFETY: `error` is a live exception.
    unsafe { ffi::PyErr_SetObject(ffi::Py_TYPE(error.as_ptr()).cast(), error.as_ptr()) };
    -1
}

fn explain(py: Python<'_>, error: PyErr) -> Failure {
    let value = |error: PyErr| error.into_value(py).into_bound(py).into_any();
    let is_exhaustion = |error: &Bound<'_, PyAny>| {
        error.is_exact_instance_of::<PyRecursionError>()
            || error.is_exact_instance_of::<PyMemoryError>()
    };
    let error = value(error);
    let failure = loop {
        match door::call(support().explain_failure.bind(py), [&error]).map_err(value) {
            Ok(explanation) if explanation.is_none() => {
                hold(error);
                return Failure::Interrupted;
            }
            // The helper raises nothing else of its own, so a handler has run in it.
            Err(second) if !is_exhaustion(&second) && !door::is_finalizing() => {
                hold(second);
                if HELD.try_with(|held| held.borrow().len() >= MOST_HELD).unwrap_or(true) {
                    break Failure::Interrupted;
                }
            }
            _ if error.is_exact_instance_of::<PyRecursionError>() => break Failure::Interrupted,
            Ok(explanation) => break Failure::Raised(text(&explanation).unwrap_or_default()),
            Err(_) => break Failure::Raised(class_name(&error)),
        }
    };
    door::release(error);
    failure
}

/// Python's queue of pending calls has room for only this many.
const MOST_HELD: usize = 31;

/// How the file names of our own Python code start.
pub fn package_folder() -> &'static Text {
    &support().package_folder
}

/// Shows a `ProfilerWarning`, and never raises.
pub fn warn(py: Python<'_>, message: &str) {
    let _ = call_unseen(support().warn.bind(py), [&PyString::new(py, message)]);
}

/// The lines of a code object by number; none if they cannot be had.
pub fn source_lines(code: &Bound<'_, PyAny>, globals: &Bound<'_, PyAny>) -> Vec<(u32, Text)> {
    let lines = call_unseen(support().source_lines.bind(code.py()), [code, globals]).ok();
    let lines = lines.and_then(|it| or_none(it.py(), it.extract::<Vec<(u32, Bound<'_, _>)>>()));
    lines.into_iter().flatten().filter_map(|(number, line)| Some((number, text(&line)?))).collect()
}

#[derive(Default)]
pub struct Process {
    pub host: Text,
    pub argv: Vec<Text>,
    pub python: Text,
}

pub fn describe_process(py: Python<'_>) -> PyResult<Process> {
    type Object<'py> = Bound<'py, PyAny>;
    let (host, python, argv, original): (Object, Object, Vec<Object>, Vec<Object>) =
        door::call(support().describe_process.bind(py), [])?.extract()?;
    let [host, python] = [host, python].map(|name| text(&name).unwrap_or_default());
    let [argv, original] =
        [argv, original].map(|it| it.iter().filter_map(text).collect::<Vec<_>>());
    Ok(Process { host, python, argv: command_line::with_name_first(argv, &original) })
}

/// The empty calls by which the hooks are timed.
pub struct Calibration {
    workload: Py<PyAny>,
    /// All the code that it runs.
    pub codes: [Py<PyAny>; 2],
    /// The number of calls in each run.
    pub calls: u64,
}

impl Calibration {
    pub fn run(&self, py: Python<'_>) -> Option<()> {
        call_unseen(self.workload.bind(py), []).ok().map(drop)
    }
}

pub fn calibration() -> &'static Calibration {
    &support().calibration
}

/// Tells the wrappers behind `@probe` whether to report their calls.
pub fn set_probing(py: Python<'_>, on: bool) -> PyResult<()> {
    let flag = support().probing.bind(py);
    match (on, flag.len()) {
        (true, 0) => flag.append(true),
        (true, _) => Ok(()),
        (false, length) => flag.del_slice(0, length),
    }
}
