//! Limits that the recorders of a store keep to between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// How many more of something may be made.
pub struct Budget(AtomicIsize);

impl Budget {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self(AtomicIsize::new(count as isize)))
    }

    pub fn adjust(&self, change: isize) {
        self.0.fetch_add(change, Relaxed);
    }
}

/// What one recorder has of a budget. Dropping it gives that back.
pub struct Loan {
    budget: Arc<Budget>,
    count: usize,
}

impl Loan {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, count: 0 }
    }

    pub fn take_one(&mut self) -> bool {
        let less_one = |left| (left > 0).then(|| left - 1);
        let taken = self.budget.0.fetch_update(Relaxed, Relaxed, less_one).is_ok();
        self.count += usize::from(taken);
        taken
    }

    /// Takes or gives back the difference, whether or not the budget has that much.
    pub fn set(&mut self, count: usize) {
        let change = std::mem::replace(&mut self.count, count) as isize - count as isize;
        if change != 0 {
            self.budget.adjust(change);
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.set(0);
    }
}
