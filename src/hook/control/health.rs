//! Warnings that a profile is incomplete.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_model::MissingMeasures;

use crate::hook::cpython::support::warn;
use crate::hook::cpython::{State, panics};
use crate::hook::sources;
use crate::hook::state::{Problem, Store, engine};
use crate::hook::tables::{Class, Options, Rule};

/// Warns, once for each store, of anything that makes the values incomplete.
pub fn check(state: State<'_>, store: &Store, every_thread: bool) {
    note_lacks(Some(state.py), store);
    let Some(_control) = engine().try_control() else { return };
    report_problems(state.py, store, sources::is_displaced(state, every_thread));
}

/// Marks as absent whatever measures are wanted and cannot be had. Call before each reading, and
/// before their sources are switched off.
pub fn note_lacks(py: Option<Python<'_>>, store: &Store) {
    let is_unpriced = engine().is_recording() && engine().price().is_none();
    for lack in
        sources::causes::lacks(py).into_iter().chain(is_unpriced.then(MissingMeasures::of_overhead))
    {
        store.ledger().lose(&lack);
    }
}

pub fn report_problems(py: Python<'_>, store: &Store, displaced: bool) {
    note_problems(store, displaced);
    for warning in store.problems.take_unreported() {
        warn(py, warning);
    }
}

/// Runs no Python code.
pub fn note_problems(store: &Store, displaced: bool) {
    let found = [
        (Problem::HookDisplaced, displaced),
        (Problem::LinesBlocked, sources::take_blocked_lines()),
        (Problem::InternalError, panics::take_failure()),
        (Problem::MemoryTight, store.shared.budgets.have_been_cut()),
    ];
    for (problem, _) in found.into_iter().filter(|(_, is_found)| *is_found) {
        store.problems.note(problem);
    }
}

/// A warning for each target that nothing has matched. Each is given once.
pub fn take_unused_targets(options: &Options) -> Vec<String> {
    let mut warnings = Vec::new();
    for target in options.lines.named.iter().filter(|it| !it.was_used.swap(true, Relaxed)) {
        let (module, name) = (&target.module, &target.qualname);
        let colon = if name.is_empty() { "" } else { ":" };
        warnings.push(format!("no Python function that ran matches {module}{colon}{name}"));
    }
    for Rule { pattern, class, was_used, .. } in options.instances.0.iter().map(Arc::as_ref) {
        if let Class::Named { module, qualname } = class
            && !was_used.swap(true, Relaxed)
        {
            warnings.push(format!("no method matching {pattern} ran on a {module}:{qualname}"));
        }
    }
    warnings.iter().map(|it| format!("[unused-target] {it}")).collect()
}
