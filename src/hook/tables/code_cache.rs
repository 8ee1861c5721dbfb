//! From a code object's address to what we know of it.
//!
//! Code objects are not kept alive. The interpreter tells us when one is freed, before its address
//! can be used again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use dashmap::DashMap;
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;
use yrs_model::FunctionId;
use yrs_recorder::table_bytes;

use crate::hook::cpython::objects::is_async_generator_item;
use crate::hook::cpython::{code_watch, memory};

/// What the hook must know of a code object to handle its events, as bit flags.
#[derive(Clone, Copy)]
pub struct Traits(pub u16);

impl Traits {
    pub const RESUMABLE: Self = Self(1);
    pub const AWAITS: Self = Self(2);
    pub const ASYNC_GENERATOR: Self = Self(4);
    /// Not recorded, though its callees are.
    pub const HIDDEN: Self = Self(8);
    /// Our own code: nothing that it calls is recorded.
    pub const MUTES: Self = Self(16);
    /// The code names a thread, or is a [`Trigger`](yrs_model::Trigger).
    pub const WATCHED: Self = Self(32);
    pub const BY_INSTANCE: Self = Self(64);
    pub const BY_LINE: Self = Self(128);
    /// Light mode has yet to decide whether to keep the code. Each of its calls is judged as it ends.
    pub const ON_TRIAL: Self = Self(256);
    /// The end of a call may end a request or its response. Such code is also [`Self::WATCHED`].
    pub const WATCHED_EXIT: Self = Self(512);
    const BITS: u32 = 10;
    pub const NEEDS_ATTENTION: Self = Self(Self::MUTES.0 | Self::WATCHED.0 | Self::BY_INSTANCE.0);

    #[inline(always)]
    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    #[inline(always)]
    pub fn is_ordinary(self) -> bool {
        self.0 & !Self::BY_LINE.0 == 0
    }

    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn is_ordinary_coroutine(self) -> bool {
        self.0 == Self::RESUMABLE.0 | Self::AWAITS.0
    }

    #[inline(always)]
    pub fn is_ordinary_resumable(self) -> bool {
        self.0 & !(Self::AWAITS.0 | Self::ASYNC_GENERATOR.0) == Self::RESUMABLE.0
    }

    /// The traits that matter to a call's later steps. Only its first is watched.
    #[inline(always)]
    pub fn once_begun(self) -> Self {
        Self(self.0 & !(Self::WATCHED.0 | Self::WATCHED_EXIT.0))
    }

    /// Whether the code is recorded, its exit is not watched, and light mode has nothing to decide about it.
    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn is_kept(self) -> bool {
        self.0 & (Self::HIDDEN.0 | Self::ON_TRIAL.0 | Self::WATCHED_EXIT.0) == 0
    }

    /// Light mode tries the code that nothing watches, except for async generators. Without a GIL a coroutine could
    /// suspend just as it is switched off, and would then seem to await for ever.
    pub fn in_mode(self, is_light: bool) -> Self {
        let awaits = if cfg!(Py_GIL_DISABLED) { 0 } else { Self::AWAITS.0 };
        self.with(Self::ON_TRIAL, is_light && self.0 & !(Self::RESUMABLE.0 | awaits) == 0)
    }

    pub fn with(self, other: Self, condition: bool) -> Self {
        Self(self.0 | if condition { other.0 } else { 0 })
    }

    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether handing out `value` is an `await`. An async generator's own `yield` is not.
    #[inline(always)]
    pub fn awaits_by_yielding(self, value: &Bound<'_, PyAny>) -> bool {
        self.has(Self::AWAITS)
            && !(self.has(Self::ASYNC_GENERATOR) && is_async_generator_item(value))
    }
}

const SLOTS: usize = 1 << 16;
/// A code object is larger than this, so no two live ones start in the same granule.
const GRANULE: usize = 128;

/// A function id in the high bits, and traits in the low ones. Never zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CodeInfo(u32);

impl CodeInfo {
    pub fn new(function: FunctionId, traits: Traits) -> Self {
        match function < 1 << (u32::BITS - Traits::BITS) {
            true => Self(function << Traits::BITS | u32::from(traits.0)),
            false => Self(Traits::HIDDEN.0.into()),
        }
    }

    #[inline(always)]
    pub fn function(self) -> FunctionId {
        self.0 >> Traits::BITS
    }

    #[inline(always)]
    pub fn traits(self) -> Traits {
        Traits((self.0 % (1 << Traits::BITS)) as u16)
    }

