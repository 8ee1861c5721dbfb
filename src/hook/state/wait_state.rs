//! Each thread's entry in the process's wait registry.
//!
//! The blocking calls come here detached, in signal handlers and during finalization. So nothing here calls
//! into Python, and the registry's lock is the last that is taken.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use rustc_hash::FxHashMap;
use yrs_model::{Cause, Dropped, StackTrace, Text};
use yrs_recorder::waits::{Outcome, Reading, WaitRegistry, WaitStateId};
use yrs_recorder::{Holder, Interval, Labels, Timed};
use yrs_system::alert::Alert;
use yrs_system::clock::{CpuClock, Wait, WallClock, count_blockings, monotonic};
use yrs_system::{local, threads};

use crate::hook::cpython::fork::{self, Replaceable};
use crate::hook::cpython::stack_traces::StackTraceCache;

/// A thread that is starting has no name yet, and one made by C code never will.
const MOST_LOOKUPS: u8 = 8;
const NOT_BLOCKED: u64 = u64::MAX;

#[derive(Default)]
struct Shared {
    registry: WaitRegistry,
    stack_traces: StackTraceCache,
    /// Holders that no recording has named.
    unnamed: Vec<Weak<RegisteredThread>>,
    /// By the system's id, so that a thread finds an entry that another has made for it.
    wait_states: FxHashMap<u32, Weak<RegisteredThread>>,
}

/// Waits of at least this many nanoseconds go on a timeline. Zero while nobody wants one.
pub static MIN_TIMELINE_NS: AtomicU64 = AtomicU64::new(0);

static SHARED: Replaceable<Mutex<Shared>> = Replaceable::empty();

local! { static WAIT_STATE: RefCell<Option<Arc<RegisteredThread>>>; }
local! { static LABELS: RefCell<Labels>; }
thread_local!(static HAS_LOCK: Cell<bool> = const { Cell::new(false) });

/// At import, and in a forked child.
pub fn start_afresh() {
    SHARED.replace(Mutex::default());
}

