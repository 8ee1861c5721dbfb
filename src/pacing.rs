//! A budget's part in the background thread. Requests begin and end most bursts themselves. This ends those that have
//! cost too much, and begins some in a program that has no requests.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;
use yrs_system::threads;

use crate::background::{self, Dormancy, Service, background};
use crate::hook::control::budget;
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::panics::contain;
use crate::hook::{engine, may_have_budget};

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

/// Call after any subscription has begun. The thread ends by itself once there is no budget.
pub fn follow(py: Python<'_>) -> PyResult<()> {
    let Some(_control) = may_have_budget().then(|| engine().control(py)).flatten() else {
        return Ok(());
    };
    if !IS_REGISTERED.swap(true, SeqCst) {
        background::register(py, &Pacing)?;
    }
    if threads::id() == std::process::id() {
        background::watch_calling_thread();
    }
    background().update();
    Ok(())
}

fn switch(py: Python<'_>) -> Option<()> {
    let (budget, _control) = (engine().budget()?, engine().control(py)?);
    let has_switched = budget::follow(py, &budget);
    if has_switched && budget.controller().has_begun_by_clock() {
        #[cfg(can_listen)]
        crate::hook::control::remote::take_over_for_burst(py);
        background().wake();
    }
    Some(())
}

struct Pacing;

impl Service for Pacing {
    fn needs_thread(&self) -> bool {
        may_have_budget()
    }

    fn serve(&self, dormancy: &mut Dormancy, _request: Option<u64>) -> Duration {
        if !may_have_budget() {
            return Duration::MAX;
        }
        let mut delay = Duration::MAX;
        let advance = || {
            let Some(budget) = engine().budget() else { return };
            if budget::advance(&budget) {
                let switcher = &background().switcher;
                switcher.start(&background().helpers, || _ = switcher.in_python(switch));
            }
            delay = Duration::from_nanos(budget.controller().advance_in());
        };
        dormancy.allow_allocation(|| contain(advance));
        delay
    }

    fn before_fork(&self) {}

    fn in_forked_child(&self) {}

    fn start_in_child(&self) {
        if may_have_budget() {
            background().update();
        }
    }

    fn after_python_fork(&self, _py: Python<'_>) -> Fallible<()> {
        self.start_in_child();
        Ok(())
    }
}
