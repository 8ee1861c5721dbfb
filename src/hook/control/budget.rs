//! Carries a budget out: switches the hooks as its controller wants, and measures what they have cost.

use std::sync::Arc;

use pyo3::prelude::*;
use yrs_model::Tag;
use yrs_recorder::bursts::Ticket;
use yrs_recorder::{Capture, PathShape};
use yrs_system::clock::{PROCESS_CPU_TICK_NS, WallClock, process_cpu};

use super::subscriptions;
use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::{fork, is_finalizing};
use crate::hook::state::budget::{Budget, usage};
use crate::hook::state::engine;

/// The recorders' meters cannot see the cache misses that the hook causes in the program.
const COST_PER_METERED: f64 = 1.5;
/// The part of a burst's CPU time that they cannot see at all. On 3.11 any hook slows the whole interpreter.
const UNMETERED_SHARE: f64 = if cfg!(Py_3_12) { 0.0 } else { 0.3 };
/// For where no event has a price, because another profiler was running as recording began.
const UNPRICED_SHARE: f64 = 0.5;
/// After each switch the interpreter instruments each function again as it next runs.
const INSTRUMENTING_NS: u64 = 750_000;
/// A request that ends in a burst measures its cost, unless that was done within this time.
const MEASURE_EVERY_NS: u64 = 1_000_000;
/// Our own thread does so once the process has computed for this long without that.
const MOST_UNMEASURED_NS: u64 = 10_000_000;

/// An open request or tagged block that the budget knows of.
pub struct Admission {
    budget: Arc<Budget>,
    ticket: Ticket,
    /// See [`fork::generation`].
    generation: u32,
}

/// Decides whether a block that begins now is recorded, and cuts its capture if not. `None` without a budget.
/// With `is_chosen` that has been decided, and it is recorded if the hooks can be had.
pub fn admit(py: Python<'_>, capture: &Arc<Capture>, is_chosen: bool) -> Option<Admission> {
    let budget = engine().budget()?;
    fork::note_event();
    let (now, mut controller) = (WallClock::get().now(), budget.controller());
    let is_chosen = is_chosen || controller.choose(capture.path_shape(), now);
    if controller.needs_switch() {
        drop(controller);
        switch(py, &budget);
        controller = budget.controller();
    }
    let ticket = controller.begin(capture, is_chosen, now);
    drop(controller);
    Some(Admission { budget, ticket, generation: fork::generation() })
}

/// For a request that begins `now`. `None` if it is to be recorded, as all are without a budget.
#[inline]
pub fn admit_for_timing(shape: PathShape, now: u64) -> Option<Admission> {
    let budget = engine().budget()?;
    let mut controller = budget.controller();
    let ticket = (!controller.choose(shape, now)).then(|| controller.begin_timing(shape, now))?;
    drop(controller);
    Some(Admission { budget, ticket, generation: fork::generation() })
}

impl Admission {
    /// A forked child has a budget of its own, and its parent's may be locked for ever.
    #[inline]
    fn is_of_this_process(&self) -> bool {
        self.generation == fork::generation()
    }

    pub fn mark_if_slow(&self, tag: &Tag, elapsed: u64) {
        if self.is_of_this_process() {
            self.budget.controller().mark_if_slow(&self.ticket, tag, elapsed);
        }
    }

    /// `outcome` is the block's tag and elapsed time, unless it has been abandoned.
    pub fn end(self, py: Python<'_>, outcome: Option<(&Tag, u64)>) {
        self.end_at(py, outcome, WallClock::get().now());
    }

    #[inline]
    pub fn end_at(self, py: Python<'_>, outcome: Option<(&Tag, u64)>, now: u64) {
        if self.is_of_this_process() {
            let mut controller = self.budget.controller();
            controller.end(self.ticket, outcome, now);
            let (is_in_burst, needs_switch) = (controller.is_in_burst(), controller.needs_switch());
            drop(controller);
            if needs_switch || is_in_burst {
                follow_after_request(py, &self.budget, needs_switch, now);
            }
        }
    }
}

