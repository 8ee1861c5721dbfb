//! Limits that all the recorders of a store share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

use yrs_system::memory;

#[derive(Clone, Default)]
pub struct Budgets {
    pub(super) nodes: Arc<Budget>,
    /// Entries of absorbed work. Past this budget, recorders should hand theirs to the ledger.
    pub(super) absorbed: Arc<Budget>,
}

impl Budgets {
    /// Both budgets follow the user's limit on paths, which starts at zero.
    pub fn change_limit(&self, old: usize, new: usize) {
        self.nodes.limit.store(new as isize, Relaxed);
        self.nodes.left.fetch_add(new as isize - old as isize, Relaxed);
        self.absorbed.left.fetch_add((new / 4) as isize - (old / 4) as isize, Relaxed);
    }

    /// Whether a path that the budget allowed has been folded to save memory.
    pub fn have_been_cut(&self) -> bool {
        self.nodes.has_been_cut.load(Relaxed)
    }
}

/// How many more nodes or entries may be made.
#[derive(Default)]
pub struct Budget {
    left: AtomicIsize,
    limit: AtomicIsize,
    has_been_cut: AtomicBool,
}

/// One recorder's part of a budget. Dropping the reservation gives that part back.
#[derive(Default)]
pub struct Reservation {
    budget: Arc<Budget>,
    count: usize,
    /// How many of `count` are not in use yet.
    spare: usize,
}

impl Reservation {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, count: 0, spare: 0 }
    }

    #[inline(always)]
    pub fn take_one(&mut self) -> bool {
        if self.spare == 0 && !self.borrow_more() {
            return false;
        }
        self.spare -= 1;
        true
    }

    /// Takes several units while the budget has plenty, so that threads seldom touch the shared count.
    #[inline(never)]
    fn borrow_more(&mut self) -> bool {
        const PLENTY: isize = 1 << 16;
        if memory::is_tight() && self.budget.left.load(Relaxed) > 0 {
            self.budget.has_been_cut.store(true, Relaxed);
            return false;
        }
        let portion = |left| if left > PLENTY { 32 } else { 1 };
        let take = |left| (left > 0).then(|| left - portion(left));
        let taken = self.budget.left.fetch_update(Relaxed, Relaxed, take);
        self.spare = taken.map_or(0, |left| portion(left) as usize);
        self.count += self.spare;
        self.spare > 0
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn has_half_of_budget_left(&self) -> bool {
        self.budget.left.load(Relaxed) > self.budget.limit.load(Relaxed) / 2 && !memory::is_tight()
    }

    /// Whether the budget is below zero, and this reservation holds some of it.
    pub fn is_overdrawn(&self) -> bool {
        self.count > 0 && self.budget.left.load(Relaxed) < 0
    }

    /// Takes or gives back the difference to `count`, even if that overdraws the budget.
    pub fn set(&mut self, count: usize) {
        self.spare = 0;
        let change = std::mem::replace(&mut self.count, count) as isize - count as isize;
        if change != 0 {
            self.budget.left.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
