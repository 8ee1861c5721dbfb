//! Finds what an event costs, by timing empty calls without the hooks and then with them.
//!
//! Most of that cost is the interpreter's, and cannot be seen from inside a hook. Recording is off
//! throughout, so no event takes the slow path, and only a dummy recording receives them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use yrs_model::Function;
use yrs_recorder::work::LogicalPaths;
use yrs_recorder::{Recorder, Shared, Waits};
use yrs_system::clock::{Instant, SystemClocks, monotonic};
use yrs_system::memory;

use super::lifecycle;
use crate::hook::attribution::{names, threads};
use crate::hook::cpython::support::calibration;
use crate::hook::cpython::{Exclusive, Fallible, State};
use crate::hook::sources;
use crate::hook::state::{Live, Recording, engine};
use crate::hook::tables::{CodeInfo, HookKind, Options, Tables, Traits};

/// Code that has not run for a while is slow at first, which would count against the hooks' cost.
const WARM_UP_NS: u64 = 150_000;
/// The median of so many rounds is used.
const ROUNDS: usize = 7;
/// How long a result is reused. A machine's speed drifts, but a program may start and stop thousands of times
/// a second.
const VALID_FOR: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Calibrated {
    hooks: (HookKind, bool),
    price: u64,
    found_at: Instant,
}

/// Only the holder of the control lock uses this, so if a fork has left it locked it is skipped.
static LATEST: Mutex<Option<Calibrated>> = Mutex::new(None);

static IS_UNDER_WAY: AtomicBool = AtomicBool::new(false);

/// Unless recording is on already, measures what an event costs under these options, if possible.
pub fn set_price(state: State<'_>, options: &Options) -> Fallible<()> {
    let Some(_control) = engine().control(state.py) else { return Ok(()) };
    if engine().is_recording() {
        return Ok(());
    }
    // A signal handler may have come here in the middle of a calibration.
    threads::redirect(state, None);
    let (hooks, has_hooks) = ((options.hook, options.builtins), options.needs_hooks());
    let latest = || LATEST.try_lock()?.filter(|it| has_hooks && it.hooks == hooks);
    // Another profiler would be told of the calls, and they would take its time too.
    let is_alone = !state.is_in_callback() && !sources::has_other_profiler(state);
    if has_hooks && is_alone && latest().is_none_or(|it| it.found_at.elapsed() > VALID_FOR) {
        IS_UNDER_WAY.store(true, Relaxed);
        let found = calibrate(state, hooks);
        lifecycle::follow_options(state)?;
        IS_UNDER_WAY.store(false, Relaxed);
        if let Some((price, mut latest)) = found.zip(LATEST.try_lock()) {
            *latest = Some(Calibrated { hooks, price, found_at: Instant::now() });
        }
    }
    if !engine().is_recording() {
        engine().set_price(latest().map(|it| it.price));
    }
    Ok(())
}

/// In a child that was forked during a calibration, takes the hooks off again.
pub fn end_inherited(state: State<'_>) -> Fallible<()> {
    match IS_UNDER_WAY.swap(false, Relaxed) {
        true => engine().control(state.py).map_or(Ok(()), |_held| lifecycle::follow_options(state)),
        false => Ok(()),
    }
}

/// Leaves the hooks on.
fn calibrate(state: State<'_>, (hook, builtins): (HookKind, bool)) -> Option<u64> {
    let is_off = || !engine().is_recording();
    let plain = median_round(state, || (), || Some(0)).filter(|_| is_off())?;
    let only_thread = Some(state.id());
    let options = Options { hook, builtins, only_thread, skips_causes: true, ..Options::default() };
    state.untraced(|| sources::install(state, &options)).ok().filter(|()| is_off())?;

    let live = Arc::new(Exclusive::new(Live::new(Some(dummy_recording()))));
    // An alert keeps events from the dummy recording, until the alert has been dealt with.
    let prepare = || {
        names::name_unrecorded_holders(state.py);
        let version = memory::has_room().then(|| state.context_version());
        live.lock(state.py).set_steady_at(version);
    };
    threads::redirect(state, Some(&live));
    let timed_overhead = || Some(live.lock(state.py).recording()?.now().1.overhead);
    let hooked = median_round(state, prepare, timed_overhead);
    threads::redirect(state, None);
    let events = 2 * calibration().calls;
    let counted = live.lock(state.py).recording()?.recorder().sums.count_of_calls();
    let hooked = hooked.filter(|_| counted > calibration().calls * ROUNDS as u64)?;
    Some((hooked.checked_sub(plain)? + events / 2) / events)
}

/// The nanoseconds that the calls take, less the work that the recorder has timed by itself.
fn median_round(
    state: State<'_>,
    prepare: impl Fn(),
    timed_overhead: impl Fn() -> Option<u64>,
) -> Option<u64> {
    let round = || {
        prepare();
        let (before, began) = (timed_overhead()?, monotonic());
        calibration().run(state.py)?;
        let timed = timed_overhead()? - before;
        Some((monotonic() - began).saturating_sub(timed))
    };
    let (mut times, warm_at) = ([0; ROUNDS], monotonic() + WARM_UP_NS);
    while monotonic() < warm_at {
        round()?;
    }
    for time in &mut times {
        *time = round()?;
    }
    Some(*times.select_nth_unstable(ROUNDS / 2).1)
}

/// A recording that knows the calibration's code. Its events are free, so its overhead is only the timed work.
fn dummy_recording() -> Box<Recording> {
    let tables = Tables::default();
    for (function, code) in (1..).zip(&calibration().codes) {
        tables.codes.slots.set(code.as_ptr() as usize, CodeInfo::new(function, Traits(0)));
    }
    let shared = Shared::new(LogicalPaths::new(|_| Function::default()));
    shared.budgets.change_limit(0, calibration().codes.len());
    let recorder = Recorder::new(0, 0, &shared, Waits::new(false, None));
    let mut recording = Recording::new(tables.into(), recorder, SystemClocks::for_this_thread());
    let (recorder, now) = recording.now();
    recorder.resume(now);
    recording.clocked.set_price(Some(0));
    recording
}
