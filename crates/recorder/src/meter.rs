//! Adds up the time that the profiler has cost one thread.
//!
//! Every event has one price, most of which is the interpreter's. Applying the events is timed, since that
//! depends on the program and on what is in the processor's caches.

#[derive(Default)]
pub struct Meter {
    pub spent: u64,
    /// In nanoseconds.
    pub price: u64,
    /// Without a price, time is not charged either.
    is_priced: bool,
    /// Time has been charged up to this wall time.
    timed_until: u64,
}

impl Meter {
    pub fn set_price(&mut self, price: Option<u64>) {
        (self.price, self.is_priced) = (price.unwrap_or(0), price.is_some());
    }

    /// Returns the total charged so far.
    #[inline(always)]
    pub fn charge_events(&mut self, count: usize) -> u64 {
        self.spent = self.spent.wrapping_add(self.price * count as u64);
        self.spent
    }

    /// For an event that will be charged again before the total is next read. Until then it may wrap below zero.
    pub fn refund_event(&mut self) {
        self.spent = self.spent.wrapping_sub(self.price);
    }

    /// Charges the wall time `from..until`, except for any before the end of what was last charged.
    #[inline(always)]
    pub fn charge_time(&mut self, from: u64, until: u64) {
        if self.is_priced {
            self.spent = self.spent.wrapping_add(until.saturating_sub(from.max(self.timed_until)));
            self.timed_until = until;
        }
    }
}
