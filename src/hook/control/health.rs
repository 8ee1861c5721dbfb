//! Warnings that the figures are not all that was asked for.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use crate::hook::cpython::support::warn;
use crate::hook::cpython::{State, panics};
use crate::hook::sources;
use crate::hook::state::{Store, engine};
use crate::hook::tables::{Class, Options};

/// Warns, once for each store, of anything that makes the figures incomplete.
pub fn check(state: State<'_>, store: &Store, every_thread: bool) {
    let Some(_control) = engine().try_control() else { return };
    report_problems(state.py, store, sources::is_displaced(state, every_thread));
}

pub fn report_problems(py: Python<'_>, store: &Store, displaced: bool) {
    if displaced {
        store.note_displacement();
    }
    if store.must_report_displacement() {
        warn(
            py,
            "[hook-displaced] another tool replaced the profiler's hook for a time, so calls are missing from this session",
        );
    }
    if sources::take_blocked_lines() {
        warn(
            py,
            "[lines-blocked] a debugger or coverage tool holds the trace function, so lines are missing",
        );
    }
    if panics::take_failure() {
        warn(
            py,
            "[internal-error] the profiler failed while handling an event, so its figures may be wrong; please report this",
        );
    }
}

pub fn report_unused_targets(py: Python<'_>, options: &Options) {
    for target in options.lines.named.iter().filter(|target| !target.was_used.swap(true, Relaxed)) {
        let (module, name) = (&target.module, &target.qualname);
        let colon = if name.is_empty() { "" } else { ":" };
        warn(
            py,
            &format!("[unused-target] no Python function that ran matches {module}{colon}{name}"),
        );
    }
    for rule in &options.instances.0 {
        if let (Class::Named { module, qualname }, false) =
            (&rule.class, rule.was_used.swap(true, Relaxed))
        {
            warn(
                py,
                &format!(
                    "[unused-target] no method matching {} ran on a {module}:{qualname}",
                    rule.pattern
                ),
            );
        }
    }
}
