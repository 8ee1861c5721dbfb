//! One thread's greenlets.

use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use rustc_hash::FxHashMap;
use yrs_model::ContextId;
use yrs_recorder::table_bytes;

#[derive(Clone, Copy)]
pub struct Greenlet {
    pub address: usize,
    pub context: ContextId,
}

struct Known {
    /// Tells a new greenlet from a dead one at the same address.
    alive: Py<PyWeakrefReference>,
    context: ContextId,
}

/// None of this runs Python code: freeing a weak reference that has no callback runs none.
#[derive(Default)]
pub struct Greenlets(FxHashMap<usize, Known>);

impl Greenlets {
    pub fn insert(&mut self, greenlet: Greenlet, alive: Py<PyWeakrefReference>) {
        self.0.insert(greenlet.address, Known { alive, context: greenlet.context });
    }

    /// The context of the greenlet last seen at this object's address, and whether it is this one.
    pub fn find(&self, object: &Bound<'_, PyAny>) -> Option<(ContextId, bool)> {
        let known = self.0.get(&(object.as_ptr() as usize))?;
        Some((known.context, known.alive.bind(object.py()).upgrade().is_some()))
    }

    pub fn remove(&mut self, py: Python<'_>, address: usize) -> Option<ContextId> {
        let Known { alive, context } = self.0.remove(&address)?;
        alive.drop_ref(py);
        Some(context)
    }

    pub fn all(&self) -> impl Iterator<Item = Greenlet> {
        self.0.iter().map(|(&address, known)| Greenlet { address, context: known.context })
    }

    /// In a hook, merely dropping the references would put off their release.
    pub fn release(self, py: Python<'_>) {
        for known in self.0.into_values() {
            known.alive.drop_ref(py);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<(usize, Known)>(self.0.capacity())
    }
}