/// `None` in a signal handler whose thread has the lock.
fn with_shared<R>(work: impl FnOnce(&mut Shared) -> R) -> Option<R> {
    struct Done;
    impl Drop for Done {
        fn drop(&mut self) {
            HAS_LOCK.set(false);
        }
    }
    if HAS_LOCK.replace(true) {
        return None;
    }
    let _done = Done;
    Some(work(&mut SHARED.get()?.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// Notes the calling thread's labels, which are reported with it when it makes another thread wait.
pub fn note_labels(labels: &Labels) {
    let _ = LABELS.try_with(|it| it.try_borrow_mut().map(|mut it| it.clone_from(labels)));
}

pub fn take_unnamed() -> Vec<Arc<RegisteredThread>> {
    Alert::Unnamed.lower();
    let unnamed = with_shared(|shared| std::mem::take(&mut shared.unnamed));
    unnamed.into_iter().flatten().filter_map(|waits| waits.upgrade()).collect()
}

pub struct RegisteredThread {
    id: WaitStateId,
    generation: u32,
    pub ident: u64,
    pub native_id: u32,
    /// Locked only under the registry's lock. A new name is a new cell.
    name: Mutex<Arc<OnceLock<Text>>>,
    lookups: AtomicU8,
    is_queued: AtomicBool,
    /// The address of the thread's Python state, or zero unless we are sure to be told before that is freed.
    /// Changed only under the registry's lock.
    state: AtomicUsize,
    has_timed: AtomicBool,
    /// How often the thread has blocked in timed waits, and its total of blockings as the present wait began.
    timed_blockings: AtomicU64,
    blockings_before: AtomicU64,
    /// The thread's latest count of its own blockings, or `NOT_BLOCKED` for none, and when it counted.
    blockings: AtomicU64,
    counted_at: AtomicU64,
    /// When the thread last read its clocks for the timeline as the GIL changed hands.
    marked_at: AtomicU64,
}

impl RegisteredThread {
    /// The calling thread's entry. `None` once its thread-locals are being destroyed.
    pub fn own() -> Option<Arc<Self>> {
        let own = |waits: &RefCell<Option<Arc<Self>>>| {
            let mut waits = waits.try_borrow_mut().ok()?;
            if waits.as_ref().is_none_or(|waits| waits.is_inherited()) {
                *waits = Self::of(threads::ident(), threads::id());
            }
            waits.clone()
        };
        WAIT_STATE.try_with(own).ok()?
    }

    pub fn of(ident: u64, native_id: u32) -> Option<Arc<Self>> {
        with_shared(|Shared { registry, wait_states, .. }| {
            // Not every system has such ids.
            let known =
                wait_states.get(&native_id).filter(|_| native_id != 0).and_then(Weak::upgrade);
            known.unwrap_or_else(|| {
                let waits = Arc::new(Self::new(registry.add_wait_state(), ident, native_id));
                wait_states.insert(native_id, Arc::downgrade(&waits));
                waits
            })
        })
    }

    fn new(id: WaitStateId, ident: u64, native_id: u32) -> Self {
        Self {
            id,
            generation: fork::generation(),
            ident,
            native_id,
            name: Mutex::default(),
            lookups: 0.into(),
            is_queued: false.into(),
            state: 0.into(),
            has_timed: false.into(),
            timed_blockings: 0.into(),
            blockings_before: NOT_BLOCKED.into(),
            blockings: NOT_BLOCKED.into(),
            counted_at: 0.into(),
            marked_at: 0.into(),
        }
    }

    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    pub fn is_own(&self) -> bool {
        self.ident == threads::ident()
    }

    /// A signal handler may fork in the middle of a wait, and leave the child with this wait state.
    fn with_shared<R>(&self, work: impl FnOnce(&mut Shared) -> R) -> Option<R> {
        if self.is_inherited() { None } else { with_shared(work) }
    }

    pub fn set_state(&self, state: usize) {
        self.with_shared(|_| self.state.store(state, Relaxed));
    }

    /// Once this returns, nothing is reading that state's frames.
    pub fn forget_state(&self, state: usize) {
        self.with_shared(|shared| {
            _ = self.state.compare_exchange(state, 0, Relaxed, Relaxed);
            self.give_up_id(shared);
        });
    }

    /// The wait state may outlive its thread, whose id another can then get.
    fn give_up_id(&self, shared: &mut Shared) {
        let is_this = |it: &Weak<Self>| std::ptr::eq(it.as_ptr(), self);
        if shared.wait_states.get(&self.native_id).is_some_and(is_this) {
            shared.wait_states.remove(&self.native_id);
        }
    }

    fn name(&self) -> std::sync::MutexGuard<'_, Arc<OnceLock<Text>>> {
        self.name.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It is filled in later if the thread has no name yet.
    pub fn shared_name(&self) -> Option<Arc<OnceLock<Text>>> {
        self.with_shared(|_| self.name().clone())
    }

    pub fn set_name(&self, text: Text) {
        self.with_shared(|_| {
            let mut name = self.name();
            if *name.get_or_init(|| text.clone()) != text {
                *name = Arc::new(text.into());
            }
        });
    }

    /// Gives the thread's waits so far a placeholder name, and has the real name looked up again next time.
    pub fn set_placeholder_name(&self, text: Text) {
        self.with_shared(|_| {
            let mut name = self.name();
            if name.set(text).is_ok() && self.lookups.fetch_add(1, Relaxed) < MOST_LOOKUPS {
                *name = Arc::default();
                self.is_queued.store(false, Relaxed);
            }
        });
    }

    /// How often the calling thread, whose wait state this is, had blocked when it last asked the kernel.
    fn last_blockings(&self) -> Option<u64> {
        Some(self.blockings.load(Relaxed)).filter(|&count| count != NOT_BLOCKED)
    }

    fn count_blockings(&self, now: u64) -> Option<u64> {
        self.blockings.store(count_blockings().unwrap_or(NOT_BLOCKED), Relaxed);
        self.counted_at.store(now, Relaxed);
        self.last_blockings()
    }

    /// Reuses a count from within a gap so short that the clock, too, counts it as time on the CPU.
    pub fn blockings(&self, now: u64) -> Option<u64> {
        match Wait::is_noticeable(now.wrapping_sub(self.counted_at.load(Relaxed))) {
            true => self.count_blockings(now),
            false => self.last_blockings(),
        }
    }

    /// The thread's clocks, and the shortest wait that goes on the timeline. `None` while there is no timeline.
    fn reading(&self) -> Option<(Reading, u64)> {
        let least = Some(MIN_TIMELINE_NS.load(Relaxed)).filter(|&it| it != 0)?;
        #[cfg(can_listen)]
        let cpu = CpuClock::for_thread(self.native_id).now()?;
        #[cfg(not(can_listen))]
        let cpu = self.is_own().then(|| CpuClock::for_this_thread().now())??;
        let blockings = self.is_own().then(count_blockings).flatten();
        Some((Reading { wall: WallClock::get().now(), cpu, blockings }, least))
    }

    /// The calling thread, whose wait state this is, releases the GIL or takes it.
    #[cfg(can_time_waits)]
    pub fn note_handover(&self) {
        // A reading takes two system calls, and an eighth of the shortest wait is near enough.
        let now = WallClock::get().now();
        if now.saturating_sub(self.marked_at.load(Relaxed)) > MIN_TIMELINE_NS.load(Relaxed) / 8
            && let Some((reading, least)) = self.reading()
        {
            self.marked_at.store(now, Relaxed);
            self.with_shared(|shared| shared.registry.intervals(self.id).mark(reading, least));
        }
    }

    pub fn take_intervals(&self) -> (Vec<Interval>, Dropped) {
        let take =
            |(now, least)| self.with_shared(|it| it.registry.intervals(self.id).take(now, least));
        self.reading().and_then(take).unwrap_or_default()
    }

    /// Begins a wait. If it `began` earlier, the thread has been ready to run since then. `waiter` is given
    /// the address of the thread's Python state, or zero; that state is not freed until `waiter` returns.
    pub fn begin(
        &self,
        on: (Cause, usize),
        began: Option<u64>,
        waiter: impl FnOnce(&mut StackTraceCache, usize) -> Option<Arc<StackTrace>>,
    ) {
        let now = monotonic();
        let began = began.unwrap_or(now);
        self.blockings_before.store(self.blockings(now).unwrap_or(NOT_BLOCKED), Relaxed);
        let reading = self.reading();
        self.with_shared(|Shared { registry, stack_traces, .. }| {
            if let Some((reading, least)) = reading {
                let wall = reading.wall.saturating_sub(now - began);
                registry.intervals(self.id).begin(on.0, Reading { wall, ..reading }, least);
            }
            registry.begin(self.id, on, || waiter(stack_traces, self.state.load(Relaxed)), began);
            registry.note_lateness(self.id, now - began);
            self.has_timed.store(true, Relaxed);
        });
    }

    pub fn end(&self, outcome: Outcome) {
        let (reading, now) = (self.reading(), monotonic());
        self.with_shared(|Shared { registry, .. }| {
            if let Some((reading, least)) = reading {
                let is_over = matches!(outcome, Outcome::Woken | Outcome::TimedOut(_));
                let holder = registry.last_holder(self.id).filter(|_| outcome == Outcome::Woken);
                registry.intervals(self.id).end(is_over, holder, reading, least);
            } else {
                registry.intervals(self.id).break_off();
            }
            registry.end(self.id, outcome, now);
        });
        let before = self.blockings_before.load(Relaxed);
        let blockings = self.count_blockings(now).unwrap_or(0).saturating_sub(before);
        self.timed_blockings.fetch_add(blockings, Relaxed);
        self.blockings_before.store(NOT_BLOCKED, Relaxed);
    }

    /// The calling thread, whose wait state this is, releases the lock or condition at `address`.
    pub fn release(
        self: &Arc<Self>,
        address: usize,
        stack_trace: impl FnOnce(&mut StackTraceCache) -> Option<Arc<StackTrace>>,
    ) {
        self.with_shared(|Shared { registry, stack_traces, unnamed, .. }| {
            if !registry.is_awaited(address) {
                return;
            }
            let labels = LABELS.try_with(|it| it.try_borrow().map(|it| it.clone()).ok());
            let labels = labels.ok().flatten().unwrap_or_default();
            let thread_name = self.name().clone();
            if thread_name.get().is_none() && !self.is_queued.swap(true, Relaxed) {
                unnamed.retain(|waits| waits.strong_count() > 0);
                unnamed.push(Arc::downgrade(self));
                Alert::Unnamed.raise();
            }
            let holder = Arc::new(Holder {
                thread_name: Some(thread_name),
                native_id: Some(self.native_id.into()),
                labels,
                stack_trace: stack_trace(stack_traces),
            });
            registry.release(self.id, address, &holder, monotonic());
        });
    }

    /// See [`WaitRegistry::presume`].
    #[cfg(can_listen)]
    pub fn presume(&self, on: Option<(Cause, usize)>, waiter: Option<Arc<StackTrace>>) {
        self.with_shared(|shared| {
            shared.registry.presume(self.id, on, waiter, monotonic());
            self.has_timed.fetch_or(on.is_some(), Relaxed);
        });
    }

    #[cfg(can_listen)]
    pub fn present_wait(&self) -> Option<yrs_recorder::waits::PresentWait> {
        self.with_shared(|shared| shared.registry.present_wait(self.id, monotonic()))?
    }

    pub fn has_timed(&self) -> bool {
        self.has_timed.load(Relaxed)
    }

    pub fn take_timed(&self) -> Timed {
        let take = |shared: &mut Shared| {
            if self.is_own() {
                shared.registry.close(self.id, monotonic());
                self.has_timed.store(false, Relaxed);
                self.blockings_before.store(NOT_BLOCKED, Relaxed);
            }
            shared.registry.take(self.id, monotonic())
        };
        let mut timed =
            self.has_timed().then(|| self.with_shared(take)).flatten().unwrap_or_default();
        // Waits are timed by the system's clock, and the recorder's has another epoch.
        if let Some(end) = &mut timed.lock_end {
            let ago = monotonic().saturating_sub(end.at);
            end.at = WallClock::get().now().saturating_sub(ago);
        }
        timed
    }

    /// How often the thread had blocked when its present timed wait began, if it is in one.
    pub fn blockings_before(&self) -> Option<u64> {
        Some(self.blockings_before.load(Relaxed)).filter(|&count| count != NOT_BLOCKED)
    }

    pub fn timed_blockings(&self) -> u64 {
        self.timed_blockings.load(Relaxed)
    }
}

impl Drop for RegisteredThread {
    fn drop(&mut self) {
        self.with_shared(|shared| {
            shared.registry.remove_wait_state(self.id);
            self.give_up_id(shared);
        });
    }
}
