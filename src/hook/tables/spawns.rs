//! Threads and jobs that have been started, and have yet to begin.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use dashmap::{DashMap, DashSet};
use rustc_hash::FxBuildHasher;
use yrs_model::{FunctionId, Trigger};
use yrs_recorder::Labels;
use yrs_recorder::work::Spawn;

#[derive(Default)]
pub struct Spawns {
    pub triggers: DashMap<FunctionId, Trigger, FxBuildHasher>,
    /// By the address of the thread or job object. One that never begins stays until its address is reused.
    pending: DashMap<usize, (Spawn, Labels), FxBuildHasher>,
    /// The number of pending entries, which is checked at every task switch.
    count: AtomicUsize,
    has_contexts: AtomicBool,
    /// The addresses of the threads that pools are starting.
    pub workers: DashSet<usize, FxBuildHasher>,
}

impl Spawns {
    pub fn trigger(&self, function: FunctionId) -> Option<Trigger> {
        self.triggers.get(&function).map(|it| *it)
    }

    pub fn put(&self, address: usize, trigger: Trigger, spawn: Spawn, labels: Labels) {
        self.has_contexts.fetch_or(matches!(trigger, Trigger::JobInContext(_)), Relaxed);
        let is_new = self.pending.insert(address, (spawn, labels)).is_none();
        self.count.fetch_add(is_new.into(), Relaxed);
    }

    #[inline(never)]
    pub fn take(&self, address: usize) -> Option<(Spawn, Labels)> {
        let (_, found) = self.pending.remove(&address)?;
        self.count.fetch_sub(1, Relaxed);
        Some(found)
    }

    /// Whether some `contextvars` context may stand for a job.
    #[inline(always)]
    pub fn may_have_contexts(&self) -> bool {
        self.has_contexts.load(Relaxed) && self.count.load(Relaxed) != 0
    }

    /// Boxed, so that having none costs a task's step nothing to pass on.
    #[inline(always)]
    pub fn take_for_context(&self, context: usize) -> Option<Box<Spawn>> {
        if self.may_have_contexts() { Some(self.take(context)?.0.into()) } else { None }
    }

    pub fn clear(&self) {
        self.workers.clear();
        let addresses: Vec<_> = self.pending.iter().map(|entry| *entry.key()).collect();
        for address in addresses {
            self.take(address);
        }
    }
}
