//! A `sys.monitoring` tool that has events for single code objects. Only one thread at a time may claim or release it.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::door;
use super::tool::{UNCLAIMED, api, ask, claim_any};

pub struct LocalTool {
    name: &'static str,
    id: AtomicI32,
}

type Callbacks = [(u32, Py<PyAny>)];

impl LocalTool {
    pub const fn new(name: &'static str) -> Self {
        Self { name, id: AtomicI32::new(UNCLAIMED) }
    }

    pub fn is_claimed(&self) -> bool {
        self.id.load(Relaxed) != UNCLAIMED
    }

    pub fn claim(&self, py: Python<'_>, callbacks: &Callbacks) -> PyResult<()> {
        let id = claim_any(py, self.name)?;
        self.id.store(id, Relaxed);
        callbacks
            .iter()
            .try_for_each(|(event, it)| ask!(py, register_callback, id, event, it).map(drop))
    }

    /// `everywhere` are the events that are to be on for all code from now on.
    pub fn watch(&self, code: &Bound<'_, PyAny>, events: u32, everywhere: u32) -> PyResult<()> {
        let (py, id) = (code.py(), self.id.load(Relaxed));
        ask!(py, set_events, id, everywhere)?;
        ask!(py, set_local_events, id, code, events).map(drop)
    }

    pub fn release<'a, 'py: 'a>(
        &self,
        py: Python<'py>,
        watched: impl Iterator<Item = &'a Bound<'py, PyAny>>,
        callbacks: &Callbacks,
    ) -> PyResult<()> {
        let id = self.id.swap(UNCLAIMED, Relaxed);
        if !ask!(py, get_tool, id)?.extract::<&str>().is_ok_and(|it| it == self.name) {
            return Ok(());
        }
        for (event, _) in callbacks {
            ask!(py, register_callback, id, event, py.None())?;
        }
        for code in watched {
            ask!(py, set_local_events, id, code, 0)?;
        }
        ask!(py, set_events, id, 0)?;
        ask!(py, free_tool_id, id).map(drop)
    }
}
