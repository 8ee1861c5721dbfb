//! The instances that methods have been split by, none of which is kept alive.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{FunctionId, Text};
use yrs_recorder::table_bytes;

use crate::hook::cpython::finalizers;
use crate::hook::cpython::objects::{class_name, weak_reference};

pub struct Instance {
    /// `None` where the class allows no weak reference; its finalizer reports the end instead.
    alive: Option<Py<PyWeakrefReference>>,
    pub label: OnceLock<Text>,
    /// What each method is booked to on this instance.
    pub sites: Mutex<FxHashMap<FunctionId, FunctionId>>,
}

impl Instance {
    fn is_alive(&self, py: Python<'_>) -> bool {
        self.alive.as_ref().is_none_or(|weak| weak.bind(py).upgrade().is_some())
    }

    fn release(self: Arc<Self>, py: Python<'_>) {
        if let Some(weak) = Arc::into_inner(self).and_then(|it| it.alive) {
            weak.drop_ref(py);
        }
    }
}

#[derive(Default)]
pub struct Instances {
    by_address: DashMap<usize, Arc<Instance>, FxBuildHasher>,
    /// How many of each class have been given a default label.
    ordinals: DashMap<Text, u64, FxBuildHasher>,
    next_sweep: AtomicUsize,
    added: AtomicUsize,
}

impl Instances {
    pub fn known(&self, object: &Bound<'_, PyAny>) -> Option<Arc<Instance>> {
        let address = object.as_ptr() as usize;
        let instance = self.by_address.get(&address)?.clone();
        let is_watched = instance.alive.is_some() || finalizers::is_watched(object);
        if is_watched && instance.is_alive(object.py()) {
            return Some(instance);
        }
        self.forget(object.py(), address, instance);
        None
    }

    fn forget(&self, py: Python<'_>, address: usize, instance: Arc<Instance>) {
        self.by_address.remove_if(&address, |_, found| Arc::ptr_eq(found, &instance));
        instance.release(py);
    }

    /// Gives the record, and whether this call created it. If the object allows no weak reference, `on_freed`
    /// must pass its address to [`Self::note_freed`].
    pub fn add(
        &self,
        object: &Bound<'_, PyAny>,
        on_freed: fn(usize),
    ) -> Option<(Arc<Instance>, bool)> {
        let alive = weak_reference(object);
        if alive.is_none() && !finalizers::watch(object, on_freed) {
            return None;
        }
        self.sweep(object.py());
        let new = Arc::new(Instance { alive, label: OnceLock::new(), sites: Mutex::default() });
        let kept = self.by_address.entry(object.as_ptr() as usize).or_insert(new.clone()).clone();
        let is_new = Arc::ptr_eq(&kept, &new);
        new.release(object.py());
        Some((kept, is_new))
    }

    pub fn note_freed(&self, address: usize) {
        self.by_address.remove_if(&address, |_, it| it.alive.is_none());
    }

    /// Drops the records of dead instances, each time that the table may have doubled.
    fn sweep(&self, py: Python<'_>) {
        let added = self.added.fetch_add(1, Relaxed);
        if added < self.next_sweep.load(Relaxed) {
            return;
        }
        let all: Vec<_> =
            self.by_address.iter().map(|it| (*it.key(), it.value().clone())).collect();
        for (address, instance) in all.into_iter().filter(|(_, it)| !it.is_alive(py)) {
            self.forget(py, address, instance);
        }
        self.next_sweep.store(added + self.by_address.len().max(256), Relaxed);
    }

    pub fn default_label(&self, object: &Bound<'_, PyAny>) -> Text {
        let class = class_name(object);
        let ordinal = *self.ordinals.entry(class.clone()).and_modify(|n| *n += 1).or_insert(1);
        Text::join(&[class.as_bytes(), format!("#{ordinal}").as_bytes()])
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<(usize, usize, Instance, [u64; 16])>(self.by_address.capacity())
    }
}
