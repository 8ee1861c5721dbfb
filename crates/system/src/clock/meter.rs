//! Estimates the time that the profiler has cost one thread.
//!
//! Every event has one price, most of which is the interpreter's. What only some events need is timed
//! as the program runs, since it depends on the program and on what is in the processor's caches.

use super::WallClock;

/// Work that is too short to be timed whenever it is done.
#[derive(Clone, Copy)]
pub enum OverheadKind {
    /// Finding a call's node where the guess was wrong: in the cache, and failing that by its path.
    Recalling,
    Lookup,
    Resuming,
    Suspending,
    /// Taking a whole task off the stack, and putting it back.
    Parking,
    Unparking,
    /// Ending any call but a short and ordinary one.
    Ending,
    /// Following a switch of task.
    Switching,
    /// Moving brief calls onto the stack.
    Moving,
}

/// What calibration has found, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Prices {
    pub event: u64,
    /// To begin or end the simplest step of a generator. It includes `event`.
    pub step: u64,
}

const KINDS: usize = OverheadKind::Moving as usize + 1;
/// A sample that takes longer has been interrupted, or has met something that is seldom done.
const LONGEST_SAMPLE_NS: f32 = 2_000.0;
/// An overhead kind's cost is about the mean of this many of its latest samples.
const SAMPLES_KEPT: u32 = 32;

#[derive(Clone, Copy, Default)]
struct Rate {
    cost: u32,
    /// How many more times the work is done before the next sample.
    untimed: u32,
    samples: u32,
    mean: f32,
    /// The least cost. A sample misses some of the work, which the processor overlaps with the clock's readings.
    least: u32,
}

/// Where a timing began, on a clock that leaves out whatever is charged meanwhile.
#[derive(Clone, Copy)]
pub struct Mark(u64);

#[derive(Default)]
#[repr(C)] // Keeps what every event reads side by side.
pub struct Meter {
    spent: u64,
    event_price: u64,
    rates: [Rate; KINDS],
    /// Without a clock nothing is timed.
    clock: Option<WallClock>,
}

impl Meter {
    pub fn set_prices(&mut self, prices: Prices, clock: Option<WallClock>) {
        (self.event_price, self.clock) = (prices.event, clock);
        for kind in [OverheadKind::Resuming, OverheadKind::Suspending] {
            self.rates[kind as usize].least = prices.step.saturating_sub(prices.event) as u32;
        }
    }

    /// Returns the total charged so far.
    #[inline(always)]
    pub fn charge_event(&mut self) -> u64 {
        self.spent += self.event_price;
        self.spent
    }

    /// Replaces the total with the one that was capped by the kernel's CPU clock.
    pub fn correct(&mut self, spent: u64) {
        self.spent = spent;
    }

    /// Charges all the time since the wall clock read `wall`.
    pub fn charge_since(&mut self, wall: u64) {
        self.spent += self.clock.map_or(0, |clock| clock.now().saturating_sub(wall));
    }

    /// For work that is timed whenever it is done. Follow it with [`Self::charge_from`].
    pub fn mark(&self) -> Option<Mark> {
        Some(Mark(self.clock?.now().wrapping_sub(self.spent)))
    }

    pub fn charge_from(&mut self, mark: Option<Mark>) {
        self.spent += mark.map_or(0, |mark| self.time_from(mark).max(0) as u64);
    }

    fn time_from(&self, Mark(began): Mark) -> i64 {
        self.mark().map_or(0, |Mark(now)| now.wrapping_sub(began) as i64)
    }

    /// For work that is sampled. Follow it with [`Self::end`].
    #[inline(always)]
    pub fn begin(&mut self, kind: OverheadKind) -> Option<Mark> {
        let (untimed, is_due) = self.rates[kind as usize].untimed.overflowing_sub(1);
        self.rates[kind as usize].untimed = untimed;
        if is_due { self.begin_sample(kind) } else { None }
    }

    #[inline(always)]
    pub fn end(&mut self, kind: OverheadKind, mark: Option<Mark>) {
        if let Some(mark) = mark {
            self.end_sample(kind, mark);
        }
        self.spent += u64::from(self.rates[kind as usize].cost);
    }

    #[cold]
    fn begin_sample(&mut self, kind: OverheadKind) -> Option<Mark> {
        let (before, rate) = (self.mark(), &mut self.rates[kind as usize]);
        // Samples grow rarer, and come unevenly so as not to fall in step with a loop.
        let jitter = before.map_or(0, |Mark(ns)| (ns as u32).wrapping_mul(0x9e37_79b9) >> 28);
        rate.untimed = 2 * rate.samples + jitter;
        // Reading the clock takes time too, which two readings in a row show and this takes off.
        let (Mark(before), Mark(now)) = before.zip(self.mark())?;
        Some(Mark(now.wrapping_add(now.wrapping_sub(before))))
    }

    #[cold]
    fn end_sample(&mut self, kind: OverheadKind, mark: Mark) {
        let sample = self.time_from(mark) as f32;
        let rate = &mut self.rates[kind as usize];
        if sample.abs() < LONGEST_SAMPLE_NS {
            rate.samples = SAMPLES_KEPT.min(rate.samples + 1);
            rate.mean += (sample - rate.mean) / rate.samples as f32;
            rate.cost = rate.least.max(rate.mean.round() as u32);
        }
    }
}