#[cold]
fn follow_after_request(py: Python<'_>, budget: &Budget, needs_switch: bool, now: u64) {
    let measured_at = budget.measured.lock().usage.wall;
    if (needs_switch || now >= measured_at + MEASURE_EVERY_NS)
        && engine().budget().is_some_and(|it| std::ptr::eq(&*it, budget))
    {
        follow(py, budget);
    }
}

/// Lets time pass for the budget. Needs no GIL, and says whether [`follow`] is due.
pub fn advance(budget: &Budget) -> bool {
    let now = usage();
    let unmeasured = now.cpu.saturating_sub(budget.measured.lock().usage.cpu);
    let mut controller = budget.controller();
    controller.advance(now);
    controller.needs_switch() || controller.is_in_burst() && unmeasured >= MOST_UNMEASURED_NS
}

/// Charges the budget for the burst so far, and switches the hooks if that is due. Says whether it has.
#[inline(never)]
pub fn follow(py: Python<'_>, budget: &Budget) -> bool {
    measure(py, budget);
    let needs_switch = budget.controller().needs_switch();
    needs_switch && switch(py, budget)
}

/// Runs `work`, and charges the budget for the calling thread's CPU time in it.
pub fn charge_for<R>(work: impl FnOnce() -> R) -> R {
    let clock = yrs_system::clock::CpuClock::for_this_thread();
    let (began, result) = (clock.now(), work());
    if let Some((budget, (began, ended))) = engine().budget().zip(began.zip(clock.now())) {
        budget.controller().charge_fixed(ended.saturating_sub(began));
    }
    result
}

fn measure(py: Python<'_>, budget: &Budget) {
    let is_in_burst = budget.controller().is_in_burst();
    let overhead = engine().store().filter(|_| is_in_burst).map(|it| it.overhead(py));
    let (now, is_priced, mut measured) =
        (usage(), engine().price().is_some(), budget.measured.lock());
    let before = std::mem::replace(&mut measured.usage, now);
    let cpu = now.cpu.saturating_sub(before.cpu) as f64;
    // Where the process's CPU time moves in ticks, most measurings fall between two.
    let wall = now.wall.saturating_sub(before.wall) as f64;
    let most = cpu + wall.min(PROCESS_CPU_TICK_NS as f64);
    let hooks = match std::mem::replace(&mut measured.overhead, overhead).zip(overhead) {
        Some((before, after)) if is_priced => {
            (after.saturating_sub(before) as f64 * COST_PER_METERED + cpu * UNMETERED_SHARE)
                .min(most)
        }
        Some(_) => cpu * UNPRICED_SHARE,
        None => 0.0,
    };
    let cost = hooks as u64 + std::mem::take(&mut measured.switching);
    drop(measured);
    budget.controller().charge_burst(cost);
}

/// A request never waits for another thread's switch. It goes unrecorded instead.
fn switch(py: Python<'_>, budget: &Budget) -> bool {
    let Some(_control) = engine().try_control().filter(|_| !is_finalizing()) else { return false };
    let began = process_cpu();
    let follow_controller =
        || or_none(py, subscriptions::change(py, |_| Ok(())).map_err(PyErr::from));
    follow_controller();
    if budget.controller().give_up_unless_hooked() {
        follow_controller();
    }
    let (overhead, now) = (engine().store().map(|it| it.overhead(py)), usage());
    let cost = now.cpu.saturating_sub(began) + INSTRUMENTING_NS;
    let mut controller = budget.controller();
    if !controller.is_in_burst() {
        controller.charge_burst(cost);
        return true;
    }
    drop(controller);
    // Charging for this now could end the burst before the request that it is for has begun.
    let mut measured = budget.measured.lock();
    (measured.usage, measured.overhead, measured.switching) = (now, overhead, cost);
    true
}
