//! Opening and closing captures. Neither visits a thread that has done no work for the capture.

use std::sync::Arc;

use pyo3::prelude::*;

use super::{health, leases, reading};
use crate::error::Error;
use crate::hook::attribution::{follow_marks, marks};
use crate::hook::cpython::State;
use crate::hook::state::engine;
use crate::ledger::Share;
use crate::recorder::{Capture, Marks};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A `capture()` block, which keeps recording on.
    Block,
    /// A web request, which gets its tag later. It is recorded only while someone else records.
    Request { wants_profile: bool },
}

impl Purpose {
    fn wants_profile(self) -> bool {
        self != Self::Request { wants_profile: false }
    }
}

/// Work is not in it until it has been entered.
pub fn open(py: Python<'_>, purpose: Purpose) -> PyResult<Arc<Capture>> {
    let (outer, is_block) = (marks::with_current(py, Marks::clone), purpose == Purpose::Block);
    let capture = Capture::inside(&outer, !is_block)
        .ok_or_else(|| Error::Usage("captures cannot be nested more than 254 deep".into()))?;
    if is_block {
        leases::hold_for_block(py, capture.id)?;
    }
    if purpose.wants_profile() {
        // Not between a check that there are no shares and the discarding of the store.
        let _control = engine().control(py);
        engine().shares.open(capture.id);
    }
    Ok(capture)
}

/// The share is empty unless a profile was wanted.
pub fn close(py: Python<'_>, capture: &Capture, purpose: Purpose) -> PyResult<Share> {
    let (state, wants_profile) = (State::of(py), purpose.wants_profile());
    // A store that is being discarded has yet to give the capture its share.
    let _control = wants_profile.then(|| engine().control(py));
    if let Some(store) = engine().store().filter(|_| wants_profile) {
        health::check(state, &store, false);
        reading::name_contexts(py, &store, store.threads_of(capture), false);
    }
    let closed = engine().store().map_or(Ok(()), |it| it.close_capture(py, capture, wants_profile));
    capture.close();
    let share = wants_profile.then(|| engine().shares.close(capture.id));
    follow_marks(state);
    if purpose == Purpose::Block {
        leases::let_go_for_block(py, capture.id)?;
    }
    Ok(closed.map(|()| share.unwrap_or_default())?)
}
