//! What the program marks its own work with: tags, captures, operations and probes.

use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashMap;
use yrs_model::{Clock, Tag};
use yrs_recorder::Entry;
use yrs_recorder::ledger::CaptureWork;

use super::convert::Converted;
use super::profile::Profile;
use crate::hook::control::calibration;
use crate::hook::control::captures::{Opened, Purpose};
use crate::hook::control::labels::{self, Change};
use crate::hook::cpython::{Fallible, State, door, objects, usage};
use crate::hook::events::operations;
use crate::hook::sources::probes;
use crate::hook::{engine, may_be_running};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let _ = REGIONS.set(PyDict::new(module.py()).unbind());
    module.add_class::<TagBlock>()?;
    module.add_class::<Capture>()?;
    module.add_class::<Captured>()?;
    module.add_class::<OperationBlock>()?;
    module.add_class::<Region>()?;
    module.add_class::<Probed>()?;
    module.add_function(wrap_pyfunction!(tidy_forked_child, module)?)?;
    module.add_function(wrap_pyfunction!(probe, module)?)
}

type Ignored<'a, 'py> = &'a Bound<'py, PyAny>;

/// Books the calls made inside a `with` block to a tag, which is a str or an int.
///
/// The tag goes wherever `contextvars` go: into tasks and `asyncio.to_thread`.
#[pyclass(frozen, module = "yappi_rs._core", name = "tag")]
struct TagBlock {
    tag: Tag,
    /// The generators that are inside the block, by frame. Python may close one from anywhere.
    generators: Mutex<FxHashMap<usize, Flag>>,
    /// By id, each with the flag of the generator that it is for.
    captures: Mutex<FxHashMap<u64, (Opened, Option<Flag>)>>,
}

type Flag = Arc<AtomicBool>;

#[pymethods]
impl TagBlock {
    #[new]
    fn new(tag: Converted<Tag>) -> Self {
        Self { tag: tag.0, generators: Mutex::default(), captures: Mutex::default() }
    }

    fn __enter__(&self, py: Python<'_>) -> Fallible<()> {
        let flag = |frame| self.generators.lock().entry(frame).or_default().clone();
        let is_abandoned = labels::resumable_frame(py).map(flag);
        let opened = Opened::for_tag(py, &self.tag)?;
        let capture = opened.as_ref().map(|it| it.capture.clone());
        if let Some(it) = opened {
            let _replaced = self.captures.lock().insert(it.capture.id, (it, is_abandoned.clone()));
        }
        let change = Change::Tag { tag: self.tag.clone(), is_abandoned, capture };
        labels::enter(py, address(self), change).map(drop)
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        _kind: Ignored,
        _error: Ignored,
        _traceback: Ignored,
    ) -> Fallible<()> {
        let flag = labels::resumable_frame(py).and_then(|it| self.generators.lock().remove(&it));
        let Some((entered, left)) = labels::leave(py, address(self))? else {
            let Some(flag) = flag else { return Ok(()) };
            labels::abandon(py, &flag);
            let is_its = |_: &u64, (_, of): &mut (_, Option<Flag>)| {
                of.as_ref().is_some_and(|it| Arc::ptr_eq(it, &flag))
            };
            // The captures close as they are dropped, which must wait until the lock is free.
            let _abandoned: Vec<_> = self.captures.lock().extract_if(is_its).collect();
            return Ok(());
        };
        if let Change::Tag { capture: Some(capture), .. } = &entered.change {
            let opened = self.captures.lock().remove(&capture.id);
            if let Some((opened, _)) = opened {
                opened.note_entry(entered.began);
                opened.note_exit(left);
                opened.close(py)?;
            }
        }
        Ok(())
    }
}

fn address<T>(block: &T) -> usize {
    std::ptr::from_ref(block).addr()
}

/// For `os.register_at_fork`.
#[pyfunction]
fn tidy_forked_child(py: Python<'_>) -> Fallible<()> {
    calibration::end_inherited(State::of(py))?;
    labels::leave_all_if_pool_worker(py)
}

/// A capture. Work belongs to it between `enter` and `leave`.
#[pyclass(frozen, module = "yappi_rs._core")]
struct Capture(Opened);

#[pymethods]
impl Capture {
    #[new]
    fn new(py: Python<'_>) -> Fallible<Self> {
        Opened::new(py, Purpose::Block).map(Self)
    }

    fn enter(&self, py: Python<'_>) -> Fallible<()> {
        self.0.enter(py, None)
    }

    fn leave(&self, py: Python<'_>) -> Fallible<()> {
        self.0.leave(py).map(drop)
    }

    fn close(&self, py: Python<'_>) -> Fallible<Captured> {
        self.0.close(py).map(Captured::from)
    }
}

/// The work of a capture that has closed.
#[pyclass(frozen, module = "yappi_rs._core")]
pub struct Captured(Mutex<Outcome>);

enum Outcome {
    Unassembled(CaptureWork, Clock),
    Assembled(Profile),
}