    /// Whether the program's code is hidden, as with `probes_only` or by light mode. Our own code has id zero.
    #[inline(always)]
    pub fn is_hidden_user_code(self) -> bool {
        self.traits().has(Traits::HIDDEN) && self.function() != 0
    }
}

/// A direct-mapped cache, read without a lock. Each slot has the rest of the address, then the info.
#[derive(Clone)]
pub struct Slots(Arc<[AtomicU64; SLOTS]>);

impl Default for Slots {
    fn default() -> Self {
        Self(memory::zeroed_atomics())
    }
}

impl Slots {
    /// The slot, and the check value: never zero, so that an empty slot matches nothing.
    #[inline(always)]
    fn slot(&self, address: usize) -> (&AtomicU64, u64) {
        let granule = address / GRANULE;
        (&self.0[granule % SLOTS], (granule / SLOTS) as u64 + 1)
    }

    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<CodeInfo> {
        let (slot, check) = self.slot(address);
        let entry = slot.load(Ordering::Acquire);
        (entry >> 32 == check).then_some(CodeInfo(entry as u32))
    }

    pub fn set(&self, address: usize, info: CodeInfo) {
        let (slot, check) = self.slot(address);
        if check <= u32::MAX.into() {
            slot.store(check << 32 | u64::from(info.0), Ordering::Release);
        }
    }
}

#[derive(Default)]
pub struct CodeCache {
    pub slots: Slots,
    all: DashMap<usize, CodeInfo, FxBuildHasher>,
    learnt: AtomicUsize,
    /// The `Options::code_rules` under which the entries are valid.
    rules: AtomicU64,
    is_light: AtomicBool,
}

impl CodeCache {
    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<CodeInfo> {
        self.slots.get(address).or_else(|| self.refill(address))
    }

    #[inline(never)]
    fn refill(&self, address: usize) -> Option<CodeInfo> {
        // The entry stays locked until the slot is written, so `forget` clears the slot afterwards.
        let info = self.all.get(&address)?;
        self.slots.set(address, *info);
        Some(*info)
    }

    /// Does nothing if the rules have changed since `info` was worked out under `rules`.
    pub fn learn(&self, code: &Bound<'_, PyAny>, info: CodeInfo, rules: u64) {
        if code_watch::watch(code) {
            // Checked with the entry locked, so that `follow` either is seen here or sees the entry.
            let entry = self.all.entry(code.as_ptr() as usize);
            if self.rules.load(Ordering::SeqCst) == rules {
                entry.or_insert(info);
                self.learnt.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    pub fn hide(&self, address: usize) -> Option<CodeInfo> {
        self.end_trial(address, Traits::HIDDEN)
    }

    #[cfg(Py_3_12)]
    pub fn keep(&self, address: usize) {
        self.end_trial(address, Traits(0));
    }

    fn end_trial(&self, address: usize, added: Traits) -> Option<CodeInfo> {
        let mut info = self.all.get_mut(&address)?;
        info.0 = info.0 & !u32::from(Traits::ON_TRIAL.0) | u32::from(added.0);
        self.slots.set(address, *info);
        Some(*info)
    }

    /// How many code objects are known, and still alive.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn forget(&self, address: usize) {
        if self.all.remove(&address).is_some() {
            self.slots.slot(address).0.store(0, Ordering::Release);
        }
    }

    /// Forgets everything if it was learnt under other rules.
    pub fn follow(&self, rules: u64) {
        if self.rules.swap(rules, Ordering::SeqCst) != rules {
            let addresses: Vec<usize> = self.all.iter().map(|entry| *entry.key()).collect();
            for address in addresses {
                self.forget(address);
            }
        }
    }

    /// Puts the known code on trial as light mode begins, and takes it off as that ends.
    pub fn follow_light_mode(&self, is_light: bool) {
        if self.is_light.swap(is_light, Ordering::SeqCst) == is_light {
            return;
        }
        for mut entry in self.all.iter_mut() {
            let traits = Traits(entry.traits().0 & !Traits::ON_TRIAL.0).in_mode(is_light);
            *entry = CodeInfo::new(entry.function(), traits);
            self.slots.set(*entry.key(), *entry);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        // Only pages that have been written take memory, and neighbours tend to share one.
        const BYTES_TOUCHED_PER_CODE: usize = 1024;
        let touched = self.learnt.load(Ordering::Relaxed).saturating_mul(BYTES_TOUCHED_PER_CODE);
        touched.min(size_of_val(&*self.slots.0))
            + table_bytes::<(usize, CodeInfo)>(self.all.capacity())
    }
}
