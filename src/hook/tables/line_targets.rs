//! Which code is profiled line by line.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use yrs_model::Function;
use yrs_model::text::Text;

/// For the command line, where the code has not been imported yet.
pub struct NamedTarget {
    pub module: Text,
    /// A function or a class; empty for the whole module.
    pub qualname: Text,
    pub was_used: AtomicBool,
}

impl NamedTarget {
    fn includes(&self, function: &Function) -> bool {
        let rest = function.qualname.as_bytes().strip_prefix(self.qualname.as_bytes());
        self.module == function.module
            && (self.qualname.is_empty() || matches!(rest, Some([] | [b'.', ..])))
    }
}

#[derive(Clone, Default)]
pub struct LineTargets {
    /// By address.
    pub codes: FxHashMap<usize, Arc<Py<PyAny>>>,
    pub named: Vec<Arc<NamedTarget>>,
}

impl LineTargets {
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty() && self.named.is_empty()
    }

    pub fn includes(&self, code: &Bound<'_, PyAny>, function: &Function) -> bool {
        let named = self.named.iter().filter(|target| target.includes(function));
        named.inspect(|target| target.was_used.store(true, Relaxed)).count() > 0
            || self.codes.contains_key(&(code.as_ptr() as usize))
    }
}
