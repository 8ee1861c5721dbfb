//! A request that a budget only times. It has no capture, since most requests take this path and must cost little.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;
use yrs_model::Tag;
use yrs_recorder::PathShape;
use yrs_system::clock::WallClock;

use crate::hook::attribution::timed::{self, Mark};
use crate::hook::attribution::{follow_labels, labels, routing};
use crate::hook::control::budget::{self, Admission};
use crate::hook::cpython::{State, door};
use crate::hook::state::{engine, may_be_running, may_have_budget};

pub struct Timer {
    mark: Py<Mark>,
    began: u64,
    /// Zero until the response has ended.
    answered_at: AtomicU64,
    /// The admission is taken as the request ends.
    open: Mutex<(Option<Admission>, Option<Tag>)>,
}

impl Timer {
    /// `None` if the request is to be recorded.
    #[inline]
    pub fn begin(state: State<'_>, shape: PathShape) -> PyResult<Option<Self>> {
        let py = state.py;
        if !may_have_budget()
            || may_be_running() && labels::with_current(py, |it| it.is_within_recorded_block())
        {
            return Ok(None);
        }
        let began = WallClock::get().now();
        let Some(admission) = budget::admit_for_timing(shape, began) else { return Ok(None) };
        let mark = match timed::mark_current_context(py) {
            Ok(mark) => mark,
            Err(error) => {
                admission.end(py, None);
                return Err(error);
            }
        };
        if may_be_running() {
            follow_labels(state);
        }
        Ok(Some(Self {
            mark,
            began,
            answered_at: 0.into(),
            open: Mutex::new((Some(admission), None)),
        }))
    }

    pub fn id(&self) -> u64 {
        self.mark.get().id
    }

    #[inline]
    pub fn set_route(&self, py: Python<'_>, tag: Tag) {
        self.open.lock().1 = Some(tag);
        self.mark.get().has_route.store(true, Relaxed);
        routing::forget(py, self.id());
    }

    #[inline]
    pub fn answer(&self) {
        let _ = self.answered_at.compare_exchange(0, WallClock::get().now(), Relaxed, Relaxed);
    }

    /// Counts the request, if it has its route.
    #[inline]
    pub fn end(&self, py: Python<'_>) {
        let now = WallClock::get().now();
        self.mark.get().has_ended.store(true, Relaxed);
        let answered_at = Some(self.answered_at.load(Relaxed)).filter(|&it| it != 0);
        let elapsed = answered_at.unwrap_or(now).saturating_sub(self.began);
        let (Some(admission), tag) = std::mem::take(&mut *self.open.lock()) else { return };
        admission.end_at(py, tag.as_ref().map(|it| (it, elapsed)), now);
        if let Some((store, tag)) = engine().store().zip(tag) {
            store.unrecorded.add(tag, elapsed);
        }
    }
}

/// A request that is abandoned is not counted.
impl Drop for Timer {
    fn drop(&mut self) {
        let (admission, tag) = self.open.get_mut();
        if admission.is_some() {
            *tag = None;
            door::when_freed(|py| {
                routing::forget(py, self.id());
                self.end(py);
                Ok(())
            });
        }
    }
}
