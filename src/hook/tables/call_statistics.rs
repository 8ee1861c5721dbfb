//! Light mode's tally of each function: whether it is frequent and tiny, or has to be kept.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;
use yrs_model::FunctionId;
use yrs_recorder::Verdict;

use crate::hook::cpython::memory;

const LEAST_CALLS: u64 = 1_000;
const MOST_MEAN_NS: u64 = 10_000;
/// A function that had another call open is judged again after so many more calls. The number is prime, so as
/// not to fall in step with a recursion.
const CALLS_BETWEEN_VERDICTS: u64 = 251;
const MOST_CALLS: u64 = 60_000;

/// Functions with higher ids are never switched off.
const FUNCTIONS: usize = 1 << 18;
/// A tally has these three bits, the sum of the times, and in the lowest bits the count.
const KEPT: u64 = 1 << 63;
const HAS_BEEN_OFF: u64 = 1 << 62;
const HAS_AWAITED: u64 = 1 << 61;
const COUNT_BITS: u32 = 20;

#[derive(Default)]
pub struct CallStatisticsTable {
    tallies: OnceLock<Arc<[AtomicU64; FUNCTIONS]>>,
    /// By caller and callee. Working this out takes their names.
    needed_under: DashMap<(Option<FunctionId>, FunctionId), bool, FxBuildHasher>,
    /// Likewise.
    are_libraries: DashMap<FunctionId, bool, FxBuildHasher>,
}

impl CallStatisticsTable {
    /// Only light mode needs the memory.
    pub fn open(&self) {
        self.tallies.get_or_init(memory::zeroed_atomics);
    }

    pub fn has_been_off(&self, function: FunctionId) -> bool {
        let tally = self.tallies.get().and_then(|all| all.get(function as usize));
        tally.is_some_and(|it| it.load(Relaxed) & HAS_BEEN_OFF != 0)
    }

    /// Whether a call from `caller` is reason enough to keep the function. `find` is asked once for each pair.
    pub fn is_needed_under(
        &self,
        caller: Option<FunctionId>,
        function: FunctionId,
        find: impl FnOnce() -> bool,
    ) -> bool {
        let known = self.needed_under.get(&(caller, function)).map(|it| *it);
        known.unwrap_or_else(|| {
            let is_needed = find();
            self.needed_under.insert((caller, function), is_needed);
            is_needed
        })
    }

    pub fn is_library(&self, function: FunctionId, find: impl FnOnce() -> bool) -> bool {
        let known = self.are_libraries.get(&function).map(|it| *it);
        known.unwrap_or_else(|| *self.are_libraries.entry(function).or_insert(find()))
    }

    /// `None` for a function that is kept.
    #[inline]
    pub fn of(&self, function: FunctionId) -> Option<CallStatistics<'_>> {
        let tally = self.tallies.get()?.get(function as usize)?;
        (tally.load(Relaxed) & KEPT == 0).then_some(CallStatistics(tally))
    }
}

pub struct CallStatistics<'a>(&'a AtomicU64);

impl CallStatistics<'_> {
    /// Adds one call's verdict, and says whether the function should now be switched off.
    #[inline]
    pub fn add_verdict(&self, verdict: Verdict) -> bool {
        let Verdict::Tiny(time) = verdict else {
            self.keep();
            return false;
        };
        let added = time << COUNT_BITS | 1;
        let tally = self.0.fetch_add(added, Relaxed) + added;
        let (time, calls) = ((tally % HAS_AWAITED) >> COUNT_BITS, tally % (1 << COUNT_BITS));
        if time >= calls.max(LEAST_CALLS) * MOST_MEAN_NS || calls > MOST_CALLS {
            self.keep();
            return false;
        }
        calls.checked_sub(LEAST_CALLS).is_some_and(|more| more % CALLS_BETWEEN_VERDICTS == 0)
    }

    /// Whether a call of this length can have had the tiny calls that the function has been counted for.
    pub fn may_hold_recursion(&self, time: u64) -> bool {
        time >= MOST_MEAN_NS && self.0.load(Relaxed) % (1 << COUNT_BITS) >= LEAST_CALLS
    }

    /// As [`Self::add_verdict`], for a long call that is inside no other. A function that has had enough tiny calls to
    /// be switched off, and is still on, has had them inside this one.
    pub fn add_recursion(&self, time: u64) -> bool {
        let calls = self.0.load(Relaxed) % (1 << COUNT_BITS);
        let is_tiny = calls >= LEAST_CALLS && time < calls * MOST_MEAN_NS;
        if !is_tiny {
            self.keep();
        }
        is_tiny
    }

    /// As [`Self::add_verdict`], for a coroutine's step. One that never awaits does some work of its own, and is kept
    /// so that a stall in that work is not blamed on the layers above it.
    pub fn add_coroutine_verdict(&self, verdict: Verdict, is_awaiting: bool) -> bool {
        let earlier = self.0.fetch_or(HAS_AWAITED * u64::from(is_awaiting), Relaxed);
        let is_due = self.add_verdict(verdict);
        if is_due && earlier & HAS_AWAITED == 0 {
            self.keep();
            return false;
        }
        is_due
    }

    pub fn keep(&self) {
        self.0.fetch_or(KEPT, Relaxed);
    }

    /// The function has been switched off. Its tally restarts, for its other code objects and for when it is
    /// back on.
    pub fn close(&self) {
        self.0.fetch_and(KEPT, Relaxed);
        self.0.fetch_or(HAS_BEEN_OFF, Relaxed);
    }
}
