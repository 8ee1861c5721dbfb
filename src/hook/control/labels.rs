//! Entering and leaving tags and captures.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi;
use pyo3::prelude::*;
use yrs_model::{Library, Text};
use yrs_recorder::Boundary;

use super::blocks;
pub use crate::hook::attribution::labels::Change;
use crate::hook::attribution::labels::{self, Entered, Stored};
use crate::hook::attribution::{follow_labels, timed};
use crate::hook::cpython::{Fallible, Frame, State};
use crate::hook::state::engine;

fn set(state: State<'_>, stored: Stored) -> Fallible<()> {
    labels::set(state.py, stored)?;
    follow_labels(state);
    Ok(())
}

/// `block` is any number that tells the block from others. Returns the time, unless recording is off.
pub fn enter(py: Python<'_>, block: usize, change: Change) -> Fallible<Option<u64>> {
    let (state, before) = (State::of(py), labels::with_stored(py, Stored::clone));
    // A thread gets its context when a variable is first set.
    if state.context() == 0 {
        labels::set(py, before.clone())?;
    }
    let boundary = if change.is_block() { Boundary::EnterBlock } else { Boundary::EnterCapture };
    let began = blocks::cross(state, boundary, &change.applied_to(&before.labels));
    set(state, before.enter(block, state.context(), change, began)).map(|()| began)
}

/// The address of the generator's or coroutine's frame that is running, if it is one.
pub fn resumable_frame(py: Python<'_>) -> Option<usize> {
    State::of(py).frame().filter(|it| it.is_resumable()).map(|it| it.activation().frame)
}

/// Ends a tag in the context that entered it, which is not the current one.
pub fn abandon(py: Python<'_>, flag: &AtomicBool) {
    flag.store(true, Relaxed);
    engine().change(py, |_| {});
}

/// If the current context was inside the block, gives the entry and, unless recording is off, the time.
pub fn leave(py: Python<'_>, block: usize) -> Fallible<Option<(Arc<Entered>, Option<u64>)>> {
    let (state, mut inner) = (State::of(py), Vec::new());
    let mut next = labels::with_stored(py, |stored| stored.entered.clone());
    while let Some(entered) = next.filter(|entered| entered.context == state.context()) {
        if entered.block != block {
            next = entered.before.entered.clone();
            inner.push(entered);
            continue;
        }
        // Blocks inside this one are either a suspended generator's, which end with it, or the consumer's.
        let is_generator = |it: Frame<'_>| it.has_flag(ffi::CO_GENERATOR | ffi::CO_ASYNC_GENERATOR);
        if !inner.is_empty() && !state.frame().is_some_and(is_generator) {
            inner.clear();
        }
        let again = |stored: Stored, it: Arc<Entered>| {
            stored.enter(it.block, it.context, it.change.clone(), it.began)
        };
        let boundary =
            if entered.change.is_block() { Boundary::LeaveBlock } else { Boundary::LeaveCapture };
        let after = inner.into_iter().rev().fold(entered.before.clone(), again);
        let ended = blocks::cross(state, boundary, &after.labels);
        let elapsed = blocks::between(entered.began, ended);
        if let (Change::Tag { .. }, Some(elapsed)) = (&entered.change, elapsed) {
            blocks::count(state, &entered.labels_inside(), elapsed);
        }
        set(state, after)?;
        return Ok(Some((entered, ended)));
    }
    Ok(None)
}

/// In a child that has just been forked. A pool's worker does not work for whoever made it start.
pub fn leave_all_if_pool_worker(py: Python<'_>) -> Fallible<()> {
    let state = State::of(py);
    let mut modules = state.frames().filter_map(Frame::module);
    let is_pool = |name: &Text| {
        Library::of_module(name).is_some_and(|it| it.process_pools.contains(&&*name.to_unicode()))
    };
    let forks_for_pools =
        |name: &Text| Library::of_module(name).is_some_and(|it| it.forks_for_pools);
    let asker = modules.find(|name| is_pool(name) || !forks_for_pools(name));
    if !labels::are_in_use() || !asker.as_ref().is_some_and(is_pool) {
        return Ok(());
    }
    timed::end_current(py);
    set(state, Stored::default())
}

/// Whether the caller works for a request whose response has not begun.
pub fn is_within_request(py: Python<'_>) -> bool {
    timed::request_without_route(py).is_some()
}

/// Whether the caller works for a block that a budget does not record.
pub fn is_cut(py: Python<'_>) -> bool {
    labels::with_current(py, |it| {
        it.is_cut() || !it.is_within_recorded_block() && timed::current(py).is_some()
    })
}
