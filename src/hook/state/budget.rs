//! The one budget of a process, for as long as any subscriber has asked for one.

use parking_lot::{Mutex, MutexGuard};
use yrs_recorder::bursts::{Controller, Origin, Usage};
use yrs_system::clock::{WallClock, process_cpu};

use crate::hook::tables::Subscription;

#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    /// The smallest that any subscriber has asked for.
    pub share: f64,
    /// Whether someone else keeps recording on.
    pub is_exact: bool,
}

impl Terms {
    pub fn of(subscriptions: &[Subscription], has_blocks: bool) -> Option<Self> {
        let budgets = subscriptions.iter().map(|it| it.options.budget);
        let share = budgets.clone().flatten().reduce(f64::min)?;
        Some(Self { share, is_exact: has_blocks || budgets.clone().any(|it| it.is_none()) })
    }
}

/// Where the measuring of a burst's cost has got to.
#[derive(Default)]
pub struct Measured {
    pub usage: Usage,
    /// The sum of the recorders' meters. `None` while nothing is being charged.
    pub overhead: Option<u64>,
    /// What switching has cost since, in nanoseconds.
    pub switching: u64,
}

pub struct Budget {
    controller: Mutex<Controller>,
    pub measured: Mutex<Measured>,
}

pub fn usage() -> Usage {
    Usage { wall: WallClock::get().now(), cpu: process_cpu() }
}

impl Budget {
    pub fn new(terms: Terms, are_hooks_on: bool, origin: Origin) -> Self {
        // Each worker of a server must have bursts at times of its own.
        let (now, pid) = (usage(), u64::from(std::process::id()));
        let mut controller = Controller::new(terms.share, origin, now, now.wall ^ pid << 32);
        controller.set_terms(terms.share, terms.is_exact);
        controller.note_hooks(are_hooks_on);
        Self { controller: Mutex::new(controller), measured: Mutex::default() }
    }

    pub fn set_terms(&self, terms: Terms) {
        self.controller().set_terms(terms.share, terms.is_exact);
        if terms.is_exact {
            // What the meters show from now on is not the budget's to pay.
            self.measured.lock().overhead = None;
        }
    }

    /// No other lock may be taken while this one is held.
    pub fn controller(&self) -> MutexGuard<'_, Controller> {
        self.controller.lock()
    }
}