impl From<CaptureWork> for Captured {
    fn from(work: CaptureWork) -> Self {
        Self(Mutex::new(Outcome::Unassembled(work, engine().clock())))
    }
}

#[pymethods]
impl Captured {
    /// The first call assembles the profile.
    fn profile(&self) -> Fallible<Profile> {
        let mut outcome = self.0.lock();
        let profile = match &mut *outcome {
            Outcome::Unassembled(share, clock) => take(share).into_profile(*clock)?.into(),
            Outcome::Assembled(profile) => profile.clone(),
        };
        *outcome = Outcome::Assembled(profile.clone());
        Ok(profile)
    }
}

/// Records a `with` block as one call to something outside the process. `text` is kept as it is, so it should hold
/// none of the program's data.
#[pyclass(frozen, module = "yappi_rs._core", name = "operation")]
struct OperationBlock {
    kind: String,
    text: String,
}

#[pymethods]
impl OperationBlock {
    #[new]
    fn new(kind: &Bound<'_, PyAny>, text: &Bound<'_, PyAny>) -> Fallible<Self> {
        match [kind, text].map(|it| objects::text(it).filter(|it| !it.is_empty())) {
            [Some(kind), Some(text)] => {
                Ok(Self { kind: kind.to_unicode().into(), text: text.to_unicode().into() })
            }
            _ => Err(usage("an operation's kind and text must each be a str that is not empty")),
        }
    }

    fn __enter__(&self, py: Python<'_>) {
        operations::begin_users(py, &self.kind, &self.text, address(self));
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, py: Python<'_>, _kind: Ignored, _error: Ignored, _traceback: Ignored) {
        operations::end_users(py, address(self));
    }
}

/// A named region, for a `with` block.
#[pyclass(frozen, module = "yappi_rs._core")]
struct Region {
    name: Py<PyString>,
}

/// Regions by name. Finding one is quicker than making it.
static REGIONS: OnceLock<Py<PyDict>> = OnceLock::new();
const MOST_REGIONS_KEPT: usize = 1024;

impl Region {
    fn named<'py>(name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        // A subclass of str could run Python code as it is hashed.
        let kept = REGIONS.get().filter(|_| name.is_exact_instance_of::<PyString>());
        let kept = kept.map(|it| it.bind(name.py()));
        if let Some(region) = kept.map(|it| it.get_item(name)).transpose()?.flatten() {
            return Ok(region);
        }
        let region = Bound::new(name.py(), Self { name: name.clone().unbind() })?.into_any();
        let kept = kept.filter(|it| it.len() < MOST_REGIONS_KEPT);
        kept.map_or(Ok(()), |it| it.set_item(name, &region)).map(|()| region)
    }

    #[inline]
    fn with_name(&self, py: Python<'_>, use_name: fn(Python<'_>, &[u8])) {
        if !may_be_running() {
            return;
        }
        if let Ok(name) = self.name.bind(py).to_str() {
            use_name(py, name.as_bytes());
        } else if let Some(name) = objects::text(self.name.bind(py)) {
            use_name(py, name.as_bytes());
        }
    }
}

#[pymethods]
impl Region {
    fn __enter__(&self, py: Python<'_>) {
        self.with_name(py, probes::enter_region);
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, py: Python<'_>, _kind: Ignored, _error: Ignored, _traceback: Ignored) {
        self.with_name(py, probes::exit_region);
    }

    fn __call__(&self, _function: Ignored) -> Fallible<()> {
        Err(usage("probe(name) is for `with` blocks; decorate a function with a bare @probe"))
    }
}

/// Marks a function (`@probe`) or a block (`with probe("name"):`) as a node of the call tree.
#[pyfunction]
#[pyo3(signature = (target, /))]
fn probe<'py>(target: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if let Ok(name) = target.cast::<PyString>() {
        return Region::named(name);
    }
    door::call(&door::import(target.py(), c"yappi_rs._probes", c"decorate")?, [target])
}

/// Reports a decorated function's calls. `call` is any number that tells unfinished calls apart.
#[pyclass(frozen, module = "yappi_rs._core")]
struct Probed(probes::Probed);

#[pymethods]
impl Probed {
    #[new]
    fn new(function: &Bound<'_, PyAny>) -> Fallible<Self> {
        if let Some(probed) = probes::Probed::new(function) {
            return Ok(Self(probed));
        }
        Err(usage(format!("cannot probe {}: it is not a Python function", door::repr(function)?)))
    }

    fn enter(&self, py: Python<'_>) {
        self.0.enter(py, None, Entry::First);
    }

    fn exit(&self, py: Python<'_>) {
        self.0.exit(py, None, None);
    }

    fn begin_step(&self, py: Python<'_>, call: usize, first: bool) {
        self.0.enter(py, Some(call), if first { Entry::First } else { Entry::Resumed });
    }

    /// `awaiting` is `None` after the last step.
    fn end_step(&self, py: Python<'_>, call: usize, awaiting: Option<bool>) {
        self.0.exit(py, Some(call), awaiting);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.references().into_iter().try_for_each(|object| visit.call(object))
    }
}
